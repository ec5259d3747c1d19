#include "engine/protocols/native/session_state.hpp"

#include <gtest/gtest.h>

#include <fstream>
#include <map>
#include <sstream>
#include <vector>

namespace systole::native {
namespace {

/// Maps the names of an event and a state to the name of the next state.
using transition_map = std::map<std::pair<std::string, std::string>, std::string>;

std::vector<std::string> split_text(const std::string& text, char separator) {
    std::vector<std::string> fields;
    std::istringstream stream{text};
    for (std::string field; std::getline(stream, field, separator);) fields.push_back(field);
    return fields;
}

transition_map read_documented_transitions() {
    std::ifstream page{"docs/protocol.md"};
    std::string line;
    for (const char* const prefix : {"## Session states", "| event | from | to |", "| ---"}) {
        while (std::getline(page, line) && !line.starts_with(prefix)) continue;
    }
    transition_map transitions;
    while (std::getline(page, line) && line.starts_with('|')) {
        std::erase_if(line, [](char character) { return character == ' ' || character == '`'; });
        const std::vector<std::string> cells = split_text(line, '|');
        const auto states = cells.at(2) == "any" ? std::vector<std::string>(session_state_names.begin() + 1,
                                                                            session_state_names.end())
                                                 : split_text(cells[2], ',');
        for (const std::string& state : states)
            EXPECT_TRUE(transitions.emplace(std::pair{cells[1], state}, cells.at(3)).second) << line;
    }
    return transitions;
}

TEST(session_state, transitions_equal_the_documented_table) {
    transition_map transitions;
    for (std::size_t event = 0; event < session_event_names.size(); ++event) {
        for (std::size_t state = 0; state < session_state_names.size(); ++state) {
            if (const auto next_state =
                    get_next_state(static_cast<session_state>(state), static_cast<session_event>(event)))
                transitions[{std::string{session_event_names[event]},
                             std::string{session_state_names[state]}}] =
                    session_state_names[static_cast<std::size_t>(*next_state)];
        }
    }
    EXPECT_EQ(read_documented_transitions(), transitions);
}

}  // namespace
}  // namespace systole::native
