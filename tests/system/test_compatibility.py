"""Compatibility of the current build with release 0.1.

The tests marked `release_build` run daemons of both versions together. Shared memory and the local sockets may
differ between releases, so each daemon is accessed only with the `systole` of its own build.

The examples of release 0.1 need no build of that release, so their tests always run.
"""

import csv
import json
import os
import signal
import sys

import pytest
from harness.environment import BUILD_DIRECTORY, SYSTOLE
from harness.processes import run_command, wait_until
from harness.release import SOURCE_DIRECTORY, build_release, extract_release, run_build_step
from harness.testbed import format_peer_table
from test_group import await_agreement, create_loopback_group, get_view, start_group

FINAL_AND_SUSPECT_STATES = {"suspect", "dead", "left"}


@pytest.fixture(scope="module")
def release_build():
    return build_release()


@pytest.fixture(params=["release-current", "current-release"])
def builds(request, release_build):
    """The two build directories, in each order."""
    directories = {"release": release_build, "current": BUILD_DIRECTORY}
    return [directories[version] for version in request.param.split("-")]


def start_node(testbed, build_directory, name, extra_config=""):
    node = testbed.create_node(name, extra_config=extra_config, interval="200ms")
    node.build_directory = build_directory
    return node.start()


def start_monitor_and_host(testbed, builds):
    """Starts node a from `builds[0]`, which watches node b from `builds[1]` and all its services."""
    host = start_node(testbed, builds[1], "b")
    monitor = start_node(testbed, builds[0], "a", format_peer_table("b", host.address, "services = true"))
    monitor.await_state("b", "alive")
    return monitor, host


def start_service(node, name, *options, script="read status; exit $status"):
    """Runs the shell `script` as service `name`. The default script exits with the status it reads from stdin."""
    return node.testbed.spawn(
        [node.cli_path, "exec", "--node", node.name, "--service", name, *options, "--", "sh", "-c", script]
    )


def await_peer(monitor, name, state, reason=None):
    """Waits until `monitor` has peer `name` in `state`, with `reason` if given. The peer need not exist yet."""
    def is_reached():
        return any((peer["name"], peer["state"]) == (name, state) and reason in (None, peer["reason"])
                   for peer in monitor.get_status()["peers"])
    wait_until(is_reached, f"{monitor.name} to report {name} as {state} with reason {reason}")


def await_heartbeats(monitor, name, heartbeat_count):
    expected_count = monitor.get_peer(name)["heartbeats"] + heartbeat_count
    wait_until(lambda: monitor.get_peer(name)["heartbeats"] >= expected_count, f"heartbeats from {name}")


def assert_all_packets_decoded(*nodes):
    for node in nodes:
        for reason in "malformed", "unknown_version", "bad_mac":
            assert node.get_counter(reason) == 0, f"{node.name} dropped packets as {reason}"


@pytest.mark.release_build
def test_heartbeats_crash_restart_and_goodbye(testbed, builds):
    monitor, host = start_monitor_and_host(testbed, builds)
    watch = monitor.start_watch()
    await_heartbeats(monitor, "b", 5)
    assert not FINAL_AND_SUSPECT_STATES & set(watch.get_states("b"))
    assert_all_packets_decoded(monitor, host)

    host.kill()
    await_peer(monitor, "b", "suspect", "timeout")
    host.start()
    wait_until(lambda: ("alive", "restarted") in [(event["to"], event["reason"]) for event in watch.get_records()])
    assert host.process.stop() == 0
    await_peer(monitor, "b", "left", "goodbye")


@pytest.mark.release_build
def test_service_offers_and_notices(testbed, builds):
    monitor, host = start_monitor_and_host(testbed, builds)
    for name, exit_status, state, reason in ("failing", 7, "dead", "exited"), ("closing", 0, "left", "goodbye"):
        service = start_service(host, name)
        await_peer(monitor, f"b/{name}", "alive")
        service.write_line(str(exit_status))
        await_peer(monitor, f"b/{name}", state, reason)
        assert service.wait() == exit_status

    start_service(host, "failing")
    await_peer(monitor, "b/failing", "alive")
    start_service(host, "hanging", "--hang-limit", "500ms")
    await_peer(monitor, "b/hanging", "suspect", "hung")
    assert_all_packets_decoded(monitor, host)

    assert host.process.stop() == 0
    for name in "b", "b/failing":
        await_peer(monitor, name, "unknown", "grace")


@pytest.mark.release_build
def test_enrolment(testbed, builds):
    monitor = start_node(testbed, builds[0], "a", "[discovery]\naccept = 1\n")
    host = start_node(testbed, builds[1], "b", f'[discovery]\nenrol_with = ["{monitor.address}"]\n')
    await_peer(monitor, "b", "alive")
    [peer] = json.loads(run_command(monitor.cli_path, "peer", "list", "--json", "--node", "a").stdout)["peers"]
    assert (peer["origin"], peer["address"]) == ("enrolled", host.address)
    assert_all_packets_decoded(monitor, host)


@pytest.mark.release_build
@pytest.mark.parametrize("minority_index", [0, 2], ids=["connecting", "accepting"])
def test_a_mixed_group_agrees_on_views(testbed, builds, minority_index):
    """One member runs `builds[1]`. The first member opens both of its links, and the last accepts both."""
    db = testbed.create_node("db")
    members = create_loopback_group(testbed, db)
    for index, member in enumerate(members):
        member.build_directory = builds[1] if index == minority_index else builds[0]
    start_group(members, db)
    db.kill()
    first_epoch = await_agreement(members, ["db"])["epoch"]

    # Without b, a quorum needs one member of each version.
    a, b, c = members
    b.kill()
    assert await_agreement([a, c], ["b", "db"])["epoch"] > first_epoch
    db.start()
    await_agreement([a, c], ["b"])
    b.start()
    await_agreement(members, [])


@pytest.mark.release_build
def test_replacing_the_daemons_keeps_the_group_state(testbed, builds):
    db = testbed.create_node("db")
    members = create_loopback_group(testbed, db)
    for member in members:
        member.build_directory = builds[0]
    start_group(members, db)
    db.kill()
    stored_epoch = await_agreement(members, ["db"])["epoch"]
    for member in members:
        assert member.process.stop() == 0
        member.build_directory = builds[1]

    # A single member has no quorum, so its view can come only from its state file.
    recovered_view = get_view(members[0].start())
    assert recovered_view["stale"] and recovered_view["epoch"] >= stored_epoch and "db" in recovered_view["failed"]
    for member in members[1:]:
        member.start()
    await_agreement(members, ["db"])
    assert all(get_view(member)["voting"] for member in members)
    db.start()
    assert await_agreement(members, [])["epoch"] > stored_epoch


@pytest.mark.release_build
def test_replacing_the_daemon_keeps_its_services(testbed, builds):
    monitor, host = start_monitor_and_host(testbed, [builds[0], builds[0]])
    wrapper = start_service(host, "db", script="echo $$; exec sleep 600 >/dev/null 2>&1")
    service_pid = int(wait_until(lambda: wrapper.stdout_lines)[0])
    try:
        await_peer(monitor, "b/db", "alive")
        watch = monitor.start_watch()
        # Without its wrapper the service does not register again, so only the service state file identifies it.
        wrapper.stop(signal.SIGKILL)
        wait_until(lambda: host.process.has_logged("wrapper"))
        assert host.process.stop() == 0
        await_peer(monitor, "b/db", "unknown", "grace")

        host.build_directory = builds[1]
        host.start()
        for name in "b", "b/db":
            await_peer(monitor, name, "alive")
            await_heartbeats(monitor, name, 3)
            assert not FINAL_AND_SUSPECT_STATES & set(watch.get_states(name))
        assert "restarted" not in [event["reason"] for event in watch.get_records() if event["peer"] == "b/db"]
    finally:
        os.kill(service_pid, signal.SIGKILL)
    await_peer(monitor, "b/db", "dead", "exited")


@pytest.mark.release_build
def test_both_versions_replay_a_recording_to_the_same_result(testbed, builds):
    monitor, host = start_monitor_and_host(testbed, builds)
    recorder = testbed.spawn([monitor.cli_path, "record", "b", "--node", "a"])
    wait_until(lambda: len(recorder.stdout_lines) > 5)
    host.process.send_signal(signal.SIGSTOP)
    await_peer(monitor, "b", "suspect")
    host.process.send_signal(signal.SIGCONT)
    line_count = len(recorder.stdout_lines)
    wait_until(lambda: len(recorder.stdout_lines) > line_count + 3)
    assert recorder.stop(signal.SIGINT) == 0

    trace = "".join(recorder.stdout_lines)
    recorder_report, other_report = (
        json.loads(run_command(cli_path, "replay", "-", "--json", "--detector=fixed:timeout=500ms", input=trace).stdout)
        for cli_path in (monitor.cli_path, host.cli_path)
    )
    assert other_report["heartbeats"] == len(list(csv.DictReader(recorder.stdout_lines)))
    assert other_report["mistakes"] >= 1
    for field in "heartbeats", "ignored", "lost", "missed", "interval_ns", "mistakes", "mistake_duration_ns":
        assert other_report[field] == recorder_report[field], field


@pytest.fixture(scope="module")
def release_examples(tmp_path_factory):
    """The directory with the unchanged example sources of release 0.1."""
    output_directory = tmp_path_factory.mktemp("release")
    extract_release(output_directory, "client/examples")
    return output_directory / "client/examples"


def compile_example(source_path, link_library=True):
    """Compiles `source_path` against the current headers and library. Returns the path of the executable."""
    compiler = ["cc", "-std=c11"] if source_path.suffix == ".c" else ["c++", "-std=c++20"]
    library_directory = (BUILD_DIRECTORY / "client").resolve()
    link_options = [f"{library_directory}/libsystole.so.0", f"-Wl,-rpath,{library_directory}"] if link_library else []
    executable_path = source_path.with_suffix("")
    run_build_step(*compiler, "-Wall", "-Werror", "-I", SOURCE_DIRECTORY / "client/include", source_path,
                   "-o", executable_path, *link_options)
    return executable_path


def test_release_example_reader(testbed, release_examples):
    executable_path = compile_example(release_examples / "reader.c")
    _, b = testbed.start_pair(interval="200ms")
    reader = testbed.spawn([executable_path, "a", "b"])
    assert wait_until(lambda: reader.stdout_lines)[0].startswith(("b is alive at level ", "b is late at level "))
    b.kill()
    wait_until(lambda: reader.stdout_lines[-2:] == ["b is late (overdue)\n", "b is suspect (timeout)\n"])
    b.start()
    wait_until(lambda: "b is alive (restarted)\n" in reader.stdout_lines)


def test_release_example_dispatcher(testbed, release_examples):
    executable_path = compile_example(release_examples / "dispatcher.cpp")
    a, b = testbed.start_pair(interval="200ms")
    dispatcher = testbed.spawn([executable_path, "a"])
    assert wait_until(lambda: dispatcher.stdout_lines)[0] == "dispatching\n"
    run_command(SYSTOLE, "peer", "add", "a/dispatcher", a.address, "--node", "b")
    await_peer(b, "a/dispatcher", "alive")

    b.kill()
    crossings = ["stop sending work to b\n", "resend the jobs of b\n", "release the resources of b\n"]
    wait_until(lambda: dispatcher.stdout_lines[-3:] == crossings)
    b.start()
    recoveries = ["set up again b\n", "expect duplicate results from b\n", "send work again to b\n"]
    wait_until(lambda: dispatcher.stdout_lines[-3:] == recoveries)


def test_release_example_failover(testbed, release_examples):
    executable_path = compile_example(release_examples / "failover.cpp")
    db1, db2 = testbed.create_node("db1"), testbed.create_node("db2")
    members = create_loopback_group(testbed, db1, db2)
    start_group(members, db1, db2)
    storage_path = testbed.directory / "storage"
    failover = testbed.spawn([executable_path, "a", storage_path, "db1", "db2"])
    wait_until(lambda: any(line.endswith(": the primary is db1\n") for line in list(failover.stdout_lines)))
    db1.kill()
    epoch = await_agreement(members, ["db1"])["epoch"]
    wait_until(lambda: f"epoch {epoch}: the primary is db2\n" in failover.stdout_lines)
    assert storage_path.read_text().split()[1] == "db2"


def test_release_example_embedded(release_examples):
    executable_path = compile_example(release_examples / "embedded.cpp", link_library=False)
    assert run_command(executable_path).stdout.splitlines() == [
        "busy: trusted, with a timeout of 290 ms",
        "idle: trusted, with a timeout of 1529 ms",
        "crashed: suspect, with a timeout of 1529 ms",
    ]


def test_release_example_watcher(testbed, release_examples):
    _, b = testbed.start_pair(interval="200ms")
    watcher = testbed.spawn([sys.executable, release_examples / "watcher.py", "a"])
    assert wait_until(lambda: watcher.stdout_lines)[0].startswith(("b is alive at level ", "b is late at level "))
    b.kill()
    wait_until(lambda: {"b crossed 5\n", "b is suspect (timeout)\n"} <= set(watcher.stdout_lines))
    b.start()
    wait_until(lambda: {"b recovered 5\n", "b is alive (restarted)\n"} <= set(watcher.stdout_lines))
