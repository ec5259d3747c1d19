#include "engine/group/journal.hpp"

#include <cassert>

#include "engine/group/codec.hpp"

namespace systole::group {
namespace {

constexpr std::string_view journal_magic = "systole group state\n";
constexpr std::size_t header_size = journal_magic.size() + 3 * sizeof(std::uint64_t);

std::string encode_header(std::size_t synced_length) {
    std::string header{journal_magic};
    append_integer(header, journal::version);
    append_integer(header, synced_length);
    append_integer(header, compute_checksum(header));
    return header;
}

std::size_t consume_header(std::string_view& file) {
    const std::string_view header = file.substr(0, header_size);
    if (consume_bytes(file, journal_magic.size()) != journal_magic)
        throw decode_error{"it is not a state file: the magic string does not match"};
    if (const auto file_version = consume_integer(file); file_version != journal::version)
        throw decode_error{"it has format version " + std::to_string(file_version) + ", not " +
                           std::to_string(journal::version)};
    const std::size_t synced_length = consume_integer(file);
    consume_integer(file);
    if (header != encode_header(synced_length)) throw decode_error{"the header checksum does not match"};
    return synced_length;
}

std::string encode_record(const state_record& value) {
    const std::string body = encode(value);
    std::string record;
    append_integer(record, body.size());
    append_integer(record, compute_checksum(body));
    return record += body;
}

state_record consume_record(std::string_view& file) {
    const std::uint64_t length = consume_integer(file);
    const std::uint64_t expected_checksum = consume_integer(file);
    const std::string_view body = consume_bytes(file, length);
    if (compute_checksum(body) != expected_checksum) throw decode_error{"a record checksum does not match"};
    return decode_state_record(body);
}

}  // namespace

recovered_state journal::recover(std::string_view file) {
    std::string_view remaining_bytes = file;
    std::size_t synced_length = header_size;
    std::size_t valid_length = 0;
    state_record merged_record;
    try {
        synced_length = consume_header(remaining_bytes);
        do {
            state_record record = consume_record(remaining_bytes);
            merged_record.owner_digest = record.owner_digest;
            merged_record.state = std::move(record.state);
            merged_record.failed_peers.append(record.failed_peers);
            valid_length = file.size() - remaining_bytes.size();
        } while (!remaining_bytes.empty() || valid_length < synced_length);
    } catch (const decode_error& error) {
        if (valid_length < synced_length) return {.error = error.what()};
    }
    return {.record = std::move(merged_record)};
}

std::string journal::make_snapshot_file(const state_record& snapshot) {
    const std::string record = encode_record(snapshot);
    length_ = header_size + record.size();
    max_length_ = 2 * length_ + growth_allowance_;
    return encode_header(length_) + record;
}

journal::append_operation journal::append(const state_record& changes) {
    assert(length_ > header_size);
    append_operation operation{.offset = length_, .record = encode_record(changes)};
    length_ += operation.record.size();
    operation.header = encode_header(length_);
    return operation;
}

}  // namespace systole::group
