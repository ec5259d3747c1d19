// Fuzzes CSV traces, ping output and packet captures, and replays them through every detector.

#include <fmt/core.h>

#include "engine/net/frame.hpp"
#include "engine/protocols/bfd/codec.hpp"
#include "engine/protocols/native/codec.hpp"
#include "tests/fuzz/target.hpp"
#include "tools/systole/trace/file.hpp"
#include "tools/systole/trace/replay.hpp"

namespace systole::fuzz {
namespace {

void run_trace(input_reader reader) {
    const std::string peer = reader.read_flag() ? "b" : "";
    const trace::file stream = trace::open_temporary_file();
    if (const byte_vector contents = reader.read_remaining(); !contents.empty())
        trace::write_and_flush(stream.get(), to_string_view(contents), "a trace");
    const trace::trace_source source{fmt::format("/proc/self/fd/{}", fileno(stream.get())), peer};
    std::uint64_t heartbeat_count = 0;
    trace::trace_summary summary;
    try {
        summary = read_trace(source, [&](std::span<const trace::heartbeat> batch) {
            for (const trace::heartbeat& heartbeat : batch) {
                require(heartbeat.gap >= 0ns && heartbeat.announced_interval >= 0ns &&
                            heartbeat.sequence_delta > 0,
                        "gap and announced_interval are non-negative, and sequence_delta is positive");
                require(heartbeat_count++ > 0 || heartbeat.kind == trace::gap_kind::first,
                        "the first heartbeat has gap_kind::first");
            }
        });
    } catch (const std::runtime_error& error) {
        return require(std::string_view{error.what()}.starts_with(source.path),
                       "an error message starts with the file's path");
    }
    require(heartbeat_count > 0 && summary.heartbeat_count == heartbeat_count && summary.length >= 0ns,
            "the summary matches the heartbeats that were read");
    for (const trace::detector_result& detector_result :
         trace::replay_trace({.source = source, .interval = 10ms}).detectors)
        require(detector_result.final_forecast.suspect_after >= 0ns, "suspect_after is non-negative");
}

input_builder make_capture(const auto& write_payload, std::uint16_t port, const char* address) {
    input_builder capture;
    capture.write_values(false).write_number(
        std::array<std::uint32_t, 6>{0xa1b2'c3d4, 0x0004'0002, 0, 0, 65'535, 1});
    const net::local_interface sender{{2}, net::parse_endpoint(address)};
    for (std::uint32_t sequence = 1; sequence <= 3; ++sequence) {
        net::tx_datagram datagram{{sender.listen.address, port}};
        write_payload(datagram, sequence);
        byte_vector frame(net::max_frame_size);
        const auto size = static_cast<std::uint32_t>(write_udp(frame.data(), sender, {2}, datagram));
        capture.write_number(std::array{1000U, sequence * 10'000, size, size})
            .write_raw({frame.data(), size});
    }
    return capture;
}

std::vector<input_builder> make_trace_seeds() {
    const auto write_stream_message = [](net::tx_datagram& out, std::uint32_t sequence) {
        native::stream_message{{1}, native::message_type::heartbeat, sequence, 10ms, sequence * 10ms}.encode(
            out);
    };
    const auto write_bfd_control = [](net::tx_datagram& out, std::uint32_t /*sequence*/) {
        const bfd::microseconds interval{10'000};
        encode(bfd::control_packet{{7, interval, interval, bfd::state::up, {}, 3}, 9}, out.data.data());
        out.size = bfd::control_packet::size;
    };
    std::vector<input_builder> seeds{make_capture(write_stream_message, net::default_port, "198.18.0.1"),
                                     make_capture(write_stream_message, net::default_port, "2001:db8::1"),
                                     make_capture(write_bfd_control, bfd::single_hop_port, "198.18.0.1")};
    for (const std::string_view text :
         {"seq,send_ns,arrival_ns\n1,5,1000\n2,,2000\n4,25,4000\n3,15,4100\n",
          "title\r\n\"peer\";arrival_ms;seq\r\nb;1,5;1\r\nb;2,5;2\r\n",
          "peer,seq,arrival_ns,incarnation,interval_ns,blind_ns\nb,1,10,7,10,0\nb,2,20,7,10,3\nb,1,30,8,10,"
          "0\n",
          "PING b (198.18.0.2) 56(84) bytes of data.\n"
          "[1700000000.000100] 64 bytes from 198.18.0.2: icmp_seq=65535 ttl=64 time=0.045 ms\n"
          "[1700000001.000200] 64 bytes from 198.18.0.2: icmp_seq=0 ttl=64 time=1.5 ms (DUP!)\n"})
        seeds.push_back(input_builder{}.write_values(false).write_raw(to_bytes(text)));
    return seeds;
}

}  // namespace

const target trace_target{"trace", run_trace, make_trace_seeds};

}  // namespace systole::fuzz
