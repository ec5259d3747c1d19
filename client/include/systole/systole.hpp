#pragma once

#include <chrono>
#include <cstring>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "systole.h"

// C++ wrappers for libsystole, with RAII. A function that is not noexcept throws `systole::error` when its C
// function fails. systole.h documents the structs and each function's parameters and error codes.
namespace systole {

/// A failed libsystole call. `what()` is the message of systole_error().
class error : public std::runtime_error {
public:
    explicit error(int result) : std::runtime_error{systole_error()}, code_{-result} {}

    /// Returns the positive errno value.
    [[nodiscard]] int code() const noexcept { return code_; }

    /// Returns `result`, the return value of a C function, or throws if it is negative.
    static int check(int result) { return result >= 0 ? result : throw error{result}; }

private:
    int code_;
};

/// A follower of a node's events. It may outlive its `reader`. Only one thread at a time may use it.
class events {
public:
    explicit events(systole_node* node) {
        systole_follower* raw_handle = nullptr;
        error::check(systole_follow(node, &raw_handle));
        follower_.reset(raw_handle);
    }

    /// Returns the next event, or nullopt if `timeout` expires or a signal handler runs. A `timeout` of zero
    /// returns immediately, for busy polling.
    std::optional<systole_event> next(std::chrono::nanoseconds timeout = std::chrono::nanoseconds::max()) {
        systole_event event;
        if (error::check(systole_next_event(follower_.get(), &event, timeout.count())) == 0)
            return std::nullopt;
        return event;
    }

    /// Replaces the thresholds with `levels`: at most 64 values in (0, 1e6]. Each crossing and each
    /// recovery is then an event.
    void set_thresholds(const std::vector<double>& levels) {
        error::check(systole_set_thresholds(follower_.get(), levels.data(), levels.size()));
    }

    /// Returns a descriptor for poll or epoll, which this object owns. When it is readable, call `next`
    /// with a timeout of zero until that returns nullopt.
    [[nodiscard]] int descriptor() { return error::check(systole_follower_fd(follower_.get())); }

private:
    std::unique_ptr<systole_follower, decltype(&systole_unfollow)> follower_{nullptr, systole_unfollow};
};

/// Registers this process as a service, which any monitor can watch as the peer NODE/NAME. Destruction
/// reports `left`. During stack unwinding it reports nothing, so the peer becomes `dead` when the process
/// ends. Any threads may call the const functions concurrently.
class service {
public:
    /// The service is `suspect` while it has marked no progress for `hang_limit`; zero disables that check.
    /// `node` may be empty if only one node runs on this host.
    explicit service(const std::string& name, std::chrono::nanoseconds hang_limit = {},
                     const std::string& node = "") {
        systole_service* raw_handle = nullptr;
        error::check(systole_service_open(node.c_str(), name.c_str(), hang_limit.count(), &raw_handle));
        service_.reset(raw_handle);
    }

    service(service&&) noexcept = default;
    service& operator=(service&&) noexcept = default;
    ~service() {
        if (std::uncaught_exceptions() > initial_exception_count_) std::ignore = service_.release();
    }

    /// Call it for each unit of work, and also while idle if there is a hang limit.
    void progress() const noexcept { systole_progress(service_.get()); }
    void set_hang_limit(std::chrono::nanoseconds limit) const noexcept {
        systole_service_set_hang_limit(service_.get(), limit.count());
    }
    /// Call it before execve, which otherwise makes the service `dead`.
    void prepare_exec() const noexcept { systole_service_prepare_exec(service_.get()); }

private:
    std::unique_ptr<systole_service, decltype(&systole_service_close)> service_{nullptr,
                                                                                systole_service_close};
    int initial_exception_count_ = std::uncaught_exceptions();
};

/// Reads one node's verdicts. Only one thread at a time may use it, even through const functions. Functions
/// that take a `systole_peer&` update the handle if the engine has restarted.
class reader {
public:
    /// `node` may be empty if only one node runs on this host.
    explicit reader(const std::string& node = "") {
        systole_node* raw_handle = nullptr;
        error::check(systole_open(node.c_str(), &raw_handle));
        node_.reset(raw_handle);
    }

    [[nodiscard]] systole_engine engine() const noexcept { return systole_engine_state(node_.get()); }

    /// Returns a handle to the peer `name`. Throws ENOENT if the node watches no such peer.
    [[nodiscard]] systole_peer find(const std::string& name) const {
        systole_peer peer;
        error::check(systole_find(node_.get(), name.c_str(), &peer));
        return peer;
    }

    [[nodiscard]] std::vector<systole_peer> peers() const {
        std::vector<systole_peer> handles;
        systole_peer peer;
        for (std::uint32_t cursor = 0; systole_next_peer(node_.get(), &cursor, &peer) == 1;)
            handles.push_back(peer);
        return handles;
    }

    systole_state state(systole_peer& peer) const noexcept { return systole_peer_state(node_.get(), &peer); }

    systole_reading read(systole_peer& peer) const noexcept {
        systole_reading reading;
        systole_read(node_.get(), &peer, &reading);
        return reading;
    }

    double level(systole_peer& peer) const noexcept { return systole_peer_level(node_.get(), &peer); }

    /// Throws ENOENT if `peer` has been removed.
    systole_peer_info describe(systole_peer& peer) const {
        systole_peer_info info;
        error::check(systole_describe_peer(node_.get(), &peer, &info));
        return info;
    }

    /// `add_peer` and `remove_peer` block until the daemon replies. They throw EACCES unless it permits the
    /// caller's user.
    void add_peer(const std::string& name, const std::string& address,
                  const systole_peer_options& options = {}) const {
        error::check(systole_add_peer(node_.get(), name.c_str(), address.c_str(), &options));
    }
    void remove_peer(const std::string& name) const {
        error::check(systole_remove_peer(node_.get(), name.c_str()));
    }

    /// Returns a follower of the node's events from now on.
    [[nodiscard]] events follow() const { return events{node_.get()}; }

    /// Returns the group's view. This and the next three functions throw ENOTSUP if the node is in no group.
    [[nodiscard]] systole_view view() const {
        systole_view current_view;
        error::check(systole_read_view(node_.get(), &current_view));
        return current_view;
    }

    /// Returns the group's verdict on `peer`, and sets `view` to the view that it belongs to.
    systole_group_verdict group_verdict(const std::string& peer, systole_view& view) const {
        systole_group_verdict verdict;
        error::check(systole_read_group_verdict(node_.get(), peer.c_str(), &view, &verdict));
        return verdict;
    }

    /// Returns the failed set, and sets `view` to the view that it belongs to.
    std::vector<std::string> failed(systole_view& view) const {
        const char* text = nullptr;
        std::vector<std::string> names(error::check(systole_read_failed(node_.get(), &view, &text)));
        for (std::string& name : names) text += name.assign(text, std::strchr(text, '\n')).size() + 1;
        return names;
    }

    /// Waits until the epoch, the leader or the staleness differs from `known_view`, and updates it. Returns
    /// false if `timeout` expires or a signal handler runs.
    bool await_view(systole_view& known_view,
                    std::chrono::nanoseconds timeout = std::chrono::nanoseconds::max()) const {
        return error::check(systole_await_view(node_.get(), &known_view, timeout.count())) == 1;
    }

    /// Returns the pointer for the C functions. This object keeps ownership.
    [[nodiscard]] systole_node* handle() const noexcept { return node_.get(); }

private:
    std::unique_ptr<systole_node, decltype(&systole_close)> node_{nullptr, systole_close};
};

}  // namespace systole
