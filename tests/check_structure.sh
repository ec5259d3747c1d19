#!/usr/bin/env bash
# Checks the rules of "The source tree" in docs/architecture.md. Run it from the source root.
set -euo pipefail
status=0

# forbid MESSAGE GREP_ARGUMENT...: fails the check if the pattern matches. A missing file fails it too.
forbid() {
    local result=0
    grep --recursive --line-number --with-filename --perl-regexp "${@:2}" || result=$?
    ((result == 1)) || { echo "$1; see docs/architecture.md" >&2 && status=1; }
}

layers=(engine/time engine/os engine/detect engine/net engine/shm engine/shard engine/protocols engine/control
    engine/group drivers client tools bench tests)
for ((index = 0; index < ${#layers[@]} - 1; ++index)); do
    later_layers=$(IFS='|' && echo "${layers[*]:index+1}")
    forbid "${layers[index]} includes a later layer" "#include \"($later_layers)/" "${layers[index]}"
done

forbid "a driver includes a protocol" '#include "engine/(protocols|control)/' drivers
forbid "a protocol includes another" '#include "engine/protocols/bfd/' engine/protocols/native
forbid "a protocol includes another" '#include "engine/protocols/native/' engine/protocols/bfd
forbid "only the list of protocols and the shared-memory layout may name BFD" --ignore-case bfd engine drivers \
    --exclude-dir=bfd --exclude='protocol_list.*' --exclude=layout.hpp --exclude=meson.build

# These directories are poll thread code, except for the excluded files and for lines marked `// control thread`.
poll_thread_code=(engine/shard engine/protocols/*/ --exclude='protocol.?pp' --exclude=status_reader.hpp --exclude=meson.build)
forbid "poll thread code includes control thread code" \
    '#include ".*/(peer_settings|protocol|protocol_list|status_reader)\.hpp"' "${poll_thread_code[@]}"
forbid "poll thread code must not lock, block, log, throw or grow a container" \
    '^(?!.*// control thread)[^/]*\b(throw|mutex|condition_variable|this_thread|spdlog|fmt::|printf|push_back|emplace_back|resize|make_shared|std::(string|map|set|deque|list|unordered_map))\b' \
    "${poll_thread_code[@]}"
forbid "the daemon reaches a shard other than through its proxy" 'node_?(\.|->)get_shard\(|\.get_shard\(\)' \
    tools/systoled --exclude=running_node.cpp
forbid "only the registry's store may write the peer table" '\b(insert_peer|erase_peer)\(|label\.set\(|command::(add|update|remove)_peer\b' \
    engine/control tools bench --exclude=peer_store.cpp

exit $status
