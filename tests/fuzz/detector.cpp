// Fuzzes a detector specification, then feeds arbitrary heartbeats to the resulting detector.

#include "engine/detect/detector.hpp"

#include "engine/protocols/native/codec.hpp"
#include "tests/fuzz/target.hpp"

namespace systole::fuzz {
namespace {

void check_forecast(const detect::forecast& forecast) {
    require(0ns <= forecast.late_after && forecast.late_after <= forecast.suspect_after,
            "0 <= late_after <= suspect_after");
    double level = 0;
    for (const duration silence : {0ns, forecast.late_after, forecast.suspect_after,
                                   std::max<duration>(forecast.suspect_after, 24h)}) {
        const double next_level = forecast.curve.level_at(silence);
        require(std::isfinite(next_level) && next_level >= level * (1 - 1e-9),
                "level_at() is finite and non-decreasing");
        level = next_level;
    }
    require(forecast.curve.compute_silence(1) <= forecast.curve.compute_silence(100),
            "compute_silence() is non-decreasing");
    require(forecast.suspect_after < duration::max() / 2, "adding suspect_after to a time cannot overflow");
}

void check_duration(std::string_view text) {
    const duration parsed_duration = parse_duration(text);
    require(parsed_duration >= 0ns &&
                std::chrono::abs(parse_duration(to_text(std::min<duration>(parsed_duration, 1000h))) -
                                 std::min<duration>(parsed_duration, 1000h)) <= parsed_duration / 1000,
            "formatting and parsing preserves a duration to within 0.1%");
}

void run_detector(input_reader reader) {
    const auto read_interval = [&] {
        return std::clamp<duration>(reader.read_duration(), native::min_heartbeat_interval,
                                    native::max_heartbeat_interval);
    };
    const duration interval = read_interval();
    const byte_vector heartbeats = reader.read_bytes();
    const byte_vector spec_bytes = reader.read_remaining();
    std::optional<detect::spec> detector_spec;
    try {
        const std::string_view text = to_string_view(spec_bytes);
        detector_spec.emplace(text, interval);
        check_duration(text.substr(text.rfind('=') + 1));
    } catch (const std::invalid_argument&) {
        if (!detector_spec) return;
    }
    std::vector<std::uint32_t> window(detector_spec->window());
    detect::detector detector{*detector_spec, window};
    const detect::forecast initial_forecast = detector.restart();
    check_forecast(initial_forecast);
    for (reader = input_reader{heartbeats}; !reader.empty();) {
        const duration unit = reader.read_duration();
        const detect::heartbeat_arrival heartbeat{
            unit * reader.read_number() / 16, std::max(reader.read_number<std::uint32_t>(), 1U),
            reader.read_flag(), reader.read_flag(), reader.read_flag() ? read_interval() : 0ns};
        const detect::forecast forecast = detector.observe(heartbeat);
        check_forecast(forecast);
        check_forecast(forecast.respecting(heartbeat.promise));
        require(forecast.respecting(heartbeat.promise).suspect_after >= heartbeat.promise,
                "suspect_after is at least the announced interval");
    }
    require(detector.restart().suspect_after == initial_forecast.suspect_after,
            "restart() restores the initial suspect_after");
}

std::vector<input_builder> make_detector_seeds() {
    input_builder heartbeats;
    for (const int sixteenths : {16, 17, 15, 90, 1, 16})
        heartbeats.write_duration(10ms)
            .write_values(sixteenths)
            .write_number(std::uint32_t{1})
            .write_values(true, sixteenths == 90, true)
            .write_duration(10ms);
    std::vector<input_builder> seeds;
    for (const std::string_view spec_text :
         {"default:threshold=8", "ewma:min_sample=1ms,max_sample=1.5 s", "fixed:timeout=30ms",
          "phi:threshold=8,window=4,min_stddev=1us,pause=1h",
          "phi:min_sample=1ns,max_sample=1min,threshold_step=0.5", "increasing:timeout=1s,step=20µs",
          "chen:window=3,margin=5ms", "bertier:window=3,beta=1,phi=4,gamma=0.1",
          "exponential:threshold=1e1,window=2"})
        seeds.push_back(input_builder{}
                            .write_duration(10ms)
                            .write_sized_bytes(heartbeats.buffer)
                            .write_raw(to_bytes(spec_text)));
    return seeds;
}

}  // namespace

const target detector_target{"detector", run_detector, make_detector_seeds};

}  // namespace systole::fuzz
