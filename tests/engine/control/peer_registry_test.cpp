#include "engine/control/peer_registry.hpp"

#include <gtest/gtest.h>

#include "tests/simulation/peer_table_model.hpp"
#include "tests/support/cluster.hpp"

#include <rapidcheck/gtest.h>

namespace systole::test {
namespace {

using shm::peer_origin;

/// A node of two shards, each with 4 slots of which 2 can hold a BFD peer. Its shards only execute commands.
struct registry_node {
    /// Applies `plan`, and executes all of its commands.
    void apply(change_plan plan) {
        registry.apply(std::move(plan), now);
        do {
            process_commands();
        } while (!registry.resume(now) || !local_node.is_idle());
        registry.release_retired();
    }

    void process_commands() const {
        for (const std::size_t shard_index : {0, 1}) local_node.get_shard(shard_index).process_commands(now);
    }

    void reload(std::vector<peer_settings> peers) { apply(registry.plan_reload(std::move(peers), policy)); }
    void discover(const char* name, std::uint8_t host_number = 2) {
        apply(registry.plan_discovery({shm::name_text::from_string(name), make_address(host_number)}));
    }

    /// Publishes a verdict in place of the shard.
    void mark_suspect(std::string_view name) const {
        store.get_segment().get_record(store.find(name).value().slot).state.set(peer_state::suspect);
        store.get_segment().get_detail(store.find(name).value().slot).last_transition_time.set(now);
    }

    [[nodiscard]] peer_settings get_settings(std::string_view name) const {
        return store.get_settings(store.find(name).value());
    }

    /// Returns the errno value with which `make_plan` is refused, or zero.
    static int get_error(const auto& make_plan) {
        try {
            make_plan();
        } catch (const request_error& error) {
            return error.error;
        }
        return 0;
    }

    static peer_settings make_node_peer(std::uint8_t host_number = 2) {
        return {.name = "n", .address = make_address(host_number), .watches_services = true};
    }

    /// Sessions that differ in `ifindex` only are all on one shard.
    static peer_settings make_session_peer(const char* name, std::uint32_t ifindex) {
        return make_bfd_peer(name,
                             {{.remote = {make_address(2).address, bfd::single_hop_port}, .ifindex = ifindex},
                              {bfd::microseconds{10'000}, bfd::microseconds{10'000}, 3}});
    }

    instant now{1000s};
    registry_policy policy{.max_enrolled = 1, .forget_after = 1h};
    bool has_memory = true;
    std::shared_ptr<resolved_host> resolver_entry = std::make_shared<resolved_host>(resolved_host{"n.test"});
    shm::private_segment segment{{2, 4, 2}};
    node local_node{segment.get_segment(),
                    {net::key_ring{net::cluster_key{1}},
                     identity_table::from_node_name("a"),
                     16,
                     {[this](const std::string&) { return resolver_entry; },
                      [this](os::memory_requirement) {
                          if (!has_memory) throw std::bad_alloc{};
                      }}},
                    {},
                    net::random_stream{{1}},
                    now};
    peer_registry& registry = local_node.get_registry();
    const peer_store& store = registry.get_store();
};

struct peer_changes : testing::Test, registry_node {};

TEST(peer_precedence, holds_for_every_source_and_origin) {
    // A row is a source and a column an origin: B may do both, P may replace, M may remove.
    constexpr std::array<std::string_view, 5> permissions{"BPPPP", "MMMM-", "--B--", "---B-", "----B"};
    for (std::uint8_t source = 0; source < 5; ++source) {
        for (std::uint8_t origin = 0; origin < 5; ++origin) {
            SCOPED_TRACE(testing::Message{} << shm::peer_origin_names[source] << " on "
                                            << shm::peer_origin_names[origin]);
            registry_node fixture;
            fixture.apply(fixture.registry.plan_peer(
                {.name = "p", .address = make_address(2), .origin = peer_origin{origin}}));
            const char expected = permissions[source][origin];
            EXPECT_EQ(fixture.get_error([&] {
                return fixture.registry.plan_peer(
                    {.name = "p", .address = make_address(3), .origin = peer_origin{source}});
            }),
                      expected == 'B' || expected == 'P' ? 0 : EEXIST);
            EXPECT_EQ(
                fixture.get_error([&] { return fixture.registry.plan_removal("p", peer_origin{source}); }),
                expected == 'B' || expected == 'M' ? 0 : EPERM);
        }
    }
}

TEST_F(peer_changes, discarded_plan_changes_nothing_and_releases_its_reservations) {
    reload({make_node_peer()});
    {
        const change_plan plan = registry.plan_reload({{"p", make_address(3), 1s, "phi"}}, policy);
        EXPECT_EQ(store.get_profiles().size(), 2U);
    }
    EXPECT_EQ(store.get_profiles().size(), 1U);
    EXPECT_TRUE(store.find("n") && !store.find("p") && local_node.is_idle());
    EXPECT_EQ(store.get_free_slot_count(0) + store.get_free_slot_count(1), 7U);
}

TEST_F(peer_changes, capacity_counts_the_slots_that_the_plan_frees) {
    for (const std::string prefix : {"p", "q"}) {
        std::vector<peer_settings> peers(8, {.address = make_address(2)});
        for (int index = 0; peer_settings & peer : peers) peer.name = prefix + std::to_string(index++);
        reload(peers);
        EXPECT_TRUE(store.find(prefix + "7"));
        EXPECT_EQ(get_error([&] { return registry.plan_peer(make_node_peer()); }), ENOSPC);
    }
}

TEST_F(peer_changes, bfd_needs_a_unique_path_and_a_free_session_on_its_shard) {
    reload({make_session_peer("p", 1)});
    EXPECT_EQ(get_error([&] { return registry.plan_peer(make_session_peer("q", 1)); }), EEXIST);
    EXPECT_EQ(get_error([&] { reload({make_session_peer("q", 2), make_session_peer("r", 2)}); }), EEXIST);
    reload({make_session_peer("q", 1), make_session_peer("r", 2)});
    EXPECT_EQ(get_error([&] { return registry.plan_peer(make_session_peer("s", 3)); }), ENOSPC);
}

TEST_F(peer_changes, memory_shortage_refuses_additions_but_not_removals) {
    reload({make_node_peer()});
    has_memory = false;
    EXPECT_THROW(reload({{"p", make_address(3), 1s}}), std::bad_alloc);
    EXPECT_TRUE(store.find("n") && store.get_profiles().size() == 1);
    reload({});
    EXPECT_FALSE(store.find("n"));
}

TEST_F(peer_changes, peer_and_offered_services_follow_the_host_name) {
    peer_settings peer = make_node_peer(3);
    reload({peer});
    discover("n/db");
    peer.host = "n.test";
    reload({peer});
    EXPECT_EQ(get_settings("n").address, make_address(3)) << "the name is not resolved yet";
    resolver_entry->address = make_address(4).address;
    apply(registry.plan_address_change(*resolver_entry));
    for (const char* const name : {"n", "n/db"}) EXPECT_EQ(get_settings(name).address, make_address(4));
    apply(registry.plan_removal("n"));
    EXPECT_FALSE(store.find("n/db"));
    EXPECT_EQ(resolver_entry.use_count(), 1);
}

TEST_F(peer_changes, unlisted_service_becomes_offered_unless_it_is_down) {
    reload({make_node_peer(), {"n/up", make_address(2)}, {"n/down", make_address(2)}});
    const shm::slot_id slot = store.find("n/up").value().slot;
    mark_suspect("n/down");
    reload({make_node_peer()});
    EXPECT_EQ(get_settings("n/up").origin, peer_origin::offered);
    EXPECT_EQ(store.find("n/up").value().slot, slot);
    EXPECT_FALSE(store.find("n/down"));
}

TEST_F(peer_changes, enrolled_host_is_limited_and_moves_or_expires_only_when_down) {
    reload({});
    discover("e");
    EXPECT_EQ(get_error([&] { discover("f"); }), ENOSPC);
    EXPECT_EQ(get_error([&] { discover("e", 3); }), EEXIST);
    EXPECT_TRUE(registry.plan_expiry(now + 2h).empty());
    mark_suspect("e");
    discover("e", 3);
    EXPECT_EQ(get_settings("e").address, make_address(3));
    mark_suspect("e");
    EXPECT_TRUE(registry.plan_expiry(now + 1h - 1ns).empty());
    apply(registry.plan_expiry(now + 1h));
    EXPECT_EQ(store.get_enrolled_count(), 0U);
}

TEST_F(peer_changes, member_survives_reloads_is_replaced_on_moving_and_yields_to_the_configuration) {
    apply(registry.plan_member("n", make_address(3)));
    reload({});
    EXPECT_TRUE(registry.plan_member("n", make_address(3)).empty());
    EXPECT_EQ(registry.plan_member("n", make_address(4)).removals.size(), 1U);
    reload({make_node_peer()});
    EXPECT_TRUE(registry.plan_member("n", make_address(4)).empty());
}

TEST_F(peer_changes, resume_continues_after_a_full_queue) {
    for (const std::size_t shard_index : {0, 1}) {
        while (local_node.get_proxy(shard_index)
                   .submit(native::configure_command{net::key_ring{net::cluster_key{1}}, 1s, false}))
            continue;
    }
    EXPECT_FALSE(registry.apply(registry.plan_peer(make_node_peer()), now) || registry.resume(now));
    EXPECT_TRUE(registry.is_applying() && !store.find("n"));
    process_commands();
    EXPECT_TRUE(registry.resume(now) && store.find("n"));
}

TEST_F(peer_changes, options_and_profile_are_freed_once_the_shard_has_processed_the_removal) {
    reload({make_session_peer("p", 1)});
    const std::weak_ptr options = get_settings("p").options;
    ASSERT_TRUE(registry.apply(registry.plan_removal("p"), now));
    registry.release_retired();
    EXPECT_TRUE(!options.expired() && store.get_profiles().size() == 1);
    process_commands();
    registry.release_retired();
    EXPECT_TRUE(options.expired() && store.get_profiles().size() == 0);
}

RC_GTEST_PROP(peer_reloads, match_the_model_and_leak_no_profile,
              (const std::vector<std::uint8_t>& configurations)) {
    registry_node fixture;
    peer_table_model model;
    for (const std::uint8_t bits : configurations) {
        std::vector<peer_settings> peers;
        if ((bits & 1) != 0)
            peers.push_back({"n", make_address(2 + (bits >> 1 & 1)), (bits & 4) != 0 ? 1s : 2s, "phi", 0,
                             (bits & 24) != 0});
        if ((bits & 32) != 0) peers.push_back({"n/db", make_address(2)});
        model.reload(peers, fixture.policy, fixture.store);
        fixture.reload(peers);
        if ((bits & 64) != 0) {
            model.discover_peer({shm::name_text::from_string("n/db")}, fixture.policy);
            fixture.discover("n/db");
        }
        model.check_table(fixture.store);
        RC_ASSERT(!testing::Test::HasFailure());
    }
    fixture.reload({});
    RC_ASSERT(fixture.store.get_profiles().size() == 0U);
}

}  // namespace
}  // namespace systole::test
