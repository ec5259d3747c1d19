#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

namespace systole::net {

static_assert(std::endian::native == std::endian::little, "little-endian wire fields are read in place");

using bytes = std::span<const std::uint8_t>;
using mutable_bytes = std::span<std::uint8_t>;

/// Unaligned load in host byte order.
template <class T>
T load(const std::uint8_t* position) noexcept {
    T value;
    std::memcpy(&value, position, sizeof value);
    return value;
}

template <class T>
void store(std::uint8_t* position, const T& value) noexcept {
    std::memcpy(position, &value, sizeof value);
}

inline std::uint16_t load_be16(const std::uint8_t* position) noexcept {
    return __builtin_bswap16(load<std::uint16_t>(position));
}

inline std::uint32_t load_be32(const std::uint8_t* position) noexcept {
    return __builtin_bswap32(load<std::uint32_t>(position));
}

inline void store_be16(std::uint8_t* position, std::uint16_t value) noexcept {
    store(position, __builtin_bswap16(value));
}

/// Appends fields in host byte order. The caller guarantees that the buffer is large enough.
class byte_writer {
public:
    explicit byte_writer(std::uint8_t* start) noexcept : start_{start}, next_{start} {}

    template <class... Fields>
    void put(const Fields&... fields) noexcept {
        ((store(next_, fields), next_ += sizeof fields), ...);
    }

    void put_range(const void* data, std::size_t size) noexcept {
        std::memcpy(next_, data, size);
        next_ += size;
    }

    [[nodiscard]] bytes get_written_bytes() const noexcept { return {start_, next_}; }

private:
    std::uint8_t* start_;
    std::uint8_t* next_;
};

/// Loads consecutive `fields` from `position`. The caller has checked the buffer's length.
template <class... Fields>
void load_fields(const std::uint8_t* position, Fields&... fields) noexcept {
    ((fields = load<Fields>(position), position += sizeof fields), ...);
}

}  // namespace systole::net
