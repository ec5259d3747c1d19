#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace systole::shm {

/// A shared field with one writer. Accesses are relaxed atomics, which compile to plain moves; ordering comes
/// from the enclosing seqlock or ring. Its initial value is all zero bytes.
template <class T>
class relaxed {
public:
    static_assert(std::atomic<T>::is_always_lock_free, "other processes share this field");

    [[nodiscard]] T get() const noexcept {
        const word bits = value_.load(std::memory_order_relaxed);
        if constexpr (std::is_same_v<T, bool>) {
            return bits != 0;  // a corrupt segment may hold values other than 0 and 1
        } else {
            return std::bit_cast<T>(bits);
        }
    }
    void set(T value) noexcept { value_.store(std::bit_cast<word>(value), std::memory_order_relaxed); }
    void add(T amount) noexcept { set(get() + amount); }

private:
    // Compilers pass non-integer atomics through the stack, so the value is stored as an integer.
    using word = std::conditional_t<
        sizeof(T) == 8, std::uint64_t,
        std::conditional_t<sizeof(T) == 4, std::uint32_t,
                           std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint8_t>>>;

    std::atomic<word> value_;
};

using counter = relaxed<std::uint64_t>;

/// A `relaxed` field of several 64-bit words. Reads can tear unless a seqlock or ring protects it.
template <class T>
class relaxed_words {
public:
    [[nodiscard]] T get() const noexcept {
        word_array copy;
        for (std::size_t index = 0; index < copy.size(); ++index) copy[index] = words_[index].get();
        return std::bit_cast<T>(copy);
    }

    void set(const T& value) noexcept {
        const auto copy = std::bit_cast<word_array>(value);
        for (std::size_t index = 0; index < copy.size(); ++index) words_[index].set(copy[index]);
    }

private:
    static_assert(sizeof(T) % 8 == 0 && std::is_trivially_copyable_v<T>);

    using word_array = std::array<std::uint64_t, sizeof(T) / 8>;

    std::array<relaxed<std::uint64_t>, sizeof(T) / 8> words_;
};

}  // namespace systole::shm
