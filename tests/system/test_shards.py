"""A node with two shards, which readers see as one peer table."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness.environment import SYSTOLE
from harness.network import Host, find_free_address
from harness.processes import wait_until
from harness.testbed import Node, Testbed, format_peer_table

CORES = sorted(os.sched_getaffinity(0))[:2]
PEER_COUNT = 40

pytestmark = pytest.mark.skipif(len(CORES) < 2 and not os.environ.get("CI"), reason="needs two cores")


@contextmanager
def suspend_shard(node: Node, index: int) -> Iterator[None]:
    """Stops the thread of shard `index` with ptrace for the duration of the block."""
    ptrace_seize, ptrace_interrupt, ptrace_detach, wait_all = 0x4206, 0x4207, 17, 0x40000000
    threads = Path(f"/proc/{node.process.popen.pid}/task").iterdir()
    thread_id = next(
        int(task_path.name)
        for task_path in threads
        if (task_path / "comm").read_text() == "systole-shard\n"
        and os.sched_getaffinity(int(task_path.name)) == {CORES[index]}
    )
    ptrace = ctypes.CDLL(None).ptrace
    assert ptrace(ptrace_seize, thread_id, None, None) == 0 and ptrace(ptrace_interrupt, thread_id, None, None) == 0
    os.waitpid(thread_id, wait_all)
    try:
        yield
    finally:
        ptrace(ptrace_detach, thread_id, None, None)


def get_peer_states(node: Node) -> list[str]:
    """Returns the states in slot order, so the peers of shard 0 come first."""
    return [peer["state"] for peer in node.get_status()["peers"]]


def start_sharded_monitor(
    testbed: Testbed,
    monitor_address: str,
    swarm_address: str,
    hosts: tuple[Host, Host] = (Host(), Host()),
    io_config: str = "",
) -> Node:
    config = testbed.create_node("p", swarm_address).config_path
    swarm = testbed.spawn([*hosts[1].command_prefix, SYSTOLE, "swarm", "--config", config, "--peers", str(PEER_COUNT)])
    peers = "".join(format_peer_table(f"p-{index}", swarm_address) for index in range(PEER_COUNT))
    a = testbed.create_node(
        "a", monitor_address, peers, host=hosts[0], io_config=f"cores = {CORES}\n{io_config}", interval="200ms"
    ).start()
    wait_until(lambda: get_peer_states(a) == ["alive"] * PEER_COUNT)
    swarm.write_line("kill 0")
    swarm.write_line("kill 1")
    shard_states = ["suspect"] + ["alive"] * (PEER_COUNT // 2 - 1)
    wait_until(lambda: get_peer_states(a) == shard_states + shard_states)
    assert a.get_counter("unknown_stream") == 0
    return a


def test_a_stalled_shard_makes_only_its_own_peers_unknown(testbed: Testbed) -> None:
    a = start_sharded_monitor(testbed, find_free_address(), find_free_address())
    assert [shard["stamps"] for shard in a.get_status()["shards"]] == ["kernel", "kernel"]
    before = get_peer_states(a)
    watch = a.start_watch()
    for index in 0, 1:
        expected = [
            "unknown" if peer_index // (PEER_COUNT // 2) == index else state for peer_index, state in enumerate(before)
        ]
        with suspend_shard(a, index):
            wait_until(lambda: get_peer_states(a) == expected)
            heartbeat_count = a.get_status()["shards"][1 - index]["heartbeats"]
            wait_until(lambda: a.get_status()["shards"][1 - index]["heartbeats"] > heartbeat_count + 2 * PEER_COUNT)
            wait_until(lambda: get_peer_states(a) == expected)
        wait_until(lambda: get_peer_states(a) == before)
    assert {event["peer"] for event in watch.get_records() if event["to"] == "suspect"} <= {"p-0", "p-1"}
