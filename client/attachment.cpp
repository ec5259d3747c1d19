#include "client/attachment.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "client/reading.hpp"
#include "engine/shm/location.hpp"

namespace systole::client {
namespace {

std::string join_names(const std::vector<std::string>& names) {
    std::string joined_names;
    for (const std::string& name : names) joined_names += (joined_names.empty() ? "" : ", ") + name;
    return joined_names;
}

bool is_running(const std::string& node_name) {
    try {
        return get_engine_state(attachment{node_name}.get_segment(), monotonic_now()) ==
               engine_state::running;
    } catch (const client_error&) {
        return false;
    }
}

}  // namespace

std::string find_only_node() {
    std::vector<std::string> node_names;
    std::error_code directory_error;
    for (const auto& entry : std::filesystem::directory_iterator{shm::get_directory(), directory_error}) {
        const std::string file_name = entry.path().filename();
        const std::string name = file_name.substr(std::min(file_name.size(), shm::segment_prefix.size()));
        if (file_name.starts_with(shm::segment_prefix) && net::is_simple_name(name))
            node_names.push_back(name);
    }
    std::ranges::sort(node_names);
    if (node_names.empty())
        throw client_error{
            ENOENT, "no node has a segment in " + std::string{shm::get_directory()} + "; start systoled"};
    // Ignore the segments that killed engines left behind, unless no engine is running.
    std::vector<std::string> running_nodes;
    std::ranges::copy_if(node_names, std::back_inserter(running_nodes), is_running);
    const auto& candidates = running_nodes.empty() ? node_names : running_nodes;
    if (candidates.size() > 1)
        throw client_error{EINVAL,
                           "this host has several nodes (" + join_names(candidates) + "); specify one"};
    return candidates.front();
}

client_error make_not_running_error(const std::string& node_name) {
    return {ENOENT, "no node named \"" + node_name + "\" is running on this host"};
}

client_error make_corrupt_segment_error(const std::string& node_name) {
    return {EPROTO, shm::get_segment_path(node_name).string() +
                        " is truncated or not a valid systole segment; restart systoled"};
}

os::descriptor open_node_file(const std::string& node_name, const std::string& path,
                              const trusted_owners& trusted_users, int flags, struct stat& file_status) {
    if (!net::is_simple_name(node_name))
        throw client_error{EINVAL, "invalid node name \"" + node_name + "\"; " + std::string{net::name_rule}};
    os::descriptor file{open(path.c_str(), flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)};
    if (!file || fstat(file.get(), &file_status) < 0) {
        const int error = errno;
        if (error == ENOENT) throw make_not_running_error(node_name);
        throw client_error{error, "cannot open " + path + ": " + strerror(error) +
                                      (error == EACCES ? "; join the daemon's group" : "")};
    }
    if (!trusted_users.is_trusted(file_status)) {
        const std::string owner = std::to_string(file_status.st_uid);
        throw client_error{EPERM, path + " belongs to another user (uid " + owner +
                                      "); if that user runs systoled, set SYSTOLE_OWNER=" + owner};
    }
    return file;
}

attachment::mapped_segment attachment::open_segment(const std::string& node_name) {
    const std::string path = shm::get_segment_path(node_name);
    struct stat file_status{};
    const os::descriptor file =
        open_node_file(node_name, path, trusted_owners{path.c_str()}, O_RDONLY, file_status);
    if ((file_status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
        throw client_error{EPERM, path + " is writable by users other than its owner; restart systoled"};

    const auto size = static_cast<std::size_t>(file_status.st_size);
    if (!S_ISREG(file_status.st_mode) || size < sizeof(shm::node_header))
        throw make_corrupt_segment_error(node_name);
    auto mapping = std::make_shared<const os::mapping>(os::mapping::from_file(file, size, PROT_READ));
    const auto& header = *static_cast<const shm::node_header*>(mapping->data());
    const shm::segment_geometry geometry = header.geometry;
    if (header.magic != shm::magic) throw make_corrupt_segment_error(node_name);
    if (header.version != shm::layout_version) {
        throw client_error{EPROTO, path + " has layout version " + std::to_string(header.version) +
                                       " but this library reads version " +
                                       std::to_string(shm::layout_version) +
                                       "; use the libsystole that came with the daemon"};
    }
    if (!geometry.is_valid() || shm::segment::compute_size(geometry) > size)
        throw make_corrupt_segment_error(node_name);
    mapped_segment result{std::move(mapping), geometry, file_status.st_ino};
    if (const auto offset = shm::view_table::compute_offset(geometry); size > offset) {
        if (size < offset + shm::view_table::max_bytes) throw make_corrupt_segment_error(node_name);
        result.view_table_mapping = std::make_shared<const os::mapping>(
            os::mapping::from_file(file, shm::view_table::max_bytes, PROT_READ, offset));
    }
    return result;
}

attachment::attachment(std::string_view node_name)
    : node_name_{node_name.empty() ? find_only_node() : std::string{node_name}},
      mapped_{open_segment(node_name_)},
      segment_{mapped_.mapping->data(), mapped_.geometry},
      run_id_{segment_.header->run_id} {}

bool attachment::reattach(instant now) noexcept {
    if (now < next_reattach_time_) return false;
    next_reattach_time_ = now + 10ms;
    try {
        struct stat file_status{};
        if (lstat(shm::get_segment_path(node_name_).c_str(), &file_status) < 0 ||
            file_status.st_ino == mapped_.inode)
            return false;
        *this = attachment{node_name_};
        return true;
    } catch (const std::exception&) {
        return false;  // the new segment is untrusted or unreadable, so peers stay `unknown`
    }
}

}  // namespace systole::client
