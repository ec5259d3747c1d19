// libFuzzer entry points. Usage: systole-fuzz --target=NAME --seconds=N CORPUS [CORPUS...]

#include <sys/prctl.h>
#include <sys/time.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "tests/fuzz/target.hpp"

namespace systole::fuzz {
namespace {

constexpr int input_timeout_seconds = 5;

const target* selected_target = nullptr;
std::atomic<int> remaining_seconds;
std::atomic<int> current_input_seconds;

// Enforces the time limits in CPU time. libFuzzer's own limits use wall time, which depends on the load.
void start_cpu_timer() {
    std::signal(SIGPROF, [](int) {
        if (++current_input_seconds > input_timeout_seconds) std::abort();
        if (--remaining_seconds == 0) std::raise(SIGUSR1);  // libFuzzer prints its statistics and exits
    });
    const itimerval timer{{1, 0}, {1, 0}};
    setitimer(ITIMER_PROF, &timer, nullptr);
}

void write_seeds(const std::filesystem::path& corpus) {
    for (int seed_index = 0; const input_builder& seed : selected_target->make_seeds())
        std::ofstream{corpus / ("seed-" + std::to_string(seed_index++))} << to_string_view(seed.buffer);
}

void initialize_fuzzer(std::span<char*> arguments) {
    for (const std::string_view argument : arguments) {
        const std::string value{argument.substr(argument.find('=') + 1)};
        if (argument.starts_with("--seconds=")) remaining_seconds = std::stoi(value);
        for (const target* candidate : targets) {
            if (argument.starts_with("--target=") && candidate->name == value) selected_target = candidate;
        }
    }
    if (selected_target == nullptr) {
        for (const target* candidate : targets) std::cout << candidate->name << '\n';
        std::exit(arguments.empty() ? 0 : 2);
    }
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);  // zeroing huge pages would dominate the time per input
    const auto corpus =
        std::ranges::find_if(arguments, [](const char* path) { return std::filesystem::is_directory(path); });
    if (corpus != arguments.end()) write_seeds(*corpus);
    start_cpu_timer();
}

}  // namespace
}  // namespace systole::fuzz

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* argument_count, char*** arguments) {
    systole::fuzz::initialize_fuzzer({*arguments + 1, *arguments + *argument_count});
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    systole::fuzz::current_input_seconds = 0;
    systole::fuzz::selected_target->run(systole::fuzz::input_reader{{data, size}});
    return 0;
}
// NOLINTEND(readability-identifier-naming)
