#pragma once

#include <sys/mman.h>

#include <cassert>
#include <cstdint>
#include <span>

#include "engine/os/descriptor.hpp"

namespace systole::os {

inline constexpr std::size_t huge_page_size = 2 << 20;

/// Owns a memory mapping, aligned so that the kernel can back it with huge pages. The functions that create
/// one throw std::system_error.
class mapping {
public:
    mapping() = default;

    /// Maps `size` bytes of `file` from `offset`, with MAP_SHARED.
    static mapping from_file(const descriptor& file, std::size_t size, int protection,
                             std::size_t offset = 0) {
        assert(offset % static_cast<std::size_t>(getpagesize()) == 0);
        return map_aligned(size, protection, MAP_SHARED, file.get(), static_cast<off_t>(offset));
    }

    /// Returns the size that `make_zeroed(requested_size)` maps.
    static std::size_t compute_zeroed_size(std::size_t requested_size) noexcept {
        return requested_size < huge_page_size / 4 ? requested_size
                                                   : round_up(requested_size, huge_page_size);
    }

    /// Maps zeroed memory. Large sizes use reserved huge pages if available, else transparent huge pages.
    static mapping make_zeroed(std::size_t size) {
        constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS;
        size = compute_zeroed_size(size);
        if (size < huge_page_size) return map_aligned(size, PROT_READ | PROT_WRITE, flags, -1);
        void* const huge_pages =
            mmap(nullptr, size, PROT_READ | PROT_WRITE, flags | MAP_HUGETLB | 21 << MAP_HUGE_SHIFT, -1, 0);
        if (huge_pages != MAP_FAILED) return {huge_pages, size};
        mapping regular_pages = map_aligned(size, PROT_READ | PROT_WRITE, flags, -1);
        madvise(regular_pages.data_, size, MADV_HUGEPAGE);
        return regular_pages;
    }

    mapping(mapping&& other) noexcept : data_{std::exchange(other.data_, nullptr)}, size_{other.size_} {}
    mapping& operator=(mapping other) noexcept {
        std::swap(data_, other.data_);
        std::swap(size_, other.size_);
        return *this;
    }
    ~mapping() {
        if (data_ != nullptr) munmap(data_, size_);
    }

    [[nodiscard]] void* data() const noexcept { return data_; }
    [[nodiscard]] std::size_t size() const noexcept { return size_; }

private:
    mapping(void* data, std::size_t size) noexcept : data_{data}, size_{size} {}

    static std::size_t round_up(std::size_t size, std::size_t alignment) noexcept {
        return (size + alignment - 1) / alignment * alignment;
    }

    static mapping map_aligned(std::size_t size, int protection, int flags, int file, off_t offset = 0) {
        size = round_up(size + (size == 0), static_cast<std::size_t>(getpagesize()));
        const auto check_mmap = [size](void* result) {
            if (result == MAP_FAILED)
                throw_system_error("mmap of " + std::to_string(size >> 20) + " MiB failed");
            return static_cast<char*>(result);
        };
        char* const reservation =
            check_mmap(mmap(nullptr, size + huge_page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        const std::size_t padding = -reinterpret_cast<std::uintptr_t>(reservation) % huge_page_size;
        munmap(reservation, padding);
        munmap(reservation + padding + size, huge_page_size - padding);
        mapping result{reservation + padding, size};
        check_mmap(mmap(result.data_, size, protection, flags | MAP_FIXED, file, offset));
        return result;
    }

    void* data_ = nullptr;
    std::size_t size_ = 0;
};

/// A fixed-size array in its own mapping. Elements start as zero bytes; no constructor or destructor runs.
template <class T>
class page_array {
public:
    static_assert(std::is_trivially_destructible_v<T>);

    explicit page_array(std::size_t count)
        : memory_{mapping::make_zeroed(count * sizeof(T))}, count_{count} {}

    T& operator[](std::size_t index) const noexcept {
        assert(index < count_);
        return to_span()[index];
    }
    [[nodiscard]] T* data() const noexcept { return static_cast<T*>(memory_.data()); }
    [[nodiscard]] std::size_t size() const noexcept { return count_; }
    [[nodiscard]] std::span<T> to_span() const noexcept { return {data(), count_}; }

private:
    mapping memory_;
    std::size_t count_;
};

}  // namespace systole::os
