#include "client/c_boundary.hpp"
#include "client/reading.hpp"
#include "engine/shm/name_index.hpp"

namespace systole::client {
namespace {

static_assert(SYSTOLE_LEFT == static_cast<int>(peer_state::left));
static_assert(SYSTOLE_REASON_GRACE == state_reason_names.size() - 1);
static_assert(SYSTOLE_ENGINE_STOPPED == static_cast<int>(engine_state::stopped));

thread_local shm::fixed_text<512> last_error;

engine_state refresh_engine_state(attachment& node, instant now) noexcept {
    if (get_engine_state(node.get_segment(), now) != engine_state::running) node.reattach(now);
    return get_engine_state(node.get_segment(), now);
}

bool resolve_handle(const attachment& node, std::string_view name, systole_peer& peer) noexcept {
    const auto entry = find_peer(node.get_segment(), name);
    if (entry) fill_handle(peer, node, entry->slot, entry->label.generation, entry->label.name);
    return entry.has_value();
}

bool is_current_handle(const attachment& node, const systole_peer& peer) noexcept {
    return peer.run == node.get_run_id() && peer.slot < node.get_segment().records.size();
}

/// Slow path of `read_handle`: the engine is not running or has restarted, or the slot holds another peer.
[[gnu::noinline]] reading read_after_change(attachment& node, systole_peer& peer, instant now,
                                            const auto& load_extra_fields) noexcept {
    refresh_engine_state(node, now);
    if (!is_current_handle(node, peer) &&
        !resolve_handle(node, {peer.name, strnlen(peer.name, sizeof peer.name)}, peer))
        return {};
    const shm::slot_id slot{peer.slot};
    const reading peer_reading = read_peer(node.get_segment(), slot, now, load_extra_fields);
    if (peer_reading.generation == peer.generation) return peer_reading;
    // A new peer's label is published before its shard initialises the record.
    const auto label = read_label(node.get_segment(), slot);
    return {.reason = label && label->is_listed && label->generation == peer.generation
                          ? state_reason::starting
                          : state_reason::removed};
}

[[gnu::always_inline]] inline reading read_handle(attachment& node, systole_peer& peer,
                                                  const auto& load_extra_fields) noexcept {
    const instant now = monotonic_now();
    if (is_current_handle(node, peer)) [[likely]] {
        const reading peer_reading =
            read_peer(node.get_segment(), shm::slot_id{peer.slot}, now, load_extra_fields);
        if (peer_reading.generation == peer.generation && !peer_reading.is_engine_gone()) [[likely]]
            return peer_reading;
    }
    return read_after_change(node, peer, now, load_extra_fields);
}

}  // namespace

int set_last_error(int error, const char* message) noexcept {
    last_error = decltype(last_error)::from_string(message);
    return -error;
}

}  // namespace systole::client

using namespace systole;
using namespace systole::client;

int systole_open(const char* name, systole_node** node) {
    return catch_exceptions([&] {
        *node = new systole_node{attachment{name != nullptr ? name : ""}};
        return 0;
    });
}

void systole_close(systole_node* node) { delete node; }

systole_engine systole_engine_state(systole_node* node) {
    return static_cast<systole_engine>(refresh_engine_state(node->mapping, monotonic_now()));
}

int systole_find(systole_node* node, const char* name, systole_peer* peer) {
    return catch_exceptions([&] {
        refresh_engine_state(node->mapping, monotonic_now());
        if (resolve_handle(node->mapping, name, *peer)) return 0;
        throw client_error{
            ENOENT, "node \"" + node->mapping.get_node_name() + "\" watches no peer named \"" + name + '"'};
    });
}

int systole_next_peer(systole_node* node, uint32_t* cursor, systole_peer* peer) {
    if (*cursor == 0) refresh_engine_state(node->mapping, monotonic_now());
    const auto next_entry = find_next_peer(node->mapping.get_segment(), *cursor);
    if (next_entry)
        fill_handle(*peer, node->mapping, next_entry->slot, next_entry->label.generation,
                    next_entry->label.name);
    return next_entry ? 1 : 0;
}

systole_state systole_peer_state(systole_node* node, systole_peer* peer) {
    return static_cast<systole_state>(read_handle(node->mapping, *peer, [] {}).state);
}

double systole_peer_level(systole_node* node, systole_peer* peer) {
    return read_handle(node->mapping, *peer, [] {}).get_level();
}

void systole_read(systole_node* node, systole_peer* peer, systole_reading* out) {
    instant transition_time;
    std::uint64_t incarnation = 0;
    const reading peer_reading = read_handle(node->mapping, *peer, [&] {
        const shm::peer_detail& detail = node->mapping.get_segment().details[peer->slot];
        transition_time = detail.last_transition_time.get();
        incarnation = detail.incarnation.get();
    });
    const bool has_record = peer_reading.generation != 0;
    *out = {static_cast<systole_state>(peer_reading.state),
            static_cast<systole_reason>(peer_reading.reason),
            peer_reading.get_level(),
            peer_reading.silence.count(),
            shm::to_duration(peer_reading.suspect_after).count(),
            has_record ? to_nanoseconds(transition_time) : 0,
            peer_reading.heartbeat_count,
            has_record ? incarnation : 0};
}

size_t systole_read_table(systole_node* node, uint8_t* states, float* levels, size_t capacity) {
    refresh_engine_state(node->mapping, monotonic_now());
    const shm::segment& segment = node->mapping.get_segment();
    instant now;
    for (std::uint32_t slot = 0; slot < std::min(capacity, segment.records.size()); ++slot) {
        if (slot % 64 == 0) now = monotonic_now();
        __builtin_prefetch(segment.records.data() +
                           std::min<std::size_t>(slot + 16, segment.records.size() - 1));
        const reading peer_reading = read_peer(segment, shm::slot_id{slot}, now);
        const bool is_empty = peer_reading.generation == 0;
        if (states != nullptr)
            states[slot] = is_empty ? SYSTOLE_NO_PEER : static_cast<std::uint8_t>(peer_reading.state);
        if (levels != nullptr) levels[slot] = is_empty ? 0 : static_cast<float>(peer_reading.get_level());
    }
    return segment.records.size();
}

// The names are string literals, so they are null-terminated.
const char* systole_state_name(systole_state state) { return lookup_name(peer_state_names, state).data(); }
const char* systole_reason_name(systole_reason reason) {
    return lookup_name(state_reason_names, reason).data();
}

const char* systole_error() { return last_error.characters.data(); }
