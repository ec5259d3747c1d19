// Each kind of file that release 0.1 stores or accepts is read to literal field values.
#include <gmock/gmock.h>

#include "drivers/dpdk/settings.hpp"
#include "engine/os/temporary_directory.hpp"
#include "tests/compatibility/release_files.hpp"
#include "tools/systole/trace/trace.hpp"
#include "tools/systoled/config/config.hpp"
#include "tools/systoled/config/key_file.hpp"
#include "tools/systoled/group/store.hpp"
#include "tools/systoled/services/state_file.hpp"

namespace systole::compatibility_test {
namespace {

using testing::ElementsAre;

/// Works on a copy of the files: readers lock or rewrite some, and git does not keep a key file's mode.
struct stored_files_0_1 : testing::Test {
    stored_files_0_1() {
        std::filesystem::copy(release_directory, copy_directory.get_path());
        for (const auto& copied_file : std::filesystem::directory_iterator{copy_directory.get_path()})
            std::filesystem::permissions(copied_file, std::filesystem::perms{0600});
        setenv("SYSTOLE_DIR", copy_directory.get_path().c_str(), 1);
    }
    ~stored_files_0_1() override { unsetenv("SYSTOLE_DIR"); }

    [[nodiscard]] std::filesystem::path get_copy_path(std::string_view file_name) const {
        return copy_directory.get_path() / file_name;
    }

    os::temporary_directory copy_directory;
};

/// Returns "NAME [HOST ]ADDRESS INTERVAL DETECTOR speedup=N[ services]" for each native peer.
std::vector<std::string> describe_native_peers(const config& parsed_config) {
    std::vector<std::string> descriptions;
    for (const peer_settings& peer : parsed_config.peers) {
        if (peer.protocol != native::protocol) continue;
        descriptions.push_back(peer.name + ' ' + (peer.host.empty() ? "" : peer.host + ' ') +
                               net::to_text(peer.address) + ' ' + std::to_string(peer.interval / 1ms) +
                               "ms " + peer.detector + " speedup=" + std::to_string(peer.speedup) +
                               (peer.watches_services ? " services" : ""));
    }
    return descriptions;
}

TEST_F(stored_files_0_1, key_file) {
    EXPECT_THAT(read_key_file(get_copy_path("test-only.key")),
                ElementsAre(make_test_key(1), make_test_key(2)));
}

TEST_F(stored_files_0_1, node_configuration) {
    const config parsed_config = read_config(get_copy_path("uring.toml"));
    EXPECT_EQ(parsed_config.name, "a");
    EXPECT_THAT(parsed_config.keys, ElementsAre(make_test_key(1), make_test_key(2)));
    EXPECT_EQ(parsed_config.capacity, 5000);

    EXPECT_EQ(parsed_config.io.get_driver_name(), "uring");
    EXPECT_EQ(net::to_text(parsed_config.io.listen), "[::]:7390");
    EXPECT_THAT(parsed_config.io.cores, ElementsAre(0));

    EXPECT_EQ(parsed_config.defaults.interval, 50ms);
    EXPECT_EQ(parsed_config.defaults.detector, "phi:threshold=9");
    EXPECT_TRUE(parsed_config.defaults.watches_services);
    EXPECT_EQ(parsed_config.defaults.speedup, 2);

    EXPECT_THAT(parsed_config.services.users.users, ElementsAre(1001));
    EXPECT_THAT(parsed_config.services.users.groups, ElementsAre(2001));
    EXPECT_THAT(parsed_config.services.owners, ElementsAre(testing::Pair("postgres", 1002)));
    EXPECT_EQ(parsed_config.services.grace, 30s);
    EXPECT_THAT(parsed_config.control.users, ElementsAre(0));
    EXPECT_THAT(parsed_config.control.groups, ElementsAre(2002));

    ASSERT_EQ(parsed_config.discovery.monitors.size(), 2);
    EXPECT_EQ(net::to_text(parsed_config.discovery.monitors[0].address), "192.0.2.2:7392");
    EXPECT_EQ(parsed_config.discovery.monitors[1].host, "monitor.example.com");
    EXPECT_EQ(parsed_config.discovery.monitors[1].address.port, 7380);
    EXPECT_EQ(parsed_config.discovery.max_enrolled, 100);
    EXPECT_EQ(parsed_config.discovery.forget_after, 2h);

    EXPECT_THAT(parsed_config.group.value().names, ElementsAre("a", "b", "c"));
    EXPECT_THAT(parsed_config.group->addresses,
                ElementsAre(net::parse_endpoint("192.0.2.1:7393"), net::parse_endpoint("192.0.2.2:7381"),
                            net::parse_endpoint("[2001:db8::3]:7394")));
    EXPECT_EQ(parsed_config.group->self_index, 0);
    EXPECT_EQ(parsed_config.group->state_dir, get_copy_path("state"));

    EXPECT_EQ(net::to_text(parsed_config.metrics.value().listen), "127.0.0.1:9381");
    EXPECT_THAT(parsed_config.metrics->peers, ElementsAre("router1", "db*"));
}

TEST_F(stored_files_0_1, native_peers_peer_list_and_range) {
    EXPECT_THAT(
        describe_native_peers(read_config(get_copy_path("uring.toml"))),
        ElementsAre("db1 192.0.2.11:7391 10ms fixed:timeout=45ms speedup=3",
                    "db2/postgres db2.example.com 0.0.0.0:7380 50ms phi:threshold=9 speedup=2 services",
                    "cache1 192.0.2.21:7401 1000ms phi:threshold=9 speedup=2 services",
                    "cache2 [2001:db8::22]:7402 1000ms phi:threshold=9 speedup=2 services",
                    "cache3 cache3.example.com 0.0.0.0:7403 1000ms phi:threshold=9 speedup=2 services",
                    "web-8 192.0.2.100:7400 120000ms chen speedup=1",
                    "web-9 192.0.2.101:7400 120000ms chen speedup=1"));
}

TEST_F(stored_files_0_1, bfd_peers) {
    const config parsed_config = read_config(get_copy_path("uring.toml"));
    constexpr std::string_view secret_text = "test-only-secret";
    const std::vector<std::uint8_t> expected_secret{secret_text.begin(), secret_text.end()};

    EXPECT_EQ(parsed_config.peers.at(2).name, "router1");
    ASSERT_NE(find_bfd_settings(parsed_config.peers[2]), nullptr);
    const bfd_settings& with_defaults = *find_bfd_settings(parsed_config.peers[2]);
    EXPECT_EQ(net::to_text(with_defaults.path.remote), "198.51.100.1:4784");
    EXPECT_EQ(with_defaults.path.min_ttl, 253);
    EXPECT_EQ(parsed_config.bfd_defaults.path.min_ttl, 250);
    EXPECT_EQ(with_defaults.timers, (bfd_timers{300ms, 400ms, 4}));
    EXPECT_TRUE(with_defaults.is_passive);
    EXPECT_EQ(with_defaults.auth->type, bfd::auth_type::meticulous_sha1);
    EXPECT_THAT(with_defaults.auth->keys, ElementsAre(bfd::auth_key{7, expected_secret}));

    EXPECT_EQ(parsed_config.peers.at(3).name, "router2");
    ASSERT_NE(find_bfd_settings(parsed_config.peers[3]), nullptr);
    const bfd_settings& with_overrides = *find_bfd_settings(parsed_config.peers[3]);
    EXPECT_EQ(net::to_text(with_overrides.path.remote), "192.0.2.254:3784");
    EXPECT_EQ(net::to_text(with_overrides.path.local), "192.0.2.1");
    EXPECT_EQ(with_overrides.path.ifindex, 1);  // the interface index of lo
    EXPECT_EQ(with_overrides.path.min_ttl, 255);
    EXPECT_TRUE(with_overrides.path.is_point_to_point);
    EXPECT_EQ(with_overrides.timers, (bfd_timers{20ms, 30ms, 5}));
    EXPECT_FALSE(with_overrides.is_passive);
    EXPECT_EQ(with_overrides.auth->type, bfd::auth_type::keyed_md5);
    EXPECT_THAT(with_overrides.auth->keys,
                ElementsAre(bfd::auth_key{1, expected_secret}, bfd::auth_key{2, expected_secret}));
}

TEST_F(stored_files_0_1, dpdk_configuration) {
    const config parsed_config = read_config(get_copy_path("dpdk.toml"));
    EXPECT_TRUE(parsed_config.keys.empty());
    EXPECT_EQ(parsed_config.io.get_driver_name(), "dpdk");
    const auto& dpdk = std::any_cast<const drivers::dpdk_settings&>(parsed_config.io.driver_options);
    EXPECT_EQ(dpdk.device, "0000:3b:00.0");
    EXPECT_EQ(parsed_config.io.ip_stack.value().prefix_length, 25);
    EXPECT_EQ(parsed_config.io.ip_stack->gateway, net::parse_address("192.0.2.126"));
    EXPECT_EQ(parsed_config.io.ip_stack->vlan, 100);
    EXPECT_EQ(dpdk.queue_count, 4);
    EXPECT_THAT(dpdk.eal_args, ElementsAre("--iova-mode", "va"));
    EXPECT_THAT(describe_native_peers(parsed_config),
                ElementsAre("198.51.100.1 198.51.100.1:7380 100ms default speedup=0",
                            "198.51.100.2 198.51.100.2:7380 100ms default speedup=0"));
}

TEST_F(stored_files_0_1, recorded_trace) {
    std::vector<trace::heartbeat> samples;
    const trace::trace_summary summary =
        trace::read_trace({get_copy_path("trace.csv"), "db1"}, [&](std::span<const trace::heartbeat> batch) {
            samples.insert(samples.end(), batch.begin(), batch.end());
        });
    EXPECT_EQ(summary.heartbeat_count, 15);
    EXPECT_EQ(summary.ignored_count + summary.lost_count + summary.missed_count, 0);
    EXPECT_EQ(summary.length, 1'362'562'014ns);
    EXPECT_EQ(summary.first_announced_interval, 100ms);

    ASSERT_EQ(samples.size(), 15);
    EXPECT_EQ(samples[0].arrival_time, 1'878'265'248'946ns);
    EXPECT_EQ(samples[0].kind, trace::gap_kind::first);
    EXPECT_EQ(samples[1].gap, 100'016'307ns);
    EXPECT_EQ(samples[1].announced_interval, 100ms);
    EXPECT_EQ(samples[1].sequence_delta, 1);
    EXPECT_EQ(samples[1].kind, trace::gap_kind::normal);
    // db1 restarted after six heartbeats. The next two rows are marked `start` and `offbeat`.
    EXPECT_EQ(samples[6].kind, trace::gap_kind::first);
    EXPECT_EQ(samples[7].gap, 9'227'339ns);
    EXPECT_EQ(samples[7].kind, trace::gap_kind::unsampled);
}

TEST_F(stored_files_0_1, group_state) {
    const group::recovered_state recovered = group_store{copy_directory.get_path()}.load_state();
    ASSERT_EQ(recovered.error, "");
    const group::state_record& stored_state = recovered.record.value();
    constexpr group::state_id own_id{14'483'067'622'294'679'453U};
    EXPECT_EQ(stored_state.owner_digest, 8'799'782'825'050'579'383U);
    EXPECT_EQ(stored_state.state.id, own_id);
    EXPECT_EQ(stored_state.state.start_count, 1);
    EXPECT_FALSE(stored_state.state.is_awaiting_readmission);
    EXPECT_EQ(stored_state.state.epoch_floor, 0);
    EXPECT_EQ(stored_state.state.view.epoch, 5);
    EXPECT_EQ(stored_state.state.view.decision_round, 1);
    EXPECT_EQ(stored_state.state.view.voters,
              (group::voter_set{own_id, group::state_id{9'994'916'347'996'018'297U},
                                group::state_id{1'384'267'770'288'261'663U}}));
    EXPECT_EQ(stored_state.state.next_estimate.round, 1);
    EXPECT_EQ(stored_state.state.next_estimate.adopted_round, 0);

    // Member a must accept the digest of its name and member list, and so keep its vote.
    const group::member restarted_member{
        {"a", "b", "c"}, {0, 3}, recovered, [] { return std::uint64_t{1}; }, instant{1s}};
    EXPECT_EQ(restarted_member.get_role(), group::role::voting);
    EXPECT_EQ(restarted_member.get_epoch(), 5);
    // The file adds db2, db1 and db3 to the failed set, and then removes db2.
    EXPECT_THAT(list_entries(restarted_member.make_snapshot().failed_peers),
                testing::UnorderedElementsAre(testing::Pair("db1", group::verdict::suspect),
                                              testing::Pair("db3", group::verdict::suspect)));
}

TEST_F(stored_files_0_1, service_state_file) {
    // Process ids are read only if bytes 24 to 39 identify process 1 of the reader's pid namespace.
    const process_identity init_process = process_identity::from_pid(1);
    std::fstream{get_copy_path("systole-ledger.host"), std::ios::in | std::ios::out | std::ios::binary}
        .seekp(24)
        .write(reinterpret_cast<const char*>(&init_process), sizeof init_process);

    const service_state_file state_file{"host", instant{1h}};
    EXPECT_EQ(state_file.get_epoch(), instant{1'880'856'207'890ns});
    const std::vector<service_state_entry>& entries = state_file.get_recovered_entries();
    ASSERT_EQ(entries.size(), 3);

    EXPECT_EQ(entries[0].name.view(), "running");
    EXPECT_EQ(entries[0].incarnation, native::incarnation_id{106'779'826'169'198'083U});
    EXPECT_EQ(entries[0].process.pid, 15'281);
    EXPECT_EQ(entries[0].process.start_time, 188'088);
    EXPECT_EQ(entries[0].page_inode, 3);
    EXPECT_EQ(entries[0].owner, 0);
    EXPECT_EQ(entries[0].status, native::message_type::heartbeat);
    EXPECT_EQ(entries[0].is_wrapped, 1);

    EXPECT_EQ(entries[1].name.view(), "exited");
    EXPECT_EQ(entries[1].incarnation, native::incarnation_id{6'189'675'855'016'133'597U});
    EXPECT_EQ(entries[1].status, native::message_type::died);

    EXPECT_EQ(entries[2].name.view(), "closed");
    EXPECT_EQ(entries[2].incarnation, native::incarnation_id{8'221'062'372'180'024'105U});
    EXPECT_EQ(entries[2].status, native::message_type::goodbye);
}

}  // namespace
}  // namespace systole::compatibility_test
