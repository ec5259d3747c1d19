#pragma once

#include <algorithm>
#include <cassert>
#include <stdexcept>
#include <string>
#include <vector>

#include "engine/net/bytes.hpp"
#include "engine/time/time.hpp"

// A fuzz input encodes a sequence of steps, so that one input can reach deep states of a state machine.
namespace systole::fuzz {

/// Allocated at its exact size, so that AddressSanitizer detects a read past the end.
using byte_vector = std::vector<std::uint8_t>;

inline net::bytes to_bytes(std::string_view text) {
    return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

inline std::string_view to_string_view(net::bytes bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Overwrites part of a valid message at `offset`, so that most inputs leave most of the message valid.
struct byte_mutation {
    std::uint16_t offset;
    bool should_truncate;  ///< discards the original bytes after the overwritten range
    byte_vector bytes;

    template <class Bytes>
    [[nodiscard]] Bytes apply_to(Bytes original) const {
        const std::size_t start_offset = offset % (original.size() + 1);
        original.resize(std::max(start_offset + bytes.size(), should_truncate ? 0 : original.size()));
        std::ranges::copy(bytes, original.data() + start_offset);
        return {original.begin(), original.end()};
    }
};

/// Decodes a fuzz input. Reads past the end return zeros.
class input_reader {
public:
    explicit input_reader(net::bytes bytes) : remaining_{bytes} {}

    [[nodiscard]] bool empty() const noexcept { return remaining_.empty(); }

    template <class Number = std::uint8_t>
    Number read_number() {
        std::array<std::uint8_t, sizeof(Number)> bytes{};
        std::ranges::copy(consume_bytes(bytes.size()), bytes.begin());
        return std::bit_cast<Number>(bytes);
    }

    bool read_flag() { return read_number() % 2 != 0; }
    std::size_t read_below(std::size_t bound) {
        assert(0 < bound && bound <= 256);
        return read_number() % bound;
    }

    /// Reads an enumerator below `Enum::count`.
    template <class Enum>
    Enum read_enum() {
        return static_cast<Enum>(read_below(static_cast<std::size_t>(Enum::count)));
    }

    /// Reads a duration of 2^n microseconds, for n from 0 to 27 (134 s).
    duration read_duration() { return 1us * (1 << read_below(28)); }

    byte_vector read_bytes() { return copy_bytes(consume_bytes(read_number<std::uint16_t>())); }
    byte_vector read_remaining() { return copy_bytes(consume_bytes(remaining_.size())); }
    byte_mutation read_mutation() { return {read_number<std::uint16_t>(), read_flag(), read_bytes()}; }

private:
    static byte_vector copy_bytes(net::bytes data) { return {data.begin(), data.end()}; }

    net::bytes consume_bytes(std::size_t count) {
        const net::bytes prefix = remaining_.first(std::min(count, remaining_.size()));
        remaining_ = remaining_.subspan(prefix.size());
        return prefix;
    }

    net::bytes remaining_;
};

/// Builds a seed input in the encoding of input_reader.
struct input_builder {
    template <class Number>
    input_builder& write_number(Number value) {
        return write_raw(std::bit_cast<std::array<std::uint8_t, sizeof value>>(value));
    }

    /// Writes each flag, enumerator or small integer as one byte.
    input_builder& write_values(auto... values) {
        return (write_number(static_cast<std::uint8_t>(values)), ...);
    }

    input_builder& write_duration(duration min_duration) {
        assert(0ns <= min_duration && min_duration < 1us * (1 << 27));
        return write_values(std::bit_width(static_cast<std::uint64_t>(min_duration / 1us)));
    }
    input_builder& write_sized_bytes(net::bytes data) {
        assert(data.size() <= UINT16_MAX);
        return write_number(static_cast<std::uint16_t>(data.size())).write_raw(data);
    }
    input_builder& write_replacement(net::bytes contents) {
        return write_number(std::uint16_t{0}).write_values(true).write_sized_bytes(contents);
    }

    input_builder& write_raw(net::bytes data) {
        for (const std::uint8_t byte : data) buffer.push_back(byte);
        return *this;
    }

    byte_vector buffer;
};

}  // namespace systole::fuzz
