// Fuzzes the messages and state files of a member in a running three-member group.

#include "engine/group/codec.hpp"
#include "tests/engine/group/cluster.hpp"
#include "tests/fuzz/target.hpp"

namespace systole::fuzz {
namespace {

/// Returns nullopt if `decode` rejects `bytes`. Otherwise checks that the value encodes to `bytes` again.
template <class Value>
std::optional<Value> try_decode(Value (*decode)(std::string_view), const std::string& bytes) {
    const byte_vector exact_size_bytes{bytes.begin(), bytes.end()};
    try {
        Value value = decode(to_string_view(exact_size_bytes));
        require(encode(value) == bytes, "a decoded value encodes to the original bytes");
        return value;
    } catch (const group::decode_error&) {
        return std::nullopt;
    }
}

class group_under_test {
public:
    enum class step : std::uint8_t { message, state, file, wait, observe, readmit, count };

    group_under_test() {
        require(cluster_.run_until([&] { return !cluster_.is_stale(0); }),
                "the group completes its bootstrap");
    }

    void run_step(input_reader& reader) {
        const auto action = reader.read_enum<step>();
        const group::member_index member_index = reader.read_below(cluster_.size());
        switch (action) {
            case step::message: mutate_message(member_index, reader.read_mutation()); break;
            case step::state: mutate_state(member_index, reader.read_mutation()); break;
            case step::file: mutate_file(member_index, reader.read_mutation()); break;
            case step::wait: cluster_.run_for(std::min<duration>(reader.read_duration(), 1s)); break;
            case step::observe: {
                const std::string peer(1, static_cast<char>('a' + reader.read_below(6)));
                cluster_.set_verdict(member_index, peer, static_cast<group::verdict>(reader.read_below(4)));
                break;
            }
            default: cluster_.readmit(member_index);
        }
    }

    /// Freezes the member, waits until its `rx_queue` is not empty, and returns the first message.
    std::string& wait_for_message(group::member_index member_index) {
        cluster_.set_frozen(member_index, true);
        auto& rx_queue = cluster_.monitors[member_index].rx_queue;
        for (int attempt_count = 0; rx_queue.empty() && attempt_count < 1000; ++attempt_count)
            cluster_.run_for(500us);
        require(!rx_queue.empty(), "the member receives a message within 500 ms");
        return rx_queue.front().second;
    }

    std::string encode_state(group::member_index member_index) {
        return encode(cluster_[member_index].make_snapshot());
    }

    /// Returns a state file with two synced records.
    std::string make_state_file(group::member_index member_index) {
        group::journal writer;
        group::state_record state = cluster_[member_index].make_snapshot();
        const std::string file = writer.make_snapshot_file(state);
        state.failed_peers = {"db", group::verdict::suspect};
        const group::journal::append_operation appended_record = writer.append(state);
        return appended_record.header + file.substr(appended_record.header.size()) + appended_record.record;
    }

    [[nodiscard]] bool is_before_deadline() const { return cluster_.now < deadline_; }

    void check_files() {
        cluster_.run_for(5ms);
        for (const auto& monitor : cluster_.monitors) {
            require(monitor.instance->get_role() == group::role::damaged ||
                        monitor.instance->get_role() == group::role::awaiting_readmission ||
                        group::journal::recover(monitor.file).record,
                    "journal::recover() accepts the file that a member wrote");
        }
    }

private:
    void mutate_message(group::member_index member_index, const byte_mutation& mutation) {
        std::string& message = wait_for_message(member_index);
        if (std::string mutated_message = mutation.apply_to(message);
            try_decode(group::decode_message, mutated_message))
            message = std::move(mutated_message);
        cluster_.set_frozen(member_index, false);
        cluster_.run_for(0ns);
    }

    void mutate_state(group::member_index member_index, const byte_mutation& mutation) {
        const std::string bytes = mutation.apply_to(encode_state(member_index));
        const auto mutated_state = try_decode(group::decode_state_record, bytes);
        if (!mutated_state) return;
        const std::string file = group::journal{}.make_snapshot_file(*mutated_state);
        const group::recovered_state recovery = group::journal::recover(file);
        require(recovery.record && encode(*recovery.record) == bytes,
                "journal::recover() returns the stored record");
        restart_member(member_index, file);
    }

    void mutate_file(group::member_index member_index, const byte_mutation& mutation) {
        const std::string original_file = make_state_file(member_index);
        const std::string file = mutation.apply_to(original_file);
        const group::recovered_state recovery =
            group::journal::recover(to_string_view(byte_vector{file.begin(), file.end()}));
        require(recovery.record.has_value() == recovery.error.empty(),
                "journal::recover() returns either a record or an error");
        // A mutation of 8 bytes or more could include a matching checksum.
        if (recovery.record && mutation.bytes.size() < sizeof(std::uint64_t))
            require(encode(*recovery.record) == encode(*group::journal::recover(original_file).record),
                    "journal::recover() never returns a corrupted record");
        restart_member(member_index, file);
    }

    void restart_member(group::member_index member_index, const std::string& file) {
        cluster_.erase_state(member_index);
        cluster_.monitors[member_index].file = file;
        cluster_.start(member_index);
    }

    group::test::cluster cluster_{3};
    instant deadline_ = cluster_.now + 3s;
};

void run_group(input_reader reader) {
    group_under_test group;
    while (!reader.empty() && group.is_before_deadline()) group.run_step(reader);
    group.check_files();
}

std::vector<input_builder> make_group_seeds() {
    using step = group_under_test::step;
    std::vector<input_builder> seeds;
    // The delays select an idle group and each phase of a view change.
    for (const duration delay : {0us, 500us, 1000us, 2000us, 60'000us}) {
        for (const group::member_index member_index : {0, 1}) {
            input_builder prefix;
            if (delay > 0us) {
                for (const int observer_index : {0, 1, 2})
                    prefix.write_values(step::observe, observer_index, 4, group::verdict::suspect);
                prefix.write_values(step::wait, 0).write_duration(delay);
            }
            group_under_test group;
            for (input_reader reader{prefix.buffer}; !reader.empty();) group.run_step(reader);
            const auto add_seed = [&](step action, const std::string& bytes) {
                seeds.push_back(input_builder{prefix}
                                    .write_values(action, member_index)
                                    .write_replacement(to_bytes(bytes))
                                    .write_values(step::wait, 0)
                                    .write_duration(60ms));
            };
            add_seed(step::state, group.encode_state(member_index));
            add_seed(step::file, group.make_state_file(member_index));
            add_seed(step::message, group.wait_for_message(member_index));
        }
    }
    return seeds;
}

}  // namespace

const target group_target{"group", run_group, make_group_seeds};

}  // namespace systole::fuzz
