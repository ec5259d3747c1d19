#include <fmt/format.h>

#include "tools/systole/doctor/check_context.hpp"

namespace systole::doctor {
namespace {

const std::string cpu_directory = "/sys/devices/system/cpu/";

std::string get_cpu_file_path(unsigned core, std::string_view name) {
    return fmt::format("{}cpu{}/{}", cpu_directory, core, name);
}

std::vector<unsigned> subtract_cores(std::vector<unsigned> cores,
                                     const std::vector<unsigned>& excluded_cores) {
    for (const unsigned core : excluded_cores) std::erase(cores, core);
    return cores;
}

void check_tsc(check_context& context) {
    const std::string directory = "/sys/devices/system/clocksource/clocksource0/";
    const std::string clock_source = context.host.read_first_line(directory + "current_clocksource");
    if (clock_source == "tsc")
        return context.report_ok("tsc",
                                 "the kernel's clock source is the TSC, which the engine will use too");
    const std::string detail =
        fmt::format("the kernel's clock source is {:?}, so each step calls clock_gettime", clock_source);
    if ((' ' + context.host.read_first_line(directory + "available_clocksource") + ' ').find(" tsc ") ==
        std::string::npos)
        return context.report_warning("tsc", detail + "; tsc is not among the available clock sources",
                                      {"dmesg | grep -i -e tsc -e clocksource"});
    context.report_warning("tsc", detail, {"echo tsc > " + directory + "current_clocksource"});
}

void check_isolation(check_context& context) {
    const std::vector<unsigned>& cores = context.settings.io.cores;
    const std::vector<unsigned> online_cores = context.host.read_core_list(cpu_directory + "online");
    for (const unsigned core : subtract_cores(cores, online_cores))
        context.report_error("cores", fmt::format("core {} is offline", core),
                             {"echo 1 > " + get_cpu_file_path(core, "online")});
    if (subtract_cores(online_cores, cores).empty())
        return context.report_warning("isolation",
                                      "the shards use every online core; remove one from `cores`");
    const auto non_isolated_cores =
        subtract_cores(cores, context.host.read_core_list(cpu_directory + "isolated"));
    const auto cores_with_tick =
        subtract_cores(cores, context.host.read_core_list(cpu_directory + "nohz_full"));
    if (non_isolated_cores.empty() && cores_with_tick.empty())
        return context.report_ok("isolation",
                                 "neither other tasks nor the timer tick run on the shards' cores");
    const std::string core_list = fmt::to_string(fmt::join(cores, ","));
    context.report_warning(
        "isolation",
        non_isolated_cores.empty()
            ? fmt::format("the timer tick interrupts core {}", fmt::join(cores_with_tick, ", "))
            : fmt::format("other tasks may run on core {}", fmt::join(non_isolated_cores, ", ")),
        {format_boot_parameter_command(
            "cores", fmt::format("isolcpus=managed_irq,domain,{0} nohz_full={0} rcu_nocbs={0}", core_list))});
}

void check_siblings(check_context& context) {
    const std::vector<unsigned>& cores = context.settings.io.cores;
    const std::size_t initial_finding_count = context.findings.size();
    for (const unsigned core : cores) {
        for (const unsigned sibling : subtract_cores(
                 context.host.read_core_list(get_cpu_file_path(core, "topology/thread_siblings_list")),
                 {core})) {
            const std::string detail =
                fmt::format("cores {} and {} are threads of one physical core", core, sibling);
            if (std::ranges::count(cores, sibling) > 0) {
                if (core < sibling) context.report_warning("siblings", detail + "; list only one in `cores`");
            } else if (sibling == 0) {
                context.report_warning("siblings",
                                       detail + ", and core 0 cannot go offline; choose another in `cores`");
            } else {
                context.report_warning("siblings", detail,
                                       {"echo 0 > " + get_cpu_file_path(sibling, "online")});
            }
        }
    }
    if (context.findings.size() == initial_finding_count)
        context.report_ok("siblings", "each shard has a dedicated physical core");
}

void check_governor(check_context& context) {
    std::vector<std::string> fixes;
    bool has_frequency_scaling = false;
    for (const unsigned core : context.settings.io.cores) {
        const std::string file = get_cpu_file_path(core, "cpufreq/scaling_governor");
        has_frequency_scaling |= context.host.has_file(file);
        if (context.host.has_file(file) && context.host.read_first_line(file) != "performance")
            fixes.push_back("echo performance > " + file);
    }
    if (!fixes.empty())
        return context.report_warning(
            "governor", "the governor is not `performance`, and a core stalls whenever its frequency changes",
            fixes);
    context.report_ok("governor",
                      has_frequency_scaling ? "performance" : "the kernel does not scale the frequency");
}

}  // namespace

void check_cores(check_context& context) {
    check_tsc(context);
    if (context.settings.io.cores.empty())
        return context.report_ok("cores", "`cores` is empty, so the engine sleeps when it is idle");
    check_isolation(context);
    check_siblings(context);
    check_governor(context);
}

}  // namespace systole::doctor
