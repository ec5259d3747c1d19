#pragma once

#include <cassert>

#include "tools/systoled/config/table.hpp"

namespace systole {

/// Reads `[group]`, if present, for the node `self_name`. `state_dir` is relative to `directory`. Throws
/// config_error.
inline std::optional<group_settings> read_group(const config_table& root, const std::string& self_name,
                                                const std::filesystem::path& directory) {
    if (!root.contains("group")) return std::nullopt;
    const auto table = root.get_table("group", "[group]", {"members", "state_dir"});
    constexpr std::string_view example =
        R"({ a = "192.0.2.1:7381", b = "192.0.2.2:7381", c = "192.0.2.3:7381" })";
    table.require_key("members", example);
    table.require_key("state_dir", "\"state\"");

    group_settings group{.state_dir = std::filesystem::absolute(
                             directory / *table.get<std::string>("state_dir", "\"state\""))};
    table.for_each_key("members", example, [&](const config_table& members, std::string_view name) {
        if (!net::is_simple_name(name))
            members.throw_error(name, fmt::format("{:?} is not a valid name; {}", name, net::name_rule));
        const net::endpoint address = *members.get_parsed(
            name, "\"192.0.2.1:7381\"",
            [](const std::string& text) { return net::parse_endpoint(text, default_group_port); });
        if (address.address.is_wildcard() || std::ranges::count(group.addresses, address) != 0)
            members.throw_error(
                name,
                fmt::format("member {} needs a unique, non-wildcard address that the other members can reach",
                            name));
        group.names.emplace_back(name);
        group.addresses.push_back(address);
    });

    assert(std::ranges::is_sorted(group.names));
    const std::size_t member_count = group.names.size();
    if (member_count < group::min_members || member_count > group::max_members)
        table.throw_error("members", fmt::format("a group has {} to {} members, not {}", group::min_members,
                                                 group::max_members, member_count));
    group.self_index = std::ranges::find(group.names, self_name) - group.names.begin();
    if (group.self_index == member_count)
        table.throw_error("members",
                          fmt::format("this node is not among the members; add \"{}\"", self_name));
    return group;
}

}  // namespace systole
