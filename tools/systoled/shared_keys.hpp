#pragma once

#include <mutex>
#include <vector>

#include "engine/net/keys.hpp"

namespace systole {

/// Thread-safe holder of the cluster keys, which a reload may replace. The first key signs; all keys verify.
class shared_keys {
public:
    explicit shared_keys(const std::vector<net::cluster_key>& keys) { set(keys); }

    /// Empty `keys` select the all-zero key of `insecure = true`.
    void set(const std::vector<net::cluster_key>& keys) {
        const std::lock_guard guard{mutex_};
        keys_ = keys.empty() ? std::vector<net::cluster_key>(1) : keys;
    }

    [[nodiscard]] std::vector<net::cluster_key> get() const {
        const std::lock_guard guard{mutex_};
        return keys_;
    }

private:
    mutable std::mutex mutex_;
    std::vector<net::cluster_key> keys_;
};

}  // namespace systole
