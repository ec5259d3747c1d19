#include "engine/shm/view_table_writer.hpp"

#include <fcntl.h>

#include <cassert>

namespace systole::shm {

view_table_writer::view_table_writer(const os::descriptor& file, segment_geometry geometry)
    : file_{&file},
      file_offset_{view_table::compute_offset(geometry)},
      mapping_{os::mapping::from_file(file, view_table::max_bytes, PROT_READ | PROT_WRITE, file_offset_)},
      table_{static_cast<view_table*>(mapping_.data())} {
    os::check_syscall(ftruncate(file.get(), static_cast<off_t>(file_offset_ + view_table::max_bytes)),
                      "ftruncate failed for the view table in shared memory");
    reserve(sizeof(view_table));
    table_->end_offset.store(sizeof(view_table), std::memory_order_release);
}

// Allocates pages before they are used, so that a full file system is an exception and not a SIGBUS.
void view_table_writer::reserve(std::size_t size) {
    constexpr std::size_t growth_bytes = 256 << 10;
    if (size > view_table::max_bytes)
        throw std::length_error{"the view table in shared memory is full (" +
                                std::to_string(view_table::max_bytes >> 20) + " MiB); restart systoled"};
    for (; reserved_bytes_ < size; reserved_bytes_ += growth_bytes) {
        os::check_syscall(
            fallocate(file_->get(), 0, static_cast<off_t>(file_offset_ + reserved_bytes_), growth_bytes),
            "fallocate failed for the view table in shared memory");
        madvise(static_cast<char*>(mapping_.data()) + reserved_bytes_, growth_bytes, MADV_POPULATE_WRITE);
    }
}

std::uint32_t view_table_writer::find_or_add_entry(std::string_view peer) {
    assert(!peer.empty() && peer.size() <= net::max_name_length);
    if (const view_entry* const existing_entry = table_->find(peer))
        return static_cast<std::uint32_t>(reinterpret_cast<const char*>(existing_entry) -
                                          reinterpret_cast<const char*>(table_));
    const std::uint32_t entry_offset = table_->end_offset.load(std::memory_order_relaxed);
    const std::uint32_t end_offset = entry_offset + view_entry::compute_size(peer);
    reserve(end_offset);
    auto& bucket = table_->buckets[view_table::get_bucket(peer)];
    view_entry& entry = get_entry(entry_offset);
    entry.next = bucket.load(std::memory_order_relaxed);
    entry.name_length =
        static_cast<std::uint32_t>(peer.copy(reinterpret_cast<char*>(&entry + 1), peer.size()));
    table_->end_offset.store(end_offset, std::memory_order_release);
    bucket.store(entry_offset, std::memory_order_release);
    return entry_offset;
}

void view_table_writer::set_verdict(std::uint32_t entry_offset, std::size_t suspecting_count,
                                    bool is_failed) noexcept {
    assert(view_table::can_hold_entry(entry_offset) && suspecting_count <= UINT8_MAX);
    view_entry& entry = get_entry(entry_offset);
    group_verdict verdict = entry.verdict.get();
    if ((verdict.is_failed != 0) != is_failed) {
        verdict.change_version = published_summary_.version + 1;
        has_failed_set_changed_ = true;
    }
    verdict.is_failed = is_failed ? 1 : 0;
    verdict.suspecting_count = suspecting_count;
    entry.verdict.set(verdict);
}

bool view_table_writer::publish_summary(group_summary summary, instant now) noexcept {
    const bool is_new =
        std::exchange(has_failed_set_changed_, false) || summary.epoch != published_summary_.epoch;
    summary.version = published_summary_.version + (is_new ? 1 : 0);
    summary.publish_time = is_new ? now : published_summary_.publish_time;
    table_->summary.set(published_summary_ = summary);
    return is_new;
}

}  // namespace systole::shm
