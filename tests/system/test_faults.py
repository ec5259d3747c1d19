"""Mass failure, invalid packets, SIGKILL, faulty readers and a soak test. `./dev faults` runs them at full size."""

import contextlib
import json
import os
import random
import signal
import socket
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import pytest
from harness.environment import BUILD_DIRECTORY, SYSTOLE, select_size
from harness.load_cluster import MS, LoadCluster, RecordProperty, StateMirror, get_verdicts
from harness.processes import Json, Process, run_command, wait_until
from harness.testbed import Testbed
from test_group import find_free_tcp_addresses
from test_metrics import format_metrics_table, scrape_metrics

import systole

MIB = 1 << 20


def format_elapsed(start_ns: int) -> str:
    return f"{(time.monotonic_ns() - start_ns) / 1e9:.2f} s"


def get_suspicion_count(metrics_address: str) -> int:
    return int(scrape_metrics(metrics_address)['systole_transitions_total{to="suspect"}'])


def get_peer_index(event: Json) -> int:
    return int(event["peer"].removeprefix("p-"))


def test_all_peers_fail_simultaneously_and_recover(testbed: Testbed, record_property: RecordProperty) -> None:
    metrics_address = find_free_tcp_addresses("m")["m"]
    cluster = LoadCluster(
        testbed, select_size(20_000, 1_000_000), select_size(150, 1000), format_metrics_table(metrics_address)
    )
    launched_at = time.monotonic_ns()
    engine = cluster.start().node.process
    record_property(f"{cluster.size} peers are alive after", format_elapsed(launched_at))
    record_property("suspected meanwhile", get_suspicion_count(metrics_address))
    before = engine.get_memory_usage()
    mirror = StateMirror(cluster.node.start_watch())

    killed_at, _ = cluster.send_command("kill all")
    cluster.await_states(suspect=cluster.size)
    wait_until(lambda: mirror.count_states()["suspect"] == cluster.size)
    suspicions = get_verdicts(mirror.watch)
    times = [(event["time_ns"] - killed_at) / 1e9 for event in suspicions]
    record_property("suspected after", f"{min(times):.3f} to {max(times):.3f} s")
    assert not cluster.filter_unexplained(
        [event for event in suspicions if event["time_ns"] < killed_at + 2 * cluster.interval]
    )

    restarted_at, _ = cluster.send_command("restart all")
    cluster.await_states(alive=cluster.size)
    record_property("all alive after their restart", format_elapsed(restarted_at))

    _, paused_at = cluster.send_command(f"pause all {6 * cluster.interval}ns")
    time.sleep(6 * cluster.interval / 1e9)
    cluster.await_states(alive=cluster.size)
    record_property("all alive after a pause of six intervals", format_elapsed(paused_at + 6 * cluster.interval))
    wait_until(lambda: mirror.count_states()["alive"] == cluster.size)

    record_property("the engine's stalls", cluster.get_shard_status()["stalls"])
    record_property("memory", f"{before / MIB:.1f} MiB, then {engine.get_memory_usage() / MIB:.1f}")
    record_property("lines of log", len(engine.stderr_lines))
    assert engine.get_memory_usage() < before + 4 * MIB


@pytest.mark.parametrize("window", select_size([100], [0, 100]))
def test_memory_usage_per_peer(testbed: Testbed, window: int, record_property: RecordProperty) -> None:
    def measure_memory(peer_count: int) -> int:
        cluster = LoadCluster(
            testbed, peer_count, select_size(300, 1000), f'detector = "phi:window={window}"' if window else ""
        ).start()
        used_bytes = cluster.node.process.get_memory_usage() + cluster.node.process.get_memory_usage("HugetlbPages")
        cluster.node.kill()
        cluster.stop_swarm()
        return used_bytes

    peer_count = select_size(50_000, 1_000_000)
    baseline_bytes, loaded_bytes = measure_memory(1), measure_memory(peer_count)
    record_property(
        f"{peer_count} peers",
        f"{loaded_bytes / MIB:.0f} MiB: {loaded_bytes / peer_count:.0f} bytes each, "
        f"or {(loaded_bytes - baseline_bytes) / peer_count:.0f} above the {baseline_bytes / MIB:.0f} MiB of one",
    )
    # About ten tables are each rounded up to a 2 MiB huge page.
    assert loaded_bytes - baseline_bytes <= peer_count * (384 + 4 * window) + 20 * MIB


@pytest.mark.parametrize("link, size, interval_ms", [("memif", select_size(2000, 50_000), 100),
                                                     ("loopback", select_size(200, 1500), 100)])
def test_junk_at_ten_times_the_heartbeat_rate(testbed: Testbed, link: str, size: int, interval_ms: int,
                                              record_property: RecordProperty) -> None:
    cluster = LoadCluster(testbed, size, interval_ms, link=link).start()
    watch = cluster.node.start_watch()
    memory = cluster.node.process.get_memory_usage()
    started_at, _ = cluster.send_command("junk 10")
    before = cluster.get_shard_status()
    time.sleep(select_size(0.5, 15))
    # The swarm continues to send forged heartbeats for the killed peers.
    killed_at, _ = cluster.send_command("kill 0-19")
    cluster.await_states(suspect=20, alive=size - 20)
    wait_until(lambda: cluster.get_shard_status()["received"] - before["received"] > 50 * size)
    after, duration = cluster.get_shard_status(), (time.monotonic_ns() - started_at) / 1e9
    assert cluster.read_states()[:20] == bytes([systole.State.SUSPECT] * 20)

    dropped = {reason: count - before["dropped"][reason] for reason, count in after["dropped"].items()}
    valid_count, junk_count = after["heartbeats"] - before["heartbeats"], sum(dropped.values())
    assert junk_count > 5 * valid_count  # the swarm drops junk packets when the link is full
    assert all(dropped[reason] > 0 for reason in ("malformed", "unknown_version", "unknown_stream", "bad_mac"))
    wait_until(lambda: set(range(20)) <= set(map(get_peer_index, get_verdicts(watch))))
    false_suspicions = [event for event in get_verdicts(watch) if get_peer_index(event) >= 20]
    max_detection_time = (
        max(event["time_ns"] for event in get_verdicts(watch) if get_peer_index(event) < 20) - killed_at
    )
    record_property(
        "per second",
        f"{valid_count / duration:.0f} heartbeats and {junk_count / duration:.0f} bad packets, "
        f"{junk_count / valid_count:.1f} to 1; {after['lost']} lost in all",
    )
    record_property("20 crashes were detected within", f"{max_detection_time / MS:.0f} ms")
    record_property("false suspicions", len(false_suspicions))
    assert {event["to"] for event in get_verdicts(watch)} == {"suspect"} and not cluster.filter_unexplained(
        false_suspicions
    )
    # The allowance is for RX buffers, which become resident under load.
    assert after["subscriptions"] == 0 and cluster.node.process.get_memory_usage() < memory + 24 * MIB


def test_readers_stay_correct_when_the_engine_is_killed_again_after_each_restart(
    testbed: Testbed, record_property: RecordProperty
) -> None:
    # The timeout is long, so that no stall can cause a suspicion.
    cluster = LoadCluster(testbed, 100, 20, 'detector = "fixed:timeout=1min"', link="loopback")
    cluster.send_command("kill 0-9")
    a = cluster.node.start()
    cluster.await_states(alive=90)
    checkers = [
        testbed.spawn([sys.executable, Path(__file__).with_name("verifying_reader.py"), "10"]) for _ in range(2)
    ]
    watch = a.start_watch("--threshold", "3")
    example = testbed.spawn([BUILD_DIRECTORY / "client/reader", "a", "p-50"])
    readers = [*checkers, watch, example]
    wait_until(lambda: all(process.stdout_lines for process in checkers) and example.stdout_lines)

    def get_resources() -> tuple[list[str], list[int], list[int]]:
        mapped = [
            Path(f"/proc/{process.popen.pid}/maps").read_text().count(str(testbed.directory)) for process in readers
        ]
        return sorted(os.listdir(testbed.directory)), [process.count_descriptors() for process in readers], mapped

    def request_report(checker: Process) -> Json:
        previous_line_count = len(checker.stdout_lines)
        checker.write_line("")
        return wait_until(
            lambda: [record for record in checker.get_records()[previous_line_count:] if "events" in record]
        )[0]

    files, descriptor_counts, _ = get_resources()
    kill_count = select_size(24, 1000)
    recovery_times: list[float] = []
    for kill_index in range(kill_count):
        a.kill()
        testbed.processes.remove(a.process)
        launched_at = time.monotonic()
        if kill_index % 2 == 0:  # the next kill comes at a random time during startup
            a.launch()
            time.sleep(random.uniform(0, statistics.median(recovery_times or [0.05])))
        else:
            a.start()
            cluster.await_states(alive=90)
            recovery_times.append(time.monotonic() - launched_at)
            time.sleep(random.uniform(0, 0.05))

    expected = {"suspect": 10, "alive": 90}
    for checker in checkers:
        wait_until(lambda: (report := request_report(checker))["events"] == expected == report["handles"])
        assert not [record for record in checker.get_records() if "wrong" in record]
    mirror = StateMirror(watch)
    wait_until(lambda: mirror.count_states() == expected)
    assert all(get_peer_index(event) < 10 for event in get_verdicts(watch))
    assert all(process.popen.poll() is None for process in readers)
    wait_until(lambda: get_resources()[1] == descriptor_counts)
    assert get_resources()[0] == files and max(get_resources()[2]) <= 3
    record_property("kills", kill_count)
    record_property("readings, none wrong", sum(request_report(process)["readings"] for process in checkers))
    record_property("from launch to all alive", f"median {statistics.median(recovery_times) * 1e3:.0f} ms, "
                    f"at most {max(recovery_times) * 1e3:.0f}")


def test_readers_that_stop_or_crash_block_neither_the_engine_nor_other_readers(
    testbed: Testbed, record_property: RecordProperty
) -> None:
    metrics_address = find_free_tcp_addresses("m")["m"]
    cluster = LoadCluster(
        testbed, select_size(25_000, 100_000), 200, format_metrics_table(metrics_address, '"*"')
    ).start()
    engine, half = cluster.node.process, cluster.size // 2
    descriptor_count = engine.count_descriptors()
    active_mirror = StateMirror(cluster.node.start_watch(), cluster.size)
    stopped_mirror = StateMirror(cluster.node.start_watch("--threshold", "3"), cluster.size)
    recorder = testbed.spawn([SYSTOLE, "record", "p-0", "--node", "a"])
    wait_until(lambda: recorder.stdout_lines[1:])
    for stopped in stopped_mirror.watch, recorder:
        stopped.send_signal(signal.SIGSTOP)

    reader_commands = [
        ["watch"],
        ["watch", "--threshold", "3,8"],
        ["record"],
        ["status", "--all"],
        ["peer", "list"],
        ["reload"],
        ["wait", "p-0", "--until", "dead"],
    ]
    killed_count = 0
    with contextlib.ExitStack() as idle_clients:
        # These clients send a request and never read the response.
        metrics_client = idle_clients.enter_context(
            socket.create_connection(("127.0.0.1", int(metrics_address.split(":")[1])))
        )
        metrics_client.sendall(b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n")
        control_client = idle_clients.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        control_client.connect(str(testbed.directory / "systole-control.a"))
        control_client.send(b"?")

        for _ in range(select_size(2, 15)):
            readers = [testbed.spawn([SYSTOLE, *reader_command, "--node", "a"]) for reader_command in reader_commands]
            cluster.send_command("restart all")
            for reader in random.sample(readers, len(readers)):
                time.sleep(random.uniform(0, 0.05))
                killed_count += reader.stop(signal.SIGKILL) == -signal.SIGKILL
                testbed.processes.remove(reader)
            cluster.await_states(alive=cluster.size)
            cluster.send_command(f"kill 0-{half - 1}")
            cluster.await_states(suspect=half, alive=half)
        expected = {"suspect": half, "alive": half}
        wait_until(lambda: active_mirror.count_states() == expected)
        run_command(SYSTOLE, "peer", "remove", "p-0", "--node", "a")

    for stopped in stopped_mirror.watch, recorder:
        stopped.send_signal(signal.SIGCONT)
    wait_until(lambda: stopped_mirror.count_states() == {"unknown": 1, "suspect": half - 1, "alive": half})
    assert stopped_mirror.watch.has_logged("fell behind") and recorder.stop() == 0
    wait_until(lambda: engine.count_descriptors() == descriptor_count)
    record_property("readers killed", killed_count)
    record_property(
        "events that the stopped reader missed",
        len(active_mirror.watch.stdout_lines) - len(stopped_mirror.watch.stdout_lines),
    )
    record_property("the engine's stalls", cluster.get_shard_status()["stalls"])


def test_only_a_swarm_stall_explains_a_false_suspicion(testbed: Testbed) -> None:
    """Checks `filter_unexplained`, on which the other tests depend."""
    cluster = LoadCluster(testbed, 10, 50, link="loopback").start()
    watch = cluster.node.start_watch()
    cluster.swarm.send_signal(signal.SIGSTOP)
    wait_until(lambda: len(get_verdicts(watch)) >= 10)
    cluster.swarm.send_signal(signal.SIGCONT)
    cluster.await_states(alive=10)
    assert not cluster.filter_unexplained(get_verdicts(watch))
    assert cluster.filter_unexplained([{"time_ns": time.monotonic_ns() + 10 * cluster.interval + 10**10}])


def test_soak(testbed: Testbed, record_property: RecordProperty) -> None:
    """Peers crash and restart, metrics are scraped, and the engine is periodically stopped with SIGSTOP."""
    duration = float(os.environ.get("SYSTOLE_SOAK_SECONDS", select_size(2, 600)))
    metrics_address = find_free_tcp_addresses("m")["m"]
    cluster = LoadCluster(
        testbed, select_size(5000, 100_000), select_size(100, 50), format_metrics_table(metrics_address)
    ).start()
    engine, watch = cluster.node.process, cluster.node.start_watch()

    outages: dict[int, list[tuple[int, int]]] = defaultdict(list)  # (start, end) by slot
    memory_samples: list[int] = []
    before, suspicions, started_at = (
        cluster.get_shard_status(),
        get_suspicion_count(metrics_address),
        time.monotonic_ns(),
    )
    with systole.Node("a") as node:
        while time.monotonic_ns() < started_at + duration * 1e9 or len(memory_samples) < 2:
            first_index = random.randrange(cluster.size - 50)
            crashed_peers = [node.peer(f"p-{index}") for index in range(first_index, first_index + 50)]
            killed_at, _ = cluster.send_command(f"kill {first_index}-{first_index + 49}")
            if len(memory_samples) % 30 == 1:
                engine.send_signal(signal.SIGSTOP)
                time.sleep(0.5)
                engine.send_signal(signal.SIGCONT)
            wait_until(lambda: all(peer.state == systole.State.SUSPECT for peer in crashed_peers), "crash detection")
            cluster.send_command(f"restart {first_index}-{first_index + 49}")
            wait_until(lambda: all(peer.state == systole.State.ALIVE for peer in crashed_peers), "recovery detection")
            for crashed_peer in crashed_peers:
                outages[crashed_peer.slot].append((killed_at, time.monotonic_ns()))
            scrape_metrics(metrics_address)
            memory_samples.append(engine.get_memory_usage())
            time.sleep(select_size(0, 1))
    after, elapsed, suspicions = (
        cluster.get_shard_status(),
        time.monotonic_ns() - started_at,
        get_suspicion_count(metrics_address) - suspicions,
    )

    delays, false_suspicions = [], []
    for event in get_verdicts(watch):
        crash_times = [start for start, end in outages[get_peer_index(event)] if start <= event["time_ns"] <= end]
        delays += [(event["time_ns"] - start) / MS for start in crash_times]
        false_suspicions += [] if crash_times else [event]
    max_stall = max([0, *(stall.duration for stall in cluster.get_stalls())])
    crash_count = sum(map(len, outages.values()))
    heartbeats = after["heartbeats"] - before["heartbeats"]
    record_property("heartbeats", f"{heartbeats} in {elapsed / 1e9:.0f} s")
    record_property("crashes, all detected", f"{crash_count}, after a median of {statistics.median(delays):.0f} ms "
                    f"and at most {max(delays):.0f}")
    record_property(
        "false suspicions",
        f"{suspicions - crash_count} by the engine's count, {len(false_suspicions)} seen, "
        f"{len(cluster.filter_unexplained(false_suspicions))} unexplained",
    )
    record_property("the swarm's longest stall", f"{max_stall / MS:.0f} ms")
    record_property(
        "the engine's stalls", f"{after['stalls']}, with {(len(memory_samples) + 28) // 30} freezes of 500 ms"
    )
    record_property(
        "memory in KiB, by tenths",
        json.dumps([sample >> 10 for sample in memory_samples[:: len(memory_samples) // 10 or 1]]),
    )
    assert not cluster.filter_unexplained(false_suspicions)
    # Only a stall of the swarm can overrun the event ring.
    assert suspicions <= len(get_verdicts(watch)) or max_stall >= 1.5 * cluster.interval
    assert max(memory_samples) - memory_samples[len(memory_samples) // 10] < select_size(16, 1) * MIB
    assert heartbeats >= (10**9 if duration >= 600 else cluster.size)
