"""BFD against BIRD and FRR on both drivers, and against the swarm.

The node and a near router share a link. The far router is reached through the near one.
"""

import signal
import socket
import struct
from dataclasses import dataclass

import pytest
from harness.environment import SYSTOLE, SYSTOLED
from harness.network import Host, find_free_address
from harness.processes import Json, run_command, wait_until
from harness.routers import Bird, Frr, Router, Session
from harness.testbed import Node, Testbed, format_peer_table

MS = 1_000_000
TIMERS = '[defaults.bfd]\ninterval = "40ms"\nmultiplier = 6\n'


@dataclass
class AddressPlan:
    local: str
    secondary: str
    near: str
    near_transit: str
    far: str
    prefix_length: int

    @property
    def listen(self) -> str:
        return f"[{self.local}]:7380" if ":" in self.local else self.local


IPV4 = AddressPlan("198.18.0.1", "198.18.0.11", "198.18.0.2", "198.18.1.2", "198.18.1.3", 24)
IPV6 = AddressPlan("2001:db8::1", "fe80::1", "2001:db8::2", "2001:db8:1::2", "2001:db8:1::3", 64)


def format_bfd_peer_table(name: str, address: str, extra_config: str = "") -> str:
    return format_peer_table(name, address, f'protocol = "bfd"\n{extra_config}')


def get_session(node: Node, name: str) -> Json:
    session: Json = node.get_peer(name)["bfd"]
    return session


def await_all(node: Node, state: str, **expected: object) -> None:
    def all_match() -> bool:
        return all(
            peer["state"] == state and expected.items() <= peer["bfd"].items() for peer in node.get_status()["peers"]
        )
    wait_until(all_match, f"all peers to be {state} with {expected}")


class Network:
    def __init__(self, testbed: Testbed, driver: str, plan: AddressPlan) -> None:
        self.testbed, self.plan, self.uses_dpdk = testbed, plan, driver == "af_xdp"
        self.local, self.near, self.far = testbed.create_host(), testbed.create_host(), testbed.create_host()
        for host in self.local, self.near, self.far:
            host.run("sysctl -q net.ipv6.conf.default.accept_dad=0 net.ipv6.conf.default.addr_gen_mode=1")
        testbed.connect_hosts(self.local, self.near)
        self.near.run(f"ip link add eth1 up type veth peer name eth0 netns {self.far.namespace}")
        self.far.run("ip link set eth0 up")
        self.near.run("sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
        self.add_addresses(self.near, plan.near, "fe80::2")
        self.add_addresses(self.near, plan.near_transit, "fe80::2", device="eth1")
        self.add_addresses(self.far, plan.far, "fe80::3")
        self.far.run(f"ip route add default via {plan.near_transit}")
        self.io_config = ('driver = "dpdk"\n[io.dpdk]\ndevice = "net_af_xdp0,iface=eth0"\n'
                          f'prefix_length = {plan.prefix_length}\ngateway = "{plan.near}"') if self.uses_dpdk else ""
        if not self.uses_dpdk:
            self.add_addresses(self.local, plan.local, plan.secondary)
            self.local.run(f"ip route add default via {plan.near}")

    def add_addresses(self, host: Host, *addresses: str, device: str = "eth0") -> None:
        for address in addresses:
            host.run(f"ip address add {address}/{64 if ':' in address else 24} dev {device}")

    def create_node(self, extra_config: str) -> Node:
        return self.testbed.create_node("a", self.plan.listen, extra_config, host=self.local, io_config=self.io_config)


@pytest.fixture(params=["uring", "af_xdp"])
def driver(privileged: None, request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.mark.parametrize("plan", [IPV4, IPV6], ids=["ipv4", "ipv6"])
@pytest.mark.parametrize("router_class", [Bird, Frr])
def test_session_lifecycle(
    testbed: Testbed, driver: str, router_class: type[Bird] | type[Frr], plan: AddressPlan
) -> None:
    """Single-hop, multihop, and a second local address, which for IPv6 is link-local."""
    network = Network(testbed, driver, plan)
    secondary_remote = plan.near if plan is IPV4 else "fe80::2"
    zone = "" if plan is IPV4 or network.uses_dpdk else "%eth0"
    near = router_class(
        testbed, network.near, [Session(plan.near, plan.local), Session(secondary_remote, plan.secondary)]
    )
    far = router_class(testbed, network.far, [Session(plan.far, plan.local, multihop=True)])
    routers: list[Router] = [near, far]
    for router in routers:
        router.start()
    node = network.create_node(
        TIMERS
        + format_bfd_peer_table("near", plan.near)
        + format_bfd_peer_table("far", plan.far, "multihop = true")
        + format_bfd_peer_table("second", secondary_remote + zone, f'local_address = "{plan.secondary}"')
    ).start()

    def await_up(detection_time_ms: int, router_detection_time_ms: int) -> None:
        await_all(node, "alive", detection_time_ns=detection_time_ms * MS)
        for router in routers:
            router.await_all("up", router_detection_time_ms)

    await_up(250, 300)
    watch = node.start_watch()
    flap_count = get_session(node, "near")["flaps"]
    for router in routers:
        router.interval, router.multiplier = 100, 4
        router.apply_timers()
    await_up(400, 600)
    assert (get_session(node, "near")["flaps"], get_session(node, "near")["send_interval_ns"]) == (flap_count, 100 * MS)

    node.config_path.write_text(node.config_path.read_text().replace('"40ms"', '"150ms"'))
    run_command(SYSTOLE, "reload", "--node", node.name)
    await_up(600, 900)
    node.config_path.write_text(node.config_path.read_text().replace('"150ms"', '"40ms"'))
    run_command(SYSTOLE, "reload", "--node", node.name)
    await_up(400, 600)
    assert get_session(node, "near")["flaps"] == flap_count

    if isinstance(near, Frr):  # BIRD never sends AdminDown
        near.configure("shutdown")
        watch.await_state("near", "left")
        near.configure("no shutdown")
        await_up(400, 600)
    assert "suspect" not in watch.get_states("near")

    for router in routers:
        router.kill()
    await_all(node, "suspect", last_down="detection_time_expired")
    for router in routers:
        router.start()
    await_up(400, 600)
    wait_until(lambda: "restarted" in [event["reason"] for event in watch.get_records()])

    node.kill()
    for router in routers:
        router.await_all("down")
    node.start()
    await_up(400, 600)
    assert get_session(node, "far")["remote"]["diagnostic"] in ("none", "detection_time_expired")

    assert node.process.stop() == 0
    assert {status.state for router in routers for status in router.get_sessions()} == {"down"}
    if isinstance(near, Frr):
        assert {peer["remote-diagnostic"] for peer in near.get_peers()} == {"administratively down"}


@pytest.mark.parametrize("router_class", [Bird, Frr])
def test_local_timer_changes_and_admin_down(
    testbed: Testbed, driver: str, router_class: type[Bird] | type[Frr]
) -> None:
    network = Network(testbed, driver, IPV4)
    router = router_class(testbed, network.near, [Session(IPV4.near, IPV4.local)])
    router.start()
    swarm = testbed.spawn(
        [
            *network.local.command_prefix,
            SYSTOLE,
            "swarm",
            "--config",
            network.create_node(TIMERS).config_path,
            "--peers",
            "1",
            "--bfd",
            IPV4.near,
        ]
    )
    router.await_all("up", 300)
    for command, state, detection_time_ms in (("interval all 200ms", "up", 1200), ("interval all 60ms", "up", 360),
                                              ("disable all", "down", None), ("enable all", "up", 360)):
        swarm.write_line(command)
        router.await_all(state, detection_time_ms)


def test_rfc5881_each_family_has_its_own_session_active_or_passive(testbed: Testbed, driver: str) -> None:
    network = Network(testbed, driver, IPV4)
    bird = Bird(testbed, network.near, [Session(IPV4.near, IPV4.local), Session("fe80::2", "fe80::1")])
    bird.start()
    path_option = 'local_address = "fe80::1"' if network.uses_dpdk else 'interface = "eth0"'
    if not network.uses_dpdk:
        network.add_addresses(network.local, "fe80::1")
    peers = format_bfd_peer_table("four", IPV4.near) + format_bfd_peer_table(
        "six", "fe80::2", f"passive = true\n{path_option}"
    )
    node = testbed.create_node(
        "a",
        IPV4.local if network.uses_dpdk else "0.0.0.0",
        TIMERS + peers,
        host=network.local,
        io_config=network.io_config,
    ).start()
    await_all(node, "alive", detection_time_ns=250 * MS)
    bird.await_all("up", 300)
    network.near.run(f"ip address delete {IPV4.near}/24 dev eth0")
    wait_until(lambda: get_session(node, "four")["state"] == "down")
    node.await_state("six", "alive")


def test_each_authentication_type_and_a_wrong_key(testbed: Testbed, driver: str) -> None:
    network = Network(testbed, driver, IPV4)
    bird = Bird(testbed, network.near, [Session(IPV4.near, IPV4.local)])
    key = testbed.directory / "router.key"
    key.touch(0o600)
    for auth, secret in (("simple", "open sesame"), ("keyed-md5", "open sesame"), ("meticulous-md5", "open sesame"),
                         ("keyed-sha1", "open sesame"), ("meticulous-sha1", "open sesame"),
                         ("meticulous-sha1", "open barley")):
        key.write_text(secret + "\n")
        bird_auth_type = auth.replace("meticulous-", "meticulous keyed ").replace("-", " ")
        bird.options = f'authentication {bird_auth_type}; password "open sesame" {{ id 7; }};'
        bird.start()
        keys = f'auth = "{auth}"\nauth_keys = [{{ id = 7, file = "router.key" }}]'
        node = network.create_node(TIMERS + format_bfd_peer_table("near", IPV4.near, keys)).start()
        if secret == "open sesame":
            await_all(node, "alive", auth=auth, detection_time_ns=250 * MS)
            bird.await_all("up", 300)
            assert node.get_counter("bad_mac") == 0
        else:
            wait_until(lambda: node.get_counter("bad_mac") > 0)
            assert (node.get_counter("heartbeats"), get_session(node, "near")["state"]) == (0, "down")
            bird.await_all("down")
        node.kill()
        bird.kill()


def test_a_stopped_monitor_goes_down_on_the_wire_and_suspects_no_peer(testbed: Testbed, driver: str) -> None:
    network = Network(testbed, driver, IPV4)
    bird = Bird(testbed, network.near, [Session(IPV4.near, IPV4.local)])
    bird.start()
    node = network.create_node(TIMERS + format_bfd_peer_table("near", IPV4.near)).start()
    await_all(node, "alive", detection_time_ns=250 * MS)
    bird.await_all("up", 300)
    watch = node.start_watch()
    node.process.send_signal(signal.SIGSTOP)
    bird.await_all("down")
    node.process.send_signal(signal.SIGCONT)
    wait_until(lambda: get_session(node, "near")["flaps"] > 0)
    watch.await_state("near", "alive")
    assert "unknown" in watch.get_states("near") and "suspect" not in watch.get_states("near")


def test_rfc5881_ports_and_ttl_on_the_wire(testbed: Testbed) -> None:
    ip_recvttl = 12
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as router:
        router.bind(("127.88.1.2", 3784))
        router.setsockopt(socket.IPPROTO_IP, ip_recvttl, 1)
        router.settimeout(10)
        node = testbed.create_node(
            "a", find_free_address("127.88.1.1"), format_bfd_peer_table("r", "127.88.1.2")
        ).start()
        packet, [(_, _, ttl)], _, source = router.recvmsg(100, 100)
        assert (source[0], ttl[0]) == ("127.88.1.1", 255) and source[1] >= 49152

        init_packet = struct.pack("!4BI4s3I", 0x20, 0x80, 3, 24, 77, packet[4:8], 1_000_000, 50_000, 50_000)
        router.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 254)
        router.sendto(init_packet, ("127.88.1.1", 3784))
        wait_until(lambda: node.get_counter("bad_ttl") == 1)
        router.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 255)
        router.sendto(init_packet + bytes(1000), ("127.88.1.1", 3784))
        node.await_state("r", "alive")
        packet, second_source = router.recvfrom(100)
        assert second_source == source and packet[20:] == bytes(4), "the source port must be constant and Echo disabled"
    sent_count = node.get_counter("sent")
    wait_until(lambda: node.get_counter("sent") > sent_count + 2)
    assert node.get_counter("send_failures") == 0, "an ICMP port unreachable must not fail a later send"


@pytest.mark.parametrize("listen, address", [("0.0.0.0", IPV4.near), (IPV4.local, IPV4.near), (IPV6.listen, IPV6.near)])
def test_a_packet_that_this_host_drops_does_not_count_as_sent(privileged: None, testbed: Testbed, listen: str,
                                                              address: str) -> None:
    network = Network(testbed, "uring", IPV6 if ":" in address else IPV4)
    network.local.run(f"ip neighbour add {address} lladdr 02:00:00:00:00:02 dev eth0")
    network.local.run("tc qdisc add dev eth0 root pfifo limit 0")
    node = testbed.create_node("a", listen, format_bfd_peer_table("near", address), host=network.local).start()
    wait_until(lambda: node.get_counter("send_failures") > 0)
    assert node.get_counter("sent") == 0


def test_rfc5881_a_single_hop_never_goes_through_a_gateway(privileged: None, testbed: Testbed) -> None:
    node = Network(testbed, "uring", IPV4).create_node(format_bfd_peer_table("far", IPV4.far)).start()
    wait_until(lambda: node.get_counter("send_failures") > 0)
    assert node.get_counter("sent") == 0


def test_no_bfd_port_is_open_without_a_bfd_peer(privileged: None, testbed: Testbed) -> None:
    host = testbed.create_host()
    testbed.create_node("a", "127.0.0.1:7380", format_peer_table("b", "127.0.0.2"), host=host).start()
    assert {line.split()[3] for line in host.run("ss -Huan").splitlines()} == {"127.0.0.1:7380"}


@pytest.mark.parametrize("method", ["peer_add", "reload"])
def test_a_node_without_bfd_peers_gains_one_at_run_time(testbed: Testbed, driver: str, method: str) -> None:
    network = Network(testbed, driver, IPV4)
    router = Bird(testbed, network.near, [Session(IPV4.near, IPV4.local)])
    router.start()
    node = network.create_node(TIMERS).start()
    if method == "peer_add":
        run_command(SYSTOLE, "peer", "add", "router", IPV4.near, "--protocol", "bfd", "--node", node.name)
    else:
        node.config_path.write_text(node.config_path.read_text() + format_bfd_peer_table("router", IPV4.near))
        run_command(SYSTOLE, "reload", "--node", node.name)
    await_all(node, "alive", detection_time_ns=250 * MS)
    assert [peer["name"] for peer in node.get_status()["peers"]] == ["router"]
    router.await_all("up", 300)

    duplicate = run_command(
        SYSTOLE, "peer", "add", "again", IPV4.near, "--protocol", "bfd", "--node", node.name, check=False
    )
    assert duplicate.returncode != 0
    assert "router" in duplicate.stderr


def test_adding_a_bfd_peer_fails_while_its_port_is_in_use(testbed: Testbed) -> None:
    node = testbed.create_node("a", find_free_address("127.88.3.1"), "").start()
    add_command = (SYSTOLE, "peer", "add", "r", "127.88.3.2", "--protocol", "bfd", "--node", node.name)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as conflicting_socket:
        conflicting_socket.bind(("127.88.3.1", 3784))
        assert "cannot listen on 127.88.3.1:3784" in run_command(*add_command, check=False).stderr
        assert node.get_status()["peers"] == []
    run_command(*add_command)
    wait_until(lambda: node.get_counter("sent") > 0)


def test_a_port_in_use_is_reported(testbed: Testbed) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as conflicting_socket:
        conflicting_socket.bind(("127.88.2.1", 3784))
        node = testbed.create_node("a", find_free_address("127.88.2.1"), format_bfd_peer_table("r", "127.88.2.2"))
        assert (
            "cannot listen on 127.88.2.1:3784"
            in run_command(SYSTOLED, "--config", node.config_path, check=False).stderr
        )


@pytest.mark.parametrize("cores", ["", "cores = [0, 1]"], ids=["sleeping", "two_shards"])
def test_simulated_bfd_neighbours_and_a_native_peer(testbed: Testbed, driver: str, cores: str) -> None:
    host_a, host_b = testbed.create_host(), testbed.create_host()
    testbed.connect_hosts(host_a, host_b)
    host_b.run("ip address add 198.18.0.2/24 dev eth0")
    host_b.run("ip route add local 198.18.0.128/25 dev lo")
    io_config = 'driver = "dpdk"\n[io.dpdk]\ndevice = "net_af_xdp0,iface=eth0"\nprefix_length = 24'
    if driver == "uring":
        io_config = ""
        host_a.run("ip address add 198.18.0.1/24 dev eth0")
    timers = '[defaults.bfd]\ninterval = "100ms"\nmultiplier = 5\n'
    command: list[str] = [
        *host_b.command_prefix,
        str(SYSTOLE),
        "swarm",
        "--peers",
        "100",
        "--bfd",
        "198.18.0.1",
        "--config",
        str(testbed.create_node("n", "198.18.0.2:7381", timers).config_path),
        "--first-address",
        "198.18.0.128",
    ]
    swarm = testbed.spawn(command)
    testbed.create_node("b", "198.18.0.2", host=host_b).start()
    node = testbed.create_node(
        "a",
        "198.18.0.1",
        timers + format_peer_table("b", "198.18.0.2") + run_command(*command, "--print-peers").stdout,
        host=host_a,
        io_config=f"{cores}\n{io_config}",
        interval="200ms",
    ).start()

    def await_states(**counts: int) -> None:
        wait_until(lambda: all([peer["state"] for peer in node.get_status()["peers"]].count(state) == count
                               for state, count in counts.items()), f"peers to be {counts}")

    await_states(alive=101)
    swarm.write_line("kill 0-9\ndisable 10-14")
    await_states(alive=86, suspect=10, left=5)
    assert "detection_time_expired" in run_command(SYSTOLE, "status", "--node", "a").stdout
    swarm.write_line("restart 0-9\nenable all")
    await_states(alive=101)
    assert swarm.stop() == 0
    await_states(alive=1, left=100)
