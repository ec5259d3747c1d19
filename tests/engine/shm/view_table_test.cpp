#include "engine/shm/view_table.hpp"

#include <gmock/gmock.h>

#include <thread>

#include "engine/os/descriptor.hpp"
#include "engine/shm/view_table_writer.hpp"

namespace systole::shm {
namespace {

struct view_table_test : testing::Test {
    os::descriptor file{memfd_create("view-table", MFD_CLOEXEC)};
    view_table_writer writer{file, {}};

    void set_verdict(const std::string& peer, std::size_t suspecting_count, bool is_failed) {
        writer.set_verdict(writer.find_or_add_entry(peer), suspecting_count, is_failed);
    }

    /// Returns the epoch and the size of its failed set, or nullopt if the view changed during the read.
    [[nodiscard]] std::optional<std::pair<std::uint64_t, std::size_t>> read_view() const {
        std::size_t failed_count = 0;
        const auto summary = writer.get_table().read_view([&](std::uint64_t view_version) {
            writer.get_table().for_each(
                [&](const auto& entry) { failed_count += entry.verdict.get().is_failed_in(view_version); });
        });
        return summary ? std::optional{std::pair{summary->epoch, failed_count}} : std::nullopt;
    }
};

TEST_F(view_table_test, grows_and_shows_a_view_only_once_it_is_published) {
    for (int peer = 0; peer < 100'000; ++peer) set_verdict("peer-" + std::to_string(peer), 2, true);
    EXPECT_THAT(read_view().value(), testing::Pair(0, 0));
    writer.publish_summary({.epoch = 7}, {});
    set_verdict("peer-5", 0, false);
    EXPECT_THAT(read_view().value(), testing::Pair(7, 100'000));
    EXPECT_EQ(writer.get_table().find("peer-99999")->verdict.get().suspecting_count, 2);
    EXPECT_EQ(writer.get_table().find("peer-100000"), nullptr);
}

TEST_F(view_table_test, a_racing_reader_never_mixes_two_views) {
    std::jthread writer_thread{[&](const std::stop_token& stop_token) {
        for (std::uint64_t epoch = 1; !stop_token.stop_requested(); ++epoch) {
            for (std::size_t peer = 0; peer < 50; ++peer)
                set_verdict(std::to_string(peer), 0, peer < epoch * 7 % 50);
            writer.publish_summary({.epoch = epoch}, {});
        }
    }};
    for (std::uint64_t last_epoch = 0; last_epoch < 50'000;) {
        if (const auto view = read_view()) {
            ASSERT_GE(view->first, std::exchange(last_epoch, view->first));
            ASSERT_EQ(view->second, view->first * 7 % 50);
        }
    }
}

}  // namespace
}  // namespace systole::shm
