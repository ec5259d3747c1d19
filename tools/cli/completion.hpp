#pragma once

#include <fmt/format.h>

#include "tools/cli/definitions.hpp"

namespace systole::cli {
namespace bash {

/// Returns the shell assignment of `offer` for the value of `option`: its choices, or a source such as
/// `@files` that is inferred from its type name or positional name.
inline std::string format_completion_source(const CLI::Option& option) {
    if (const auto choices = get_choices(option); !choices.empty())
        return fmt::format("offer='{}'", fmt::join(choices, " "));
    const std::string type_hint = CLI::detail::to_lower(
        option.get_type_name() + (option.get_positional() ? option.get_name(true) : ""));
    const auto has_keyword = [&](std::string_view keyword) {
        return type_hint.find(keyword) != std::string::npos;
    };
    if (has_keyword("dir")) return "offer=@directories";
    if (has_keyword("file") || has_keyword("svg") || has_keyword("trace")) return "offer=@files";
    if (has_keyword("command")) return "offer=@programs";
    return has_keyword("node") ? "offer=@nodes" : has_keyword("peer") ? "offer=@peers" : "offer=''";
}

inline std::vector<std::string> get_option_names(const CLI::Option& option) {
    std::vector<std::string> names;
    for (const std::string& name : option.get_snames()) names.push_back('-' + name);
    for (const std::string& name : option.get_lnames()) names.push_back("--" + name);
    return names;
}

/// Returns the `case` branch for `command`. It sets `options`, `commands`, and `offer` for the word after
/// `$2`.
inline std::string format_case_branch(const CLI::App& command) {
    std::vector<std::string> options{"--help"};
    std::string value_cases;
    std::string positional_source;
    for (const CLI::App* owner = &command; owner != nullptr; owner = owner->get_parent()) {
        for (const CLI::Option* const option : get_visible_options(*owner)) {
            if (owner != &command && option == owner->get_version_ptr()) continue;
            if (option->get_positional() && positional_source.empty())
                positional_source = format_completion_source(*option);
            for (const std::string& name : option->get_lnames()) options.push_back("--" + name);
            if (option->get_positional() || get_value_name(*option).empty()) continue;
            value_cases +=
                fmt::format("        {}) {} takes_value=yes ;;\n",
                            fmt::join(get_option_names(*option), " | "), format_completion_source(*option));
        }
    }
    std::vector<std::string> commands;
    for (const CLI::App* const subcommand : get_visible_subcommands(command))
        commands.push_back(subcommand->get_name());
    return fmt::format(
        "    '{}')\n        options='{}' commands='{}'\n        case $2 in\n{}        *) {} ;;\n        esac "
        ";;\n",
        get_command_path(command), fmt::join(options, " "), fmt::join(commands, " "), value_cases,
        positional_source.empty() ? "offer=$commands" : positional_source);
}

inline constexpr std::string_view script_template =
    R"(# bash completion for @NAME@, made by `@NAME@ --print-completion`

_@NAME@_describe() {
    takes_value=
    case $1 in
@BRANCHES@    esac
}

_@NAME@() {
    # shellcheck disable=SC2034
    local cur prev words cword split
    _init_completion -s -n :@ || return
    local path=@NAME@ options commands offer takes_value node=() at
    for ((at = 1; at < cword; at++)); do
        _@NAME@_describe "$path" "${words[at - 1]}"
        if [[ ${words[at]} == -- ]]; then
            _command_offset $((at + 1))
            return
        fi
        [[ ${words[at - 1]} == --node ]] && node=(--node "${words[at]}")
        [[ ${words[at]} == --node=* ]] && node=("${words[at]}")
        [[ ! $takes_value && " $commands " == *" ${words[at]} "* ]] && path+=" ${words[at]}"
    done
    _@NAME@_describe "$path" "$prev"
    [[ ! $takes_value && ($cur == -* || ! $offer) ]] && offer=$options
    case $offer in
    @files) _filedir ;;
    @directories) _filedir -d ;;
    @programs) mapfile -t COMPREPLY < <(compgen -c -- "$cur") ;;
    @nodes)
        local prefix=${SYSTOLE_DIR:-/dev/shm}/systole. file
        for file in "$prefix$cur"*; do
            [[ -f $file && ${file#"$prefix"} != *[!A-Za-z0-9._@:-]* ]] && COMPREPLY+=("${file#"$prefix"}")
        done ;;
    @peers)
        mapfile -t COMPREPLY < <("$1" status "${node[@]}" --names --sort name --limit 1000 "$cur*" 2>/dev/null)
        # The list may be truncated, so stop bash from completing the common prefix of the listed names.
        ((${#COMPREPLY[@]} == 1000)) && COMPREPLY+=("$cur") ;;
    *) mapfile -t COMPREPLY < <(compgen -W "$offer" -- "$cur") ;;
    esac
    __ltrim_colon_completions "$cur"
}

complete -F _@NAME@ @NAME@
)";

}  // namespace bash

/// Returns the bash completion script for `app` and all its subcommands.
inline std::string generate_bash_completion(const CLI::App& app) {
    std::string branches;
    for_each_command(app, [&](const CLI::App& command) { branches += bash::format_case_branch(command); });
    using CLI::detail::find_and_replace;
    return find_and_replace(find_and_replace(std::string{bash::script_template}, "@NAME@", app.get_name()),
                            "@BRANCHES@", branches);
}

}  // namespace systole::cli
