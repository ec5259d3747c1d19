#include <fmt/format.h>

#include "tools/systole/commands/command.hpp"
#include "tools/systole/json_line.hpp"
#include "tools/systoled/config/key_file.hpp"

namespace systole::cli {

void add_keygen_command(CLI::App& app, const common_options& global_options) {
    auto key_path = std::make_shared<std::string>();
    auto* const command =
        app.add_subcommand("keygen", "Write a new cluster key, or perform one step of a key rotation");
    command->add_option("FILE", *key_path, "The key file; it must not exist when creating a key")->required();
    auto* const add_flag = command->add_flag("--add")->description(
        "Step 1: add a new key, which nodes accept but do not send with yet");
    auto* const promote_flag = command->add_flag("--promote")
                                   ->description("Step 2: make nodes send with the new key")
                                   ->excludes(add_flag);
    auto* const retire_flag = command->add_flag("--retire")
                                  ->description("Step 3: remove the old key")
                                  ->excludes(add_flag)
                                  ->excludes(promote_flag);
    add_examples(*command, {"systole keygen cluster.key", "systole keygen cluster.key --add"});
    command->callback([=, &global_options] {
        const bool is_rotation_step = *add_flag || *promote_flag || *retire_flag;
        is_rotation_step ? rotate_key_file(*key_path, *add_flag       ? key_rotation_step::add
                                                      : *promote_flag ? key_rotation_step::promote
                                                                      : key_rotation_step::retire)
                         : create_key_file(*key_path);
        if (global_options.is_json_output) return print_json_line({{"key_file", *key_path}});
        fmt::print("Wrote {}. Copy it to each node of the cluster, {}.\n", *key_path,
                   !is_rotation_step ? "and keep it private"
                   : *retire_flag    ? "and reload them"
                   : *add_flag       ? "reload them all, and continue with --promote"
                                     : "reload them all, and continue with --retire");
    });
}

}  // namespace systole::cli
