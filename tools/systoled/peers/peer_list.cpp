#include "tools/systoled/peers/peer_list.hpp"

#include <boost/algorithm/string.hpp>
#include <fmt/format.h>

#include <fstream>

#include "engine/os/memory.hpp"
#include "tools/systoled/config/config.hpp"
#include "tools/text/row_reader.hpp"

namespace systole {
namespace {

constexpr std::uintmax_t max_list_size = 512 << 20;
constexpr std::uint32_t max_lines_before_header = 10;

/// Lists are typed by hand as well as exported, so the separator may differ from row to row.
constexpr text::dialect list_dialect{.comments = text::comment_style::end_of_line,
                                     .should_accept_invalid_quotes = true};

using row = std::vector<std::string>;

std::string read_list_file(const std::filesystem::path& path) {
    std::error_code error;
    const auto size = std::filesystem::file_size(path, error);
    if (error) throw std::system_error{error, "cannot read " + path.string()};
    if (size > max_list_size) throw config_error{path.string() + ": a list may have at most 512 MiB"};
    os::require_memory({size});
    std::string contents(size, '\0');
    if (!std::ifstream{path, std::ios::binary}.read(contents.data(), std::ssize(contents)))
        os::throw_system_error("cannot read " + path.string());
    if (contents.find('\0') != std::string::npos)
        throw config_error{path.string() +
                           ":1: this is UTF-16 or binary data (it has a NUL byte); save the list as UTF-8"};
    return contents;
}

bool is_blank_text(const std::string& contents) {
    text::line_reader lines{contents};
    while (const auto line = lines.read_line()) {
        if (line->find_first_not_of(" \t") != std::string_view::npos) return false;
    }
    return true;
}

struct header_row {
    std::uint32_t line = 0;  ///< 0 if the list has no header
    std::size_t name_index = 0;
    std::size_t address_index = 0;
    std::size_t port_index = 0;
    std::size_t column_count = 0;  ///< also the index of an absent column

    [[nodiscard]] bool is_ignored_column(std::size_t index) const noexcept {
        return index < column_count && index != name_index && index != address_index && index != port_index;
    }
};

/// Removes the quotes and surrounding whitespace (U+00A0 too) of `field`: no name or address has either.
std::string normalize_field(std::string_view field) {
    std::string result{field};
    if (field.find('"') != std::string_view::npos) std::erase(result, '"');
    if (field.find('\xa0') != std::string_view::npos) boost::replace_all(result, "\xc2\xa0", " ");
    boost::trim_if(result, [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; });
    return result;
}

/// Calls `visit(fields, line)` for each non-empty row until it returns false. `header` is nullopt while the
/// header is being searched for.
void for_each_row(const std::string& contents, const std::optional<header_row>& header, auto visit) {
    text::line_reader lines{contents};
    text::row_reader rows{lines, list_dialect};
    row fields;
    while (const auto raw_fields = rows.read_row()) {
        // Repeated spaces only align columns. So do repeated tabs, unless the header has over two columns.
        const bool should_keep_empty_fields =
            rows.get_separator() == '\t' ? header && header->column_count > 2 : rows.get_separator() != ' ';
        fields.clear();
        for (const std::string_view raw_field : *raw_fields) {
            // Spreadsheets quote comments too, so a quoted # is data only in a title or an ignored column.
            const bool can_contain_hash = !header || header->is_ignored_column(fields.size());
            const auto comment_offset = can_contain_hash ? std::string_view::npos : raw_field.find('#');
            std::string field = normalize_field(raw_field.substr(0, comment_offset));
            if (fields.empty() && field.starts_with('#')) break;
            if (!field.empty() || should_keep_empty_fields) fields.push_back(std::move(field));
            if (comment_offset != std::string_view::npos) break;
        }
        while (!fields.empty() && fields.back().empty()) fields.pop_back();
        if (!fields.empty() && !visit(fields, static_cast<std::uint32_t>(lines.get_line_number()))) return;
    }
}

bool is_address_literal(const std::string& field) {
    // Pre-filter, since an exception for each host name would dominate the time of reading a list.
    if (field.find_first_of(".:") == std::string::npos ||
        field.find_first_not_of("0123456789abcdefABCDEF.:[]") != std::string::npos)
        return false;
    try {
        return !net::parse_endpoint(field).address.is_wildcard();
    } catch (const std::invalid_argument&) {
        return false;
    }
}

/// Whether `field` could be a word of a title: it has no dot or digit, and is not "localhost".
bool is_plain_text(const std::string& field) {
    return field != "localhost" && field.find_first_of(".0123456789") == std::string::npos;
}

header_row find_header(const std::string& contents) {
    header_row header;
    for_each_row(contents, std::nullopt, [&](const row& fields, std::uint32_t line) {
        const auto find_column = [&](std::initializer_list<std::string_view> titles) {
            const auto is_same = [](const std::string& field, std::string_view title) {
                return boost::iequals(field, title);
            };
            auto match = std::ranges::find_first_of(fields, titles, is_same);
            // Failing that, a title may have a suffix, as in "Port #".
            if (match == fields.end())
                match = std::ranges::find_first_of(fields, titles, is_same, [](const std::string& field) {
                    return normalize_field(field.substr(0, field.find('#')));
                });
            return static_cast<std::size_t>(match - fields.begin());
        };
        header_row candidate{line, find_column({"name", "peer", "node"}),
                             find_column({"address", "ip", "ip address"}), find_column({"port"}),
                             fields.size()};
        // A "host" column is the address if there is no address column, otherwise the name if there is no
        // name column.
        std::size_t& missing_index =
            candidate.address_index == fields.size() ? candidate.address_index : candidate.name_index;
        if (missing_index == fields.size()) missing_index = find_column({"host", "hostname"});
        // A row such as "host 192.0.2.1" is a peer, not a header.
        const bool is_peer = fields.size() == 2 && !is_plain_text(fields.back());
        if (candidate.address_index < fields.size() && !is_peer) header = candidate;
        return header.line == 0 && line < max_lines_before_header;
    });
    return header;
}

/// Whether `first_row` ends in plain text while the second row ends in a dotted or numeric address.
bool is_possible_title(const std::string& contents, const row& first_row) {
    if (!is_plain_text(first_row.back())) return false;
    bool has_address_in_next_row = false;
    for_each_row(contents, header_row{}, [&, row_count = 0](const row& fields, std::uint32_t) mutable {
        has_address_in_next_row = !is_plain_text(fields.back());
        return ++row_count < 2;
    });
    return has_address_in_next_row;
}

}  // namespace

std::pair<std::string, destination> peer_list_entry::parse(std::uint16_t default_port) const {
    destination target = destination::parse(address, default_port);
    std::string peer_name = !name.empty()          ? std::string{name}
                            : !target.host.empty() ? target.host
                                                   : to_text(target.address.address);
    if (!net::is_peer_name(peer_name))
        throw std::invalid_argument{fmt::format("{:?} is not a valid name; {}", peer_name, net::name_rule)};
    return {std::move(peer_name), std::move(target)};
}

void read_peer_list(const std::filesystem::path& path,
                    const std::function<void(const peer_list_entry&)>& on_peer) {
    const std::string contents = read_list_file(path);
    // A file that is being rewritten may be empty, and accepting it would remove the whole fleet.
    if (is_blank_text(contents))
        throw config_error::from_location(path.string(), 1,
                                          "the file is empty; a list with no peers must contain a # comment");
    const header_row header = find_header(contents);
    std::size_t field_count = 0;
    bool is_first_row = true;
    for_each_row(contents, header, [&](row& fields, std::uint32_t line) {
        try {
            if (line < header.line && std::ranges::any_of(fields, is_address_literal))
                throw std::invalid_argument{
                    fmt::format("this row is above the header on line {}; move or remove it", header.line)};
            if (line <= header.line) return true;
            if (header.line == 0) {
                // Without a header, only the field count distinguishes a title or a malformed row from a
                // peer.
                if (field_count == 0) field_count = fields.size();
                if (fields.size() > 2 || fields.size() != field_count) {
                    throw std::invalid_argument{
                        "each row must be a name and an address, or each an address alone; "
                        "put # before a title, and name,address above other columns"};
                }
                if (fields.size() == 2 && is_address_literal(fields[0]) && !is_address_literal(fields[1]))
                    throw std::invalid_argument{"the name comes first; or put address,name above the rows"};
                if (std::exchange(is_first_row, false) && is_possible_title(contents, fields))
                    throw std::invalid_argument{
                        "this may be a title; put # before it, or name,address above the first peer"};
                on_peer({fields.size() == 2 ? std::string_view{fields.front()} : "", fields.back(), line});
                return true;
            }
            if (fields.size() > header.column_count)
                throw std::invalid_argument{fmt::format("the row has {} cells, but the header has {}",
                                                        fields.size(), header.column_count)};
            fields.resize(header.column_count + 1);
            const std::string& address = fields[header.address_index];
            if (address.empty() ||
                (header.name_index < header.column_count && fields[header.name_index].empty()))
                throw std::invalid_argument{"the row lacks its name or address"};
            const std::string& port = fields[header.port_index];
            const bool is_bare_v6 = address.find(':') != std::string::npos && address.front() != '[';
            on_peer({fields[header.name_index],
                     port.empty() ? address : (is_bare_v6 ? '[' + address + ']' : address) + ':' + port,
                     line});
            return true;
        } catch (const std::invalid_argument& error) {
            throw config_error::from_location(path.string(), line, error.what());
        }
    });
}

}  // namespace systole
