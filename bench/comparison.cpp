#include "bench/comparison.hpp"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <cassert>

#include "engine/os/cores.hpp"

namespace systole::bench {
namespace {

const std::vector<unsigned> initial_cores = os::get_allowed_cores();

class sample_collector final : public benchmark::BenchmarkReporter {
public:
    explicit sample_collector(std::size_t workload_count) : results(workload_count) {}

    bool ReportContext(const Context& /*context*/) override { return true; }

    void ReportRuns(const std::vector<Run>& runs) override {
        for (const Run& run : runs) {
            if (run.run_type != Run::RT_Iteration) continue;
            results[static_cast<std::size_t>(run.family_index)].add(run.real_accumulated_time * 1e9 /
                                                                    run.counters.at("items"));
        }
    }

    std::vector<sample_set> results;
};

}  // namespace

std::vector<const registration*>& get_registrations() {
    static std::vector<const registration*> registry;
    return registry;
}

registration::registration(std::vector<std::string> benchmark_names,
                           std::function<benchmark_results()> measure_function)
    : names{std::move(benchmark_names)}, measure{std::move(measure_function)} {
    get_registrations().push_back(this);
}

double sample_set::get_quantile(double fraction) const {
    assert(0 <= fraction && fraction <= 1);
    ensure(!values_.empty(), "cannot compute a quantile of 0 samples");
    std::vector<double> sorted_values = values_;
    std::ranges::sort(sorted_values);
    return sorted_values[static_cast<std::size_t>(fraction * static_cast<double>(sorted_values.size() - 1))];
}

std::vector<sample_set> run_interleaved(const std::vector<std::function<batch_timing()>>& workloads,
                                        int round_count, duration round_duration) {
    assert(!workloads.empty() && round_count > 0);
    std::array<std::string, 2> flags{"bench", "--benchmark_enable_random_interleaving=true"};
    std::array<char*, 2> arguments{flags[0].data(), flags[1].data()};
    int argument_count = arguments.size();
    benchmark::Initialize(&argument_count, arguments.data());
    benchmark::ClearRegisteredBenchmarks();
    for (const auto& workload : workloads) {
        const auto run_workload = [&workload](benchmark::State& state) {
            for ([[maybe_unused]] auto iteration : state) {
                const batch_timing batch = workload();
                state.SetIterationTime(to_real(batch.elapsed) / 1e9);
                state.counters["items"] += static_cast<double>(batch.item_count);
            }
        };
        benchmark::RegisterBenchmark("workload", run_workload)
            ->UseManualTime()
            ->Repetitions(round_count)
            ->MinTime(to_real(round_duration) / 1e9);
    }
    sample_collector reporter{workloads.size()};
    benchmark::RunSpecifiedBenchmarks(&reporter);
    return reporter.results;
}

duration get_cpu_time(clockid_t clock) {
    const duration cpu_time = read_clock(clock);
    ensure(cpu_time > 0ns, "cannot read a CPU-time clock: its process or thread has exited");
    return cpu_time;
}

std::filesystem::path get_tools_directory() {
    return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "tools";
}

unsigned scoped_affinity::get_core(role role) {
    ensure(initial_cores.size() >= 2, "the benchmarks need at least 2 cores in the CPU affinity mask");
    return initial_cores[initial_cores.size() - (role == role::engine ? 1 : 2)];
}

scoped_affinity::scoped_affinity(role role) { os::set_thread_affinity({get_core(role)}); }
scoped_affinity::~scoped_affinity() { os::set_thread_affinity(initial_cores); }

void ensure(bool condition, const std::string& error_message) {
    if (!condition) throw std::runtime_error{error_message};
}

}  // namespace systole::bench
