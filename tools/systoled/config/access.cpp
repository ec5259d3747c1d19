#include "tools/systoled/config/access.hpp"

#include <grp.h>
#include <pwd.h>

#include <charconv>

namespace systole {
namespace {

/// Looks up a user or group `name`. A numeric ID needs no entry on this host, which allows container users.
template <class Entry>
std::uint32_t resolve_id(const std::string& name, std::string_view entry_type, const auto& lookup,
                         std::uint32_t Entry::* id_member) {
    std::uint32_t numeric_id = 0;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), numeric_id);
    if (error == std::errc{} && end == name.data() + name.size()) return numeric_id;
    Entry entry{};
    Entry* result = nullptr;
    std::vector<char> string_buffer(1 << 20);
    lookup(name.c_str(), &entry, string_buffer.data(), string_buffer.size(), &result);
    if (result == nullptr)
        throw std::invalid_argument{fmt::format("there is no {} {:?} on this host", entry_type, name)};
    return entry.*id_member;
}

uid_t resolve_user_id(const std::string& name) {
    return resolve_id(name, "user", getpwnam_r, &passwd::pw_uid);
}

access_list read_users(const config_table& table) {
    access_list list;
    table.for_each_element<toml::value<std::string>>(
        "users", R"(users = ["postgres", "@group"])", [&](const auto& name) {
            try {
                name->starts_with('@') ? list.groups.push_back(resolve_id(name->substr(1), "group",
                                                                          getgrnam_r, &::group::gr_gid))
                                       : list.users.push_back(resolve_user_id(*name));
            } catch (const std::invalid_argument& error) {
                config_table::throw_error_at(name.source(), error.what());
            }
        });
    return list;
}

}  // namespace

service_settings read_services(const config_table& root) {
    const auto table = root.get_table("services", "[services]", {"users", "owners", "grace"});
    service_settings settings{read_users(table)};
    settings.grace =
        table.get_duration("grace", 100ms, native::max_heartbeat_interval).value_or(settings.grace);
    if (!table.contains("owners")) return settings;
    table.for_each_key(
        "owners", R"({ db = "postgres" })", [&](const config_table& owners, std::string_view name) {
            if (!net::is_simple_name(name))
                owners.throw_error(name, fmt::format("{:?} is not a valid name; {}", name, net::name_rule));
            settings.owners.emplace(name, *owners.get_parsed(name, "\"postgres\"", resolve_user_id));
        });
    return settings;
}

access_list read_control(const config_table& root) {
    return read_users(root.get_table("control", "[control]", {"users"}));
}

discovery_settings read_discovery(const config_table& root, const io_settings& io) {
    const auto table = root.get_table("discovery", "[discovery]", {"enrol_with", "accept", "forget_after"});
    discovery_settings settings;
    settings.max_enrolled = static_cast<std::size_t>(table.get_integer("accept", 0, max_peers).value_or(0));
    settings.forget_after = table.get_duration("forget_after", 1s, 24h * 365).value_or(settings.forget_after);
    table.for_each_element<toml::value<std::string>>(
        "enrol_with", R"(enrol_with = ["192.0.2.1:7380"])", [&](const auto& text) {
            try {
                settings.monitors.push_back(require_reachable(destination::parse(*text), io));
            } catch (const std::invalid_argument& error) {
                config_table::throw_error_at(text.source(), fmt::format("enrol_with: {}", error.what()));
            }
        });
    if (settings.monitors.size() > enroller::max_monitors)
        table.throw_error("enrol_with",
                          fmt::format("a node enrols with at most {} monitors", enroller::max_monitors));
    return settings;
}

}  // namespace systole
