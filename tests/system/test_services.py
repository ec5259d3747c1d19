"""Real processes as services of node b, watched by node a."""

import contextlib
import errno
import fcntl
import json
import os
import signal
import socket
import struct
import sys
import time
from pathlib import Path

import pytest
from harness.environment import SYSTOLE
from harness.processes import Process, run_as_user, run_command, wait_until
from harness.testbed import Node, Testbed, format_peer_table

import systole

NodePair = tuple[Node, Node]
SERVICE_PROGRAM = Path(__file__).with_name("scripted_service.py")


def start_service(b: Node, name: str = "db", *hang_limit: str) -> Process:
    process = b.testbed.spawn([*b.host.command_prefix, sys.executable, SERVICE_PROGRAM, b.name, name, *hang_limit])
    wait_until(lambda: process.stdout_lines or process.popen.poll() is not None)
    assert process.stdout_lines, process.stderr_lines
    return process


def send_command(service: Process, command: str) -> None:
    before = len(service.stdout_lines)
    service.write_line(command)
    wait_until(lambda: len(service.stdout_lines) > before)


def start_nodes(testbed: Testbed, extra_config: str = "") -> NodePair:
    b = testbed.create_node("b", extra_config=extra_config).start()
    return (
        testbed.create_node(
            "a", extra_config=format_peer_table("b", b.address, "services = true"), interval="200ms"
        ).start(),
        b,
    )


def await_service(a: Node, name: str, state: str) -> None:
    run_command(SYSTOLE, "wait", name, "--node", a.name, "--until", state, "--timeout", "30s")


def get_incarnation(a: Node, name: str = "b/db") -> int:
    return systole.Node(a.name).peer(name).read().incarnation


def await_heartbeats(a: Node, name: str = "b/db") -> None:
    """Waits for three more heartbeats of `name`. A wrong notice would arrive within that time."""
    before = a.get_peer(name)["heartbeats"]
    wait_until(lambda: a.get_peer(name)["heartbeats"] >= before + 3)


def test_service_lifecycle_across_namespaces(privileged: None, testbed: Testbed) -> None:
    host_a, host_b = testbed.create_host(), testbed.create_host()
    testbed.connect_hosts(host_a, host_b)
    host_a.run("ip address add 198.18.0.1/24 dev eth0")
    host_b.run("ip address add 198.18.0.2/24 dev eth0")
    b = testbed.create_node("b", "198.18.0.2:7380", host=host_b).start()
    service = start_service(b, "db", "0.5")
    a = testbed.create_node(
        "a",
        "198.18.0.1:7380",
        format_peer_table("b", b.address) + format_peer_table("b/db", b.address),
        host=host_a,
        interval="200ms",
    ).start()
    a.await_state("b/db", "alive")
    a.await_state("b", "alive")
    watch = a.start_watch()

    send_command(service, "deadlock")
    watch.await_state("b/db", "suspect")
    assert a.get_peer("b/db")["reason"] == "hung"
    send_command(service, "unlock")
    watch.await_state("b/db", "alive")

    service.send_signal(signal.SIGSTOP)
    watch.await_state("b/db", "suspect")
    service.send_signal(signal.SIGCONT)
    watch.await_state("b/db", "alive")

    first_incarnation = get_incarnation(a)
    service.stop(signal.SIGKILL)
    watch.await_state("b/db", "dead")
    service = start_service(b)
    watch.await_state("b/db", "alive")
    assert get_incarnation(a) != first_incarnation and watch.get_records()[-1]["reason"] == "restarted"

    send_command(service, "close")
    watch.await_state("b/db", "left")
    assert "suspect" not in watch.get_states("b") and a.get_peer("b")["state"] == "alive"


def test_only_process_exit_makes_a_service_dead(testbed: Testbed) -> None:
    a, b = start_nodes(testbed)
    service = start_service(b)
    await_service(a, "b/db", "alive")
    watch, first_incarnation = a.start_watch(), get_incarnation(a)
    for command in "fork", "close-descriptors", "exec", "fork-orphan":
        send_command(service, command)
        await_heartbeats(a)
    assert not {"suspect", "dead", "left"} & set(watch.get_states("b/db")) and get_incarnation(a) == first_incarnation
    service.write_line("exit")
    watch.await_state("b/db", "dead")


def test_services_survive_a_daemon_restart(testbed: Testbed) -> None:
    a, b = start_nodes(testbed)
    services = {name: start_service(b, name, "0.5") for name in ("db", "stuck", "killed", "done")}
    for name in services:
        await_service(a, f"b/{name}", "alive")
    send_command(services["db"], "sandbox")
    send_command(services["stuck"], "deadlock")
    a.await_state("b/stuck", "suspect")
    watch, first_incarnation = a.start_watch("--threshold", "8"), get_incarnation(a)

    assert b.process.stop() == 0
    for name in "b", "b/db":
        watch.await_state(name, "unknown")
        assert a.get_peer(name)["reason"] == "grace"
    services["killed"].stop(signal.SIGKILL)
    send_command(services["done"], "close")
    time.sleep(1)
    b.start()
    for name, state in ("b", "alive"), ("b/db", "alive"), ("b/killed", "dead"), ("b/done", "left"):
        watch.await_state(name, state)
    await_heartbeats(a)
    assert get_incarnation(a) == first_incarnation
    assert "suspect" not in watch.get_states("b") + watch.get_states("b/db") and watch.get_states("b/stuck") == []
    assert {event["peer"] for event in watch.get_records() if "threshold" in event} == {"b/stuck", "b/killed", "b/done"}

    send_command(services["stuck"], "unlock")
    watch.await_state("b/stuck", "alive")


def test_a_daemon_that_does_not_restart_is_suspected_after_the_grace(testbed: Testbed) -> None:
    a, b = start_nodes(testbed, '[services]\ngrace = "700ms"')
    start_service(b)
    await_service(a, "b/db", "alive")
    watch = a.start_watch()
    b.process.stop()
    for name in "b", "b/db":
        watch.await_state(name, "suspect")
        unknown, suspect = [event for event in watch.get_records() if event["peer"] == name][-2:]
        assert unknown["reason"] == "grace" and suspect["time_ns"] - unknown["time_ns"] >= 700e6


def test_thousands_of_services(testbed: Testbed) -> None:
    a, b = start_nodes(testbed)
    service_process = testbed.spawn(["prlimit", "--nofile=16384", sys.executable, "-c", "import systole\n"
                                     "all = [systole.Service(f's{n}', node='b') for n in range(2000)]\ninput()"])
    wait_until(lambda: a.get_state_counts()["alive"] == 2001, str(service_process.stderr_lines))
    service_process.stop(signal.SIGKILL)
    wait_until(lambda: a.get_state_counts()["dead"] == 2000)


def test_a_closed_service_leaks_no_thread(testbed: Testbed) -> None:
    testbed.create_node("b").start()

    def list_liveness_threads() -> set[Path]:
        with contextlib.suppress(OSError):
            return {
                task_path
                for task_path in Path("/proc/self/task").iterdir()
                if "systole-live" in (task_path / "comm").read_text()
            }
        return list_liveness_threads()

    before = list_liveness_threads()
    for _ in range(20):
        with systole.Service("brief", node="b"):
            assert list_liveness_threads() - before
    wait_until(lambda: not list_liveness_threads() - before)


def test_a_service_name_belongs_to_one_process_and_one_user(privileged: None, testbed: Testbed) -> None:
    b = testbed.create_node("b", extra_config='[services]\nusers = ["1001", "@2000"]\nowners = { db = "1003" }').start()

    def try_register(name: str, user: int, group: int = 9) -> int:
        return run_as_user(user, group, lambda: systole.Service(name, node="b"))

    assert try_register("web", 1004) == errno.EACCES
    assert try_register("web", 1003) == errno.EACCES
    assert try_register("db", 1001) == errno.EACCES
    assert try_register("db", 1003) == 0
    assert try_register("web", 1001) == 0
    b.kill()
    b.start()
    assert try_register("web", 1002, 2000) == errno.EACCES
    assert try_register("cache", 1002, 2000) == 0
    assert try_register("web", 1001) == 0

    with systole.Service("mine", node="b"), pytest.raises(FileExistsError, match=f"as process {os.getpid()}"):
        systole.Service("mine", node="b")
    with pytest.raises(OSError, match="invalid service name"):
        systole.Service("a/b", node="b")


def test_invalid_requests_and_pages_are_rejected(testbed: Testbed) -> None:
    a, b = start_nodes(testbed)
    request = struct.pack("II80s", 1, 0, b"db")

    def send_request(message: bytes, *descriptors: int) -> str:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.connect(str(testbed.directory / "systole-services.b"))
            socket.send_fds(connection, [message], descriptors)
            return connection.recv(512)[4:].rstrip(b"\0").decode()

    page, process = os.memfd_create("page", os.MFD_ALLOW_SEALING), os.pidfd_open(os.getpid())
    os.ftruncate(page, 256)
    assert "malformed" in send_request(b"x" * 5000, page, process)
    assert "two descriptors" in send_request(request)
    assert "sealed memfd" in send_request(request, page, process)
    assert "sealed memfd" in send_request(request, process, page)
    fcntl.fcntl(page, fcntl.F_ADD_SEALS, 0x17)
    assert "pidfd" in send_request(request, page, page)
    assert send_request(request, page, process) == ""
    # The client has disconnected and holds no futex, so it gets the same grace as one that called execve.
    wait_until(lambda: [peer["reason"] for peer in a.get_status()["peers"] if peer["name"] == "b/db"] == ["grace"])


def start_exec_service(b: Node, *arguments: str) -> Process:
    return b.testbed.spawn([SYSTOLE, "exec", "--node", b.name, "--service", "job", *arguments])


@pytest.mark.parametrize("script, status, state", [
    ("exit 0", 0, "left"), ("exit 7", 7, "dead"), ("kill -USR1 $$", -signal.SIGUSR1, "dead")])
def test_exec_propagates_the_exit_status(testbed: Testbed, script: str, status: int, state: str) -> None:
    a, b = start_nodes(testbed)
    job = start_exec_service(
        b, "--", "sh", "-c", f'read line; echo "$line" "$@"; {script}', "sh", "--json", "--", "[a,b]"
    )
    await_service(a, "b/job", "alive")
    watch = a.start_watch()
    job.write_line("hello")
    assert job.wait() == status
    assert (job.stdout_lines, job.stderr_lines) == (["hello --json -- [a,b]\n"], [])
    watch.await_state("b/job", state)


def test_exec_runs_nothing_that_it_cannot_register(testbed: Testbed) -> None:
    result = run_command(SYSTOLE, "exec", "--node", "b", "--service", "job", "--", "echo", "ran", check=False)
    assert (result.returncode, result.stdout) == (125, "") and "no node named" in result.stderr
    assert start_exec_service(testbed.create_node("b").start(), "--", "no-such-program").wait() == 127


def test_exec_forwards_signals_and_reports_a_stopped_child(testbed: Testbed) -> None:
    a, b = start_nodes(testbed)
    job = start_exec_service(
        b, "--", "sh", "-c", "trap 'echo hup' HUP; trap 'exit 0' TERM; echo $$; while :; do sleep 0.05; done"
    )
    await_service(a, "b/job", "alive")
    child_pid = int(wait_until(lambda: job.stdout_lines)[0])
    job.send_signal(signal.SIGHUP)
    wait_until(lambda: "hup\n" in job.stdout_lines)
    os.kill(child_pid, signal.SIGSTOP)
    a.await_state("b/job", "suspect")
    os.kill(child_pid, signal.SIGCONT)
    a.await_state("b/job", "alive")
    assert job.stop() == 0
    a.await_state("b/job", "left")


def test_a_service_survives_the_loss_of_its_wrapper_and_its_daemon(testbed: Testbed) -> None:
    a, b = start_nodes(testbed)
    job = start_exec_service(b, "--", "sh", "-c", "echo $$; exec sleep 60")
    child_pid = int(wait_until(lambda: job.stdout_lines)[0])
    try:
        await_service(a, "b/job", "alive")
        watch = a.start_watch()
        job.send_signal(signal.SIGKILL)
        wait_until(lambda: b.process.has_logged("lost its wrapper"))
        b.process.stop()
        b.start()
        watch.await_state("b/job", "alive")
        await_heartbeats(a, "b/job")
        assert not {"suspect", "dead", "left"} & set(watch.get_states("b/job"))
    finally:
        os.kill(child_pid, signal.SIGKILL)
    watch.await_state("b/job", "dead")


def test_a_reused_pid_is_not_the_service(testbed: Testbed) -> None:
    a, b = start_nodes(testbed)
    job = start_exec_service(b, "--", "sleep", "60")
    await_service(a, "b/job", "alive")
    b.process.stop()
    job.stop()
    # Simulate pid reuse: store the pid of this process, which has a different start time.
    with open(testbed.directory / "systole-ledger.b", "r+b") as state_file:
        state_file.seek(128 + 88)
        state_file.write(struct.pack("i", os.getpid()))
    b.start()
    a.await_state("b/job", "dead")


def test_exec_takes_progress_from_sd_notify(testbed: Testbed) -> None:
    a, b = start_nodes(testbed)
    job = start_exec_service(
        b,
        "--hang-limit",
        "600ms",
        "--",
        "sh",
        "-c",
        'echo "$WATCHDOG_USEC $((WATCHDOG_PID - $$))"\n' "while read message; do systemd-notify $message; done",
    )
    await_service(a, "b/job", "suspect")
    assert job.stdout_lines == ["600000 0\n"]
    watch = a.start_watch()
    job.write_line("WATCHDOG=1")
    wait_until(lambda: watch.get_states("b/job")[-2:] == ["alive", "suspect"])
    job.write_line("WATCHDOG_USEC=60000000")
    watch.await_state("b/job", "alive")
    job.write_line("WATCHDOG=trigger")
    watch.await_state("b/job", "suspect")


def test_exec_with_closed_stdin_accepts_notifications_from_a_descendant_of_another_user(
    privileged: None, testbed: Testbed
) -> None:
    a, b = start_nodes(testbed)
    notify_script = """import os, socket, time
with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
    for _ in range(3000):
        link.sendto(b"WATCHDOG=1", "\\0" + os.environ["NOTIFY_SOCKET"][1:])
        time.sleep(0.01)"""
    watch = a.start_watch()
    testbed.spawn(["sh", "-c", 'exec "$@" <&-', "sh", SYSTOLE, "exec", "--node", "b", "--service", "job",
                   "--hang-limit", "1s", "--", "runuser", "-u", "nobody", "--", sys.executable, "-c", notify_script])
    watch.await_state("b/job", "alive")
    time.sleep(1.5)
    assert "suspect" not in watch.get_states("b/job")


def test_the_interval_of_a_busy_service_shortens_and_ramps_back_without_suspicion(testbed: Testbed) -> None:
    b = testbed.create_node("b").start()
    service = start_service(b)
    a = testbed.create_node("a", extra_config=format_peer_table("b/db", b.address), interval="400ms").start()
    a.await_state("b/db", "alive")
    watch = a.start_watch()

    def get_interval() -> int:
        return json.loads(run_command(SYSTOLE, "peer", "list", "--node", "a", "--json").stdout)["peers"][0][
            "interval_ns"
        ]

    wait_until(lambda: get_interval() < 150e6)
    send_command(service, "deadlock")
    wait_until(lambda: get_interval() == 400e6)
    assert "suspect" not in watch.get_states("b/db")


def test_a_qualified_service_name_that_is_too_long_is_reported(testbed: Testbed) -> None:
    b = testbed.create_node("b").start()
    a = testbed.create_node("a", extra_config=format_peer_table("127.0.0.1", b.address, "services = true")).start()
    testbed.spawn([SYSTOLE, "exec", "--node", "b", "--service", "n" * 77, "--", "cat"])
    wait_until(lambda: a.process.has_logged("has more than 79 characters"))
    assert [peer["name"] for peer in a.get_status()["peers"]] == ["127.0.0.1"]
