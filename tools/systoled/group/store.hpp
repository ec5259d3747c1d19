#pragma once

#include <filesystem>

#include "engine/group/journal.hpp"
#include "engine/group/member.hpp"
#include "engine/os/descriptor.hpp"

namespace systole {

/// A member's state directory, held with an exclusive flock(). For use by one thread.
class group_store {
public:
    /// Creates `directory` if needed. Throws if that fails, or if another daemon holds the lock for over 1 s.
    explicit group_store(const std::filesystem::path& directory);

    /// Returns an empty state if there is no file, and sets `error` if it is damaged. Throws
    /// std::system_error if the file cannot be opened.
    [[nodiscard]] group::recovered_state load_state() const;

    /// Appends `changes`, or writes a new file from a snapshot of `owner`, and returns once it is durable.
    /// Throws std::system_error, after which the call may be repeated.
    void save_state(const group::member& owner, const group::state_record& changes);

    /// An operator's request to readmit this member as a voter. It is a file in the state directory, so
    /// making one requires write permission there.
    struct readmit_request {
        std::optional<group::epoch_number> refound_above;
    };

    /// Stores `input` in `directory`, without needing the lock. Throws std::system_error.
    static void write_request(const std::filesystem::path& directory, readmit_request input);

    /// Returns and deletes the pending request, if any.
    std::optional<readmit_request> take_request();

private:
    std::filesystem::path directory_;
    os::descriptor directory_lock_;
    os::descriptor file_;
    group::journal journal_;
};

}  // namespace systole
