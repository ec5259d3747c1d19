#pragma once

#include <map>

#include "engine/protocols/protocol_list.hpp"

namespace systole {

/// Owns a shard, and is the control thread's only way to it. No function waits for the poll thread.
class shard_proxy {
public:
    explicit shard_proxy(std::unique_ptr<shard> owned_shard) noexcept : shard_{std::move(owned_shard)} {}

    /// For the poll thread, or for the only thread of a simulation.
    [[nodiscard]] shard& get_shard() const noexcept { return *shard_; }

    /// Returns false, and does nothing, if the command queue is full.
    bool submit(const shard_command& command) noexcept { return get_commands().submit(command); }

    /// Whether the command queue has enough free entries for `submit_peer_command`.
    [[nodiscard]] bool can_submit_peer_command() const noexcept {
        return get_commands().get_free_count() >= 3;
    }

    /// Submits `command`, which changes a peer's minimum interval from `previous_interval` (nullopt for an
    /// added peer) to `new_interval` (nullopt for a removed one). A lower minimum is submitted before the
    /// command and a higher one after it, so the shard never counts its own stall as a peer's silence.
    void submit_peer_command(const shard_command& command, std::optional<duration> previous_interval,
                             std::optional<duration> new_interval) {
        assert(can_submit_peer_command());
        if (new_interval) ++peer_count_by_interval_[*new_interval];
        submit_min_interval();
        submit(command);
        if (previous_interval && --peer_count_by_interval_.at(*previous_interval) == 0)
            peer_count_by_interval_.erase(*previous_interval);
        submit_min_interval();
    }

    [[nodiscard]] std::uint64_t get_submitted_count() const noexcept {
        return get_commands().get_submitted_count();
    }
    [[nodiscard]] std::uint64_t get_processed_count() const noexcept {
        return get_commands().get_processed_count();
    }
    [[nodiscard]] bool is_idle() const noexcept { return get_processed_count() == get_submitted_count(); }

    /// Null except on the first shard of a node whose identity table allows services.
    [[nodiscard]] service_table* get_services() const noexcept {
        return shard_->get_module<native_module>().get_services();
    }

    /// Returns false if no enrolment or offer is waiting.
    bool pop_discovered_peer(discovered_peer& out) const noexcept {
        return shard_->get_module<native_module>().pop_discovered_peer(out);
    }

private:
    [[nodiscard]] shard::command_channel& get_commands() const noexcept { return shard_->get_commands(); }

    void submit_min_interval() noexcept {
        const duration min_interval =
            peer_count_by_interval_.empty() ? duration::max() : peer_count_by_interval_.begin()->first;
        if (std::exchange(min_interval_, min_interval) != min_interval)
            submit(command::set_min_interval{min_interval});
    }

    std::unique_ptr<shard> shard_;
    std::map<duration, std::size_t> peer_count_by_interval_;
    duration min_interval_ = duration::max();
};

}  // namespace systole
