#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cassert>
#include <utility>

#include "engine/net/datagram.hpp"
#include "engine/os/mapping.hpp"

namespace systole::drivers {

/// A single-producer, single-consumer ring from one device queue to one shard, which reads payloads in place.
/// It never blocks: a datagram that does not fit is dropped and counted.
///
/// The producer calls `push` and `publish`, and the consumer all other functions. `publish` releases the
/// records and `poll` acquires them. `release` releases their space, and `push` acquires it.
class datagram_ring {
public:
    /// `capacity` is in bytes, and must be a power of two.
    explicit datagram_ring(std::size_t capacity) : bytes_{capacity + max_record_size}, capacity_{capacity} {
        assert(std::has_single_bit(capacity) && capacity >= max_record_size);
    }

    /// Copies `datagram`, with `timestamp` in place of its own. Every datagram for this ring that arrived
    /// before `horizon` has been pushed already.
    void push(const net::rx_datagram& datagram, instant timestamp, instant horizon) noexcept {
        if (!has_free_space()) [[unlikely]] {
            drop_count_.store(drop_count_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
            return;
        }
        std::uint8_t* const record_address = get_address(write_position_);
        std::uint8_t* const payload = record_address + sizeof(record);
        net::rx_datagram& copy = (new (record_address) record{horizon, datagram})->datagram;
        copy.timestamp = timestamp;
        if (datagram.payload.size() > net::max_payload_size) [[unlikely]] {
            copy.payload = {};
            copy.error = net::drop_reason::malformed;
        } else {
            copy.payload = {payload, std::ranges::copy(datagram.payload, payload).out};
        }
        write_position_ += compute_record_size(copy);
    }

    void publish() noexcept {
        if (write_position_ != std::exchange(cached_published_position_, write_position_))
            published_position_.store(write_position_, std::memory_order_release);
    }

    /// Returns whether published records are unread.
    bool poll() noexcept {
        return (read_limit_ = published_position_.load(std::memory_order_acquire)) != read_position_;
    }

    /// Fills `out` with records that the last `poll` saw, and returns their count. Payloads stay valid until
    /// `release`. If records remain, sets `horizon` to a lower bound on their arrival times.
    std::size_t pop_batch(std::span<net::rx_datagram> out, instant& horizon) noexcept {
        // Another core wrote these cache lines, and each record's offset depends on the previous record.
        for (std::uint64_t prefetch_position = read_position_;
             prefetch_position < std::min(read_limit_, read_position_ + out.size() * 128);
             prefetch_position += 64)
            __builtin_prefetch(get_address(prefetch_position));
        std::size_t count = 0;
        for (; read_position_ != read_limit_; ++count) {
            const auto* const next_record = reinterpret_cast<const record*>(get_address(read_position_));
            if (count == out.size()) {
                horizon = next_record->horizon;
                break;
            }
            out[count] = next_record->datagram;
            read_position_ += compute_record_size(next_record->datagram);
            assert(read_position_ <= read_limit_);
        }
        return count;
    }

    void release() noexcept {
        if (read_position_ != std::exchange(cached_released_position_, read_position_))
            released_position_.store(read_position_, std::memory_order_release);
    }

    /// These two describe the ring as of the last `poll`.
    [[nodiscard]] bool has_backlog() const noexcept { return read_position_ != read_limit_; }
    [[nodiscard]] bool has_ever_received() const noexcept { return read_limit_ != 0; }

    [[nodiscard]] std::uint64_t get_drop_count() const noexcept {
        return drop_count_.load(std::memory_order_relaxed);
    }

private:
    /// The payload follows the record. A record near the end extends into padding after the ring instead of
    /// wrapping.
    struct record {
        instant horizon;
        net::rx_datagram datagram;
    };

    static constexpr std::size_t max_record_size = sizeof(record) + net::max_payload_size;

    static_assert(alignof(record) <= 8 && max_record_size % 8 == 0, "records are padded to 8 bytes");

    static std::size_t compute_record_size(const net::rx_datagram& datagram) noexcept {
        return sizeof(record) + (datagram.payload.size() + 7) / 8 * 8;
    }

    [[nodiscard]] std::uint8_t* get_address(std::uint64_t position) const noexcept {
        return &bytes_[position & (capacity_ - 1)];
    }

    bool has_free_space() noexcept {
        if (write_position_ + max_record_size <= write_limit_) return true;
        write_limit_ = released_position_.load(std::memory_order_acquire) + capacity_;
        return write_position_ + max_record_size <= write_limit_;
    }

    os::page_array<std::uint8_t> bytes_;
    std::size_t capacity_;

    // Positions are byte counts that never wrap. Each aligned group has one writer.
    alignas(128) std::uint64_t write_position_ = 0;
    std::uint64_t cached_published_position_ = 0;
    std::uint64_t write_limit_ = 0;
    alignas(128) std::atomic<std::uint64_t> published_position_ = 0;
    std::atomic<std::uint64_t> drop_count_ = 0;
    alignas(128) std::uint64_t read_position_ = 0;
    std::uint64_t read_limit_ = 0;
    std::uint64_t cached_released_position_ = 0;
    alignas(128) std::atomic<std::uint64_t> released_position_ = 0;
};

}  // namespace systole::drivers
