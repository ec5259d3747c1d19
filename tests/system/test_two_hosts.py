"""The README's two hosts, in network namespaces joined by a veth."""

import signal
import time

import pytest
from harness.environment import SYSTOLE
from harness.processes import run_command, wait_until
from harness.testbed import Node, Testbed, format_peer_table

AF_XDP = 'driver = "dpdk"\n[io.dpdk]\ndevice = "net_af_xdp0,iface=eth0"\nprefix_length = 24'

NodePair = tuple[Node, Node]


@pytest.fixture(params=["uring", "af_xdp"])
def hosts(privileged: None, testbed: Testbed, request: pytest.FixtureRequest) -> NodePair:
    """Nodes a and b watch each other. b uses io_uring."""
    host_a, host_b = testbed.create_host(), testbed.create_host()
    testbed.connect_hosts(host_a, host_b)
    if request.param == "uring":
        host_a.run("ip address add 198.18.0.1/24 dev eth0")
    host_b.run("ip address add 198.18.0.2/24 dev eth0")
    b = testbed.create_node("b", "198.18.0.2:7380", format_peer_table("a", "198.18.0.1"), host=host_b).start()
    a = testbed.create_node("a", "198.18.0.1:7380", format_peer_table("b", b.address), host=host_a,
                            io_config=AF_XDP if request.param == "af_xdp" else "").start()
    a.await_state("b", "alive")
    b.await_state("a", "alive")
    return a, b


def test_kill_restart_and_goodbye(hosts: NodePair) -> None:
    for monitor, target in hosts, hosts[::-1]:
        watch = monitor.start_watch()
        target.kill()
        watch.await_state(target.name, "suspect")
        assert watch.get_states(target.name)[-2:] == ["late", "suspect"]
        assert monitor.get_peer(target.name)["level"] >= 7.99

        target.start()
        watch.await_state(target.name, "alive")
        assert "restarted" in [event["reason"] for event in watch.get_records()]

        assert target.process.stop() == 0
        watch.await_state(target.name, "left")
        assert target.get_status() == {"node": target.name, "engine": "stopped", "peers": []}
        target.start().await_state(monitor.name, "alive")
        watch.await_state(target.name, "alive")


def test_a_wrong_key_is_never_alive(testbed: Testbed, hosts: NodePair) -> None:
    a, b = hosts
    b.kill()
    a.await_state("b", "suspect")
    run_command(SYSTOLE, "keygen", testbed.directory / "other.key")
    b.config_path.write_text(b.config_path.read_text().replace("cluster.key", "other.key"))
    b.start().await_state("a", "suspect")
    wait_until(lambda: a.get_counter("bad_mac") > 0 and b.process.has_logged("same key"))
    assert a.get_peer("b")["state"] == "suspect"
    assert b.get_peer("a")["heartbeats"] == 0


def test_a_stopped_or_killed_monitor_reads_as_unknown(hosts: NodePair) -> None:
    a, _ = hosts
    watch = a.start_watch()
    a.process.send_signal(signal.SIGSTOP)
    watch.await_state("b", "unknown")
    wait_until(lambda: a.get_status()["engine"] == "stale")
    level = a.get_peer("b")["level"]
    time.sleep(1)
    assert (a.get_peer("b")["state"], a.get_peer("b")["level"]) == ("unknown", level)
    a.process.send_signal(signal.SIGCONT)
    watch.await_state("b", "alive")
    assert a.get_counter("faults") >= 1

    a.kill()
    watch.await_state("b", "unknown")
    wait_until(lambda: a.get_status()["engine"] == "stale")
    assert a.get_peer("b")["state"] == "unknown"
    assert run_command(SYSTOLE, "status", "--node", "a", check=False).returncode != 0

    a.start()
    watch.await_state("b", "alive")
    assert "suspect" not in watch.get_states("b")


def test_a_local_link_failure_causes_no_suspicion(hosts: NodePair) -> None:
    a, b = hosts
    watch = b.start_watch()
    b.host.run("ip link set eth0 down")
    watch.await_state("a", "unknown")
    time.sleep(1)
    assert b.get_status()["shards"][0]["link"] == "down"
    assert "suspect" not in watch.get_states("a")
    b.host.run("ip link set eth0 up")
    watch.await_state("a", "alive")


def test_hosts_without_arp_replies_are_suspected_and_do_not_block_other_peers(hosts: NodePair) -> None:
    a, b = hosts
    a.kill()
    absent_peers = "".join(format_peer_table(f"off-{index}", f"198.18.0.{10 + index % 100}") for index in range(1000))
    a.config_path.write_text(a.config_path.read_text() + absent_peers)
    a.start()
    b.await_state("a", "alive")
    watch = b.start_watch()
    wait_until(lambda: [peer["state"] for peer in a.get_status()["peers"]] == ["alive"] + ["suspect"] * 1000)
    assert "suspect" not in watch.get_states("a")


def test_requests_that_the_kernel_drops_cause_no_suspicion(privileged: None, testbed: Testbed) -> None:
    host_a, host_b = testbed.create_host(), testbed.create_host()
    testbed.connect_hosts(host_a, host_b)
    host_a.run("ip address add 198.18.0.1/24 dev eth0")
    host_a.run("ip neighbour add 198.18.0.2 lladdr 02:00:00:00:00:02 dev eth0")
    host_a.run("tc qdisc add dev eth0 root pfifo limit 0")
    a = testbed.create_node("a", "198.18.0.1:7380", format_peer_table("b", "198.18.0.2"), host=host_a).start()
    wait_until(lambda: a.get_counter("send_failures") >= 10)
    assert a.get_peer("b")["state"] == "unknown"
    host_a.run("tc qdisc delete dev eth0 root")
    a.await_state("b", "suspect")


def test_only_the_link_to_the_peers_determines_link_health(testbed: Testbed, privileged: None) -> None:
    host_a, host_b, management_host = testbed.create_host(), testbed.create_host(), testbed.create_host()

    def connect_link(name: str) -> None:
        testbed.connect_hosts(host_a, host_b, name)
        host_a.run(f"ip address add 198.18.0.1/24 dev {name}")
        host_b.run(f"ip address add 198.18.0.2/24 dev {name}")

    testbed.connect_hosts(host_a, management_host, "mgmt0")
    host_a.run("ip address add 198.19.0.1/24 dev mgmt0")
    connect_link("eth0")
    b = testbed.create_node("b", "198.18.0.2:7380", host=host_b).start()
    a = testbed.create_node("a", "0.0.0.0:7380", format_peer_table("b", b.address), host=host_a).start()
    wait_until(lambda: a.get_peer("b")["heartbeats"] > 5)
    watch = a.start_watch()
    host_a.run("ip link set eth0 down")
    wait_until(lambda: a.process.has_logged("the link is down"))
    watch.await_state("b", "unknown")
    assert "suspect" not in watch.get_states("b")

    host_a.run("ip link delete mgmt0")
    host_a.run("ip link delete eth0")
    connect_link("eth1")
    a.await_state("b", "alive")
    b.kill()
    a.await_state("b", "suspect")


def test_one_failed_link_of_two_causes_no_suspicion_of_its_peers(testbed: Testbed, privileged: None) -> None:
    host_a, hosts = testbed.create_host(), {"b": testbed.create_host(), "c": testbed.create_host()}
    for subnet, (name, host) in enumerate(hosts.items()):
        testbed.connect_hosts(host_a, host, f"to-{name}")
        host_a.run(f"ip address add 198.18.{subnet}.1/24 dev to-{name}")
        host.run(f"ip address add 198.18.{subnet}.2/24 dev to-{name}")
    b, c = (
        testbed.create_node(name, f"198.18.{subnet}.2:7380", host=hosts[name]).start()
        for subnet, name in enumerate(hosts)
    )
    # The kernel may take a second to report a lost carrier.
    a = testbed.create_node(
        "a",
        "0.0.0.0:7380",
        format_peer_table("b", b.address) + format_peer_table("c", c.address),
        host=host_a,
        interval="500ms",
    ).start()
    wait_until(lambda: a.get_state_counts()["alive"] == 2)
    watch = a.start_watch()
    for link_host in host_a, b.host:  # first administratively down, then loss of carrier
        link_host.run("ip link set to-b down")
        watch.await_state("b", "unknown")
        time.sleep(2)
        assert a.get_peer("c")["state"] == "alive" and a.get_status()["shards"][0]["link"] == "partly down"
        link_host.run("ip link set to-b up")
        watch.await_state("b", "alive")

    b.host.run("ip link set to-b down")
    watch.await_state("b", "unknown")
    c.kill()
    watch.await_state("c", "suspect")
    assert "suspect" not in watch.get_states("b")

    # A peer behind the failed link also stays unknown if it has never sent a heartbeat.
    a.kill()
    a.start().await_state("c", "suspect")
    time.sleep(1)
    assert a.get_peer("b")["state"] == "unknown" and a.get_status()["shards"][0]["link"] == "partly down"
