// Time from a received frame to the published peer record.
#include <fmt/core.h>

#include "bench/memory_testbed.hpp"
#include "bench/timestamped_rx_batch.hpp"

namespace systole::bench {
namespace {

/// Lower bound for a detector on kernel sockets: recvmmsg() of timestamped packets that are already queued.
class kernel_receiver {
public:
    kernel_receiver() {
        socklen_t size = address_.size();
        os::check_syscall(bind(receiver_.get(), &address_.generic, size), "bind");
        os::check_syscall(getsockname(receiver_.get(), &address_.generic, &size), "getsockname");
    }

    batch_timing operator()() {
        const std::array<char, native::stream_message::size> payload{};
        for (std::size_t remaining_count = timestamped_rx_batch::size; remaining_count > 0; --remaining_count)
            os::check_syscall(
                sendto(sender_.get(), payload.data(), payload.size(), 0, &address_.generic, address_.size()),
                "sendto");
        std::size_t received_count = 0;
        return {time_batch(1, [&] { received_count = batch_.receive(receiver_.get()); }).elapsed,
                received_count};
    }

private:
    os::descriptor receiver_ = timestamped_rx_batch::open_socket();
    os::descriptor sender_{socket(AF_INET, SOCK_DGRAM, 0)};
    drivers::socket_address address_ =
        drivers::socket_address::from_endpoint({net::parse_address("127.0.0.1"), 0}, AF_INET);
    timestamped_rx_batch batch_;
};

benchmark_results measure_ingest() {
    const scoped_affinity affinity{scoped_affinity::role::engine};
    kernel_receiver kernel;
    memory_testbed small_testbed{{}};
    memory_testbed large_testbed{{.peer_count = 1'000'000, .interval = 100ms}};
    const auto times = run_interleaved({std::ref(kernel), [&] { return small_testbed.measure_ingest(); },
                                        [&] { return large_testbed.measure_ingest(); }});
    small_testbed.ensure_no_errors();
    large_testbed.ensure_no_errors();
    return {{"ingest_10k", times[1].get_median(), times[0].get_median(), "ns",
             fmt::format("against recvmmsg; target 0.067; slowest round {:.1f}", times[1].get_max())},
            {"ingest_1m", times[2].get_median(), times[1].get_median(), "ns",
             fmt::format("against ingest_10k; target 2; slowest round {:.1f}", times[2].get_max())}};
}

const registration ingest_registration{{"ingest_10k", "ingest_1m"}, measure_ingest};

}  // namespace
}  // namespace systole::bench
