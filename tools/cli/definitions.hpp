#pragma once

#include <CLI/CLI.hpp>

// Introspection of CLI11 definitions, for the help, the man page and the completion script.
namespace systole::cli {

/// Excludes hidden options and `--help`.
inline std::vector<const CLI::Option*> get_visible_options(const CLI::App& command) {
    return command.get_options([&](const CLI::Option* option) {
        return !option->get_group().empty() && option != command.get_help_ptr();
    });
}

inline std::vector<const CLI::App*> get_visible_subcommands(const CLI::App& command) {
    return command.get_subcommands([](const CLI::App* subcommand) {
        return !subcommand->get_name().empty() && !subcommand->get_group().empty();
    });
}

/// Visits `command` and its visible subcommands, recursively, in pre-order.
inline void for_each_command(const CLI::App& command, const std::function<void(const CLI::App&)>& visit) {
    visit(command);
    for (const CLI::App* const subcommand : get_visible_subcommands(command))
        for_each_command(*subcommand, visit);
}

/// For example "systole peer add".
inline std::string get_command_path(const CLI::App& command) {
    return (command.get_parent() != nullptr ? get_command_path(*command.get_parent()) + ' ' : "") +
           command.get_name();
}

/// Returns the placeholder for the option's value, such as "FILE", or an empty string for a flag.
inline std::string get_value_name(const CLI::Option& option) {
    if (option.get_items_expected_max() == 0) return "";
    const std::string type_name = option.get_type_name();
    const std::string name = type_name.substr(0, type_name.find(':'));
    return name == "UINT" || name == "INT" ? "N" : name == "FLOAT" ? "NUMBER" : name;
}

/// Returns the values that a `CLI::IsMember` validator allows. CLI11 exposes them only inside the type name.
inline std::vector<std::string> get_choices(const CLI::Option& option) {
    const std::string type_name = option.get_type_name();
    const std::size_t start = type_name.find(":{");
    if (start == std::string::npos) return {};
    return CLI::detail::split(type_name.substr(start + 2, type_name.find('}', start) - start - 2), ',');
}

/// Returns the option's description, followed by its choices, its default and whether it is required.
inline std::string format_description(const CLI::Option& option) {
    std::string text = option.get_description();
    if (const auto choices = get_choices(option); !choices.empty())
        text += ": " + CLI::detail::join(choices, ", ");
    if (!option.get_default_str().empty()) text += " (" + option.get_default_str() + ')';
    return option.get_required() && !option.get_positional() ? text + " (required)" : text;
}

}  // namespace systole::cli
