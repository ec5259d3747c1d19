#pragma once

#include <map>
#include <random>
#include <set>

#include "engine/group/journal.hpp"
#include "engine/group/member.hpp"

namespace systole::group::test {

/// A seeded random number generator. It avoids the standard distributions, whose results are not portable.
class random_source {
public:
    explicit random_source(std::uint64_t seed) : engine_{seed} {}

    std::uint64_t next_integer() { return engine_(); }
    std::size_t next_below(std::size_t bound) { return next_integer() % bound; }
    bool next_bool(double probability) {
        return static_cast<double>(next_below(1'000'000)) < probability * 1e6;
    }
    duration next_duration(duration max_duration) { return duration{next_below(max_duration.count() + 1)}; }

private:
    std::mt19937_64 engine_;
};

/// The impairment of one direction of a link. Each message gets its own delay, so messages are reordered.
struct link_impairment {
    double loss_probability = 0;
    double duplicate_probability = 0;
    duration max_delay = 1ms;
};

using name_set = std::set<std::string, std::less<>>;

/// Runs the production member, journal and codec on a simulated clock, network and disks. Each published view
/// is checked against all earlier ones, and a violated property is added to `violations`.
class cluster {
public:
    struct monitor {
        std::optional<member> instance;
        std::vector<std::string> member_list;
        std::string file;             ///< the durable content, which survives a crash
        std::string unsynced_header;  ///< written but not yet synced
        bool should_crash_in_next_store = false;
        bool is_frozen = false;  ///< it takes no steps, and its messages stay in `rx_queue`

        epoch_number epoch = 0;  ///< the last published epoch; the two sets belong to it
        name_set failed_peers;
        name_set suspected_peers;

        journal writer;
        instant wakeup_time = instant::max();
        std::vector<std::pair<member_index, std::string>> rx_queue;
        std::map<std::string, verdict, std::less<>> verdicts;
        std::map<std::pair<std::string, verdict>, instant> withdrawal_times;
    };

    /// Starts `size` members named a, b, c and so on, with empty state. `quorum_size` 0 means a majority.
    explicit cluster(std::size_t size, std::uint64_t seed = 1, std::size_t quorum_size = 0);

    void start(member_index member_id);
    void crash(member_index member_id);
    void erase_state(member_index member_id);
    void set_frozen(member_index member_id, bool is_frozen);
    void set_verdict(member_index member_id, const std::string& peer, verdict own_verdict);
    bool readmit(member_index member_id, std::optional<epoch_number> min_epoch_exclusive = {});

    /// Applies `impairment` to both directions of every link of `member_id`.
    void set_links(member_index member_id, link_impairment impairment);

    void run_for(duration run_duration);
    bool run_until(const std::function<bool()>& predicate, duration timeout = 10s);

    [[nodiscard]] member& operator[](member_index member_id) { return *monitors[member_id].instance; }
    [[nodiscard]] bool is_running(member_index member_id) const {
        return monitors[member_id].instance.has_value();
    }
    [[nodiscard]] bool is_stale(member_index member_id) const {
        return monitors[member_id].instance->get_lease_deadline() <= now;
    }
    [[nodiscard]] std::size_t size() const { return monitors.size(); }

    random_source random;
    instant now{1h};
    std::vector<std::string> names;
    std::vector<monitor> monitors;
    std::array<std::array<link_impairment, max_members>, max_members> links;  ///< [from][to]

    struct agreed_view {
        name_set failed_peers;
        instant first_publish_time;
    };
    std::map<epoch_number, agreed_view> history;
    name_set violations;  ///< names of the violated properties
    std::size_t bytes_sent = 0;
    std::size_t torn_write_count = 0;

private:
    struct in_flight_message {
        member_index from;
        member_index to;
        std::string bytes;
    };

    void step(member_index member_id);
    void store_record(member_index member_id, const state_record& record);
    void publish_view(member_index member_id);
    void check_validity(const agreed_view& previous_view, const name_set& failed_peers);

    std::size_t quorum_size_;
    std::multimap<instant, in_flight_message> in_flight_;
};

}  // namespace systole::group::test
