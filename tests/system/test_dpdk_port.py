"""The IP stack of the DPDK driver, with the Linux kernel as its neighbour on a link."""

import json
import signal
from dataclasses import dataclass

import pytest
from harness.environment import SYSTOLED
from harness.network import Host
from harness.processes import run_command, wait_until
from harness.testbed import Testbed, format_peer_table
from test_doctor import get_findings, run_doctor
from test_shards import start_sharded_monitor


@dataclass
class AddressFamily:
    network: str
    prefix_length: int

    def format_address(self, subnet: int, host: int) -> str:
        return self.network.format(subnet, host)

    def format_endpoint(self, subnet: int, host: int) -> str:
        return f"[{self.format_address(subnet, host)}]:7380"

    def assign_address(self, target: Host, subnet: int, host: int, interface: str = "eth0") -> None:
        target.run(f"ip address add {self.format_address(subnet, host)}/{self.prefix_length} dev {interface}"
                   + (" nodad" if self.prefix_length == 64 else ""))


IPV4 = AddressFamily("198.18.{}.{}", 24)
IPV6 = AddressFamily("2001:db8:1{}::{}", 64)
parametrize_families = pytest.mark.parametrize("family", [IPV4, IPV6], ids=["ipv4", "ipv6"])
pytestmark = pytest.mark.usefixtures("privileged")


def format_dpdk_config(device: str = "net_af_xdp0,iface=eth0", extra_config: str = "") -> str:
    return f'driver = "dpdk"\n[io.dpdk]\ndevice = "{device}"\n{extra_config}'


def create_linked_hosts(testbed: Testbed) -> tuple[Host, Host]:
    host_a, host_b = testbed.create_host(), testbed.create_host()
    testbed.connect_hosts(host_a, host_b)
    return host_a, host_b


def get_mac_address(host: Host) -> str:
    return str(json.loads(host.run("ip -json link show eth0"))[0]["address"])


@parametrize_families
def test_address_resolution_ping_and_a_changed_mac_address(testbed: Testbed, family: AddressFamily) -> None:
    host_a, host_b = create_linked_hosts(testbed)
    family.assign_address(host_b, 0, 2)
    b = testbed.create_node(
        "b", family.format_endpoint(0, 2), format_peer_table("a", family.format_address(0, 1)), host=host_b
    ).start()
    a = testbed.create_node(
        "a",
        family.format_endpoint(0, 1),
        format_peer_table("b", b.address),
        host=host_a,
        io_config=format_dpdk_config(),
    ).start()
    a.await_state("b", "alive")
    b.await_state("a", "alive")

    host_b.run("ip neighbour flush all")
    for size in "0", "57", "1452":
        assert host_b.can_ping(family.format_address(0, 1), "-s", size)
    assert get_mac_address(host_a) in host_b.run(f"ip neighbour show {family.format_address(0, 1)}")
    assert not host_b.can_ping(family.format_address(0, 3), timeout=1)

    host_b.run("ip link set eth0 address 02:00:00:00:00:99")
    heartbeat_count = b.get_peer("a")["heartbeats"]
    wait_until(lambda: b.get_peer("a")["heartbeats"] > heartbeat_count + 10)

    # After a restart with another MAC address, the engine announces that address.
    b.kill()
    a.kill()
    host_a.run("ip link set eth0 address 02:00:00:00:00:77")
    a.config_path.write_text(a.config_path.read_text().split("[[peer]]")[0])
    a.start()
    wait_until(lambda: get_mac_address(host_a) in host_b.run(f"ip neighbour show {family.format_address(0, 1)}"))


@parametrize_families
def test_heartbeats_cross_a_router(testbed: Testbed, family: AddressFamily) -> None:
    host_a, router = create_linked_hosts(testbed)
    remote_host = testbed.create_host()
    testbed.connect_hosts(router, remote_host, "eth1")
    family.assign_address(router, 0, 254)
    family.assign_address(router, 1, 254, "eth1")
    family.assign_address(remote_host, 1, 2, "eth1")
    router.run("ip address add fe80::1/64 dev eth0 nodad")
    run_command(
        *router.command_prefix,
        "tee",
        "/proc/sys/net/ipv4/ip_forward",
        "/proc/sys/net/ipv6/conf/all/forwarding",
        input="1",
    )
    remote_host.run(f"ip route add default via {family.format_address(1, 254)}")
    gateway = "fe80::1" if family is IPV6 else family.format_address(0, 254)
    b = testbed.create_node(
        "b", family.format_endpoint(1, 2), format_peer_table("a", family.format_address(0, 1)), host=remote_host
    ).start()
    io_config = format_dpdk_config(extra_config=f'gateway = "{gateway}"')
    a = testbed.create_node(
        "a", family.format_endpoint(0, 1), format_peer_table("b", b.address), host=host_a, io_config=io_config
    ).start()
    a.await_state("b", "alive")
    b.await_state("a", "alive")
    assert remote_host.can_ping(family.format_address(0, 1))
    b.kill()
    a.await_state("b", "suspect")


def test_duplicate_address_detection_through_a_bridge_with_mld_snooping(testbed: Testbed) -> None:
    host_a, switch = create_linked_hosts(testbed)
    switch.run("ip link add name bridge0 up type bridge mcast_snooping 1 mcast_mld_version 2")
    switch.run("ip link set eth0 master bridge0")
    testbed.create_node("a", "[2001:db8::12:3456]:7380", host=host_a, io_config=format_dpdk_config()).start()
    wait_until(lambda: "ff02::1:ff12:3456" in switch.run("bridge mdb show"))
    switch.run("ip address add 2001:db8::12:3456/64 dev bridge0")
    wait_until(lambda: "dadfailed" in switch.run("ip address show bridge0"))


@pytest.mark.parametrize("device", ["net_af_xdp0,iface=eth0", "net_af_packet0,iface=eth0,qpairs=2",
                                    "net_af_packet0,iface=eth0,qpairs=3"])
def test_two_shards_share_a_device_that_does_not_steer(testbed: Testbed, device: str) -> None:
    host_a, host_b = create_linked_hosts(testbed)
    IPV4.assign_address(host_b, 0, 2)
    a = start_sharded_monitor(
        testbed, "198.18.0.1:7380", "198.18.0.2:7380", (host_a, host_b), format_dpdk_config(device)
    )
    assert all(shard["heartbeats"] > 0 for shard in a.get_status()["shards"])
    assert a.process.stop() == 0


def test_af_xdp_uses_an_interface_exclusively_and_doctor_suggests_how_to_share_it(testbed: Testbed) -> None:
    host_a, host_b = create_linked_hosts(testbed)
    IPV4.assign_address(host_b, 0, 2)
    IPV4.assign_address(host_a, 0, 9)
    b = testbed.create_node("b", "198.18.0.2:7380", format_peer_table("a", "198.18.0.1"), host=host_b).start()
    a = testbed.create_node(
        "a", "198.18.0.1:7380", format_peer_table("b", b.address), host=host_a, io_config=format_dpdk_config()
    )
    advice = get_findings(run_doctor(a))["binding"]
    assert "make the kernel's address 198.18.0.9" in advice
    a.start().await_state("b", "alive")
    assert not host_b.can_ping("198.18.0.9", timeout=1)
    a.kill()
    assert host_b.can_ping("198.18.0.9")

    host_a.run(advice[advice.index("ip link add"):])
    testbed.create_node(
        "a",
        a.address,
        format_peer_table("b", b.address),
        host=host_a,
        io_config=format_dpdk_config(advice.split('device = "')[1].split('"')[0]),
    )
    assert "binding" not in get_findings(run_doctor(a))
    for stop_signal in signal.SIGKILL, signal.SIGTERM:
        a.start().await_state("b", "alive")
        b.await_state("a", "alive")
        assert host_b.can_ping("198.18.0.1") and host_b.can_ping("198.18.0.9")
        a.process.stop(stop_signal)


def test_status_reports_the_timestamp_source_of_the_pcap_device(testbed: Testbed) -> None:
    host_a, host_b = create_linked_hosts(testbed)
    IPV4.assign_address(host_b, 0, 2)
    b = testbed.create_node("b", "198.18.0.2:7380", host=host_b).start()
    io_config = format_dpdk_config("net_pcap0,iface=eth0,phy_mac=1")
    a = testbed.create_node(
        "a", "198.18.0.1:7380", format_peer_table("b", b.address), host=host_a, io_config=io_config
    ).start()
    a.await_state("b", "alive")
    wait_until(lambda: a.get_status()["shards"][0]["stamps"] == "nic")
    a.await_state("b", "alive")


def test_eal_args_are_passed_to_dpdk(testbed: Testbed) -> None:
    a = testbed.create_node(
        "a", "198.18.0.1", io_config=format_dpdk_config("net_null0,no-rx=1", 'eal_args = ["--log-level=lib.eal:info"]')
    ).start()
    assert a.process.has_logged("EAL: Detected") and a.process.stop() == 0
    for invalid_argument in "--no-such-option", "stray":
        testbed.create_node(
            "a", "198.18.0.1", io_config=format_dpdk_config("net_null0", f'eal_args = ["{invalid_argument}"]')
        )
        result = run_command(SYSTOLED, "--config", a.config_path, check=False)
        assert result.returncode == 1 and "check `eal_args`" in result.stderr
