#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace systole::group {

/// The first, unauthenticated message in each direction: the protocol version, a nonce and the sender's name.
struct hello_message {
    std::array<char, 16> protocol{"systole group 1"};
    std::array<std::uint8_t, 16> nonce{};
    std::array<char, 80> sender{};

    /// Returns a hello with a new random nonce. `name` is truncated to 79 characters.
    static hello_message from_name(std::string_view name);
    [[nodiscard]] std::string_view get_name() const noexcept;
};

static_assert(sizeof(hello_message) == 112, "it is sent and hashed as raw bytes");

/// Authenticates the frames of one direction of one connection, for one thread at a time. The key depends on
/// both hellos and each tag on the frame's index, so a frame is rejected on another connection, in the
/// opposite direction, and when replayed.
class frame_authenticator {
public:
    using tag = std::array<std::uint8_t, 16>;

    frame_authenticator(std::span<const std::uint8_t, 32> cluster_key, const hello_message& sender,
                        const hello_message& receiver) noexcept;

    /// Returns the tag for `frame` and advances the frame index.
    tag sign_next(std::string_view frame) noexcept;

    /// Returns whether `received_tag` is valid for `frame`. It advances the frame index even on failure.
    [[nodiscard]] bool verify_next(std::string_view frame, const tag& received_tag) noexcept;

private:
    std::array<std::uint8_t, 32> key_{};
    std::uint64_t frame_count_ = 0;
};

}  // namespace systole::group
