#include "engine/group/journal.hpp"

#include <gmock/gmock.h>

namespace systole::group::test {
namespace {

using testing::HasSubstr;

state_record make_state_record(epoch_number epoch) {
    state_record record{.owner_digest = 7, .state = {.id = state_id{9}, .view = {.epoch = epoch}}};
    record.failed_peers.push_back("peer" + std::to_string(epoch), verdict::suspect);
    return record;
}

TEST(journal, drops_a_torn_record_but_reports_corruption_of_a_synced_record) {
    journal writer;
    std::string file = writer.make_snapshot_file(make_state_record(1));
    const journal::append_operation operation = writer.append(make_state_record(2));
    for (std::size_t length = 0; length < operation.record.size(); ++length)
        EXPECT_EQ(journal::recover(file + operation.record.substr(0, length)).record.value().state.view.epoch,
                  1);
    file += operation.record;
    EXPECT_EQ(journal::recover(file).record.value().state.view.epoch, 2);

    file.replace(0, operation.header.size(), operation.header);
    for (std::size_t offset = 0; offset < file.size(); ++offset) {
        std::string corrupted_file = file;
        corrupted_file[offset] ^= 4;
        EXPECT_NE(journal::recover(corrupted_file).error, "") << "byte " << offset;
        EXPECT_NE(journal::recover(file.substr(0, offset)).error, "") << "length " << offset;
    }
    file[20] = 2;
    EXPECT_THAT(journal::recover(file).error, HasSubstr("format version 2"));
}

}  // namespace
}  // namespace systole::group::test
