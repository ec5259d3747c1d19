"""Reads node a through events, handles and the table, and prints each wrong state: verifying_reader.py SILENT

Peers p-0 to p-(SILENT - 1) never send heartbeats, and the others always do. Each line on stdin requests a report.
"""

import json
import select
import sys
import time
from collections import Counter

import systole
from systole import State

silent_count = int(sys.argv[1])
node = systole.Node("a")
events = node.follow(thresholds=[3])
handles = list(node.peers())
event_states = {peer.name: peer.state for peer in handles}
reading_count = 0


def check_state(peer_index: int, state: int, read_method: str) -> None:
    global reading_count
    reading_count += 1
    allowed_states = (
        (State.UNKNOWN, State.SUSPECT) if peer_index < silent_count else (State.UNKNOWN, State.ALIVE, State.LATE)
    )
    if state not in allowed_states:
        print(
            json.dumps({"wrong": read_method, "peer": peer_index, "state": state, "time_ns": time.monotonic_ns()}),
            flush=True,
        )


print("{}", flush=True)
while True:
    has_input = sys.stdin in select.select([sys.stdin, events], [], [], 0.005)[0]
    for event in events.ready():
        if event.kind == systole.EventKind.TRANSITION:
            event_states[event.peer] = event.state
            check_state(int(event.peer[2:]), event.state, "event")
    for peer_index, peer in enumerate(handles):
        check_state(peer_index, peer.read().state, "handle")
    for peer_index, state in enumerate(node.table().states[:len(handles)]):
        check_state(peer_index, state, "table")
    if has_input and sys.stdin.readline():
        print(json.dumps({"readings": reading_count, "events": Counter(map(str, event_states.values())),
                          "handles": Counter(str(peer.state) for peer in handles)}), flush=True)
    elif has_input:
        break
