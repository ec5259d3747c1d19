#pragma once

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "../time/duration_text.hpp"

namespace systole::detect {

/// The `key=value,...` options of a detector spec. Each `parse_*_option` call removes its key, and
/// `reject_unknown_keys` rejects the remainder. All errors are std::invalid_argument and name the key.
class settings {
public:
    /// Throws if an item of `text` has no `=` or repeats a key.
    explicit settings(std::string_view text) {
        while (!trim(text).empty()) {
            const auto item = text.substr(0, text.find(','));
            text.remove_prefix(std::min(text.size(), item.size() + 1));
            const auto separator_index = item.find('=');
            if (separator_index == std::string_view::npos) {
                throw std::invalid_argument{'"' + std::string{item} + "\" is not of the form key=value"};
            }
            const std::string key{trim(item.substr(0, separator_index))};
            if (!values_.emplace(key, trim(item.substr(separator_index + 1))).second) {
                throw std::invalid_argument{key + " is specified twice; remove one"};
            }
        }
    }

    /// Returns the value of `key`, or `default_value` if absent.
    /// Throws std::invalid_argument unless the value is a duration of at most one hour.
    duration parse_duration_option(const std::string& key, duration default_value) {
        const auto text = extract_option(key);
        if (!text) return default_value;
        try {
            const duration value = parse_duration(*text);
            if (value > 1h) throw std::invalid_argument{'"' + *text + "\" exceeds the maximum of 1h"};
            return value;
        } catch (const std::invalid_argument& error) {
            throw std::invalid_argument{key + ": " + error.what()};
        }
    }

    /// Returns the value of `key`, or `default_value` if absent. Throws unless it is a `Number` in
    /// [`min_value`, `max_value`].
    template <class Number>
    Number parse_number_option(const std::string& key, Number default_value, Number min_value,
                               Number max_value) {
        const auto text = extract_option(key);
        if (!text) return default_value;
        Number value{};
        const char* const end = text->data() + text->size();
        const auto [parse_end, error] = std::from_chars(text->data(), end, value);
        if (error != std::errc{} || parse_end != end || !(value >= min_value && value <= max_value)) {
            throw std::invalid_argument{key + ": \"" + *text + "\" is not " +
                                        (std::is_integral_v<Number> ? "an integer" : "a number") + " from " +
                                        format_number(min_value) + " to " + format_number(max_value)};
        }
        return value;
    }

    [[nodiscard]] const std::map<std::string, std::string>& get_unused_options() const noexcept {
        return values_;
    }

    /// Throws if a key has not been parsed. The message lists the keys that were requested.
    void reject_unknown_keys() const {
        if (values_.empty()) return;
        throw std::invalid_argument{"unknown key \"" + values_.begin()->first + "\"; use " + known_keys_};
    }

    static std::string_view trim(std::string_view text) noexcept {
        while (text.starts_with(' ')) text.remove_prefix(1);
        while (text.ends_with(' ')) text.remove_suffix(1);
        return text;
    }

private:
    std::optional<std::string> extract_option(const std::string& key) {
        known_keys_ += (known_keys_.empty() ? "" : ", ") + key;
        auto node = values_.extract(key);
        return node ? std::optional{std::move(node.mapped())} : std::nullopt;
    }

    static std::string format_number(auto value) {
        std::array<char, 32> digits{};
        return {digits.begin(), std::to_chars(digits.begin(), digits.end(), value).ptr};
    }

    std::map<std::string, std::string> values_;
    std::string known_keys_;
};

/// The key that trades a detector's detection time against its false suspicions, and the range in which a
/// parameter search varies it. A larger value gives a longer timeout.
struct main_setting {
    std::string_view key;
    double min_value;
    double max_value;
    bool is_duration = false;  ///< if true, the range is in nanoseconds

    static constexpr main_setting make_duration(std::string_view key) noexcept {
        return {key, 1, to_real(1h), true};
    }

    /// Returns the numeric value of `key` in `options`, or `default_value`. Throws if it is out of range.
    double read(settings& options, double default_value) const {
        return options.parse_number_option(std::string{key}, default_value, min_value, max_value);
    }
};

}  // namespace systole::detect
