#include "tools/systoled/services/state_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <cassert>

#include "engine/os/proc.hpp"
#include "engine/shm/location.hpp"
#include "engine/shm/segment_file.hpp"
#include "tools/systoled/services/settings.hpp"

namespace systole {
namespace {

/// The file header is padded to the size of one entry.
off_t get_entry_offset(service_index index) noexcept {
    return (off_t{index} + 1) * off_t{sizeof(service_state_entry)};
}

}  // namespace

process_identity process_identity::from_pid(pid_t pid) {
    const auto start_time = os::read_stat_field(pid, os::stat_start_time);
    return start_time ? process_identity{.pid = pid, .start_time = *start_time} : process_identity{};
}

process_identity process_identity::from_pidfd(const os::descriptor& pidfd) {
    constexpr std::string_view label = "\nPid:";
    const std::string text = os::read_from_proc(fmt::format("/proc/self/fdinfo/{}", pidfd.get()));
    const auto label_offset = text.find(label);
    if (label_offset == std::string::npos)
        throw std::invalid_argument{"the second descriptor of a service registration must be a pidfd"};
    return from_pid(std::stoi(text.substr(label_offset + label.size())));
}

service_state_file::service_state_file(std::string_view node_name, instant now)
    : path_{shm::get_auxiliary_path(node_name, "ledger")},
      header_{.epoch = now - 1us, .init_process = process_identity::from_pid(1)} {
    shm::check_file_owner(path_);
    file_ = os::descriptor{open(path_.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC)};
    if (file_) read_entries(now);
}

void service_state_file::read_entries(instant now) {
    file_header stored_header{};
    // An epoch in the future means that the host has rebooted, which invalidates all entries.
    if (pread(file_.get(), &stored_header, sizeof stored_header, 0) != sizeof stored_header ||
        stored_header.magic != header_.magic || stored_header.version != header_.version ||
        stored_header.epoch >= now || stored_header.epoch < instant{}) {
        os::check_syscall(ftruncate(file_.get(), 0), "cannot truncate " + path_.string());
        return;
    }
    header_.epoch = stored_header.epoch;
    recovered_entries_.resize(max_services);
    const ssize_t size = pread(file_.get(), recovered_entries_.data(),
                               max_services * sizeof(service_state_entry), get_entry_offset(0));
    recovered_entries_.resize(
        static_cast<std::size_t>(os::check_syscall(size, "cannot read " + path_.string())) /
        sizeof(service_state_entry));
    for (service_state_entry& entry : recovered_entries_) {
        if (!net::is_simple_name(entry.name.view()) || !native::is_stream_type(entry.status)) entry = {};
        if (stored_header.init_process != header_.init_process) entry.process = {};
    }
}

void service_state_file::write_entry(service_index index, const service_state_entry& entry) {
    assert(index < max_services);
    const auto write_value = [&](const auto& value, off_t offset) {
        if (pwrite(file_.get(), &value, sizeof value, offset) != sizeof value)
            os::throw_system_error("cannot write " + path_.string());
    };
    if (!file_) {
        file_ =
            os::descriptor{os::check_syscall(open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
                                             "cannot create " + path_.string())};
    }
    if (!has_header_) write_value(header_, 0);
    has_header_ = true;
    write_value(entry, get_entry_offset(index));
}

}  // namespace systole
