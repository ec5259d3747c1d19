#include <fmt/format.h>

#include "tools/systole/commands/command.hpp"
#include "tools/systole/json_line.hpp"
#include "tools/systoled/group/store.hpp"

namespace systole::cli {

void add_readmit_command(CLI::App& app, const common_options& global_options) {
    auto state_directory = std::make_shared<std::string>();
    auto request = std::make_shared<group_store::readmit_request>();
    auto* const readmit_command =
        app.add_subcommand("readmit", "Request readmission of a member whose state is lost or unusable");
    readmit_command->add_option("STATE_DIR", *state_directory, "The member's state_dir")
        ->required()
        ->check(CLI::ExistingDirectory);
    readmit_command
        ->add_option(
            "--refound-above", request->refound_above,
            "When a majority's state is lost: discard this member's too, and bootstrap a group whose "
            "epochs exceed this")
        ->type_name("EPOCH")
        ->check(CLI::Range(std::uint64_t{0}, std::uint64_t{1} << 52));
    readmit_command->callback([state_directory, request, &global_options] {
        group_store::write_request(*state_directory, *request);
        if (global_options.is_json_output)
            return print_json_line({{"state_dir", *state_directory}, {"requested", true}});
        fmt::print("Wrote the request for the daemon. `systole view` shows its progress.\n");
    });
}

}  // namespace systole::cli
