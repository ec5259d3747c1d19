// Maximum number of BFD sessions on one core and CPU time per packet, compared with BIRD and FRR.
#include <fmt/core.h>
#include <pthread.h>

#include <cmath>
#include <map>
#include <thread>

#include "bench/bfd_testbed.hpp"

namespace systole::bench {
namespace {

constexpr duration bfd_interval = 10ms;

/// Measures stalls of the machine on both cores. Its threads use SCHED_FIFO, so a busy speaker does not delay
/// them. Without permission for SCHED_FIFO it reports no stall.
class stall_monitor {
public:
    stall_monitor()
        : threads_{start_thread(scoped_affinity::role::engine), start_thread(scoped_affinity::role::load)} {}

    [[nodiscard]] duration get_max_stall() const noexcept {
        return std::max(max_stalls_[0].get(), max_stalls_[1].get());
    }

private:
    std::jthread start_thread(scoped_affinity::role role) {
        return std::jthread{[role, &max_stall = max_stalls_[static_cast<std::size_t>(role)]](
                                const std::stop_token& stop_token) {
            const scoped_affinity affinity{role};
            const sched_param priority{1};
            if (pthread_setschedparam(pthread_self(), SCHED_FIFO, &priority) != 0) return;
            for (instant previous_time = monotonic_now(); !stop_token.stop_requested();) {
                std::this_thread::sleep_for(4ms);
                const instant now = monotonic_now();
                max_stall.set(
                    std::max<duration>(max_stall.get(), now - std::exchange(previous_time, now) - 4ms));
            }
        }};
    }

    std::array<shm::relaxed<duration>, 2> max_stalls_{};
    std::array<std::jthread, 2> threads_;
};

struct trial_result {
    std::uint32_t peer_count = 0;
    bool is_sustained = false;
    double cpu_utilization = 0;
    double cpu_per_packet = 0;  ///< nanoseconds to receive one packet and send one
    duration max_gap{};         ///< the longest gap between two of the speaker's packets in one session

    [[nodiscard]] std::string format_costs() const {
        return fmt::format("{:.0f} ns per packet, maximum gap {:.1f} ms", cpu_per_packet,
                           to_real(max_gap) / 1e6);
    }
};

/// Returns nullopt if no session is Up within 20 s, or if the Up count then grows by at most 1% in 3.5 s.
std::optional<bfd_testbed::session_counts> wait_until_all_up(const bfd_testbed& testbed,
                                                             std::uint32_t peer_count) {
    instant deadline = monotonic_now() + 20s;
    for (std::uint32_t max_up_count = 0; monotonic_now() < deadline; std::this_thread::sleep_for(100ms)) {
        testbed.check_processes_running();
        const bfd_testbed::session_counts counts = testbed.count_sessions();
        if (counts.up_count == peer_count) return counts;
        if (counts.up_count > max_up_count + max_up_count / 100) deadline = monotonic_now() + 3500ms;
        max_up_count = std::max(max_up_count, counts.up_count);
    }
    return std::nullopt;
}

/// The sessions are sustained if none flaps and both ends keep the interval on average; an overloaded speaker
/// can lengthen the interval without a flap. A flap during a machine stall of at least one interval is
/// ignored. Shorter stalls are too frequent to ignore, so any other flap is retried once.
trial_result run_trial(const bfd_testbed::settings& settings, duration trial_duration) {
    const bfd_testbed testbed{settings};
    for (int attempt = 0, remaining_try_count = 2; attempt < 8; ++attempt) {
        const auto counts_before = wait_until_all_up(testbed, settings.peer_count);
        if (!counts_before) return {settings.peer_count};
        const stall_monitor stall_detector;
        const bfd_testbed::traffic_counters traffic_before = testbed.count_traffic();
        std::this_thread::sleep_for(trial_duration);
        const bfd_testbed::traffic_counters traffic_after = testbed.count_traffic();
        const bfd_testbed::session_counts counts_after = testbed.count_sessions();

        const bool has_flapped = counts_after.flap_count != counts_before->flap_count;
        if (has_flapped && (stall_detector.get_max_stall() >= settings.interval || --remaining_try_count > 0))
            continue;
        const double elapsed = to_real(traffic_after.sample_time - traffic_before.sample_time);
        const double cpu_time = to_real(traffic_after.speaker_cpu_time - traffic_before.speaker_cpu_time);
        const auto sent_count =
            static_cast<double>(traffic_after.from_speaker_count - traffic_before.from_speaker_count);
        const auto offered_count =
            static_cast<double>(traffic_after.to_speaker_count - traffic_before.to_speaker_count);
        const bool is_at_full_rate =
            std::min(sent_count, offered_count) >= settings.peer_count * elapsed / to_real(settings.interval);
        return {settings.peer_count, is_at_full_rate && !has_flapped, cpu_time / elapsed,
                cpu_time / sent_count, counts_after.max_gap};
    }
    throw std::runtime_error{"sessions flapped in 8 consecutive trials because of machine stalls"};
}

/// Returns the trial with the most sustained sessions, to within 7%. Steps of `step_factor` from
/// `initial_peer_count` bracket the limit, and two bisections narrow it.
trial_result search_capacity(bfd_speaker speaker, double initial_peer_count) {
    constexpr double step_factor = 1.3;
    constexpr double max_peer_count = 120'000;  // limited by the addresses in the testbed's /15 network
    trial_result best_trial;
    double min_failed_count = 0;
    for (double peer_count = initial_peer_count;
         peer_count <= max_peer_count && (!best_trial.is_sustained || min_failed_count == 0 ||
                                          min_failed_count / best_trial.peer_count > 1.08);
         peer_count = !best_trial.is_sustained ? min_failed_count / step_factor
                      : min_failed_count == 0  ? best_trial.peer_count * step_factor
                                               : std::sqrt(best_trial.peer_count * min_failed_count)) {
        ensure(peer_count >= 50, "the BFD speaker sustains fewer than 50 sessions");
        if (const trial_result trial =
                run_trial({speaker, static_cast<std::uint32_t>(peer_count), bfd_interval}, 2s);
            trial.is_sustained) {
            best_trial = trial;
        } else {
            min_failed_count = peer_count;
        }
    }
    return best_trial;
}

/// Caches search_capacity() for each speaker. `initial_peer_count` affects only the duration of the search.
const trial_result& get_capacity(bfd_speaker speaker, double initial_peer_count) {
    static std::map<bfd_speaker, trial_result> cache;
    return cache.contains(speaker)
               ? cache[speaker]
               : cache.emplace(speaker, search_capacity(speaker, initial_peer_count)).first->second;
}

const trial_result& get_bird_capacity() { return get_capacity(bfd_speaker::bird, 1250); }
const trial_result& get_uring_capacity() {
    return get_capacity(bfd_speaker::uring, 2.0 * get_bird_capacity().peer_count);
}

benchmark_results compare_capacity(const char* name, const trial_result& measured,
                                   const trial_result& reference, std::string_view reference_name) {
    return {{name, static_cast<double>(measured.peer_count), static_cast<double>(reference.peer_count),
             "peers",
             fmt::format("against {}; measured {}; reference {}", reference_name, measured.format_costs(),
                         reference.format_costs())}};
}

benchmark_results measure_bfd_uring() {
    return compare_capacity("bfd_uring", get_uring_capacity(), get_bird_capacity(), "BIRD; target 2");
}

benchmark_results measure_floor() {
    return compare_capacity("bfd_floor", get_uring_capacity(),
                            get_capacity(bfd_speaker::bare_loop, get_uring_capacity().peer_count),
                            "a bare recvmmsg and sendmmsg loop");
}

benchmark_results measure_frr() {
    return compare_capacity("bfd_frr", get_uring_capacity(),
                            get_capacity(bfd_speaker::frr, get_bird_capacity().peer_count / 2.0), "FRR");
}

benchmark_results measure_xdp() {
    return compare_capacity("bfd_xdp", get_capacity(bfd_speaker::xdp, 4.0 * get_bird_capacity().peer_count),
                            get_bird_capacity(), "BIRD; target 4");
}

benchmark_results measure_bfd_memif() {
    constexpr double target_peer_count = 50'000;
    const trial_result& measured = get_capacity(bfd_speaker::memif, target_peer_count);
    return {{"bfd_memif", static_cast<double>(measured.peer_count), target_peer_count, "peers",
             "against the target; " + measured.format_costs()}};
}

benchmark_results measure_gap() {
    const trial_result measured =
        run_trial({bfd_speaker::uring, get_bird_capacity().peer_count, bfd_interval}, 2s);
    const trial_result sleeping =
        run_trial({bfd_speaker::uring_sleeping, get_bird_capacity().peer_count, bfd_interval}, 2s);
    ensure(measured.is_sustained && sleeping.is_sustained,
           "systoled did not sustain BIRD's maximum session count");
    return {{"bfd_gap", to_real(measured.max_gap) / 1e6, to_real(get_bird_capacity().max_gap) / 1e6, "ms",
             fmt::format("maximum gap between packets of a session, against BIRD; both with {} peers at "
                         "10 ms; {:.1f} with a sleeping shard",
                         measured.peer_count, to_real(sleeping.max_gap) / 1e6)}};
}

benchmark_results measure_sleeping() {
    const auto run_fixed_load = [](bfd_speaker speaker) { return run_trial({speaker, 4000, 50ms}, 5s); };
    const trial_result reference = run_fixed_load(bfd_speaker::bird);
    ensure(reference.cpu_utilization > 0, "BIRD did not bring 4,000 sessions Up");
    const auto compare_cpu = [&](const char* name, const trial_result& measured) {
        ensure(measured.is_sustained, "systoled did not sustain 4,000 sessions at 50 ms");
        return benchmark_result{name, 100 * measured.cpu_utilization, 100 * reference.cpu_utilization,
                                "% core",
                                fmt::format("sleeping shard, 4,000 peers at 50 ms, against BIRD; target at "
                                            "most 0.5; measured {}; reference {}",
                                            measured.format_costs(), reference.format_costs())};
    };
    return {compare_cpu("bfd_asleep", run_fixed_load(bfd_speaker::uring_sleeping)),
            compare_cpu("bfd_asleep_xdp", run_fixed_load(bfd_speaker::xdp_sleeping))};
}

const registration uring_registration{{"bfd_uring"}, measure_bfd_uring};
const registration floor_registration{{"bfd_floor"}, measure_floor};
const registration frr_registration{{"bfd_frr"}, measure_frr};
const registration xdp_registration{{"bfd_xdp"}, measure_xdp};
const registration memif_registration{{"bfd_memif"}, measure_bfd_memif};
const registration gap_registration{{"bfd_gap"}, measure_gap};
const registration sleeping_registration{{"bfd_asleep", "bfd_asleep_xdp"}, measure_sleeping};

}  // namespace
}  // namespace systole::bench
