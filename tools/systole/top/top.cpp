#include "tools/systole/top/top.hpp"

#include <cassert>
#include <thread>

#include "tools/systole/status/explain.hpp"
#include "tools/systole/status/peer_json.hpp"
#include "tools/systole/top/frame.hpp"
#include "tools/systole/top/terminal.hpp"

namespace systole::top {
namespace {

/// Rates need two samples. The second is taken early, so that the first rates do not wait for a whole
/// interval.
constexpr duration first_frame_delay = 200ms;

/// An attachment and its rates. It reattaches when the engine restarts.
struct watched_node {
    explicit watched_node(const std::string& name) : node{name}, meter{node.get_segment(), monotonic_now()} {}

    [[nodiscard]] bool is_running() const noexcept {
        return client::get_engine_state(node.get_segment(), monotonic_now()) == client::engine_state::running;
    }

    void update_rates() {
        const instant now = monotonic_now();
        if (!is_running() && node.reattach(now)) {
            meter = activity_meter{node.get_segment(), now};
        } else {
            meter.update_rates(node.get_segment(), now);
        }
    }

    client::attachment node;
    activity_meter meter;
};

/// A `filter` without a wildcard matches as a substring.
peer_query make_query(const std::string& filter, peer_order order, std::size_t limit) {
    peer_query query{.order = order, .limit = limit};
    if (!filter.empty())
        query.names.add(client::name_patterns::has_wildcard(filter) ? filter : '*' + filter + '*');
    return query;
}

void print_json_frame(const watched_node& source, const peer_listing& listing, instant now) {
    json shards = json::array();
    for (const shard_activity& rates : source.meter.get_rates()) {
        shards.push_back({{"load", rates.load},
                          {"heartbeats_per_second", rates.heartbeats},
                          {"received_per_second", rates.received},
                          {"sent_per_second", rates.sent},
                          {"dropped_per_second", rates.dropped},
                          {"lost_per_second", rates.lost},
                          {"transitions_per_second", rates.transitions}});
    }
    peer_json_writer writer{source.node,
                            {{"node", source.node.get_node_name()},
                             {"engine", get_name(client::get_engine_state(source.node.get_segment(), now))},
                             {"time_ns", to_nanoseconds(now)},
                             {"shards", shards}}};
    for (const peer_row& peer : listing.rows) writer.add(peer);
    peer_json_writer::finish(listing);
}

void print_frames(watched_node& source, const top_options& options, bool is_json_output) {
    const display_properties display{110, is_utf8_locale()};
    for (std::size_t frame_index = 0; frame_index < options.frame_count.value_or(1); ++frame_index) {
        std::this_thread::sleep_for(frame_index == 0 ? std::min(options.refresh_interval, first_frame_delay)
                                                     : options.refresh_interval);
        source.update_rates();
        const shm::segment& segment = source.node.get_segment();
        const peer_listing listing =
            list_peers(segment, make_query(options.filter, options.order, options.row_count));
        if (is_json_output) {
            print_json_frame(source, listing, monotonic_now());
        } else {
            if (frame_index > 0) print_line({});
            std::ranges::for_each(
                draw_summary(source.node, listing.state_counts, source.meter, shm::max_shards, display),
                print_line);
            std::ranges::for_each(draw_peers(segment, listing.rows, monotonic_now(), display), print_line);
        }
        flush_output();
    }
}

/// The full-screen mode: its key handling and its filter, order and cursor state.
class interactive_view {
public:
    interactive_view(watched_node& source, const top_options& options)
        : source_{&source},
          refresh_interval_{options.refresh_interval},
          filter_{options.filter},
          order_{options.order} {}

    void run() {
        refresh_listing();
        for (instant refresh_deadline = monotonic_now() + std::min(refresh_interval_, first_frame_delay);;) {
            draw_screen();
            if (const auto key_code = terminal_.wait_for_key(refresh_deadline)) {
                if (!handle_key(*key_code)) return;
            } else {
                refresh_deadline = monotonic_now() + refresh_interval_;
                if (is_paused_) continue;
                source_->update_rates();
                refresh_listing();
            }
        }
    }

private:
    /// Rows listed beyond the cursor, so that scrolling rarely needs another pass over the table.
    static constexpr std::size_t lookahead_row_count = 500;

    void refresh_listing() {
        row_limit_ = cursor_index_ + lookahead_row_count;
        peer_query query = make_query(filter_, order_, row_limit_);
        query.is_reversed = is_reversed_;
        if (should_hide_alive_)
            query.states.assign(client::state_counts::display_order.begin() + 1,
                                client::state_counts::display_order.end());
        listing_ = list_peers(source_->node.get_segment(), query);
        listing_time_ = monotonic_now();
        cursor_index_ = std::min(cursor_index_, std::max<std::size_t>(listing_.rows.size(), 1) - 1);
    }

    void draw_screen() {
        assert(cursor_index_ == 0 || cursor_index_ < listing_.rows.size());
        const display_properties display{terminal_.get_width(), has_unicode_};
        std::vector<styled_line> lines =
            draw_summary(source_->node, listing_.state_counts, source_->meter,
                         std::max<std::size_t>(terminal_.get_height() / 4, 1), display);
        const std::size_t header_row_count = lines.size() + 1;
        page_row_count_ = std::max(terminal_.get_height(), header_row_count + 2) - header_row_count - 1;
        std::optional<std::size_t> selected_row;
        if (detail_peer_name_.empty()) {
            first_visible_index_ =
                std::clamp(first_visible_index_, cursor_index_ - std::min(cursor_index_, page_row_count_ - 1),
                           cursor_index_);
            const auto rows = std::span{listing_.rows}.subspan(
                first_visible_index_, std::min(page_row_count_, listing_.rows.size() - first_visible_index_));
            std::ranges::move(draw_peers(source_->node.get_segment(), rows, listing_time_, display),
                              std::back_inserter(lines));
            if (!rows.empty()) selected_row = header_row_count + cursor_index_ - first_visible_index_;
        } else {
            std::ranges::move(draw_peer_detail(display), std::back_inserter(lines));
        }
        terminal_.draw_frame(lines, selected_row, format_footer());
    }

    [[nodiscard]] std::vector<styled_line> draw_peer_detail(display_properties display) const {
        const shm::segment& segment = source_->node.get_segment();
        const auto match = find_peer(segment, detail_peer_name_);
        const auto peer = match ? read_row(segment, match->slot) : std::nullopt;
        if (!peer) return {{{detail_peer_name_ + " is no longer watched"}}};
        std::vector<styled_line> lines = draw_peers(segment, {&*peer, 1}, monotonic_now(), display);
        lines.emplace_back();
        std::ranges::move(explain_peer(source_->node, *peer), std::back_inserter(lines));
        return lines;
    }

    [[nodiscard]] styled_line format_footer() const {
        if (is_editing_filter_)
            return {{"filter: " + filter_ + '_'}, {"   enter keep  esc clear", text_style::faint}};
        if (!detail_peer_name_.empty()) return {{"esc back  q quit", text_style::faint}};
        return {
            {is_paused_ ? "PAUSED  " : "", text_style::warning},
            {fmt::format("{}/{} by {}{}{}{}", std::min(cursor_index_ + 1, listing_.match_count),
                         listing_.match_count, lookup_name(peer_order_names, order_),
                         is_reversed_ ? ", reversed" : "", should_hide_alive_ ? ", not alive" : "",
                         filter_.empty() ? "" : ", like " + filter_)},
            {"   enter detail  / filter  t trouble  s sort  r reverse  p pause  q quit", text_style::faint}};
    }

    /// Returns false to quit.
    bool handle_key(int key_code) {
        if (key_code == key::hangup || (key_code == 'q' && !is_editing_filter_)) return false;
        if (is_editing_filter_) {
            handle_filter_key(key_code);
        } else if (!detail_peer_name_.empty()) {
            if (key_code == key::escape || key_code == key::enter || key_code == key::backspace)
                detail_peer_name_.clear();
        } else {
            handle_navigation_key(key_code);
        }
        return true;
    }

    void handle_filter_key(int key_code) {
        const std::string previous_filter = filter_;
        is_editing_filter_ = key_code != key::enter && key_code != key::escape;
        if (key_code == key::escape) filter_.clear();
        if (key_code == key::backspace && !filter_.empty()) filter_.pop_back();
        if (key_code > ' ' && key_code <= '~') filter_ += static_cast<char>(key_code);
        if (filter_ != previous_filter) reset_listing();
    }

    void handle_navigation_key(int key_code) {
        const auto page_row_count = static_cast<std::ptrdiff_t>(page_row_count_);
        switch (key_code) {
            case 'k':
            case key::up: return move_cursor(-1);
            case 'j':
            case key::down: return move_cursor(1);
            case key::page_up: return move_cursor(-page_row_count);
            case key::page_down: return move_cursor(page_row_count);
            case key::home: cursor_index_ = 0; return;
            case key::enter:
                detail_peer_name_ = listing_.rows.empty() ? "" : listing_.rows[cursor_index_].get_name();
                return;
            case '/': is_editing_filter_ = true; return;
            case 'p': is_paused_ = !is_paused_; return;
            case key::escape: filter_.clear(); break;
            case 't': should_hide_alive_ = !should_hide_alive_; break;
            case 'r': is_reversed_ = !is_reversed_; break;
            case 's':
                order_ =
                    static_cast<peer_order>((static_cast<std::size_t>(order_) + 1) % peer_order_names.size());
                break;
            default: return;
        }
        reset_listing();
    }

    void move_cursor(std::ptrdiff_t row_offset) {
        const std::ptrdiff_t last_index = std::max<std::ptrdiff_t>(std::ssize(listing_.rows) - 1, 0);
        cursor_index_ = static_cast<std::size_t>(std::clamp<std::ptrdiff_t>(
            static_cast<std::ptrdiff_t>(cursor_index_) + row_offset, 0, last_index));
        if (cursor_index_ + lookahead_row_count / 2 > row_limit_) refresh_listing();
    }

    void reset_listing() {
        cursor_index_ = 0;
        refresh_listing();
    }

    watched_node* source_;
    duration refresh_interval_;
    bool has_unicode_ = is_utf8_locale();  // before `terminal_`, since ncurses needs the locale set
    terminal terminal_;

    std::string filter_;
    peer_order order_;
    bool is_reversed_ = false;
    bool should_hide_alive_ = false;
    bool is_paused_ = false;
    bool is_editing_filter_ = false;
    std::string detail_peer_name_;  // empty while the list is shown

    peer_listing listing_;
    instant listing_time_;
    std::size_t row_limit_ = 0;
    std::size_t cursor_index_ = 0;
    std::size_t first_visible_index_ = 0;  // index into `listing_.rows`
    std::size_t page_row_count_ = 1;
};

}  // namespace
}  // namespace systole::top

namespace systole {

bool run_top(const std::string& node, const top_options& options, bool is_json_output) {
    top::watched_node source{node};
    if (is_json_output || options.frame_count || isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0) {
        top::print_frames(source, options, is_json_output);
        return source.is_running();
    }
    top::interactive_view{source, options}.run();
    return true;
}

}  // namespace systole
