// Fuzzes the client's C ABI with a segment that is corrupted before systole_open() and between reads.

#include <fcntl.h>
#include <systole/systole.h>

#include "engine/shm/segment_file.hpp"
#include "engine/shm/view_table_writer.hpp"
#include "tests/fuzz/node_directory.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/cluster.hpp"

namespace systole::fuzz {
namespace {

template <class Object>
net::mutable_bytes to_mutable_bytes(const Object* object, std::size_t size = sizeof(Object)) {
    return {reinterpret_cast<std::uint8_t*>(const_cast<Object*>(object)), size};
}

/// The segment and view table of a group member with peers in several states. It is built once, and restored
/// before each input.
class published_node {
public:
    static constexpr std::uint32_t slot_count = 6;

    published_node() {
        const auto make_peer = [](const char* name, std::uint8_t host, const char* detector) {
            return peer_settings{name, test::make_address(host), 1s, detector};
        };
        test::cluster cluster;
        identity_table identities = identity_table::from_node_name("b");
        identities.max_subscriptions = 4;
        identities.identity_count = 2;
        identities.find = [](std::string_view name) { return identity_id{name == "b" ? 0U : 1U}; };
        cluster.start_host({test::make_address(2), identities});
        test::host& leaving_host = cluster.start_host({test::make_address(3), identities});
        const test::host& monitor =
            cluster.start_host({.address = test::make_address(1),
                                .identities = identities,
                                .peers = {make_peer("b", 2, "default"), make_peer("c", 3, "fixed"),
                                          make_peer("d", 4, "default"), make_peer("e", 2, "phi")},
                                .clock_offset = monotonic_now() - cluster.net.now()});
        cluster.run_for(2s);
        leaving_host.submit(command::begin_shutdown{});
        cluster.run_for(1s);

        const shm::segment& segment = file_.get_segment();
        std::memcpy(static_cast<void*>(segment.header), monitor.get_segment().header,
                    shm::segment::compute_size(segment.geometry));
        initialize_header(segment, "s", "sim", 1);
        // The client reads the real clock and no shard renews the lease, so set the deadlines far ahead.
        shm::shard_block& shard = segment.shards[0];
        shard.progress.lease_deadline.set(monotonic_now() + 24h);
        segment.records[0].late_after.set(24h);

        const std::uint32_t entry_offset = view_writer_.find_or_add_entry("d");
        view_writer_.set_verdict(entry_offset, 2, true);
        view_writer_.set_verdict(view_writer_.find_or_add_entry("e"), 1, false);
        view_writer_.publish_summary(
            {.epoch = 3, .expiry_time = monotonic_now() + 24h, .leader = shm::name_text::from_string("s")},
            {});
        file_.publish();

        const shm::view_table& view_table = view_writer_.get_table();
        regions = {to_mutable_bytes(segment.header),
                   to_mutable_bytes(&shard.progress),
                   to_mutable_bytes(&shard.transitions, 1024),
                   to_mutable_bytes(segment.records.data(), segment.records.size_bytes()),
                   to_mutable_bytes(segment.details.data(), segment.details.size_bytes()),
                   to_mutable_bytes(segment.buckets.data(), segment.buckets.size_bytes()),
                   to_mutable_bytes(&view_table.summary),
                   to_mutable_bytes(&view_table.end_offset),
                   to_mutable_bytes(&view_table.buckets[shm::view_table::get_bucket("d")]),
                   to_mutable_bytes(&view_table.get_entry(entry_offset), 128)};
        for (const net::bytes region : regions) original_regions.emplace_back(region.begin(), region.end());
    }

    static published_node& get_restored_instance() {
        get_node_directory();
        static published_node node;
        for (std::size_t index = 0; index < node.regions.size(); ++index)
            std::ranges::copy(node.original_regions[index], node.regions[index].begin());
        return node;
    }

    void corrupt_region(input_reader& reader) {
        const net::mutable_bytes region = regions[reader.read_below(regions.size())];
        const std::size_t offset = reader.read_number<std::uint16_t>() % region.size();
        const byte_vector bytes = reader.read_bytes();
        std::copy_n(bytes.begin(), std::min(bytes.size(), region.size() - offset), &region[offset]);
    }

    std::vector<net::mutable_bytes> regions;  ///< every region that the client reads
    std::vector<byte_vector> original_regions;

private:
    shm::node_lock lock_{"s"};
    shm::segment_file file_{lock_, {1, slot_count}};
    shm::view_table_writer view_writer_{file_.get_descriptor(), file_.get_segment().geometry};
};

/// Checks the object representation, because loading an out-of-range enum value is undefined behaviour.
void check_enum_range(const auto& value, unsigned max_value) {
    require(std::bit_cast<unsigned>(value) <= max_value,
            "an enum value is in the range that systole.h defines");
}

void check_level(double level) {
    require(std::isfinite(level) && level >= 0, "a level is finite and non-negative");
}

void check_name(const systole_peer& peer) {
    require(peer.name[0] == '\0' || net::is_peer_name(peer.name), "a peer name is empty or valid");
}

class reader_under_test {
public:
    enum class step : std::uint8_t { corrupt, open, peers, events, thresholds, view, count };

    void run_step(step action) {
        if (action == step::open) return open();
        if (!node_) return;
        if (action == step::peers) read_peers();
        if (action == step::events) read_events();
        if (action == step::view) read_view();
        if (constexpr std::array levels{1.0, 8.0, 1e3}; action == step::thresholds)
            require(systole_set_thresholds(follower_.get(), levels.data(), levels.size()) == 0,
                    "systole_set_thresholds() succeeds");
    }

private:
    void open() {
        systole_node* node = nullptr;
        systole_follower* follower = nullptr;
        const int result = systole_open("s", &node);
        node_.reset(node);
        if (result != 0) return require(result == -EPROTO, "systole_open() fails only with -EPROTO");
        require(systole_follow(node, &follower) == 0, "systole_follow() succeeds on an open node");
        follower_.reset(follower);
    }

    void read_peer(systole_peer& peer) {
        check_name(peer);
        systole_reading reading{};
        systole_read(node_.get(), &peer, &reading);
        check_enum_range(reading.state, SYSTOLE_LEFT);
        check_enum_range(reading.reason, SYSTOLE_REASON_GRACE);
        check_level(reading.level);
        require(reading.silence_ns >= 0 && reading.timeout_ns >= 0,
                "silence_ns and timeout_ns are non-negative");
        if (systole_peer_info info{}; systole_describe_peer(node_.get(), &peer, &info) == 0)
            check_enum_range(info.origin, SYSTOLE_ORIGIN_MEMBER);
    }

    void read_peers() {
        systole_peer peer{};
        for (std::uint32_t cursor = 0, remaining_count = 16;
             remaining_count > 0 && systole_next_peer(node_.get(), &cursor, &peer) == 1; --remaining_count)
            read_peer(peer);
        for (const char* const name : {"b", "d", "nobody"}) {
            if (systole_find(node_.get(), name, &peer) == 0) read_peer(peer);
        }
        std::array<std::uint8_t, 16> states{};
        std::array<float, 16> levels{};
        systole_read_table(node_.get(), states.data(), levels.data(), states.size());
        for (const unsigned state : states)
            check_enum_range(state == SYSTOLE_NO_PEER ? 0 : state, SYSTOLE_LEFT);
        for (const float level : levels) check_level(level);
    }

    void read_events() {
        systole_event event{};
        // A timeout of 1 ns always polls the peer table; a timeout of 0 does not.
        for (int remaining_count = 1000; systole_next_event(follower_.get(), &event, 1) == 1;
             --remaining_count) {
            require(remaining_count > 0, "an unchanging segment yields at most 1000 events");
            check_enum_range(event.from, SYSTOLE_LEFT);
            check_enum_range(event.to, SYSTOLE_LEFT);
            check_enum_range(event.reason, SYSTOLE_REASON_GRACE);
            check_level(event.level);
            check_name(event.peer);
        }
    }

    void read_view() {
        systole_view view{};
        systole_group_verdict verdict{};
        const char* names = nullptr;
        const int failed_count = systole_read_failed(node_.get(), &view, &names);
        require(failed_count != -EAGAIN, "reading an unchanging view does not return -EAGAIN");
        if (failed_count < 0) return;
        require(std::ranges::count(std::string_view{names}, '\n') == failed_count,
                "each failed peer has one line");
        require(view.leader[0] == '\0' || net::is_peer_name(view.leader),
                "the leader's name is empty or valid");
        systole_read_group_verdict(node_.get(), "d", &view, &verdict);
        systole_await_view(node_.get(), &view, 0);
    }

    std::unique_ptr<systole_node, decltype(&systole_close)> node_{nullptr, systole_close};
    std::unique_ptr<systole_follower, decltype(&systole_unfollow)> follower_{nullptr, systole_unfollow};
};

void run_segment(input_reader reader) {
    published_node& node = published_node::get_restored_instance();
    reader_under_test client;
    for (int remaining_count = 32; remaining_count > 0 && !reader.empty(); --remaining_count) {
        const auto action = reader.read_enum<reader_under_test::step>();
        action == reader_under_test::step::corrupt ? node.corrupt_region(reader) : client.run_step(action);
    }
}

std::vector<input_builder> make_segment_seeds() {
    using enum reader_under_test::step;
    const published_node& node = published_node::get_restored_instance();
    std::vector<input_builder> seeds;
    for (std::size_t region_index = 0; region_index < node.original_regions.size(); ++region_index) {
        const auto append_rewrite = [&](input_builder seed) {
            return seed.write_values(corrupt, region_index)
                .write_number(std::uint16_t{0})
                .write_sized_bytes(node.original_regions[region_index]);
        };
        seeds.push_back(append_rewrite({}).write_values(open, thresholds, peers, events, view));
        seeds.push_back(
            append_rewrite(input_builder{}.write_values(open, thresholds)).write_values(events, peers, view));
    }
    return seeds;
}

}  // namespace

const target segment_target{"segment", run_segment, make_segment_seeds};

}  // namespace systole::fuzz
