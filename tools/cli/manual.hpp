#pragma once

#include <fmt/format.h>

#include "tools/cli/definitions.hpp"

namespace systole::cli {
namespace roff {

/// Escapes roff control characters, and the dashes and quotes that roff would otherwise replace with
/// typographic ones that a shell rejects.
inline std::string escape_text(std::string_view text) {
    std::string markup = text.starts_with('.') ? "\\&" : "";
    for (const char character : text) {
        switch (character) {
            case '\\': markup += "\\e"; break;
            case '-': markup += "\\-"; break;
            case '\'': markup += "\\(aq"; break;
            case '`': markup += "\\(ga"; break;
            default: markup += character;
        }
    }
    return markup;
}

inline std::string format_placeholder(const CLI::Option& option) {
    const std::string name = option.get_positional()
                                 ? CLI::detail::find_and_replace(option.get_name(true), " ", "_")
                                 : get_value_name(option);
    return name.empty() ? "" : fmt::format("\\fI{}\\fR", escape_text(name));
}

inline std::string format_synopsis(const CLI::App& command) {
    std::string markup = fmt::format("\\fB{}\\fR [\\fIOPTIONS\\fR]", escape_text(get_command_path(command)));
    for (const CLI::Option* const option : get_visible_options(command)) {
        if (option->get_positional()) {
            const std::string name =
                format_placeholder(*option) + (option->get_items_expected_max() > 1 ? "..." : "");
            markup += option->get_required() ? ' ' + name : " [" + name + ']';
        } else if (option->get_required()) {
            markup +=
                fmt::format(" \\fB{}\\fR {}", escape_text(option->get_name()), format_placeholder(*option));
        }
    }
    return markup + (get_visible_subcommands(command).empty() ? "\n" : " \\fICOMMAND\\fR\n");
}

inline std::string format_options(const CLI::App& command) {
    std::string markup;
    for (const CLI::Option* const option : get_visible_options(command)) {
        const std::string names = option->get_positional() ? ""
                                                           : CLI::detail::find_and_replace(
                                                                 option->get_name(false, true), ",", ", ");
        markup += fmt::format(".TP\n\\fB{}\\fR{}{}\n{}\n", escape_text(names),
                              names.empty() || format_placeholder(*option).empty() ? "" : " ",
                              format_placeholder(*option), escape_text(format_description(*option)));
    }
    return markup;
}

/// Converts `text` to roff: indented lines are kept verbatim, and the others are filled. With
/// `has_section_headings`, a paragraph's first line becomes a heading if it is short and ends in a colon.
inline std::string format_paragraphs(const std::string& text, bool has_section_headings) {
    std::string markup;
    bool is_paragraph_start = true;
    bool is_verbatim = false;
    for (const std::string& line : CLI::detail::split(text + '\n', '\n')) {
        if (line.starts_with("  ") != is_verbatim)
            markup += (is_verbatim = !is_verbatim) ? ".RS 2\n.nf\n" : ".fi\n.RE\n";
        if (line.empty()) {
            is_paragraph_start = true;
        } else if (std::exchange(is_paragraph_start, false)) {
            std::string title = line.substr(0, line.size() - 1);
            std::ranges::transform(title, title.begin(),
                                   [](unsigned char character) { return std::toupper(character); });
            markup += has_section_headings && line.ends_with(':') && line.size() < 20
                          ? ".SH " + title + '\n'
                          : ".PP\n" + escape_text(line) + '\n';
        } else {
            markup += escape_text(line.substr(is_verbatim ? 2 : 0)) + '\n';
        }
    }
    return markup + (is_verbatim ? ".fi\n.RE\n" : "");
}

}  // namespace roff

/// Returns one man page, in `section`, for `app` and all its subcommands. `default_footer` is removed from
/// the end of each subcommand's footer, so that it appears only once.
inline std::string generate_manual_page(const CLI::App& app, int section, std::string_view default_footer) {
    std::string summary = app.get_description();
    if (summary.ends_with('.')) summary.pop_back();
    std::string markup =
        fmt::format(".TH {0} {1} \"\" \"systole " SYSTOLE_VERSION
                    "\"\n.nh\n.ad l\n.SH NAME\n{0} \\- {2}\n.SH SYNOPSIS\n{3}.SH OPTIONS\n{4}",
                    app.get_name(), section, roff::escape_text(summary), roff::format_synopsis(app),
                    roff::format_options(app));
    if (!get_visible_subcommands(app).empty()) markup += ".SH COMMANDS\n";
    for_each_command(app, [&](const CLI::App& command) {
        if (&command == &app) return;
        std::string footer = command.get_footer();
        if (footer.ends_with(default_footer)) footer.resize(footer.size() - default_footer.size());
        markup += fmt::format(".SS {}\n{}.PP\n{}\n{}{}", roff::escape_text(get_command_path(command)),
                              roff::format_synopsis(command), roff::escape_text(command.get_description()),
                              roff::format_options(command), roff::format_paragraphs(footer, false));
    });
    return markup + roff::format_paragraphs(app.get_footer(), true);
}

}  // namespace systole::cli
