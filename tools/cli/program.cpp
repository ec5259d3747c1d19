#include "tools/cli/program.hpp"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include "engine/os/memory.hpp"
#include "tools/cli/completion.hpp"
#include "tools/cli/manual.hpp"
#include "tools/cli/output.hpp"

namespace systole::cli {
namespace {

constexpr std::string_view default_exit_statuses =
    "Exit status:\n  0  success\n  1  an error, described on standard error\n  2  a usage error";

void append_to_footer(CLI::App& command, std::string_view paragraph) {
    const std::string existing_footer = command.get_footer();
    command.footer(existing_footer + (existing_footer.empty() ? "" : "\n\n") + std::string{paragraph});
}

void add_default_exit_statuses(CLI::App& command) {
    if (command.get_footer().find(default_exit_statuses) == std::string::npos)
        append_to_footer(command, default_exit_statuses);
}

/// Extends CLI11's help with the options that a subcommand inherits.
class help_formatter final : public CLI::Formatter {
public:
    help_formatter() {
        label("SUBCOMMAND", "COMMAND");
        label("Positionals", "Arguments");
    }

    std::string make_option_opts(const CLI::Option* option) const override {
        const std::string value = option->get_positional() ? "" : get_value_name(*option);
        return value.empty() ? "" : ' ' + value;
    }

    std::string make_option_desc(const CLI::Option* option) const override {
        return format_description(*option);
    }

    std::string make_footer(const CLI::App* command) const override {
        std::vector<const CLI::Option*> inherited_options;
        for (const CLI::App* parent = command->get_parent(); parent != nullptr;
             parent = parent->get_parent()) {
            std::ranges::copy_if(
                get_visible_options(*parent), std::back_inserter(inherited_options),
                [&](const CLI::Option* option) { return option != parent->get_version_ptr(); });
        }
        return (inherited_options.empty()
                    ? ""
                    : make_group("Global options", false, inherited_options).substr(1) + '\n') +
               Formatter::make_footer(command);
    }
};

void finalize_help(CLI::App& command, const std::shared_ptr<help_formatter>& formatter) {
    command.formatter(formatter);
    add_default_exit_statuses(command);
    for (CLI::App* const subcommand : command.get_subcommands([](CLI::App*) { return true; })) {
        if (!subcommand->get_name().empty()) finalize_help(*subcommand, formatter);
    }
}

int report_usage_error(const CLI::App& app, const CLI::ParseError& error) {
    const CLI::App* command = &app;
    while (!command->get_subcommands().empty()) command = command->get_subcommands().back();
    // For a misspelt subcommand, CLI11 reports the missing subcommand and not the unexpected argument.
    const bool is_command_missing =
        command->get_require_subcommand_min() > 0 && error.get_name() == "RequiredError";
    const std::vector<std::string> unparsed_arguments = app.remaining(true);
    if (is_command_missing && unparsed_arguments.empty()) {
        fmt::print(stderr, "{}", app.help());
    } else {
        fmt::print(stderr, "{}: {}\nSee `{} --help`.\n", app.get_name(),
                   is_command_missing ? fmt::format("there is no command {:?}", unparsed_arguments.front())
                                      : error.what(),
                   get_command_path(*command));
    }
    return 2;
}

/// Replaces the message of a failed std::thread, which is only "Resource temporarily unavailable".
const char* get_error_message(const std::exception& error) noexcept {
    return std::strcmp(error.what(), std::strerror(EAGAIN)) == 0
               ? "cannot start a thread; raise this process's limit on memory or on tasks"
               : error.what();
}

/// Makes an uncaught allocation failure on any thread print a message and exit with status 1 instead of
/// aborting.
void install_out_of_memory_handlers() {
    std::set_new_handler([] { throw os::out_of_memory{}; });
    static const std::terminate_handler previous_handler = std::set_terminate([] {
        try {
            if (std::current_exception()) throw;
        } catch (const std::bad_alloc&) {
            std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, os::out_of_memory{}.what());
            _exit(1);
        } catch (...) {
            previous_handler();
        }
        previous_handler();
    });
}

int parse_and_run(CLI::App& app, int argc, char** argv) {
    try {
        app.parse(argc, argv);
        return 0;
    } catch (const CLI::RuntimeError& status) {
        return status.get_exit_code();
    } catch (const CLI::Success& request) {
        return app.exit(request);
    } catch (const CLI::ParseError& error) {
        return report_usage_error(app, error);
    }
}

}  // namespace

void add_examples(CLI::App& command, const std::vector<std::string>& lines) {
    append_to_footer(command, fmt::format("Examples:\n  {}", fmt::join(lines, "\n  ")));
}

void add_exit_status(CLI::App& command, int status, const std::string& description) {
    add_default_exit_statuses(command);
    command.footer(fmt::format("{}\n  {}  {}", command.get_footer(), status, description));
}

int run_program(CLI::App& app, int manual_section, int argc, char** argv) {
    app.set_version_flag("--version", SYSTOLE_VERSION);
    const auto add_print_flag = [&](const std::string& flag,
                                    const std::function<std::string()>& generate_text) {
        const auto print_and_exit = [generate_text] {
            fmt::print("{}", generate_text());
            throw CLI::RuntimeError{0};
        };
        app.add_flag_callback(flag, print_and_exit)->group("");
    };
    add_print_flag("--print-manual",
                   [&] { return generate_manual_page(app, manual_section, default_exit_statuses); });
    add_print_flag("--print-completion", [&] { return generate_bash_completion(app); });
    finalize_help(app, std::make_shared<help_formatter>());
    install_out_of_memory_handlers();
    try {
        const int status = parse_and_run(app, argc, argv);
        flush_output();
        return status;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s: %s\n", app.get_name().c_str(), get_error_message(error));
        return 1;
    }
}

}  // namespace systole::cli
