#pragma once

#include <cassert>

#include "engine/shard/shard.hpp"

namespace systole {

template <protocol_module... Modules>
basic_shard<Modules...>::basic_shard(const shm::segment& segment, std::uint8_t shard_index,
                                     std::size_t queue_depth, const module_settings& settings,
                                     net::random_stream random, instant now)
    : block_{&segment.shards[shard_index]},
      queue_depth_{queue_depth},
      clock_{*block_, queue_depth, now},
      table_{segment, shard_index, clock_},
      modules_{{segment, shard_index, table_, clock_, tx_queue_}, settings, random, now} {}

template <protocol_module... Modules>
[[gnu::always_inline]] inline void basic_shard<Modules...>::visit_module(net::protocol_id protocol,
                                                                         const auto& function) noexcept {
    [[maybe_unused]] const bool is_listed =
        ((protocol == Modules::protocol && (function(get_module<Modules>()), true)) || ...);
    assert(is_listed);
}

template <protocol_module... Modules>
void basic_shard<Modules...>::step(instant now, const net::rx_burst& burst) noexcept {
    assert(burst.datagrams.size() <= net::max_burst_size);
    clock_.begin_step(now, burst);
    if (!burst.datagrams.empty()) receive_burst(burst.datagrams, now);
    clock_.finish_step(now, burst);

    for (const auto& due_entry : table_.pop_due()) {
        assert(table_.contains(due_entry.slot));
        visit_module(table_.get_protocol(due_entry.slot),
                     [&](auto& instance) { instance.handle_timeout(due_entry, now); });
    }
    if (!commands_.empty()) [[unlikely]]
        process_commands(now);
    if (is_shutting_down_) [[unlikely]]
        continue_shutdown(now);
    (get_module<Modules>().transmit(now, burst.datagrams.size() == net::max_burst_size), ...);
}

template <protocol_module... Modules>
void basic_shard<Modules...>::receive_burst(std::span<const net::rx_datagram> datagrams,
                                            instant now) noexcept {
    shm::shard_counters& counters = block_->counters;
    counters.received_count.add(datagrams.size());
    while (!datagrams.empty()) {
        std::size_t processed_count = 0;
        const net::drop_reason error = datagrams.front().error;
        const bool is_claimed =
            error == net::drop_reason::none &&
            (((processed_count = get_module<Modules>().receive_burst(datagrams, counters, now)) > 0) || ...);
        if (!is_claimed) [[unlikely]] {
            counters.count_drop(error != net::drop_reason::none ? error : net::drop_reason::not_for_us);
            processed_count = 1;
        }
        datagrams = datagrams.subspan(processed_count);
    }
}

// Other nodes' verdicts depend on the announcements, so no module may use the TX queue to release its peers
// before every module has finished announcing.
template <protocol_module... Modules>
void basic_shard<Modules...>::continue_shutdown(instant now) noexcept {
    bool is_announced = true;
    ((is_announced &= get_module<Modules>().announce_shutdown(now)), ...);
    are_modules_shut_down_ = is_announced && (get_module<Modules>().release_peers(now) && ...);
}

template <protocol_module... Modules>
void basic_shard<Modules...>::handle_tx_completions(instant now) noexcept {
    std::uint64_t sent_count = 0;
    tx_queue_.retain_if([&](const net::tx_datagram& datagram) {
        sent_count += datagram.status == net::tx_status::sent;
        if (datagram.status == net::tx_status::failed) block_->counters.send_failure_count.add(1);
        bool should_retry = false;
        visit_module(datagram.protocol,
                     [&](auto& instance) { should_retry = instance.handle_tx_completion(datagram, now); });
        return should_retry;
    });
    block_->counters.sent_count.add(sent_count);
}

template <protocol_module... Modules>
auto basic_shard<Modules...>::plan_sleep(instant now, bool wakes_on_arrival) noexcept -> sleep_plan {
    if (!commands_.empty()) return {now, false};
    arrival_rate_.update_rate(now, block_->counters.received_count.get());
    const bool should_coalesce = arrival_rate_.is_high_rate();
    // While the driver is busy the modules' deadlines are overdue, and would keep the shard spinning.
    instant wake_time = tx_queue_.empty() && !is_shutting_down_
                            ? std::min({get_module<Modules>().get_next_deadline()...})
                            : now + 100us;
    // At a high rate the earliest peer deadline is always near, and nearly always postponed. Verdicts then
    // wait for the next poll.
    if (!should_coalesce)
        wake_time = std::min(wake_time, clock_.compute_wake_time(table_.get_earliest_deadline(), now));
    if (should_coalesce || !wakes_on_arrival) wake_time = std::min(wake_time, now + get_max_poll_interval());
    wake_time = std::max(wake_time, now);
    clock_.set_wake_time(wake_time);
    return {wake_time, should_coalesce};
}

template <protocol_module... Modules>
duration basic_shard<Modules...>::get_max_poll_interval() noexcept {
    const duration coalescing_limit = arrival_rate_.is_high_rate()
                                          ? std::max({get_module<Modules>().get_coalescing_limit()...})
                                          : duration::max();
    const duration queue_fill_time =
        arrival_rate_.estimate_duration(std::max<std::size_t>(queue_depth_ / 8, 1));
    return std::min({clock_.get_max_poll_interval(), queue_fill_time, coalescing_limit});
}

template <protocol_module... Modules>
void basic_shard<Modules...>::check_invariants() noexcept {
    if (is_shutting_down_) return;
    for (peer_index peer = 0; peer < table_.capacity(); ++peer) {
        assert(table_.contains(peer) || !table_.has_deadline(peer));
        if (table_.contains(peer))
            visit_module(table_.get_protocol(peer), [&](auto& instance) { instance.check_invariants(peer); });
    }
}

template <protocol_module... Modules>
void basic_shard<Modules...>::process_commands(instant now) noexcept {
    const auto execute = [&](const any_command& command) {
        std::visit([&](const auto& alternative) { this->execute_command(alternative, now); }, command);
    };
    // Each command may queue one datagram.
    for (std::size_t count = 0; count < net::max_burst_size / 2 && tx_queue_.get_free_count() > 0; ++count) {
        if (!commands_.process_one(execute)) return;
    }
}

template <protocol_module... Modules>
template <class Module>
void basic_shard<Modules...>::execute_command(const command::add_peer<Module>& command,
                                              instant now) noexcept {
    table_.add(command.change.peer, Module::protocol, command.generation, *command.detector.spec,
               command.detector.window, now);
    get_module<Module>().add_peer(command.change, now);
}

template <protocol_module... Modules>
template <class Module>
void basic_shard<Modules...>::execute_command(const command::update_peer<Module>& command,
                                              instant now) noexcept {
    const peer_index peer = command.change.peer;
    assert(table_.contains(peer) && table_.get_protocol(peer) == Module::protocol);
    if (command.detector) table_.change_detector(peer, *command.detector->spec, command.detector->window);
    get_module<Module>().update_peer(command.change, now);
}

template <protocol_module... Modules>
template <class ModuleCommand>
void basic_shard<Modules...>::execute_command(const ModuleCommand& command, instant now) noexcept {
    const auto execute_if_own = [&]<class Module>(Module& instance) {
        if constexpr (std::same_as<ModuleCommand, typename Module::command>)
            instance.execute_command(command, now);
    };
    (execute_if_own(get_module<Modules>()), ...);
}

template <protocol_module... Modules>
void basic_shard<Modules...>::execute_command(const command::remove_peer& command, instant now) noexcept {
    visit_module(table_.get_protocol(command.peer),
                 [&](auto& instance) { instance.remove_peer(command.peer, now); });
    table_.remove(command.peer, now);
}

template <protocol_module... Modules>
void basic_shard<Modules...>::execute_command(const command::set_min_interval& command,
                                              instant /*now*/) noexcept {
    clock_.set_min_interval(command.min_interval);
}

template <protocol_module... Modules>
void basic_shard<Modules...>::execute_command(const command::begin_shutdown& command,
                                              instant /*now*/) noexcept {
    is_shutting_down_ = true;
    (get_module<Modules>().begin_shutdown(command.grace), ...);
}

}  // namespace systole
