#pragma once

#include <fmt/format.h>
#include <toml++/toml.h>

#include <cassert>

#include "engine/time/duration_text.hpp"
#include "tools/systoled/config/config.hpp"

namespace systole {

/// A view of one TOML table with typed getters. A getter returns nullopt for an absent key, and throws
/// config_error with the line number for an invalid value. `example` is TOML text for error messages.
class config_table {
public:
    using key_list = std::initializer_list<std::string_view>;

    /// Rejects any key not in `keys` before anything else, since a misspelt key is the likeliest cause of a
    /// missing one. `title` names the table in messages. `table` and `title` must outlive this object.
    template <class Keys = key_list>
    config_table(const toml::table& table, std::string_view title, const Keys& keys)
        : table_{&table}, title_{title} {
        for (const auto& [key, value] : table) {
            if (std::ranges::find(keys, key.str()) != keys.end()) continue;
            throw_error_at(key.source(), fmt::format("unknown key {:?} in {}; use {}", key.str(), title,
                                                     fmt::join(keys, ", ")));
        }
    }

    [[noreturn]] static void throw_error_at(const toml::source_region& region, std::string message) {
        if (!region.path) throw config_error{message};  // the table was not parsed from a file
        throw config_error::from_location(*region.path, region.begin.line, std::move(message));
    }

    /// Throws config_error at the line of `key`, or of the table if `key` is absent.
    [[noreturn]] void throw_error(std::string_view key, std::string message) const {
        throw_error_at(get_source(key), std::move(message));
    }

    [[nodiscard]] bool contains(std::string_view key) const { return table_->contains(key); }
    [[nodiscard]] std::uint32_t get_line(std::string_view key) const { return get_source(key).begin.line; }

    /// Throws config_error if `key` is absent.
    void require_key(std::string_view key, std::string_view example) const {
        if (!contains(key))
            throw_error(key,
                        fmt::format("{} has no `{}`; add a line like {} = {}", title_, key, key, example));
    }

    template <class Value>
    [[nodiscard]] std::optional<Value> get(std::string_view key, std::string_view example) const {
        if (!contains(key)) return std::nullopt;
        if (auto value = table_->get(key)->value_exact<Value>()) return value;
        throw_error(key, fmt::format("`{}` has the wrong type; write it like {} = {}", key, key, example));
    }

    [[nodiscard]] std::optional<std::int64_t> get_integer(std::string_view key, std::int64_t min_value,
                                                          std::int64_t max_value) const {
        assert(min_value <= max_value);
        const auto value = get<std::int64_t>(key, std::to_string(min_value));
        if (value && (*value < min_value || *value > max_value))
            throw_error(key, fmt::format("`{}` must be from {} to {}", key, min_value, max_value));
        return value;
    }

    /// Returns `convert` applied to the string at `key`. Exceptions from `convert` become config_error.
    template <class Convert>
    auto get_parsed(std::string_view key, std::string_view example, const Convert& convert) const
        -> std::optional<std::invoke_result_t<Convert, std::string>> {
        const auto text = get<std::string>(key, example);
        if (!text) return std::nullopt;
        try {
            return convert(*text);
        } catch (const std::exception& error) {
            throw_error(key, fmt::format("{}: {}", key, error.what()));
        }
    }

    [[nodiscard]] std::optional<duration> get_duration(std::string_view key, duration min_value,
                                                       duration max_value) const {
        assert(min_value <= max_value);
        if (contains(key) && table_->get(key)->is_number())
            throw_error(key, fmt::format("`{0}` has no unit; write it like {0} = \"10ms\"", key));
        const auto value = get_parsed(key, "\"10ms\"", parse_duration);
        if (value && (*value < min_value || *value > max_value)) {
            throw_error(
                key, fmt::format("`{}` must be from {} to {}", key, to_text(min_value), to_text(max_value)));
        }
        return value;
    }

    /// Returns the nested table at `key`, or an empty table if it is absent.
    template <class Keys = key_list>
    [[nodiscard]] config_table get_table(std::string_view key, std::string_view title,
                                         const Keys& keys) const {
        static const toml::table empty_table;
        if (contains(key) && !table_->get(key)->is_table())
            throw_error(key, fmt::format("`{}` must be a table; write {}", key, title));
        return {contains(key) ? *table_->get_as<toml::table>(key) : empty_table, title, keys};
    }

    /// Calls `visit(element)` for each element of the array at `key`, if any. `Element` is a toml:: node
    /// type.
    template <class Element>
    void for_each_element(std::string_view key, std::string_view example, const auto& visit) const {
        if (!contains(key)) return;
        const auto throw_type_error = [&] {
            throw_error(key, fmt::format("`{}` has the wrong type; write {}", key, example));
        };
        const toml::array* const array = table_->get_as<toml::array>(key);
        if (array == nullptr) throw_type_error();
        for (const toml::node& element : *array) {
            if (!element.is<Element>()) throw_type_error();
            visit(*element.as<Element>());
        }
    }

    /// Calls `visit(nested_table, name)` in sorted order for each user-defined key of the table at `key`.
    void for_each_key(std::string_view key, std::string_view example, const auto& visit) const {
        config_table nested_table = *this;
        nested_table.table_ = table_->get_as<toml::table>(key);
        if (nested_table.table_ == nullptr)
            throw_error(key, fmt::format("`{0}` must be a table; write {0} = {1}", key, example));
        for (const auto& [name, value] : *nested_table.table_) visit(nested_table, name.str());
    }

private:
    [[nodiscard]] const toml::source_region& get_source(std::string_view key) const {
        return contains(key) ? table_->get(key)->source() : table_->source();
    }

    const toml::table* table_;
    std::string_view title_;
};

}  // namespace systole
