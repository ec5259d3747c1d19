"""One or two daemons on loopback."""

import os
import shutil
import signal
import socket
import stat
import time
from pathlib import Path

import pytest
from harness.environment import BUILD_DIRECTORY, SYSTOLE, SYSTOLED
from harness.network import find_free_address
from harness.processes import run_command, wait_until
from harness.testbed import Node, Testbed, format_peer_table

NOBODY_ID = 65534


def send_packets(node: Node, packets: list[bytes]) -> None:
    host, port = node.address.split(":")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for packet in packets:
            sender.sendto(packet, (host, int(port)))


def get_startup_error(node: Node) -> str:
    result = run_command(SYSTOLED, "--config", node.config_path, check=False)
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize("host, options", [("::1", {}), ("127.0.0.1", {"top_level_config": "insecure = true"}),
                                           ("127.0.0.1", {"io_config": f"cores = [{max(os.sched_getaffinity(0))}]"})],
                         ids=["ipv6", "keyless", "pinned"])
def test_a_crash_is_reported(testbed: Testbed, host: str, options: dict[str, str]) -> None:
    a, b = testbed.start_pair(host, **options)
    watch = a.start_watch()
    killed_at = time.monotonic_ns()
    b.kill()
    watch.await_state("b", "suspect")
    last_event = watch.get_records()[-1]
    assert list(last_event) == ["peer", "from", "to", "reason", "time_ns"]
    assert killed_at < last_event["time_ns"] < time.monotonic_ns()


def test_one_socket_serves_both_address_families(privileged: None, testbed: Testbed) -> None:
    host = testbed.create_host()
    testbed.create_node("b", "127.0.0.1:7381", host=host).start()
    testbed.create_node("c", "[::1]:7382", host=host).start()
    a = testbed.create_node(
        "a", "[::]:7380", format_peer_table("b", "127.0.0.1:7381") + format_peer_table("c", "[::1]:7382"), host=host
    ).start()
    a.await_state("b", "alive")
    a.await_state("c", "alive")


def test_sigterm_removes_all_files(testbed: Testbed) -> None:
    node = testbed.create_node("a")
    before = set(testbed.directory.iterdir())
    node.start()
    assert stat.S_IMODE((testbed.directory / "systole.a").stat().st_mode) == 0o640
    assert node.process.stop() == 0
    assert set(testbed.directory.iterdir()) == before


def test_a_second_daemon_cannot_use_the_same_name_or_port(testbed: Testbed) -> None:
    first = testbed.create_node("a").start()
    assert "already running" in get_startup_error(testbed.create_node("a"))
    assert "Address already in use" in get_startup_error(testbed.create_node("b", first.address))
    assert first.get_status()["engine"] == "running"


def test_the_node_is_optional_while_only_one_runs(testbed: Testbed) -> None:
    a, b = testbed.start_pair()
    assert "several nodes" in run_command(SYSTOLE, "status", check=False).stderr
    b.kill()
    wait_until(lambda: "node a: running" in run_command(SYSTOLE, "status", check=False).stdout)


def test_a_segment_owned_by_another_user_is_rejected(privileged: None, testbed: Testbed) -> None:
    node = testbed.create_node("a").start()
    node.kill()
    os.chown(testbed.directory / "systole.a", NOBODY_ID, NOBODY_ID)
    assert "not a plain file of this user" in get_startup_error(node)
    assert "belongs to another user" in run_command(SYSTOLE, "status", "--node", "a", check=False).stderr


def test_only_the_unix_group_of_the_daemon_can_read_the_segment(privileged: None, testbed: Testbed) -> None:
    testbed.create_node("a").start()
    program = shutil.copy(SYSTOLE, testbed.directory)
    shutil.copy(BUILD_DIRECTORY / "client/libsystole.so.0", testbed.directory)
    environment = {**os.environ, "LD_LIBRARY_PATH": str(testbed.directory)}
    run_command(program, "status", user=NOBODY_ID, group=os.getegid(), extra_groups=[], env=environment)
    non_member_result = run_command(
        program, "status", user=NOBODY_ID, group=NOBODY_ID, extra_groups=[], env=environment, check=False
    )
    assert "join the daemon's group" in non_member_result.stderr


def test_a_truncated_segment_is_rejected(testbed: Testbed) -> None:
    testbed.create_node("a").start().kill()
    for size in 100_000, 10:
        os.truncate(testbed.directory / "systole.a", size)
        assert "not a valid systole segment" in run_command(SYSTOLE, "status", "--node", "a", check=False).stderr
    assert testbed.create_node("a").start().get_status()["engine"] == "running"


def test_a_forbidden_io_uring_is_reported(testbed: Testbed) -> None:
    result = run_command("strace", "-f", "-o", os.devnull, "-e", "inject=io_uring_setup:error=EPERM",
                         SYSTOLED, "--config", testbed.create_node("a").config_path, check=False)
    assert result.returncode == 1 and "io_uring is forbidden" in result.stderr


def test_bad_packets_are_counted_by_reason(testbed: Testbed) -> None:
    a, _ = testbed.start_pair()
    before = {reason: a.get_counter(reason) for reason in ("malformed", "unknown_version", "unknown_stream", "bad_mac")}
    send_packets(a, [b"", b"\1", b"\1" * 1400, b"\2" * 40, b"\1" + bytes(8) + b"\x10" + bytes(30), b"\1" * 80])
    wait_until(lambda: a.get_counter("bad_mac") > 0)
    assert [a.get_counter(reason) - count for reason, count in before.items()] == [3, 1, 1, 1]
    a.await_state("b", "alive")


def test_an_rx_overflow_is_counted_as_local_loss_and_causes_no_suspicion(testbed: Testbed) -> None:
    a, _ = testbed.start_pair()
    watch = a.start_watch()
    a.process.send_signal(signal.SIGSTOP)
    send_packets(a, [bytes(8000)] * 5000)
    time.sleep(1)
    a.process.send_signal(signal.SIGCONT)
    wait_until(lambda: a.get_counter("lost") > 0)
    heartbeats = a.get_peer("b")["heartbeats"]
    wait_until(lambda: a.get_peer("b")["heartbeats"] > heartbeats + 10)
    assert "suspect" not in watch.get_states("b")


def test_a_step_of_the_wall_clock_changes_nothing(testbed: Testbed, monkeypatch: pytest.MonkeyPatch) -> None:
    """Fakes the daemon's wall clock, so that the kernel's RX timestamps differ from it by +1 h or -1 h."""
    b = testbed.create_node("b").start()
    offset_file = testbed.directory / "offset"
    offset_file.write_text("+0\n")
    with monkeypatch.context() as patched_environment:
        patched_environment.setenv("LD_PRELOAD", str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))))
        patched_environment.setenv("FAKETIME_TIMESTAMP_FILE", str(offset_file))
        patched_environment.setenv("FAKETIME_NO_CACHE", "1")
        patched_environment.setenv("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        a = testbed.create_node("a", extra_config=format_peer_table("b", b.address)).start()
    a.await_state("b", "alive")
    watch = a.start_watch()
    for step in "+1h", "-1h", "+0":
        offset_file.write_text(step + "\n")
        heartbeats = a.get_peer("b")["heartbeats"]
        wait_until(lambda: a.get_peer("b")["heartbeats"] > heartbeats + 10)
        a.await_state("b", "alive")
    assert "suspect" not in watch.get_states("b")


def test_the_c_example_follows_a_restarted_engine(testbed: Testbed) -> None:
    a, b = testbed.start_pair()
    assert "watches no peer" in run_command(BUILD_DIRECTORY / "client/reader", "a", "nobody", check=False).stderr
    reader = testbed.spawn([BUILD_DIRECTORY / "client/reader", "a", "b"])
    assert wait_until(lambda: reader.stdout_lines)[0].startswith("b is ")
    a.kill()
    a.start().await_state("b", "alive")
    b.kill()
    wait_until(lambda: reader.stdout_lines[-1] == "b is suspect (timeout)\n")


def test_the_swarm_kills_pauses_delays_and_restarts(testbed: Testbed) -> None:
    config = testbed.create_node("p", find_free_address()).config_path
    peers = run_command(SYSTOLE, "swarm", "--config", config, "--peers", "200", "--print-peers").stdout
    swarm = testbed.spawn([SYSTOLE, "swarm", "--config", config, "--peers", "200"])
    wait_until(lambda: swarm.stdout_lines)
    a = testbed.create_node("a", extra_config=peers).start()

    def await_states(expected: list[str]) -> None:
        wait_until(lambda: [peer["state"] for peer in a.get_status()["peers"]] == expected)

    await_states(["alive"] * 200)
    watch = a.start_watch()
    for line in "kill 0-9", "pause 10 1s", "delay 11 600ms", "kill 200":
        swarm.write_line(line)
    wait_until(lambda: "suspect" in watch.get_states("p-10") and "suspect" in watch.get_states("p-11"))
    await_states(["suspect"] * 10 + ["alive"] * 190)
    assert swarm.has_logged("standard input:4: PEERS is")
    swarm.write_line("restart 0-9")
    swarm.write_line("delay all 0s")
    await_states(["alive"] * 200)
    assert swarm.stop() == 0
    await_states(["left"] * 200)


def test_the_demo_detects_every_crash(testbed: Testbed) -> None:
    assert "crashes detected: 20 of 20" in run_command(SYSTOLE, "demo").stdout
