#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "engine/time/time.hpp"

// Each result includes a reference from the same run, because only ratios are comparable across machines.
namespace systole::bench {

struct benchmark_result {
    std::string name;
    double measured;
    double reference;
    std::string unit;
    std::string note;  ///< describes the reference, the target and the spread
};

using benchmark_results = std::vector<benchmark_result>;

/// Registers `measure_function` under each name that it reports. Define instances at namespace scope.
struct registration {
    registration(std::vector<std::string> benchmark_names,
                 std::function<benchmark_results()> measure_function);

    std::vector<std::string> names;
    std::function<benchmark_results()> measure;
};

std::vector<const registration*>& get_registrations();

class sample_set {
public:
    void add(double value) { values_.push_back(value); }

    /// Returns the quantile at `fraction`, in [0, 1]. Throws std::runtime_error if there are no samples.
    [[nodiscard]] double get_quantile(double fraction) const;
    [[nodiscard]] double get_median() const { return get_quantile(0.5); }
    [[nodiscard]] double get_max() const { return get_quantile(1); }
    [[nodiscard]] std::size_t size() const noexcept { return values_.size(); }

private:
    std::vector<double> values_;
};

/// The time taken to process `item_count` items.
struct batch_timing {
    duration elapsed;
    std::size_t item_count;
};

batch_timing time_batch(std::size_t item_count, const auto& work) {
    const instant start_time = monotonic_now();
    work();
    return {monotonic_now() - start_time, item_count};
}

/// Returns a workload that times 1,000 invocations of `call`, for calls that are too fast to time singly.
auto make_call_benchmark(const auto& call) {
    return [=] {
        return time_batch(1000, [&] {
            for (int remaining_count = 1000; remaining_count > 0; --remaining_count) call();
        });
    };
}

/// Returns `round_count` samples of nanoseconds per item for each workload. Each round lasts at least
/// `round_duration`. Google Benchmark shuffles the rounds, so that noise affects all workloads equally.
std::vector<sample_set> run_interleaved(const std::vector<std::function<batch_timing()>>& workloads,
                                        int round_count = 21, duration round_duration = 50ms);

/// Reads the CPU-time `clock` of a thread or process. Throws std::runtime_error if that has exited.
duration get_cpu_time(clockid_t clock);

/// Returns the build directory that contains systoled and systole.
std::filesystem::path get_tools_directory();

/// Pins the calling thread to the last allowed core (`engine`) or the second last (`load`). The destructor
/// restores the process's initial affinity. Throws std::runtime_error if fewer than two cores are allowed.
class scoped_affinity {
public:
    enum class role { engine, load };

    explicit scoped_affinity(role role);
    scoped_affinity(const scoped_affinity&) = delete;
    scoped_affinity& operator=(const scoped_affinity&) = delete;
    ~scoped_affinity();

    static unsigned get_core(role role);
};

/// Throws std::runtime_error unless `condition` holds, so that an invalid measurement is never reported.
void ensure(bool condition, const std::string& error_message);

}  // namespace systole::bench
