"""Runs in the virtual machine, whose kernel is known to support VLANs."""

from harness.testbed import Testbed, format_peer_table

DPDK_IO_CONFIG = 'driver = "dpdk"\n[io.dpdk]\ndevice = "net_af_packet0,iface=eth0"\nvlan = 42'


def test_linux_reaches_the_engine_on_its_vlan_only(testbed: Testbed) -> None:
    host_a, host_b = testbed.create_host(), testbed.create_host()
    testbed.connect_hosts(host_a, host_b)
    for vlan in 42, 43:
        host_b.run(f"ip link add link eth0 name vlan{vlan} up type vlan id {vlan}")
    host_b.run("ip address add 198.18.0.2/24 dev vlan42")
    b = testbed.create_node("b", "198.18.0.2:7380", format_peer_table("a", "198.18.0.1"), host=host_b).start()
    a = testbed.create_node(
        "a", "198.18.0.1:7380", format_peer_table("b", b.address), host=host_a, io_config=DPDK_IO_CONFIG
    ).start()
    a.await_state("b", "alive")
    b.await_state("a", "alive")
    assert host_b.can_ping("198.18.0.1", "-I", "vlan42")
    for other_interface in "vlan43", "eth0":
        assert not host_b.can_ping("198.18.0.1", "-I", other_interface, timeout=1)
