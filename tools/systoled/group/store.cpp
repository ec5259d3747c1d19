#include "tools/systoled/group/store.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <fstream>
#include <thread>

namespace systole {
namespace {

namespace fs = std::filesystem;

constexpr const char* state_file_name = "group.state";
constexpr const char* request_file_name = "readmit";

os::descriptor open_directory(const fs::path& path) {
    return os::descriptor{os::check_syscall(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                                            "cannot open " + path.string())};
}

void sync_directory(const fs::path& path) {
    os::check_syscall(fsync(open_directory(path).get()), "cannot sync " + path.string());
}

void create_directory_durably(const fs::path& directory) {
    if (fs::exists(directory)) return;
    create_directory_durably(directory.parent_path());
    fs::create_directory(directory);
    sync_directory(directory.parent_path());
}

void write_at(const os::descriptor& file, std::size_t offset, std::string_view bytes, const fs::path& path) {
    while (!bytes.empty()) {
        const ssize_t written_size =
            pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
        if (written_size < 0) os::throw_system_error("cannot write " + path.string());
        offset += written_size;
        bytes.remove_prefix(written_size);
    }
}

os::descriptor replace_file_durably(const fs::path& path, std::string_view contents, mode_t mode) {
    const fs::path temporary_path = path.string() + ".new";
    fs::remove(temporary_path);
    os::descriptor file{
        os::check_syscall(open(temporary_path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode),
                          "cannot create " + temporary_path.string())};
    os::check_syscall(fchmod(file.get(), mode), "cannot set the mode of " + temporary_path.string());
    write_at(file, 0, contents, temporary_path);
    os::check_syscall(fsync(file.get()), "cannot sync " + temporary_path.string());
    fs::rename(temporary_path, path);
    sync_directory(path.parent_path());
    return file;
}

}  // namespace

group_store::group_store(const fs::path& directory) : directory_{fs::absolute(directory)} {
    create_directory_durably(directory_);
    directory_lock_ = open_directory(directory_);
    // A daemon that was just killed holds the lock until its fsync() returns.
    for (const instant deadline = monotonic_now() + 1s;
         flock(directory_lock_.get(), LOCK_EX | LOCK_NB) < 0;) {
        if (monotonic_now() > deadline)
            throw std::runtime_error{"another daemon uses " + directory_.string() +
                                     "; give each daemon its own state_dir"};
        std::this_thread::sleep_for(5ms);
    }
}

group::recovered_state group_store::load_state() const {
    const fs::path path = directory_ / state_file_name;
    if (!fs::exists(fs::symlink_status(path))) return {};
    std::ifstream file{path, std::ios::binary};
    if (!file) os::throw_system_error("cannot open " + path.string());
    std::string contents(fs::file_size(path), '\0');
    if (!file.read(contents.data(), std::ssize(contents))) return {.error = "read error"};
    return group::journal::recover(contents);
}

void group_store::save_state(const group::member& owner, const group::state_record& changes) {
    const fs::path path = directory_ / state_file_name;
    // After a failed sync the file's contents are undefined. `file_` stays empty on an exception, so that a
    // retry writes a new file.
    os::descriptor file = std::exchange(file_, {});
    if (!file || journal_.is_full()) {
        file = replace_file_durably(path, journal_.make_snapshot_file(owner.make_snapshot()), 0600);
    } else {
        const auto append_result = journal_.append(changes);
        write_at(file, append_result.offset, append_result.record, path);
        os::check_syscall(fdatasync(file.get()), "cannot sync " + path.string());
        write_at(file, 0, append_result.header, path);
    }
    file_ = std::move(file);
}

void group_store::write_request(const fs::path& directory, readmit_request input) {
    replace_file_durably(directory / request_file_name,
                         input.refound_above ? std::to_string(*input.refound_above) + '\n' : "", 0644);
}

std::optional<group_store::readmit_request> group_store::take_request() {
    const fs::path path = directory_ / request_file_name;
    std::ifstream file{path};
    if (!file || unlink(path.c_str()) < 0) return std::nullopt;
    group::epoch_number epoch = 0;
    return file >> epoch ? readmit_request{epoch} : readmit_request{};
}

}  // namespace systole
