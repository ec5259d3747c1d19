#include "client/c_boundary.hpp"
#include "client/group_view.hpp"

using namespace systole;
using namespace systole::client;

namespace {

systole_view to_c_view(const group_view& view) noexcept {
    systole_view out{view.epoch, to_nanoseconds(view.publish_time), view.member_count, view.is_stale,
                     view.is_voting};
    view.leader.view().copy(out.leader, sizeof out.leader - 1);
    return out;
}

}  // namespace

int systole_read_view(systole_node* node, systole_view* view) {
    return catch_exceptions([&] {
        *view = to_c_view(read_view(node->mapping));
        return 0;
    });
}

int systole_read_group_verdict(systole_node* node, const char* peer, systole_view* view,
                               systole_group_verdict* verdict) {
    return catch_exceptions([&] {
        shared_verdict peer_verdict;
        *view = to_c_view(read_view(node->mapping, peer, peer_verdict));
        *verdict = {peer_verdict.suspecting_count, peer_verdict.is_failed};
        return 0;
    });
}

int systole_read_failed(systole_node* node, systole_view* view, const char** names) {
    return catch_exceptions([&] {
        std::vector<std::string_view> failed_names;
        *view = to_c_view(read_view(node->mapping, failed_names));
        node->failed_names.clear();
        for (const std::string_view name : failed_names) node->failed_names.append(name).push_back('\n');
        *names = node->failed_names.c_str();
        return static_cast<int>(failed_names.size());
    });
}

int systole_await_view(systole_node* node, systole_view* view, int64_t timeout_ns) {
    return catch_exceptions([&] {
        const group_view known_view{.epoch = view->epoch,
                                    .is_stale = view->stale != 0,
                                    .leader = shm::name_text::from_string(
                                        {view->leader, strnlen(view->leader, sizeof view->leader)})};
        const auto changed_view =
            wait_for_view(node->mapping, known_view, compute_deadline(duration{timeout_ns}));
        if (changed_view) *view = to_c_view(*changed_view);
        return changed_view ? 1 : 0;
    });
}
