"""Changes to a running node: peers, reloads, keys, host names and enrolment."""

import errno
import json
import signal
import threading
import time
import urllib.request
from pathlib import Path

from harness.environment import SYSTOLE, SYSTOLED
from harness.network import find_free_address
from harness.processes import Json, run_as_user, run_command, wait_until
from harness.testbed import Node, Testbed, format_peer_table

import systole


def list_peers(node: Node) -> dict[str, Json]:
    report = json.loads(run_command(SYSTOLE, "peer", "list", "--json", "--node", node.name).stdout)
    return {peer["name"]: peer for peer in report["peers"]}


def get_command_error(*arguments: str | Path) -> str:
    result = run_command(SYSTOLE, "--node", "a", *arguments, check=False)
    assert result.returncode == 1
    return result.stderr


def edit_config(node: Node, old: str, new: str) -> None:
    assert old in node.config_path.read_text()
    node.config_path.write_text(node.config_path.read_text().replace(old, new))


def reload_nodes(*nodes: Node) -> None:
    for node in nodes:
        run_command(SYSTOLE, "reload", "--node", node.name)


def test_a_reload_keeps_added_peers_and_restores_removed_peers(testbed: Testbed) -> None:
    a, b = testbed.start_pair()
    c = testbed.create_node("c").start()
    run_command(SYSTOLE, "peer", "add", "c", c.address, "--node", "a", "--interval", "80ms")
    a.await_state("c", "alive")
    assert list_peers(a)["c"] == {"name": "c", "address": c.address, "protocol": "native", "interval_ns": 80e6,
                                  "origin": "added"}
    assert "already a peer" in get_command_error("peer", "add", "c", c.address)
    assert "not an IP address" in get_command_error("peer", "add", "d", "127.0.0.300")
    assert "unknown detector" in get_command_error("peer", "add", "d", c.address, "--detector", "magic")
    assert "no peer named" in get_command_error("peer", "remove", "d")

    run_command(SYSTOLE, "peer", "remove", "b", "--node", "a")
    assert list(list_peers(a)) == ["c"]

    def has_stopped_sending() -> bool:
        before = b.get_counter("sent")
        time.sleep(0.2)
        return b.get_counter("sent") == before

    wait_until(has_stopped_sending)
    reload_nodes(a)
    assert sorted(list_peers(a)) == ["b", "c"]
    a.kill()
    assert list(list_peers(a.start())) == ["b"]


def test_a_peer_list_is_added_atomically_or_its_invalid_line_is_reported(testbed: Testbed) -> None:
    a = testbed.create_node("a", top_level_config='key_file = "cluster.key"\ncapacity = 2').start()
    peer_list = testbed.directory / "hosts.csv"
    peer_list.write_text("x,127.0.0.1:9\ny,127.0.0.999\n")
    assert "hosts.csv:2:" in get_command_error("peer", "add", "--file", peer_list) and not list_peers(a)
    peer_list.write_text("x,127.0.0.1:9\ny,127.0.0.1:9\n")
    run_command(SYSTOLE, "peer", "add", "--file", peer_list)
    assert "raise `capacity`" in get_command_error("peer", "add", "z", "127.0.0.1:9")
    a.config_path.write_text(a.config_path.read_text() + format_peer_table("z", "127.0.0.1:9"))
    assert "capacity for 2 peers and would need 3" in get_command_error("reload") and list(list_peers(a)) == ["x", "y"]


def test_a_reload_is_atomic_and_does_not_affect_unchanged_peers(testbed: Testbed) -> None:
    a, b = testbed.start_pair(interval="200ms")
    c = testbed.create_node("c").start()
    watch, handle = a.start_watch(), systole.Node("a").peer("b")
    valid_config = a.config_path.read_text() + format_peer_table("c", c.address)

    a.config_path.write_text(valid_config + format_peer_table("d", "nonsense:port"))
    assert "a.toml:" in run_command(SYSTOLED, "--check", "--config", a.config_path, check=False).stderr
    a.process.send_signal(signal.SIGHUP)
    wait_until(lambda: a.process.has_logged("the old configuration stays"))
    a.config_path.write_text(valid_config.replace(a.address, find_free_address()))
    assert "`io` has changed" in get_command_error("reload")
    assert list(list_peers(a)) == ["b"]

    a.config_path.write_text(valid_config)
    assert "2 peer(s)" in run_command(SYSTOLED, "--check", "--config", a.config_path).stdout
    a.process.send_signal(signal.SIGHUP)
    watch.await_state("c", "alive")
    edit_config(a, '"200ms"', '"300ms"')
    edit_config(a, format_peer_table("c", c.address), "")
    reload_nodes(a)
    wait_until(lambda: list_peers(a)["b"]["interval_ns"] == 300e6)
    assert list(list_peers(a)) == ["b"] and handle.read().heartbeats > 0
    assert set(watch.get_states("b")) <= {"late", "alive"} and a.process.has_logged(
        "0 peer(s) added, 1 changed, 1 removed"
    )


def test_only_authorized_users_can_change_peers(privileged: None, testbed: Testbed) -> None:
    a = testbed.create_node("a", extra_config='[control]\nusers = ["1001"]').start()

    def try_add_peer(user: int, name: str) -> int:
        return run_as_user(user, 0, lambda: systole.Node("a").add_peer(name, "127.0.0.1:9"))

    assert (try_add_peer(1001, "x"), try_add_peer(1002, "y")) == (0, errno.EACCES)
    edit_config(a, "1001", "1002")
    reload_nodes(a)
    assert (try_add_peer(1001, "z"), try_add_peer(1002, "y")) == (errno.EACCES, 0)


def test_peer_churn_reloads_key_rotation_and_scrapes_cause_no_suspicion(testbed: Testbed) -> None:
    metrics_address = find_free_address()
    a, swarm = testbed.start_fleet(5000, f'[metrics]\nlisten = "{metrics_address}"', interval="500ms")
    b = testbed.create_node("b", extra_config=format_peer_table("a", a.address), interval="500ms").start()
    b.await_state("a", "alive")
    watches = a.start_watch(), b.start_watch()
    finished = threading.Event()
    change_count = [0]

    def add_and_remove_peers() -> None:
        with systole.Node("a") as node:
            while not finished.is_set():
                node.add_peer(f"x{change_count[0]}", b.address)
                node.remove_peer(f"x{change_count[0]}")
                change_count[0] += 1

    churn_thread = threading.Thread(target=add_and_remove_peers)
    churn_thread.start()
    try:
        key = testbed.directory / "cluster.key"
        for step in "--add", "--promote", "--retire":
            run_command(SYSTOLE, "keygen", key, step)
            reload_nodes(a, b)
            before = len(swarm.stdout_lines)
            swarm.write_line("reload")
            wait_until(lambda: len(swarm.stdout_lines) > before)
            assert b"systole_" in urllib.request.urlopen(f"http://{metrics_address}/metrics").read()
        wait_until(lambda: change_count[0] > 20_000 or not churn_thread.is_alive(), timeout=90)
    finally:
        finished.set()
        churn_thread.join()
    assert change_count[0] > 20_000
    assert not [event for watch in watches for event in watch.get_records() if event["to"] == "suspect"]

    # Only the new key remains, so a restarted node must authenticate with it.
    b.kill()
    b.start().await_state("a", "alive")
    key.unlink()
    run_command(SYSTOLE, "keygen", key)
    assert "no longer has the key in use" in get_command_error("reload")


def test_dns_changes_are_applied_and_dns_failures_cause_no_suspicion(privileged: None, testbed: Testbed) -> None:
    host = testbed.create_host()
    hosts_file = testbed.directory / "hosts"
    hosts_file.write_text("")
    (testbed.directory / "nsswitch").write_text("hosts: files\n")
    host.command_prefix += ["sh", "-c", f'mount --bind {hosts_file} /etc/hosts && '
                            f'mount --bind {testbed.directory}/nsswitch /etc/nsswitch.conf && exec "$@"', "sh"]
    b = testbed.create_node("b", "127.0.0.2:7380", host=host).start()
    a = testbed.create_node(
        "a", "127.0.0.1:7380", format_peer_table("b", "b.test"), host=host, interval="200ms"
    ).start()
    wait_until(lambda: a.process.has_logged("cannot resolve b.test"))
    time.sleep(1.5)
    assert (a.get_peer("b")["state"], list_peers(a)["b"]["address"]) == ("unknown", "unresolved")

    for address in "127.0.0.2", "127.0.0.3":
        b.kill()
        testbed.create_node("b", f"{address}:7380", host=host)
        b.start()
        hosts_file.write_text(f"{address} b.test\n")
        reload_nodes(a)
        wait_until(lambda: list_peers(a)["b"]["address"] == f"{address}:7380")
        a.await_state("b", "alive")
    hosts_file.write_text("")
    reload_nodes(a)
    wait_until(lambda: sum("cannot resolve" in line for line in a.process.stderr_lines) == 2)
    assert list_peers(a)["b"]["address"] == "127.0.0.3:7380"


def test_an_address_range_needs_no_peer_names(privileged: None, testbed: Testbed) -> None:
    host = testbed.create_host()
    testbed.create_node("b", "127.0.0.2:7380", host=host).start()
    a = testbed.create_node("a", "127.0.0.9:7380", '[[fleet]]\nrange = "127.0.0.0/30"', host=host).start()
    run_command(SYSTOLE, "peer", "add", "b", "127.0.0.2", "--node", "a")
    a.await_state("127.0.0.1", "suspect")
    a.await_state("127.0.0.2", "alive")
    a.await_state("b", "alive")


def test_a_service_removed_from_the_configuration_is_kept_if_its_node_offers_it(testbed: Testbed) -> None:
    b = testbed.create_node("b").start()
    with systole.Service("db", node="b"):
        a = testbed.create_node(
            "a",
            extra_config=format_peer_table("b", b.address, "services = true") + format_peer_table("b/db", b.address),
            interval="200ms",
        )
        a.start().await_state("b/db", "alive")
        handle = systole.Node("a").peer("b/db")
        edit_config(a, format_peer_table("b/db", b.address), "")
        reload_nodes(a)
        assert list_peers(a)["b/db"]["origin"] == "offered" and handle.read().heartbeats > 0


def test_hosts_enrol_up_to_the_limit_and_expire_after_forget_after(testbed: Testbed) -> None:
    a = testbed.create_node(
        "a", extra_config='services = true\n[discovery]\naccept = 1\nforget_after = "1s"', interval="200ms"
    ).start()
    discovery_config = f'[discovery]\nenrol_with = ["localhost:{a.address.split(":")[1]}"]'
    b = testbed.create_node("b", extra_config=discovery_config).start()
    with systole.Service("db", node="b"):
        wait_until(lambda: [peer["origin"] for peer in list_peers(a).values()] == ["enrolled", "offered"])
        a.await_state("b/db", "alive")
    wait_until(lambda: list(list_peers(a)) == ["b"])

    testbed.create_node("c", extra_config=discovery_config).start()
    wait_until(lambda: a.process.has_logged("c cannot enrol"))
    b.kill()
    wait_until(lambda: list(list_peers(a)) == ["c"])
    a.await_state("c", "alive")
