#include "client/trusted_owners.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <optional>

namespace systole::client {
namespace {

std::optional<passwd> find_user(const auto& lookup, const auto& key) {
    passwd entry{};
    passwd* result = nullptr;
    std::array<char, 4096> string_buffer{};
    lookup(key, &entry, string_buffer.data(), string_buffer.size(), &result);
    return result != nullptr ? std::optional{entry} : std::nullopt;
}

bool is_member_of_owner_group(const struct stat& file_status) {
    const auto owner = find_user(getpwuid_r, file_status.st_uid);
    const gid_t primary_gid = owner ? owner->pw_gid : file_status.st_uid;
    return file_status.st_gid == primary_gid && (getegid() == primary_gid || group_member(primary_gid) != 0);
}

}  // namespace

trusted_owners::trusted_owners(const char* path) : uids_{0, geteuid()} {
    for (const char* const name : {"systole", static_cast<const char*>(secure_getenv("SYSTOLE_OWNER"))}) {
        if (name == nullptr) continue;
        const char* const end = name + std::strlen(name);
        if (const auto user = find_user(getpwnam_r, name)) {
            uids_.push_back(user->pw_uid);
        } else if (uid_t uid = 0; std::from_chars(name, end, uid) == std::from_chars_result{end}) {
            uids_.push_back(uid);
        }
    }
    if (struct stat file_status{};
        lstat(path, &file_status) == 0 && !is_trusted(file_status) && is_member_of_owner_group(file_status))
        uids_.push_back(file_status.st_uid);
}

bool trusted_owners::is_trusted(const struct stat& file_status) const noexcept {
    return std::ranges::count(uids_, file_status.st_uid) > 0;
}

}  // namespace systole::client
