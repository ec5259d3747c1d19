"""Prints a node's transitions and its crossings of level 5 from an asyncio loop: python3 watcher.py [NODE]"""

import asyncio
import sys

import systole


def print_events(events: systole.Events) -> None:
    for event in events.ready():
        if event.kind == systole.EventKind.TRANSITION:
            print(f"{event.peer} is {event.state} ({event.reason})", flush=True)
        elif event.kind != systole.EventKind.LAPPED:
            print(f"{event.peer} {event.kind} {event.threshold:g}", flush=True)


async def main(node_name: str | None = None) -> None:
    with systole.Node(node_name) as node, node.follow(thresholds=[5]) as events:
        for peer in node.peers():
            print(f"{peer.name} is {peer.state} at level {peer.level:.1f}", flush=True)
        asyncio.get_running_loop().add_reader(events, print_events, events)
        await asyncio.Event().wait()


asyncio.run(main(*sys.argv[1:2]))
