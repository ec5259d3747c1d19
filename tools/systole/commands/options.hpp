#pragma once

#include "tools/systole/commands/command.hpp"
#include "tools/systole/status/listing.hpp"

namespace systole::cli {

/// Adds an option whose values must be in `names`, ignoring case. `names` is indexed by `Enum` and must
/// outlive the parsing. `store_value` is called for each value.
template <class Enum>
CLI::Option* add_enum_option(CLI::App& command, const std::string& name, const auto& names,
                             const std::function<void(Enum)>& store_value, const std::string& help) {
    const auto store_values = [&names, store_value](const std::vector<std::string>& values) {
        for (const std::string& value : values)
            store_value(static_cast<Enum>(std::ranges::find(names, value) - names.begin()));
    };
    return command.add_option_function<std::vector<std::string>>(name, store_values, help)
        ->allow_extra_args(false)
        ->transform(CLI::IsMember(std::vector<std::string>(names.begin(), names.end()), CLI::ignore_case));
}

void add_sort_option(CLI::App& command, auto& target) {
    add_enum_option<peer_order>(
        command, "--sort", peer_order_names, [&target](peer_order order) { target = order; }, "Sort key")
        ->type_name("KEY");
}

inline CLI::Validator make_min_validator(std::int64_t min_value) {
    return CLI::Range(min_value, std::int64_t{INT32_MAX});
}

}  // namespace systole::cli
