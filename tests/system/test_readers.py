"""Thresholds, `wait`, the Python module and the examples, against real daemons."""

import json
import select
import signal
import sys
import time
from pathlib import Path

import pytest
from harness.environment import BUILD_DIRECTORY, SYSTOLE
from harness.processes import run_command, wait_until
from harness.testbed import Testbed

import systole

EXAMPLES = Path(__file__).parents[2] / "client/examples"


def test_thresholds_persist_across_a_stopped_and_a_restarted_engine(testbed: Testbed) -> None:
    a, b = testbed.start_pair(interval="200ms")
    watch = a.start_watch("--threshold", "6,12", "--threshold", "40")

    def get_threshold_events() -> list[tuple[str, float]]:
        return [(event["event"], event["threshold"]) for event in watch.get_records() if "event" in event]

    a.process.send_signal(signal.SIGSTOP)
    time.sleep(1.5)
    a.process.send_signal(signal.SIGCONT)
    watch.await_state("b", "alive")
    assert get_threshold_events() == []

    b.kill()
    wait_until(lambda: get_threshold_events() == [("crossed", 6), ("crossed", 12), ("crossed", 40)])
    assert all(event["level"] >= event["threshold"] - 0.01 for event in watch.get_records() if "event" in event)
    a.kill()
    a.start()
    b.start()
    wait_until(lambda: get_threshold_events()[3:] == [("recovered", 40), ("recovered", 12), ("recovered", 6)])


def test_wait_command(testbed: Testbed) -> None:
    early_waiter = testbed.spawn([SYSTOLE, "wait", "b", "--until", "alive", "--node", "a"])
    a, b = testbed.start_pair()
    assert early_waiter.wait() == 0
    for name, expected_error in ("b", "b is "), ("c", 'no peer named "c"'):
        result = run_command(
            SYSTOLE, "wait", name, "--until", "dead", "--timeout", "50ms", "--node", "a", "--json", check=False
        )
        assert result.returncode == 3 and expected_error in result.stderr and not json.loads(result.stdout)["reached"]
    assert run_command(SYSTOLE, "wait", "b", "--until", "gone", check=False).returncode == 2
    waiter = testbed.spawn([SYSTOLE, "wait", "--until", "dead,LEFT", "b", "--node", "a"])
    b.process.stop()
    assert waiter.wait() == 0


def test_python_client_reads_states_follows_events_and_changes_peers(testbed: Testbed) -> None:
    a, b = testbed.start_pair(interval="200ms")
    with pytest.raises(OSError, match="several nodes"):
        systole.Node()
    with systole.Node("a") as node, node.follow([8]) as events:
        handle = node.peer("b")
        wait_until(lambda: handle.state == systole.State.ALIVE and handle.level < 8 and handle.read().heartbeats > 0)
        assert [peer.name for peer in node.peers()] == ["b"] and node.engine == systole.Engine.RUNNING
        with pytest.raises(OSError, match=r"no \[group\]"):
            node.view()

        received_events: list[systole.Event] = []

        def has_received(kind: systole.EventKind, state: systole.State) -> bool:
            if select.select([events], [], [], 5)[0]:
                received_events.extend(events.ready())
            return any((event.kind, event.state) == (kind, state) for event in received_events)

        b.process.stop()
        wait_until(lambda: has_received(systole.EventKind.CROSSED, systole.State.LEFT))
        assert events.next(0.01) is None
        table = node.table()
        assert table.states[handle.slot] == systole.State.LEFT and table.levels[handle.slot] > 0
        assert table.states.count(systole.NO_PEER) == len(table.states) - 1

        a.kill()
        a.start()
        b.start()
        wait_until(lambda: has_received(systole.EventKind.RECOVERED, systole.State.ALIVE))
        wait_until(lambda: handle.state == systole.State.ALIVE)

        node.remove_peer("b")
        wait_until(lambda: handle.read().reason == "removed")
        node.add_peer("b", b.address, interval=0.3, detector="fixed:timeout=2s")
        wait_until(lambda: node.peer("b").read().timeout_ns == 2e9)
        assert (handle.state, handle.read().reason) == (systole.State.UNKNOWN, "removed")
        with pytest.raises(FileExistsError):
            node.add_peer("b", b.address)
    with pytest.raises(ValueError, match="closed"):
        handle.state


def test_the_examples(testbed: Testbed) -> None:
    a, b = testbed.start_pair(interval="200ms")
    dispatcher = testbed.spawn([BUILD_DIRECTORY / "client/dispatcher", "a"])
    watcher = testbed.spawn([sys.executable, EXAMPLES / "watcher.py", "a"])
    wait_until(lambda: dispatcher.stdout_lines and watcher.stdout_lines)
    b.kill()
    wait_until(lambda: dispatcher.stdout_lines[-3:] == ["stop sending work to b\n", "resend the jobs of b\n",
                                                        "release the resources of b\n"])
    wait_until(lambda: {"b crossed 5\n", "b is suspect (timeout)\n"} <= set(watcher.stdout_lines))
    b.start()
    wait_until(
        lambda: dispatcher.stdout_lines[-1] == "send work again to b\n" and "b recovered 5\n" in watcher.stdout_lines
    )

    busy, idle, crashed = [
        line.split() for line in run_command(BUILD_DIRECTORY / "client/embedded").stdout.splitlines()
    ]
    assert (busy[1], idle[1], crashed[1]) == ("trusted,", "trusted,", "suspect,")
    assert 4 * int(busy[-2]) < int(idle[-2])
