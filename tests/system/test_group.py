"""Groups of real daemons: on loopback, and in network namespaces for partitions."""

import fcntl
import json
import shutil
import signal
import socket
import time
import tomllib
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness.environment import BUILD_DIRECTORY, SYSTOLE, SYSTOLED
from harness.network import Host
from harness.processes import Command, Json, run_command, wait_until
from harness.testbed import Node, Testbed, format_peer_table


def get_view(node: Node) -> Json:
    report: Json = json.loads(run_command(node.cli_path, "view", "--json", "--node", node.name).stdout)
    return report


def await_agreement(nodes: Iterable[Node], failed: list[str]) -> Json:
    """Waits until all `nodes` have the same current view and leader, with the failed set `failed`."""
    def get_common_view() -> Json:
        first, *others = ({key: view[key] for key in ("epoch", "leader", "stale", "failed")}
                          for view in map(get_view, nodes))
        is_agreed = not first["stale"] and first["failed"] == failed and all(view == first for view in others)
        return first if is_agreed else {}
    return wait_until(get_common_view, f"agreement on {failed}")


def assert_always(condition: Callable[[], bool], duration: float = 1.5) -> None:
    """Asserts `condition` for `duration` seconds. The default exceeds both the lease and the round timeout."""
    deadline = time.monotonic() + duration
    while time.monotonic() < deadline:
        assert condition()
        time.sleep(0.05)


def kill_nodes(*nodes: Node) -> None:
    for node in nodes:
        node.process.send_signal(signal.SIGKILL)


def set_running(node: Node, running: bool) -> list[str]:
    """Starts or kills `node`, and returns the expected failed set."""
    if running:
        node.start()
        return []
    node.kill()
    return [node.name]


def format_group_table(name: str, members: dict[str, str]) -> str:
    entries = ", ".join(f'{member} = "{address}"' for member, address in members.items())
    return f'[group]\nmembers = {{ {entries} }}\nstate_dir = "state-{name}"\n'


def start_group(monitors: list[Node], *peers: Node) -> None:
    for node in *peers, *monitors:
        node.start()
    for monitor in monitors:
        others = {node.name for node in (*peers, *monitors) if node is not monitor}
        wait_until(lambda: others == {peer["name"] for peer in monitor.get_status()["peers"]
                                      if peer["state"] == "alive"})
    await_agreement(monitors, [])


def find_free_tcp_addresses(names: str) -> dict[str, str]:
    probes = {name: socket.create_server(("127.0.0.1", 0)) for name in names}
    addresses = {name: f"127.0.0.1:{probe.getsockname()[1]}" for name, probe in probes.items()}
    for probe in probes.values():
        probe.close()
    return addresses


def create_loopback_group(testbed: Testbed, *peers: Node) -> list[Node]:
    members = find_free_tcp_addresses("abc")
    watched = "".join(format_peer_table(node.name, node.address) for node in peers)
    return [
        testbed.create_node(name, extra_config=watched + format_group_table(name, members), interval="100ms")
        for name in members
    ]


@pytest.fixture
def group_of_three(testbed: Testbed) -> list[Node]:
    """Returns the running monitors a, b and c, followed by the peer db that they watch."""
    db = testbed.create_node("db")
    monitors = create_loopback_group(testbed, db)
    start_group(monitors, db)
    return [*monitors, db]


def start_bridged_group(testbed: Testbed, names: str) -> tuple[list[Node], Node]:
    """Starts the monitors and db, each in a namespace on one bridge. Monitors listen on the wildcard address."""
    switch = testbed.create_host()
    switch.run("ip link add br0 up type bridge")

    def attach_host(number: int) -> Host:
        host = testbed.create_host()
        testbed.connect_hosts(host, switch, f"port{number}")
        switch.run(f"ip link set port{number} master br0")
        host.run(f"ip address add 198.18.0.{number}/24 dev port{number}")
        return host

    members = {name: f"198.18.0.{number}" for number, name in enumerate(names, 1)}
    db = testbed.create_node("db", "198.18.0.100:7380", host=attach_host(100))
    monitors = [
        testbed.create_node(
            name,
            "0.0.0.0:7380",
            format_peer_table("db", db.address) + format_group_table(name, members),
            host=attach_host(number),
            interval="100ms",
        )
        for number, name in enumerate(names, 1)
    ]
    start_group(monitors, db)
    return monitors, db


def drop_packets_from(node: Node, source: str) -> None:
    node.host.run("nft add table ip cut")
    node.host.run("nft add chain ip cut input { type filter hook input priority 0 ; }")
    node.host.run(f"nft add rule ip cut input ip saddr {source} drop")


def test_one_monitor_partitioned_from_a_peer_does_not_fail_it(privileged: None, testbed: Testbed) -> None:
    (a, b, c), _ = start_bridged_group(testbed, "abc")
    drop_packets_from(a, "198.18.0.100")
    wait_until(lambda: b.get_peer("db")["group"] == {"suspected": True, "monitors": 1, "failed": False})
    wait_until(lambda: get_view(c)["suspected"] == [{"name": "db", "monitors": 1}])
    assert_always(lambda: all("db" not in get_view(node)["failed"] for node in (a, b, c)))

    drop_packets_from(b, "198.18.0.100")
    await_agreement([a, b, c], ["db"])
    a.host.run("nft delete table ip cut")
    await_agreement([a, b, c], [])


def test_the_leader_and_a_peer_crash_simultaneously(privileged: None, testbed: Testbed) -> None:
    monitors, db = start_bridged_group(testbed, "abcde")
    before = await_agreement(monitors, [])
    leader = next(node for node in monitors if node.name == before["leader"])
    kill_nodes(leader, db)
    after = await_agreement([node for node in monitors if node is not leader], sorted([leader.name, "db"]))
    assert after["epoch"] > before["epoch"] and after["leader"] != leader.name

    leader.start()
    assert await_agreement(monitors, ["db"])["leader"] != leader.name


def test_a_minority_decides_nothing(privileged: None, testbed: Testbed) -> None:
    (a, b, c, d, e), db = start_bridged_group(testbed, "abcde")
    for node in a, b:  # a and b receive only from each other; the others still receive from both
        drop_packets_from(node, "198.18.0.3-198.18.0.100")
    wait_until(
        lambda: all(get_view(node)["stale"] and node.get_peer("db")["group"]["monitors"] == 2 for node in (a, b))
    )
    wait_until(lambda: "missing c, d, e" in get_view(a)["advice"])
    before = get_view(a)["epoch"]
    db.kill()
    wait_until(lambda: "db" in get_view(c)["failed"])
    assert_always(lambda: all((get_view(node)["epoch"], get_view(node)["stale"]) == (before, True) for node in (a, b)))
    assert get_view(a)["failed"] == []

    for node in a, b:
        node.host.run("nft delete table ip cut")
    await_agreement([a, b, c, d, e], ["db"])


def test_killing_all_members_never_decreases_the_epoch(privileged: None, testbed: Testbed) -> None:
    monitors, db = start_bridged_group(testbed, "abc")
    for running in False, True, False:
        failed = set_running(db, running)
        epoch = await_agreement(monitors, failed)["epoch"]
        kill_nodes(*monitors)
        isolated_view = get_view(monitors[0].start())
        assert (
            isolated_view["stale"]
            and isolated_view["epoch"] >= epoch
            and ("db" in isolated_view["failed"]) == bool(failed)
        )
        for node in monitors[1:]:
            assert get_view(node.start())["epoch"] >= epoch
        assert await_agreement(monitors, failed)["epoch"] >= epoch


def test_a_member_that_is_absent_after_a_full_restart_is_failed(group_of_three: list[Node]) -> None:
    a, b, c, _ = group_of_three
    kill_nodes(a, b, c)
    await_agreement([a.start(), b.start()], ["c"])
    await_agreement([a, b, c.start()], [])


def test_a_goodbye_is_not_a_failure_and_transfers_leadership(group_of_three: list[Node]) -> None:
    *monitors, db = group_of_three
    leader_name = await_agreement(monitors, [])["leader"]
    followers = [node for node in monitors if node.name != leader_name]
    assert all(node.process.stop() == 0 for node in group_of_three if node not in followers)
    wait_until(lambda: await_agreement(followers, [])["leader"] != leader_name)
    assert_always(lambda: get_view(followers[0])["failed"] == [])


def test_watch_reports_view_changes_and_a_stopped_daemon(group_of_three: list[Node]) -> None:
    a, b, c, db = group_of_three
    watch = a.start_watch()
    db.kill()
    epoch = await_agreement([a, b, c], ["db"])["epoch"]
    wait_until(lambda: "failed" in watch.get_states("db"))
    assert [event["epoch"] for event in watch.get_records() if event["to"] == "failed"] == [epoch]
    assert "failed   db (suspected by" in run_command(SYSTOLE, "view", "--node", "a").stdout
    assert "group: failed, suspected by" in run_command(SYSTOLE, "status", "--node", "a").stdout

    a.process.send_signal(signal.SIGSTOP)
    watch.await_state("a", "stale")
    assert get_view(a)["stale"]
    a.kill()
    db.start()
    a.start()
    wait_until(lambda: "trusted" in watch.get_states("db") and "current" in watch.get_states("a"))


@pytest.mark.parametrize("state_fault", ["lost", "damaged"])
def test_a_member_without_its_state_votes_once_readmitted(
    testbed: Testbed, group_of_three: list[Node], state_fault: str
) -> None:
    a, b, c, db = group_of_three
    state_directory = testbed.directory / "state-c"
    c.kill()
    if state_fault == "lost":
        shutil.rmtree(state_directory)
    else:
        stored = bytearray((state_directory / "group.state").read_bytes())
        stored[len(stored) // 2] ^= 1
        (state_directory / "group.state").write_bytes(stored)
    c.start()
    wait_until(
        lambda: all(
            expected_text in get_view(c)["advice"]
            for expected_text in (f" {state_fault} ", f"systole readmit {state_directory}")
        )
    )
    wait_until(lambda: c.process.has_logged("systole readmit"))
    await_agreement([a, b], [])

    kill_nodes(b, db)
    wait_until(lambda: get_view(a)["stale"])
    assert_always(lambda: get_view(a)["failed"] == [] and not get_view(c)["voting"], 0.5)
    run_command(SYSTOLE, "readmit", state_directory)
    await_agreement([a, b.start(), c], ["db"])
    b.kill()
    await_agreement([a, c], ["b", "db"])


def test_a_lost_majority_is_refounded_above_the_old_epochs(testbed: Testbed, group_of_three: list[Node]) -> None:
    a, b, c, _ = group_of_three
    kill_nodes(b, c)
    for node in b, c:
        node.process.wait()
        shutil.rmtree(testbed.directory / f"state-{node.name}")
        node.start()
    wait_until(lambda: get_view(a)["stale"] and "awaits readmission" in get_view(a)["advice"])
    run_command(SYSTOLE, "readmit", testbed.directory / "state-a", "--refound-above", "1000")
    assert await_agreement([a, b, c], [])["epoch"] > 1000


def test_a_wrong_key_or_member_list_prevents_bootstrap(testbed: Testbed) -> None:
    a, b, c = create_loopback_group(testbed)
    run_command(SYSTOLE, "keygen", testbed.directory / "other.key")
    b.config_path.write_text(b.config_path.read_text().replace("cluster.key", "other.key"))
    c.config_path.write_text(
        c.config_path.read_text().replace(" }", f', a2 = "{find_free_tcp_addresses("x")["x"]}" }}')
    )
    for node in a, b, c:
        node.start()
    wait_until(lambda: "missing b, c (it has another member list)" in get_view(a)["advice"])
    wait_until(lambda: a.process.has_logged("same key"))
    assert [get_view(node)["epoch"] for node in (a, b, c)] == [0, 0, 0]


def test_idle_connections_do_not_prevent_a_member_from_joining(testbed: Testbed) -> None:
    a, b, c = create_loopback_group(testbed)
    host, port = tomllib.loads(c.config_path.read_text())["group"]["members"]["c"].split(":")
    c.start()
    with ExitStack() as idle_connections:
        for _ in range(100):  # exceeds the connection limit; each gets a hello, while a rejected one would get EOF
            assert idle_connections.enter_context(socket.create_connection((host, int(port)), timeout=30)).recv(1)
        await_agreement([a.start(), b.start(), c], [])


def test_a_full_disk_suspends_one_member_until_space_is_freed(privileged: None, testbed: Testbed) -> None:
    db = testbed.create_node("db")
    a, b, c = create_loopback_group(testbed, db)
    state_directory = testbed.directory / "state-a"
    state_directory.mkdir()
    run_command("mount", "-t", "tmpfs", "-o", "size=8k", "tmpfs", state_directory)
    try:
        (state_directory / "filler").write_bytes(bytes(4096))
        start_group([a, b, c], db)
        for running in [False, True] * 15:
            failed = set_running(db, running)
            await_agreement([b, c], failed)
            if "No space" in get_view(a)["advice"]:
                break
        wait_until(lambda: get_view(a)["stale"])
        assert a.get_status()["engine"] == "running"
        (state_directory / "filler").unlink()
        await_agreement([a, b, c], failed)
    finally:
        run_command("umount", "--lazy", state_directory)


def test_a_missing_group_and_a_shared_state_directory_are_reported(
    testbed: Testbed, group_of_three: list[Node]
) -> None:
    assert "has no [group]" in run_command(SYSTOLE, "view", "--node", "db", check=False).stderr
    duplicate_node = testbed.create_node("x", extra_config=format_group_table("a", find_free_tcp_addresses("xyz")))
    assert "another daemon uses" in run_command(SYSTOLED, "--config", duplicate_node.config_path, check=False).stderr


def test_the_failover_example_is_fenced_and_ignores_stale_views(testbed: Testbed) -> None:
    db1, db2 = testbed.create_node("db1"), testbed.create_node("db2")
    a, b, c = create_loopback_group(testbed, db1, db2)
    start_group([a, b, c], db1, db2)
    storage = testbed.directory / "storage"
    storage.touch()
    active_client, stalled_client = (
        testbed.spawn([BUILD_DIRECTORY / "client/failover", name, storage, "db1", "db2"]) for name in "ab"
    )
    wait_until(
        lambda: active_client.stdout_lines
        and stalled_client.stdout_lines
        and storage.read_text().split()[1:] == ["db1"]
    )

    with storage.open() as locked_file:  # one client reads that db1 has failed, and stalls before it can write
        fcntl.flock(locked_file, fcntl.LOCK_EX)
        db1.kill()
        old_epoch = await_agreement([a, b, c], ["db1"])["epoch"]
        wait_until(lambda: "-> FLOCK" in "".join(line for line in Path("/proc/locks").read_text().splitlines()
                                                 if f" {stalled_client.popen.pid} " in line))
        stalled_client.send_signal(signal.SIGSTOP)
        wait_until(lambda: ") T " in Path(f"/proc/{stalled_client.popen.pid}/stat").read_text())
    wait_until(lambda: storage.read_text().split()[1] == "db2")
    db1.start()
    db2.kill()
    new_epoch = await_agreement([a, b, c], ["db2"])["epoch"]
    wait_until(lambda: storage.read_text().split() == [str(new_epoch), "db1"])
    stalled_client.send_signal(signal.SIGCONT)
    wait_until(lambda: f"epoch {old_epoch} refused: the storage is at {new_epoch}\n" in stalled_client.stdout_lines)

    kill_nodes(b, c, db1)
    wait_until(lambda: "is stale" in active_client.stdout_lines[-1])
    assert storage.read_text().split() == [str(new_epoch), "db1"]


def test_half_of_a_swarm_fails_in_few_epochs(testbed: Testbed) -> None:
    peer_count = 2000
    command: Command = [SYSTOLE, "swarm", "--config", testbed.create_node("s").config_path, "--peers", str(peer_count)]
    peers = run_command(*command, "--print-peers").stdout
    swarm = testbed.spawn(command)
    members = find_free_tcp_addresses("abc")
    monitors = [
        testbed.create_node(name, extra_config=peers + format_group_table(name, members), interval="250ms").start()
        for name in members
    ]
    wait_until(lambda: all(peer["state"] == "alive" for node in monitors for peer in node.get_status()["peers"]))
    before = await_agreement(monitors, [])["epoch"]

    swarm.write_line(f"kill 0-{peer_count // 2 - 1}")
    assert (
        await_agreement(monitors, sorted(f"s-{index}" for index in range(peer_count // 2)))["epoch"]
        < before + peer_count // 20
    )
    swarm.write_line("restart all")
    await_agreement(monitors, [])
