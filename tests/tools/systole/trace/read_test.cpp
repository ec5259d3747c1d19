#include "tests/tools/systole/trace/trace_file.hpp"

#include <rapidcheck/gtest.h>

namespace systole::trace {
namespace {

RC_GTEST_PROP(arbitrary_text, is_parsed_or_rejected_with_a_line_number, ()) {
    const auto token_generator =
        rc::gen::element<std::string>("1", "20", "9223372036854775807", "-", ".", "e", ",", ",", ";", "\"",
                                      "\n", "\n", "\r", "[", "] ", " icmp_seq=", " ttl=1", " time=");
    auto text = *rc::gen::element<std::string>("seq,arrival_ns\n", "arrival_s,send_s,blind_s\n", "PING (\n");
    for (const auto& token : *rc::gen::container<std::vector<std::string>>(token_generator)) text += token;
    try {
        RC_ASSERT(read_summary(text).length >= 0ns);
    } catch (const std::runtime_error& error) {
        RC_ASSERT(std::string_view{error.what()}.find(", line ") != std::string_view::npos);
    }
}

}  // namespace
}  // namespace systole::trace
