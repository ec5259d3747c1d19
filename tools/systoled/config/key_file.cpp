#include "tools/systoled/config/key_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sodium/utils.h>
#include <sys/stat.h>

#include "engine/os/descriptor.hpp"

namespace systole {
namespace {

net::cluster_key generate_key() {
    net::cluster_key key;
    net::fill_random(key);
    return key;
}

[[noreturn]] void unlink_and_throw(const std::filesystem::path& partial_path, const std::string& action) {
    const int error = errno;
    unlink(partial_path.c_str());
    os::throw_system_error(action, error);
}

void write_keys(const std::filesystem::path& path, const std::vector<net::cluster_key>& keys) {
    std::string text;
    for (const net::cluster_key& key : keys) {
        std::array<char, 2 * sizeof key + 1> digits{};
        text.append(sodium_bin2hex(digits.data(), digits.size(), key.data(), key.size())).push_back('\n');
    }
    const os::descriptor file{os::check_syscall(
        open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "cannot create " + path.string())};
    if (write(file.get(), text.data(), text.size()) != std::ssize(text) || fsync(file.get()) < 0)
        unlink_and_throw(path, "cannot write " + path.string());
}

}  // namespace

std::string read_private_file(const std::filesystem::path& path) {
    const std::string name = path.string();
    const os::descriptor file{open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
    struct stat status{};
    if (!file || fstat(file.get(), &status) < 0) os::throw_system_error("cannot read " + name);
    if (S_ISREG(status.st_mode) && (status.st_mode & (S_IRWXO | S_IWGRP)) != 0) {
        throw std::invalid_argument{
            fmt::format("other users can read or change {0}; run `chmod 600 {0}`", name)};
    }

    std::string text(1024, '\0');
    text.resize(static_cast<std::size_t>(
        os::check_syscall(read(file.get(), text.data(), text.size()), "cannot read " + name)));
    return text;
}

std::vector<net::cluster_key> read_key_file(const std::filesystem::path& path) {
    const std::string name = path.string();
    if (access(path.c_str(), F_OK) < 0 && errno == ENOENT) {
        throw std::invalid_argument{fmt::format(
            "{0} does not exist; copy the cluster's key there, or generate one with `systole keygen {0}`",
            name)};
    }
    const std::string text = read_private_file(path);
    std::vector<net::cluster_key> keys(2);
    constexpr std::size_t key_size = sizeof(net::cluster_key);
    std::size_t length = 0;
    constexpr const char* ignored_characters = " \t\r\n\xef\xbb\xbf";
    if (sodium_hex2bin(reinterpret_cast<unsigned char*>(keys.data()), keys.size() * key_size, text.data(),
                       text.size(), ignored_characters, &length, nullptr) != 0 ||
        length == 0 || length % key_size != 0) {
        throw std::invalid_argument{fmt::format(
            "{} is not a key of 64 hexadecimal digits; generate one with `systole keygen`", name)};
    }
    keys.resize(length / key_size);
    return keys;
}

void create_key_file(const std::filesystem::path& path) {
    if (access(path.c_str(), F_OK) == 0)
        throw std::runtime_error{path.string() + " already exists; a key is never overwritten"};
    write_keys(path, {generate_key()});
}

void rotate_key_file(const std::filesystem::path& path, key_rotation_step step) {
    std::vector<net::cluster_key> keys = read_key_file(path);
    if (step == key_rotation_step::add && keys.size() == 2)
        throw std::runtime_error{path.string() +
                                 " already has two keys; continue with --promote, and then --retire"};
    if (step != key_rotation_step::add && keys.size() == 1)
        throw std::runtime_error{path.string() + " has only one key; start with --add"};
    switch (step) {
        case key_rotation_step::add: keys.push_back(generate_key()); break;
        case key_rotation_step::promote: std::swap(keys[0], keys[1]); break;
        case key_rotation_step::retire: keys.pop_back();
    }
    const std::string real_path = std::filesystem::canonical(path);
    const std::string temporary_path = fmt::format("{}.{}", real_path, getpid());
    struct stat status{};
    os::check_syscall(stat(real_path.c_str(), &status), "cannot read " + real_path);
    write_keys(temporary_path, keys);
    if (chown(temporary_path.c_str(), status.st_uid, status.st_gid) < 0 ||
        chmod(temporary_path.c_str(), status.st_mode & 0777) < 0 ||
        rename(temporary_path.c_str(), real_path.c_str()) < 0)
        unlink_and_throw(temporary_path, "cannot replace " + real_path);
}

}  // namespace systole
