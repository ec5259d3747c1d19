#pragma once

#include <cassert>
#include <vector>

#include "engine/shm/layout.hpp"

namespace systole {

/// A shard's counters, either as totals or as rates per second.
struct shard_activity {
    double load = 0;  ///< Busy time in seconds; as a rate, the busy fraction.
    double heartbeats = 0;
    double received = 0;
    double sent = 0;
    double dropped = 0;
    double lost = 0;
    double transitions = 0;

    static constexpr std::array fields{&shard_activity::load,       &shard_activity::heartbeats,
                                       &shard_activity::received,   &shard_activity::sent,
                                       &shard_activity::dropped,    &shard_activity::lost,
                                       &shard_activity::transitions};

    static shard_activity from_counters(const shm::shard_block& shard) noexcept {
        const shm::shard_counters& counters = shard.counters;
        const auto to_double = [](const shm::counter& counter) { return static_cast<double>(counter.get()); };
        shard_activity total{.load = to_real(counters.busy_time.get()) / 1e9,
                             .heartbeats = to_double(counters.heartbeat_count),
                             .received = to_double(counters.received_count),
                             .sent = to_double(counters.sent_count),
                             .lost = to_double(counters.lost_count),
                             .transitions = static_cast<double>(shard.transitions.get_head())};
        for (const shm::counter& counter : counters.drop_counts) total.dropped += to_double(counter);
        return total;
    }
};

/// Computes rates from successive samples of the shards' counters.
class activity_meter {
public:
    activity_meter(const shm::segment& segment, instant now)
        : rates_(segment.shards.size()), last_sample_time_{now} {
        for (const shm::shard_block& shard : segment.shards)
            totals_.push_back(shard_activity::from_counters(shard));
    }

    /// Sets the rates to the means since the previous sample. `segment` must be the constructor's.
    void update_rates(const shm::segment& segment, instant now) noexcept {
        assert(segment.shards.size() == totals_.size());
        const double elapsed_seconds =
            to_real(std::max(now - std::exchange(last_sample_time_, now), 1ns)) / 1e9;
        for (std::size_t index = 0; index < totals_.size(); ++index) {
            const shard_activity previous_totals =
                std::exchange(totals_[index], shard_activity::from_counters(segment.shards[index]));
            for (const auto field : shard_activity::fields)
                rates_[index].*field = (totals_[index].*field - previous_totals.*field) / elapsed_seconds;
            rates_[index].load =
                std::clamp(rates_[index].load, 0.0, 1.0);  // busy time is published in batches
        }
    }

    [[nodiscard]] const std::vector<shard_activity>& get_rates() const noexcept { return rates_; }

    /// Returns the sum over the shards, except for `load`, which is the mean.
    [[nodiscard]] shard_activity compute_total_rates() const noexcept {
        shard_activity sum;
        for (const shard_activity& shard : rates_) {
            for (const auto field : shard_activity::fields) sum.*field += shard.*field;
        }
        sum.load /= static_cast<double>(rates_.size());
        return sum;
    }

private:
    std::vector<shard_activity> totals_;
    std::vector<shard_activity> rates_;
    instant last_sample_time_;
};

}  // namespace systole
