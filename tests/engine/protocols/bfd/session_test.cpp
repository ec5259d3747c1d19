#include <rapidcheck.h>

#include <set>

#include "tests/engine/protocols/bfd/packets.hpp"

namespace systole::test {
namespace {

using bfd::diagnostic;
using bfd::state;

constexpr bfd_timers make_timers(duration tx_interval, duration rx_interval = 10ms,
                                 std::uint8_t multiplier = 3) {
    return {to_microseconds(tx_interval), to_microseconds(rx_interval), multiplier};
}

/// A session with discriminator 5. The test acts as its neighbour.
struct session_harness {
    explicit session_harness(const bfd_session::settings& settings = {make_timers(10ms)},
                             std::uint64_t random = 1)
        : session{settings, 5, random, now} {}

    drop_reason receive_bytes(const packet_bytes& encoded) {
        const bfd::control_packet packet = decode_packet(encoded);
        const drop_reason reason = session.authenticate_packet(encoded, packet, now);
        if (reason == drop_reason::none)
            session.is_steady_state(packet) ? session.record_rx_time(now)
                                            : session.receive_packet(packet, now, now);
        return reason;
    }

    void receive_packet(bool has_poll_bit = false, bool has_final_bit = false) {
        remote_packet.has_poll_bit = has_poll_bit;
        remote_packet.has_final_bit = has_final_bit;
        ASSERT_EQ(receive_bytes(encode_packet(remote_packet)), drop_reason::none);
    }
    void receive_packet(state remote_state) {
        remote_packet.sender.state = remote_state;
        receive_packet();
    }
    void receive_final() { receive_packet(false, true); }

    /// Advances `now` to the next TX time and returns the packet sent.
    bfd::control_packet transmit_next() {
        EXPECT_NE(session.get_next_tx_time(), instant::max());
        now = std::max(now, session.get_next_tx_time());
        last_tx_bytes.resize(net::max_payload_size);
        last_tx_bytes.resize(session.write_packet(now, last_tx_bytes.data()));
        return decode_packet(last_tx_bytes);
    }

    duration measure_next_gap() {
        const instant previous_tx_time = session.get_last_tx_time();
        transmit_next();
        return now - previous_tx_time;
    }

    session_harness& establish_session() {
        receive_packet(state::init);
        transmit_next();
        remote_packet.sender.state = state::up;
        receive_final();
        receive_packet();
        return *this;
    }

    [[nodiscard]] bool is_tx_idle() const { return session.get_next_tx_time() == instant::max(); }

    instant now{1000s};
    bfd_session session;
    bfd::control_packet remote_packet = make_packet(state::down, 5);
    packet_bytes last_tx_bytes;
};

session_harness make_harness_in_state(state target_state) {
    session_harness harness;
    if (target_state == state::admin_down) harness.session.enter_admin_down(harness.now);
    if (target_state == state::init) harness.receive_packet(state::down);
    if (target_state == state::up) harness.establish_session();
    return harness;
}

TEST(bfd_session, s6_8_1_starts_down_slow_and_active) {
    session_harness harness;
    const instant start_time = harness.now;
    EXPECT_EQ(harness.transmit_next(), (bfd::control_packet{{5, to_microseconds(1s), to_microseconds(10ms),
                                                             state::down, diagnostic::none, 3}}));
    EXPECT_EQ(harness.now, start_time);
    EXPECT_EQ(harness.session.get_remote().state, state::down);
    EXPECT_EQ(harness.session.get_remote().required_min_rx_interval.count(), 1U);
    EXPECT_GE(harness.measure_next_gap(), 750ms);
}

TEST(bfd_session, s6_8_6_follows_the_state_machine) {
    using enum state;
    constexpr std::array<std::array<state, 4>, 4> transitions{
        {{admin_down, admin_down, admin_down, admin_down},
         {down, init, up, down},
         {down, init, up, up},
         {down, down, up, up}}};
    for (const state local_state : {admin_down, down, init, up}) {
        for (const state remote_state : {admin_down, down, init, up}) {
            session_harness harness = make_harness_in_state(local_state);
            harness.receive_packet(remote_state);
            const bfd::control_packet packet = harness.transmit_next();
            const state expected =
                transitions[static_cast<std::size_t>(local_state)][static_cast<std::size_t>(remote_state)];
            EXPECT_EQ(packet.sender.state, expected);
            EXPECT_EQ(packet.your_discriminator, 77U);
            EXPECT_EQ(packet.sender.diagnostic == diagnostic::neighbour_signalled_down,
                      expected == down && local_state != down);
            EXPECT_EQ(packet.sender.desired_min_tx_interval, to_microseconds(expected == up ? 10ms : 1000ms))
                << "section 6.8.3";
        }
    }
}

TEST(bfd_session, s6_8_7_transmits_a_state_change_immediately) {
    session_harness harness = make_harness_in_state(state::up);
    harness.receive_packet(state::down);
    harness.remote_packet.sender.required_min_rx_interval = to_microseconds(2s);
    harness.receive_packet(state::up);
    EXPECT_EQ(harness.session.get_next_tx_time(), harness.now);
}

TEST(bfd_session, s6_8_4_detection_time_is_the_remote_multiplier_times_the_longer_interval) {
    for (const auto& [remote_tx_interval, expected] : {std::pair{4ms, 70ms}, {25ms, 175ms}}) {
        session_harness harness = make_harness_in_state(state::up);
        harness.remote_packet.sender.detect_multiplier = 7;
        harness.remote_packet.sender.desired_min_tx_interval = to_microseconds(remote_tx_interval);
        harness.receive_packet();
        EXPECT_EQ(harness.session.get_expiry_time(), harness.now + expected);
    }
    session_harness harness = make_harness_in_state(state::up);
    harness.remote_packet.sender.detect_multiplier = 255;
    harness.remote_packet.sender.desired_min_tx_interval = bfd::microseconds::max();
    harness.receive_packet();
    EXPECT_EQ(harness.session.get_detection_time(), 255 * duration{bfd::microseconds::max()});
}

TEST(bfd_session, s6_8_4_a_timeout_sets_down_and_clears_the_remote_discriminator) {
    for (const state local_state : {state::init, state::up}) {
        session_harness harness = make_harness_in_state(local_state);
        harness.session.handle_detection_timeout(harness.now = harness.session.get_expiry_time());
        const bfd::control_packet packet = harness.transmit_next();
        EXPECT_EQ(packet.sender.state, state::down);
        EXPECT_EQ(packet.sender.diagnostic, diagnostic::detection_time_expired);
        EXPECT_EQ(packet.your_discriminator, 0U);
        EXPECT_GE(harness.measure_next_gap(), 750ms) << "section 7: the rate falls when packets are lost";
    }
}

TEST(bfd_session, s6_8_7_jitters_each_interval) {
    for (const bool is_batched : {false, true}) {
        for (const auto& [multiplier, max_gap] : {std::pair{3, 20ms}, {1, 18ms}}) {
            session_harness harness{{.timers = make_timers(10ms, 10ms, static_cast<std::uint8_t>(multiplier)),
                                     .is_batched = is_batched}};
            harness.remote_packet.sender.required_min_rx_interval = to_microseconds(20ms);
            harness.establish_session();
            std::set<duration> gaps;
            for (int packet = 0; packet < 1000; ++packet) gaps.insert(harness.measure_next_gap());
            EXPECT_GE(*gaps.begin(), 15ms);
            EXPECT_LE(*gaps.rbegin(), max_gap);
            EXPECT_GE(*gaps.rbegin() - *gaps.begin(), (max_gap - 15ms) / 3);
        }
    }
}

TEST(bfd_session, s6_1_a_passive_end_transmits_only_while_it_receives) {
    session_harness harness{{.timers = make_timers(10ms), .is_passive = true}};
    EXPECT_TRUE(harness.is_tx_idle());
    harness.receive_packet(state::down);
    EXPECT_EQ(harness.transmit_next().sender.state, state::init);
    harness.session.handle_detection_timeout(harness.now);
    EXPECT_TRUE(harness.is_tx_idle());
    harness.session.enter_admin_down(harness.now);
    EXPECT_TRUE(harness.is_tx_idle());
}

TEST(bfd_session, s6_5_a_poll_gets_a_final_at_once_in_any_state) {
    for (const state local_state : {state::admin_down, state::down, state::init, state::up}) {
        session_harness harness = make_harness_in_state(local_state);
        harness.session.set_timers(make_timers(10ms, 20ms), harness.now);
        harness.transmit_next();
        const instant periodic_tx_time = harness.session.get_next_tx_time();
        harness.remote_packet.sender.state = local_state == state::init ? state::down : state::up;
        harness.receive_packet(true);
        const instant poll_time = harness.now;
        const bfd::control_packet response = harness.transmit_next();
        EXPECT_TRUE(response.has_final_bit && !response.has_poll_bit && harness.now == poll_time);
        EXPECT_EQ(harness.session.get_next_tx_time(), periodic_tx_time);
        EXPECT_TRUE(harness.transmit_next().has_poll_bit);
    }
}

TEST(bfd_session, s6_8_3_a_longer_send_interval_takes_effect_on_final) {
    session_harness harness = make_harness_in_state(state::up);
    const instant periodic_tx_time = harness.session.get_next_tx_time();
    harness.session.set_timers(make_timers(100ms), harness.now);
    EXPECT_EQ(harness.session.get_next_tx_time(), periodic_tx_time) << "section 6.5: no extra packet";
    harness.receive_final();  // ignored, because no Poll has been sent yet
    for (int packet = 0; packet < 5; ++packet) {
        EXPECT_LE(harness.measure_next_gap(), 10ms);
        EXPECT_TRUE(decode_packet(harness.last_tx_bytes).has_poll_bit &&
                    decode_packet(harness.last_tx_bytes).sender.desired_min_tx_interval == 100ms);
        harness.receive_packet();
    }
    harness.receive_final();
    EXPECT_GE(harness.measure_next_gap(), 75ms);
    EXPECT_FALSE(decode_packet(harness.last_tx_bytes).has_poll_bit);
}

TEST(bfd_session, s6_8_3_a_shorter_receive_interval_takes_effect_on_final) {
    session_harness harness{{make_timers(10ms, 100ms)}};
    harness.establish_session().session.set_timers(make_timers(10ms, 20ms), harness.now);
    EXPECT_TRUE(harness.transmit_next().has_poll_bit);
    harness.receive_packet();
    EXPECT_EQ(harness.session.get_detection_time(), 300ms);
    harness.receive_final();
    EXPECT_EQ(harness.session.get_detection_time(), 60ms);
}

TEST(bfd_session, s6_8_3_other_changes_take_effect_at_once) {
    session_harness harness{{make_timers(100ms)}};
    harness.establish_session().session.set_timers(make_timers(20ms, 50ms, 9), harness.now);
    EXPECT_EQ(harness.session.get_detection_time(), 150ms);
    EXPECT_LE(harness.measure_next_gap(), 20ms);
    EXPECT_EQ(decode_packet(harness.last_tx_bytes).sender.detect_multiplier, 9);
}

TEST(bfd_session, s6_8_3_a_second_change_waits_for_a_packet_without_final) {
    session_harness harness = make_harness_in_state(state::up);
    harness.session.set_timers(make_timers(20ms), harness.now);
    harness.transmit_next();
    harness.session.set_timers(make_timers(500ms), harness.now);
    EXPECT_EQ(harness.transmit_next().sender.desired_min_tx_interval, 20ms);
    harness.receive_final();
    harness.receive_final();
    EXPECT_EQ(harness.transmit_next().sender.desired_min_tx_interval, 20ms);
    harness.receive_packet();
    EXPECT_LE(harness.measure_next_gap(), 20ms);
    EXPECT_TRUE(decode_packet(harness.last_tx_bytes).has_poll_bit &&
                decode_packet(harness.last_tx_bytes).sender.desired_min_tx_interval == 500ms);
}

TEST(bfd_session, s6_8_3_applies_the_remote_rx_interval_immediately) {
    session_harness harness = make_harness_in_state(state::up);
    harness.remote_packet.sender.required_min_rx_interval = to_microseconds(1s);
    harness.receive_packet();
    EXPECT_GE(harness.measure_next_gap(), 750ms);
    harness.now += 100ms;
    harness.remote_packet.sender.required_min_rx_interval = to_microseconds(20ms);
    harness.receive_packet();
    EXPECT_EQ(harness.measure_next_gap(), 100ms);
    EXPECT_LE(harness.measure_next_gap(), 20ms);
}

TEST(bfd_session, s6_8_18_sends_nothing_periodic_while_remote_min_rx_interval_is_zero) {
    session_harness harness = make_harness_in_state(state::up);
    harness.remote_packet.sender.required_min_rx_interval = {};
    harness.receive_packet();
    EXPECT_TRUE(harness.is_tx_idle());
    harness.session.handle_detection_timeout(harness.now);
    harness.transmit_next();
    EXPECT_LE(harness.measure_next_gap(), 1s);
}

TEST(bfd_session, s6_6_remote_demand_mode_stops_all_but_polls_and_finals) {
    session_harness harness = make_harness_in_state(state::up);
    harness.remote_packet.sender.is_demand_mode = true;
    harness.receive_packet(true);
    EXPECT_TRUE(harness.transmit_next().has_final_bit && harness.is_tx_idle());

    harness.session.set_timers(make_timers(10ms, 10ms, 5), harness.now);
    EXPECT_TRUE(harness.transmit_next().has_poll_bit && harness.transmit_next().has_poll_bit);
    EXPECT_FALSE(decode_packet(harness.last_tx_bytes).sender.is_demand_mode);
    harness.receive_final();
    EXPECT_TRUE(harness.is_tx_idle());

    harness.receive_packet(state::init);
    EXPECT_FALSE(harness.is_tx_idle()) << "only while both ends are Up";
    harness.receive_packet(state::up);
    EXPECT_TRUE(harness.is_tx_idle());
    harness.remote_packet.sender.is_demand_mode = false;
    harness.receive_packet();
    EXPECT_LE(harness.measure_next_gap(), 10ms);
}

TEST(bfd_session, s6_8_16_admin_down_holds_until_enabled) {
    session_harness harness = make_harness_in_state(state::up);
    harness.session.enter_admin_down(harness.now);
    EXPECT_EQ(harness.transmit_next().sender.diagnostic, diagnostic::administratively_down);
    harness.session.handle_detection_timeout(harness.now);
    EXPECT_EQ(harness.transmit_next().sender.state, state::admin_down);
    harness.session.leave_admin_down(harness.now);
    EXPECT_EQ(harness.transmit_next().sender.state, state::down);
}

TEST(bfd_session, s6_8_6_the_a_bit_must_match) {
    const bfd::authentication auth{bfd::auth_type::simple, {make_key(1, "secret")}};
    session_harness unauthenticated_end;
    session_harness authenticated_end{{make_timers(10ms), &auth}};
    EXPECT_EQ(unauthenticated_end.receive_bytes(encode_packet(unauthenticated_end.remote_packet, &auth)),
              drop_reason::bad_mac);
    EXPECT_EQ(authenticated_end.receive_bytes(encode_packet(unauthenticated_end.remote_packet)),
              drop_reason::bad_mac);
    EXPECT_EQ(authenticated_end.session.get_expiry_time(), instant::max())
        << "a discarded packet must not start the Detection Time";
    EXPECT_EQ(authenticated_end.receive_bytes(encode_packet(unauthenticated_end.remote_packet, &auth)),
              drop_reason::none);
    EXPECT_TRUE(authenticated_end.transmit_next().is_authenticated &&
                auth.verify(authenticated_end.last_tx_bytes));
}

TEST(bfd_session, s6_7_sequence_numbers_keep_to_a_circular_window) {
    for (const bfd::auth_type type : std::span{auth_types}.subspan(1)) {
        const bfd::authentication auth{type, {make_key(1, "secret")}};
        const bfd::authentication wrong_auth{type, {make_key(1, "guess")}};
        session_harness harness{{make_timers(10ms), &auth}, 0xffff'ffff};
        const auto receive_sequence = [&](std::uint32_t sequence) {
            return harness.receive_bytes(encode_packet(harness.remote_packet, &auth, sequence));
        };
        EXPECT_EQ(harness.receive_bytes(encode_packet(harness.remote_packet, &wrong_auth, 12345)),
                  drop_reason::bad_mac);
        EXPECT_EQ(receive_sequence(0xffff'fffe), drop_reason::none);
        EXPECT_EQ(receive_sequence(0xffff'fffe),
                  is_meticulous(type) ? drop_reason::replayed : drop_reason::none);
        EXPECT_EQ(receive_sequence(0xffff'fffd), drop_reason::replayed);
        EXPECT_EQ(receive_sequence(8), drop_reason::replayed);
        EXPECT_EQ(receive_sequence(7), drop_reason::none);
        harness.now += 59ms;
        EXPECT_EQ(receive_sequence(5000), drop_reason::replayed);
        harness.now += 1ms;
        EXPECT_EQ(receive_sequence(5000), drop_reason::none) << "section 6.8.1: after two Detection Times";

        for (const std::uint32_t expected : {0xffff'ffffU, 0U, 1U}) {
            harness.transmit_next();
            EXPECT_EQ(bfd::read_sequence_number(harness.last_tx_bytes), expected);
        }
    }
}

TEST(bfd_session, two_ends_stay_up_through_any_timer_changes) {
    EXPECT_TRUE(rc::check([](std::uint64_t seed) {
        const auto generate_timers = [] {
            return make_timers(*rc::gen::inRange(1, 200) * 1ms, *rc::gen::inRange(1, 200) * 1ms,
                               *rc::gen::inRange<std::uint8_t>(1, 5));
        };
        std::array ends{session_harness{{generate_timers()}, seed},
                        session_harness{{generate_timers()}, ~seed}};
        const auto run_for = [&](duration span, bool should_stay_up) {
            const instant end_time = ends[0].now + span;
            while (true) {
                const bool is_second_next =
                    ends[1].session.get_next_tx_time() < ends[0].session.get_next_tx_time();
                if (ends[is_second_next].session.get_next_tx_time() > end_time) break;
                const bfd::control_packet packet = ends[is_second_next].transmit_next();
                RC_ASSERT(!(packet.has_poll_bit && packet.has_final_bit));
                session_harness& receiver = ends[!is_second_next];
                receiver.now = ends[is_second_next].now;
                RC_ASSERT(!should_stay_up ||
                          (receiver.session.is_up() && receiver.now < receiver.session.get_expiry_time()));
                receiver.receive_bytes(ends[is_second_next].last_tx_bytes);
            }
        };
        run_for(3s, false);
        for (int change = 0; change < 10; ++change) {
            session_harness& changed_end = ends[*rc::gen::arbitrary<bool>()];
            changed_end.session.set_timers(generate_timers(), changed_end.now);
            run_for(*rc::gen::inRange(0, 300) * 1ms, true);
        }
        run_for(3s, true);
        const auto [first_timers, second_timers] =
            std::pair{ends[0].session.get_settings().timers, ends[1].session.get_settings().timers};
        RC_ASSERT(ends[0].session.get_tx_interval() ==
                  std::max(first_timers.desired_min_tx_interval, second_timers.required_min_rx_interval));
        RC_ASSERT(ends[1].session.get_detection_time() ==
                  first_timers.detect_multiplier * ends[0].session.get_tx_interval());
    }));
}

}  // namespace
}  // namespace systole::test
