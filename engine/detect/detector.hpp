#pragma once

#include <cassert>
#include <optional>
#include <span>
#include <type_traits>
#include <variant>

#include "chen.hpp"
#include "default.hpp"
#include "ewma.hpp"
#include "exponential.hpp"
#include "phi.hpp"
#include "prefetch.hpp"
#include "timeout.hpp"

namespace systole::detect {

/// A detector with a sample window: its `window_size` is a run-time parameter instead of the constant 0.
template <class Detector>
concept windowed_detector = std::is_member_object_pointer_v<decltype(&Detector::parameters::window_size)>;

/// A detector that returns the address of the window element that its next `observe` will access.
template <class Detector>
concept prefetchable_detector = requires(const Detector& algorithm) { algorithm.get_next_sample(); };

/// The detector types that a `spec` can name. Each provides:
///
///     parameters                    constructed from (settings&, interval); has `detector`, `name`,
///                                   `window_size` and `primary_setting`
///     Detector(parameters, window)  keeps a pointer to each argument's storage
///     reset()                       discards the history
///     observe(arrival)              records one heartbeat
///     predict()                     returns the `forecast` for the current history
template <class... Detectors>
struct detector_list {
    static_assert(((windowed_detector<Detectors> == prefetchable_detector<Detectors>) && ...),
                  "a detector with a sample window must define get_next_sample(), or it is not prefetched");

    using state = std::variant<Detectors...>;
    using parameters = std::variant<typename Detectors::parameters...>;

    static constexpr std::array names{Detectors::parameters::name...};

    /// Returns the parameters of the detector `name`, and removes their keys from `options`. Throws
    /// std::invalid_argument for an unknown name or an invalid value.
    static parameters parse(std::string_view name, settings& options, duration interval) {
        std::optional<parameters> result;
        const auto try_parse = [&]<class Parameters>(std::in_place_type_t<Parameters> type) {
            if (name == Parameters::name) result.emplace(type, options, interval);
        };
        (try_parse(std::in_place_type<typename Detectors::parameters>), ...);
        if (result) return *result;
        const std::string known_names = ((", " + std::string{Detectors::parameters::name}) + ...);
        throw std::invalid_argument{"unknown detector \"" + std::string{name} + "\"; use " +
                                    known_names.substr(2)};
    }
};

using all_detectors =
    detector_list<default_detector, phi, ewma, fixed, increasing, chen, bertier, exponential>;

/// A detector's type and parameters. It is immutable, so any number of peers and threads may share it.
class spec {
public:
    /// Parses `text`, of the form `NAME:key=value,...`. Default values scale with the heartbeat `interval`.
    /// Throws std::invalid_argument for an unknown name or key, or an invalid value.
    spec(std::string_view text, duration interval)
        : parameters_{parse(text, interval)}, interval_{interval} {}

    [[nodiscard]] duration get_interval() const noexcept { return interval_; }

    /// Returns the number of window elements that each `detector` needs; 0 for a type without a window.
    [[nodiscard]] std::uint32_t window() const noexcept {
        return std::visit([](const auto& config) { return config.window_size; }, parameters_);
    }

    [[nodiscard]] main_setting get_main_setting() const noexcept {
        return std::visit([](const auto& config) { return config.primary_setting; }, parameters_);
    }

    [[nodiscard]] const all_detectors::parameters& get_parameters() const noexcept { return parameters_; }

    /// Splits `NAME:key=value,...` into the name and the option text, which may be empty.
    static std::pair<std::string_view, std::string_view> split_name(std::string_view text) noexcept {
        const auto colon = text.find(':');
        return {settings::trim(text.substr(0, colon)), colon < text.size() ? text.substr(colon + 1) : ""};
    }

private:
    static all_detectors::parameters parse(std::string_view text, duration interval) {
        const auto [name, option_text] = split_name(text);
        settings options{option_text};
        auto result = all_detectors::parse(name, options, interval);
        options.reject_unknown_keys();
        return result;
    }

    all_detectors::parameters parameters_;
    duration interval_;
};

/// The detector state of one peer, of any type, in one cache line. It never allocates, reads a clock or
/// fails. Only one thread at a time may use it.
class detector {
public:
    /// `window` must have at least `detector_spec.window()` elements. `detector_spec` and the storage of
    /// `window` must outlive the detector.
    detector(const spec& detector_spec, std::span<std::uint32_t> window) noexcept
        : state_{std::visit(
              [&]<class Parameters>(const Parameters& parameters) -> all_detectors::state {
                  assert(window.size() >= detector_spec.window());
                  return typename Parameters::detector{parameters, window};
              },
              detector_spec.get_parameters())} {}

    /// Discards the history and returns the initial forecast. Call it on an incarnation's first heartbeat.
    forecast restart() noexcept {
        return std::visit(
            [](auto& algorithm) {
                algorithm.reset();
                return algorithm.predict();
            },
            state_);
    }

    /// Records a heartbeat that advanced the sequence number, and returns the forecast for the next one.
    [[gnu::flatten]] forecast observe(const heartbeat_arrival& arrival) noexcept {
        return std::visit(
            [&](auto& algorithm) {
                algorithm.observe(arrival);
                return algorithm.predict();
            },
            state_);
    }

    /// Calls `visitor` with the concrete detector.
    void visit(const auto& visitor) noexcept { std::visit(visitor, state_); }

    /// Returns the concrete detector if its type is `Detector`, else null. It lets a loop inline one type.
    template <class Detector>
    Detector* get_if() noexcept {
        return std::get_if<Detector>(&state_);
    }

    /// Prefetches the window element that the next `observe` will access.
    void prefetch() const noexcept {
        std::visit(
            []<class Detector>(const Detector& algorithm) {
                if constexpr (prefetchable_detector<Detector>) prefetch_line(algorithm.get_next_sample());
            },
            state_);
    }

private:
    all_detectors::state state_;
};

static_assert(sizeof(detector) <= 64 && std::is_trivially_destructible_v<detector>);

}  // namespace systole::detect
