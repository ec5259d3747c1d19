// Selects a service's primary from the group's view. Run one beside each monitor, all on the same storage:
//
//     failover NODE STORAGE CANDIDATE...
//
// Here the storage is a file that contains "EPOCH PRIMARY"; it could be a database row or a lock service. It
// must compare the epoch and write atomically, because this program can stall for any length of time between
// reading a view and acting on it.
#include <fcntl.h>
#include <sys/file.h>
#include <systole/systole.hpp>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <span>

namespace {

/// Stores `epoch` and `select_primary(current_primary)` in the file at `path`, unless the stored epoch is
/// already at least `epoch`.
void update_primary(const char* path, std::uint64_t epoch, const auto& select_primary) {
    const std::unique_ptr<FILE, int (*)(FILE*)> file{fdopen(open(path, O_RDWR | O_CREAT, 0644), "r+"),
                                                     fclose};
    if (!file || flock(fileno(file.get()), LOCK_EX) < 0)
        throw std::runtime_error{std::string{"cannot open and lock "} + path};

    std::uint64_t stored_epoch = 0;
    char stored_primary[80] = "";
    if (std::fscanf(file.get(), "%" SCNu64 " %79s", &stored_epoch, stored_primary) == 0)
        throw std::runtime_error{std::string{path} + " does not contain \"EPOCH PRIMARY\""};
    if (epoch <= stored_epoch) {
        std::printf("epoch %" PRIu64 " refused: the storage is at %" PRIu64 "\n", epoch, stored_epoch);
        return;
    }
    const std::string primary = select_primary(stored_primary);
    std::fseek(file.get(), 0, SEEK_SET);
    std::fprintf(file.get(), "%" PRIu64 " %-79s\n", epoch, primary.c_str());
    if (std::fflush(file.get()) != 0 || fsync(fileno(file.get())) < 0)
        throw std::runtime_error{std::string{"cannot write "} + path};
    std::printf("epoch %" PRIu64 ": the primary is %s\n", epoch, primary.c_str());
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc < 4) throw std::runtime_error{"usage: failover NODE STORAGE CANDIDATE..."};
    const systole::reader node{argv[1]};
    const std::span candidates{argv + 3, argv + argc};

    for (systole_view view{};; node.await_view(view)) {
        const std::vector<std::string> failed_peers = node.failed(view);
        const auto is_healthy = [&](const std::string& name) {
            return !name.empty() && std::ranges::count(failed_peers, name) == 0;
        };
        if (view.stale) {
            std::printf("epoch %" PRIu64 " is stale: doing nothing\n", view.epoch);
        } else {
            update_primary(argv[2], view.epoch, [&](const std::string& primary) -> std::string {
                const auto successor = std::ranges::find_if(candidates, is_healthy);
                return is_healthy(primary) || successor == candidates.end() ? primary : *successor;
            });
        }
        std::fflush(stdout);
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "failover: %s\n", error.what());
    return 1;
}
