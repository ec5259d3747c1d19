#include "engine/group/codec.hpp"

#include <endian.h>
#include <sodium.h>

#include <cstring>

namespace systole::group {
namespace {

template <class Actual, class Unqualified>
concept maybe_const = std::same_as<std::remove_const_t<Actual>, Unqualified>;

// `visit_fields` defines each layout once, for both encoding and decoding.
void visit_fields(auto& io, maybe_const<message_id> auto& value) {
    io(value.run, value.sequence_number, value.time);
}
void visit_fields(auto& io, maybe_const<message_header> auto& value) {
    io(value.id, value.echo, value.is_snapshot, value.is_snapshot_requested);
}
void visit_fields(auto& io, maybe_const<view_change> auto& value) { io(value.voters, value.peers); }
void visit_fields(auto& io, maybe_const<view_header> auto& value) {
    io(value.epoch, value.decision_round, value.voters);
}
void visit_fields(auto& io, maybe_const<state_record> auto& value) {
    io(value.owner_digest, value.state, value.failed_peers);
}
void visit_fields(auto& io, maybe_const<voter_set> auto& value) {
    for (auto& id : value) io(id);
}
void visit_fields(auto& io, maybe_const<member_state> auto& value) {
    io(value.id, value.start_count, value.is_awaiting_readmission, value.epoch_floor, value.view);
    io(value.next_estimate.round, value.next_estimate.adopted_round, value.next_estimate.has_nack,
       value.next_estimate.value);
}
void visit_fields(auto& io, maybe_const<message> auto& value) {
    io(value.header, value.member_list_digest, value.state, value.unjoined_members, value.votes,
       value.failed_peers);
}

template <class Field>
concept integer_field = sizeof(Field) == 8 && std::is_trivially_copyable_v<Field>;

struct field_writer {
    std::string bytes;

    void operator()(const auto&... values) { (write_field(values), ...); }

    template <class Field>
    void write_field(const Field& field) {
        if constexpr (std::same_as<Field, bool>) {
            bytes.push_back(field ? 1 : 0);
        } else if constexpr (integer_field<Field>) {
            append_integer(bytes, std::bit_cast<std::uint64_t>(field));
        } else if constexpr (std::same_as<Field, name_list>) {
            append_integer(bytes, field.get_bytes().size());
            bytes += field.get_bytes();
        } else if constexpr (requires { *field; }) {
            write_field(static_cast<bool>(field));
            if (field) write_field(*field);
        } else {
            visit_fields(*this, field);
        }
    }
};

struct field_reader {
    std::string_view bytes;

    void operator()(auto&... values) { (read_field(values), ...); }

    bool read_bool() {
        const char byte = consume_bytes(bytes, 1)[0];
        if (byte != 0 && byte != 1)
            throw decode_error{"a boolean field is " + std::to_string(static_cast<std::uint8_t>(byte)) +
                               ", not 0 or 1"};
        return byte == 1;
    }

    template <class Field>
    void read_field(Field& field) {
        if constexpr (std::same_as<Field, bool>) {
            field = read_bool();
        } else if constexpr (integer_field<Field>) {
            field = std::bit_cast<Field>(consume_integer(bytes));
        } else if constexpr (std::same_as<Field, name_list>) {
            if (!field.assign(consume_bytes(bytes, consume_integer(bytes))))
                throw decode_error{"a name list has an invalid length, verdict or character"};
        } else if constexpr (std::same_as<Field, proposal>) {
            if (read_bool()) field = std::make_shared<const view_change>(read_value<view_change>());
        } else if constexpr (std::same_as<Field, std::optional<name_list>>) {
            if (read_bool()) field = read_value<name_list>();
        } else {
            visit_fields(*this, field);
        }
    }

    template <class Field>
    Field read_value() {
        Field field;
        read_field(field);
        return field;
    }
};

std::string encode_fields(const auto& value) {
    field_writer writer;
    writer.bytes.reserve(512);
    writer(value);
    return std::move(writer.bytes);
}

template <class Value>
Value decode_fields(std::string_view bytes) {
    field_reader reader{bytes};
    auto value = reader.read_value<Value>();
    if (!reader.bytes.empty())
        throw decode_error{std::to_string(reader.bytes.size()) + " trailing bytes follow the last field"};
    return value;
}

}  // namespace

std::string encode(const message& value) { return encode_fields(value); }
std::string encode(const state_record& value) { return encode_fields(value); }
message decode_message(std::string_view bytes) { return decode_fields<message>(bytes); }

state_record decode_state_record(std::string_view bytes) {
    state_record record = decode_fields<state_record>(bytes);
    if (record.state.next_estimate.adopted_round != 0 && !record.state.next_estimate.value)
        throw decode_error{"the estimate has a nonzero adopted round but no proposal"};
    return record;
}

std::uint64_t compute_checksum(std::string_view bytes) noexcept {
    std::array<std::uint64_t, crypto_generichash_BYTES_MIN / 8> digest{};
    crypto_generichash(reinterpret_cast<unsigned char*>(digest.data()), sizeof digest,
                       reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), nullptr, 0);
    return le64toh(digest[0]);
}

void append_integer(std::string& bytes, std::uint64_t value) {
    value = htole64(value);
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string_view consume_bytes(std::string_view& bytes, std::uint64_t count) {
    if (bytes.size() < count)
        throw decode_error{"the data is truncated: expected " + std::to_string(count) + " bytes, found " +
                           std::to_string(bytes.size())};
    const std::string_view prefix = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return prefix;
}

std::uint64_t consume_integer(std::string_view& bytes) {
    std::uint64_t value = 0;
    std::memcpy(&value, consume_bytes(bytes, sizeof value).data(), sizeof value);
    return le64toh(value);
}

}  // namespace systole::group
