#include "tests/tools/systole/trace/trace_file.hpp"

namespace systole::trace {
namespace {

TEST(ping, parses_echo_replies_as_heartbeats) {
    const std::string text =
        "PING b (198.18.0.2) 56(84) bytes of data.\n"
        "[1798911331.000000] 64 bytes from 198.18.0.2: icmp_seq=65534 ttl=64 time=2.00 ms\n"
        "[1798911331.010000] no answer yet for icmp_seq=65535\n"
        "[1798911331.020001] 64 bytes from 198.18.0.2: icmp_seq=0 ttl=64 time=4.00 ms\n"
        "[1798911331.021000] 64 bytes from 198.18.0.2: icmp_seq=65535 ttl=64 time=15 ms\n"
        "[1798911331.022000] 64 bytes from 198.18.0.2: icmp_seq=0 ttl=64 time=6 ms (DUP!)\n"
        "[1798911331.030000] From 198.18.0.1 icmp_seq=1 Destination Host Unreachable\n"
        "\n--- b ping statistics ---\n4 packets transmitted, 3 received, 25% packet loss, time 30ms\n"
        "PING b (198.18.0.2) 56(84) bytes of data.\n"
        "[1798911340.000000] 64 bytes from 198.18.0.2: icmp_seq=1 ttl=64 time=6 ms\n";
    EXPECT_EQ(format_gaps(text), "first 20.001/2 first ");
    EXPECT_EQ(read_summary(text).ignored_count, 2);
    EXPECT_EQ(read_summary(text).mean_delay, 2ms);
    EXPECT_THAT(get_read_error("PING b (b)\n64 bytes from b: icmp_seq=1 ttl=64 time=1 ms\n"),
                HasSubstr("line 2: the reply has no timestamp; run ping with -D"));
}

}  // namespace
}  // namespace systole::trace
