#include "engine/shard/command_queue.hpp"

#include <gtest/gtest.h>

#include <rapidcheck/gtest.h>

namespace systole {
namespace {

RC_GTEST_PROP(command_queue, is_a_bounded_fifo_that_counts_a_command_after_executing_it,
              (const std::vector<bool>& operations)) {
    command_queue<std::uint64_t, 4> queue;
    std::uint64_t submitted_count = 0;
    std::uint64_t processed_count = 0;
    for (const bool is_submission : operations) {
        if (is_submission) {
            const bool is_accepted = queue.submit(submitted_count + 1);
            RC_ASSERT(is_accepted == (submitted_count - processed_count < 4U));
            submitted_count += is_accepted;
        } else {
            bool is_in_order = true;
            const bool is_executed = queue.process_one([&](std::uint64_t command_number) {
                is_in_order =
                    command_number == processed_count + 1 && queue.get_processed_count() == processed_count;
            });
            RC_ASSERT(is_in_order && is_executed == (processed_count < submitted_count));
            processed_count += is_executed;
        }
        RC_ASSERT(queue.get_submitted_count() == submitted_count);
        RC_ASSERT(queue.get_processed_count() == processed_count);
        RC_ASSERT(queue.get_free_count() == 4 - (submitted_count - processed_count));
        RC_ASSERT(queue.empty() == (submitted_count == processed_count));
    }
}

}  // namespace
}  // namespace systole
