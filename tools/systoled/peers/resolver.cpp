#include "tools/systoled/peers/resolver.hpp"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/udp.hpp>
#include <boost/asio/steady_timer.hpp>

#include <cassert>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

namespace systole {
namespace {

/// An unresponsive name server blocks a thread for many seconds.
constexpr std::size_t max_lookup_threads = 16;

resolver::lookup_result resolve_host(boost::asio::io_context& io, const std::string& host) {
    namespace ip = boost::asio::ip;
    resolver::lookup_result result{host};
    boost::system::error_code error;
    for (const auto& entry : ip::udp::resolver{io}.resolve(host, "", error)) {
        const ip::address address = entry.endpoint().address();
        result.addresses.push_back(
            {(address.is_v4() ? ip::make_address_v6(ip::v4_mapped, address.to_v4()) : address.to_v6())
                 .to_bytes()});
    }
    if (error) result.error_message = error.message();
    return result;
}

}  // namespace

struct resolver::shared_state {
    struct host_entry {
        explicit host_entry(boost::asio::io_context& context) : timer{context} {}

        boost::asio::steady_timer timer;
        /// Identifies the latest scheduled lookup, since Asio cannot cancel a timer that has expired.
        std::uint64_t lookup_id = 0;
    };

    duration refresh_interval{};
    duration retry_interval{};
    boost::asio::io_context io;
    boost::asio::executor_work_guard<boost::asio::io_context::executor_type> work_guard{io.get_executor()};

    std::mutex mutex;  ///< Guards the members below.
    std::map<std::string, host_entry> hosts;
    std::vector<lookup_result> results;
    std::uint64_t lookup_count = 0;
    std::size_t thread_count = 0;

    /// Replaces any scheduled lookup of `host`. The caller holds `mutex`.
    void schedule_lookup(const std::string& host, duration delay) {
        host_entry& entry = hosts.try_emplace(host, io).first->second;
        entry.lookup_id = ++lookup_count;
        entry.timer.expires_after(delay);
        entry.timer.async_wait(
            [this, host, id = entry.lookup_id](boost::system::error_code) { run_lookup(host, id); });
    }

    void run_lookup(const std::string& host, std::uint64_t lookup_id) {
        const auto is_latest = [&] { return hosts.contains(host) && hosts.at(host).lookup_id == lookup_id; };
        std::unique_lock guard{mutex};
        if (!is_latest()) return;
        guard.unlock();
        lookup_result result = resolve_host(io, host);
        guard.lock();
        if (is_latest()) schedule_lookup(host, result.addresses.empty() ? retry_interval : refresh_interval);
        if (hosts.contains(host)) results.push_back(std::move(result));
    }
};

resolver::resolver(duration refresh_interval, duration retry_interval)
    : state_{std::make_shared<shared_state>()} {
    assert(refresh_interval > 0ns && retry_interval > 0ns);
    state_->refresh_interval = refresh_interval;
    state_->retry_interval = retry_interval;
}

resolver::~resolver() { state_->io.stop(); }

void resolver::add_host(const std::string& host) {
    const std::lock_guard guard{state_->mutex};
    state_->schedule_lookup(host, 0ns);
    if (state_->thread_count >= std::min(max_lookup_threads, state_->hosts.size())) return;
    std::thread{[state = state_] {
        pthread_setname_np(pthread_self(), "systole-names");
        state->io.run();
    }}.detach();
    ++state_->thread_count;
}

void resolver::remove_host(const std::string& host) {
    const std::lock_guard guard{state_->mutex};
    state_->hosts.erase(host);
}

std::vector<resolver::lookup_result> resolver::take_results() {
    const std::lock_guard guard{state_->mutex};
    return std::exchange(state_->results, {});
}

}  // namespace systole
