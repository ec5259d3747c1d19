#pragma once

#include "engine/group/state.hpp"

namespace systole::group {

/// Encodes and decodes the state file: a header, then checksummed `state_record`s. The first record is a
/// snapshot and the others are deltas. The caller does the I/O, from one thread at a time.
///
/// A record torn by a crash was never acted on and must be discarded. A record that was synced and later
/// corrupted must be reported as an error. To distinguish them, the header holds the file length that is
/// known to be synced. That length may lag, so the header needs no sync of its own.
class journal {
public:
    static constexpr std::uint64_t version = 1;

    /// The file is rewritten when it reaches twice its length after the last rewrite plus this many bytes.
    static constexpr std::size_t default_growth_allowance = 8 << 20;

    explicit journal(std::size_t growth_allowance = default_growth_allowance) noexcept
        : growth_allowance_{growth_allowance} {}

    /// Merges the records in `file`, the whole content of a state file. Sets `error` instead of `record` if
    /// the header or the synced part is corrupt.
    static recovered_state recover(std::string_view file);

    /// Returns whether the next write must use `make_snapshot_file`. It is true before the first write.
    [[nodiscard]] bool is_full() const noexcept { return length_ >= max_length_; }

    /// Returns the content of a new file. The caller syncs it and then renames it over the old file.
    std::string make_snapshot_file(const state_record& snapshot);

    /// The caller writes `record` at `offset`, syncs, and then writes `header` at offset 0.
    struct append_operation {
        std::size_t offset;
        std::string record;
        std::string header;
    };

    /// Returns the writes that append the delta `changes`. It must follow a `make_snapshot_file`.
    append_operation append(const state_record& changes);

private:
    std::size_t growth_allowance_;
    std::size_t length_ = 0;
    std::size_t max_length_ = 0;
};

}  // namespace systole::group
