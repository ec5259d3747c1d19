"""Debian's kernel in QEMU, with an IOMMU and an emulated PCI NIC connected to a network namespace."""

import itertools
import json
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from harness.environment import BUILD_DIRECTORY, SYSTOLE, SYSTOLED
from harness.network import Host
from harness.processes import Json, wait_until
from harness.testbed import Testbed, format_peer_table

TEST_DIRECTORY = Path(__file__).parent
NIC = "0000:00:05.0"
NIC_IO_CONFIG = f'driver = "dpdk"\ncores = [1]\n[io.dpdk]\ndevice = "{NIC}"'
GUEST_TIMEOUT = 300  # seconds: the guest is emulated instruction by instruction


class Guest:
    """A QEMU guest with `root_directory` as its read-only root. The testbed's directory is mounted at /run/testbed."""

    def __init__(self, testbed: Testbed, host: Host, root_directory: Path = Path("/")) -> None:
        kernel = next((BUILD_DIRECTORY / "vm/boot").glob("vmlinuz-*"), None)
        assert kernel, "./dev test unpacks the kernel"
        with tempfile.TemporaryDirectory() as staging:
            root = Path(staging)
            shutil.copytree(BUILD_DIRECTORY / "vm/lib", root / "lib")
            (root / "bin").mkdir()
            shutil.copy("/bin/busybox", root / "bin")
            shutil.copy(TEST_DIRECTORY / "vm/init", root)
            archive = subprocess.check_output("find . | cpio --quiet -o -H newc", shell=True, cwd=root)
        (testbed.directory / "initrd").write_bytes(archive)
        self.monitor = testbed.directory / "monitor"
        self.command_ids = itertools.count()
        self.console = testbed.spawn([
            *host.command_prefix, "qemu-system-x86_64", "-accel", "tcg", "-M", "q35", "-cpu", "Nehalem",
            "-smp", "2,sockets=2", "-m", "1536", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
            *(argument for node in (0, 1)
              for argument in ("-object", f"memory-backend-ram,id=ram{node},size=768M",
                               "-numa", f"node,memdev=ram{node},cpus={node}")),
            "-monitor", f"unix:{self.monitor},server=on,wait=off",
            "-device", "intel-iommu,intremap=on",
            "-netdev", "tap,id=cable,ifname=tap0,script=no,downscript=no",
            "-device", "e1000e,netdev=cable,addr=5,romfile=",
            "-virtfs", f"local,path={root_directory},mount_tag=host,security_model=none,readonly=on,multidevs=remap",
            "-virtfs", f"local,path={testbed.directory},mount_tag=testbed,security_model=none",
            "-kernel", kernel, "-initrd", testbed.directory / "initrd",
            "-append", "console=ttyS0 quiet panic=-1 mitigations=off intel_iommu=on cryptomgr.notests"])
        self.await_line("guest ready", 0)

    def await_line(self, expected_text: str, start_index: int) -> int:
        def find_matching_lines() -> list[int]:
            assert self.console.popen.poll() is None, self.console.stdout_lines[-30:] + self.console.stderr_lines
            return [
                index
                for index, line in enumerate(list(self.console.stdout_lines))
                if index >= start_index and expected_text in line
            ]
        return wait_until(find_matching_lines, expected_text, GUEST_TIMEOUT)[0]

    def run(self, command: str, status: int = 0) -> str:
        start_index, end_marker = len(self.console.stdout_lines), f"done-{next(self.command_ids)}:"
        self.console.write_line(f"{{ {command}\n}} </dev/null; echo {end_marker}$?")
        end = self.await_line(end_marker, start_index)
        output = "".join(self.console.stdout_lines[start_index:end])
        assert self.console.stdout_lines[end].strip() == f"{end_marker}{status}", f"{command}:\n{output}"
        return output

    def set_link_state(self, is_up: bool) -> None:
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.connect(str(self.monitor))
            monitor.sendall(f"set_link cable {'on' if is_up else 'off'}\n".encode())
            wait_until(
                lambda: self.get_status()["shards"][0]["link"] == ("up" if is_up else "down"), "the link", GUEST_TIMEOUT
            )

    def start_engine(self) -> None:
        self.run(f"{SYSTOLED} --config /run/testbed/a.toml > /run/log 2>&1 & engine=$!")
        self.run("until grep -q 'is running' /run/log || ! kill -0 $engine; do sleep 0.2; done; cat /run/log; "
                 "kill -0 $engine")

    def stop_engine(self) -> None:
        self.run("kill $engine; wait $engine && rm /run/log")

    def get_status(self) -> Json:
        report: Json = json.loads(self.run(f"{SYSTOLE} status --json || true"))
        return report

    def await_peer(self, state: str) -> None:
        wait_until(lambda: self.get_status()["peers"][0]["state"] == state, state, GUEST_TIMEOUT)


@pytest.fixture
def external_host(privileged: None, testbed: Testbed) -> Host:
    host = testbed.create_host()
    host.run("ip tuntap add tap0 mode tap")
    host.run("ip address add 198.18.0.2/24 dev tap0")
    host.run("ip link set tap0 up")
    return host


def test_the_engine_drives_a_pci_nic_through_vfio(testbed: Testbed, external_host: Host) -> None:
    guest = Guest(testbed, external_host)
    # The NIC and the shard are on NUMA node 1, and the thread that allocates is on node 0.
    guest.run(f"dmesg -n 1; echo 1 > /sys/bus/pci/devices/{NIC}/numa_node")
    b = testbed.create_node(
        "b", "198.18.0.2:7380", format_peer_table("a", "198.18.0.1"), host=external_host, interval="200ms"
    ).start()
    testbed.create_node(
        "a", "198.18.0.1:7380", format_peer_table("b", b.address), interval="200ms", io_config=NIC_IO_CONFIG
    )

    doctor_command = f"{SYSTOLE} doctor --json --measure 10ms --config /run/testbed/a.toml"
    faults = {check["check"]: check["fixes"] for check in json.loads(guest.run(doctor_command, 3))["checks"]
              if check["result"] == "fault"}
    assert set(faults) == {"binding", "huge pages"}
    guest.run("echo 32 > /sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages")
    for check in "binding", "huge pages":
        assert "`systole doctor` says how" in guest.run(f"{SYSTOLED} --config /run/testbed/a.toml", 1)
        guest.run("; ".join(fix.split("#")[0] for fix in faults[check]))
    guest.run("echo 0 > /sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages")
    guest.run(doctor_command)

    guest.start_engine()
    for mapping_pattern in " huge ", "/dev/shm/":
        assert set(re.findall(r" N(\d)=", guest.run(f"grep '{mapping_pattern}' /proc/$engine/numa_maps"))) == {"1"}, \
            mapping_pattern
    guest.await_peer("alive")
    b.await_state("a", "alive")
    assert external_host.can_ping("198.18.0.1")
    b.kill()
    guest.await_peer("suspect")
    b.start()
    guest.await_peer("alive")

    guest.set_link_state(False)
    guest.await_peer("unknown")
    time.sleep(1)
    assert guest.get_status()["peers"][0]["state"] == "unknown"
    guest.set_link_state(True)
    guest.await_peer("alive")
    b.await_state("a", "alive")
    guest.stop_engine()
    b.await_state("a", "left")
    b.kill()
    # On a tap device the kernel verifies the checksums that were offloaded to the NIC.
    assert external_host.run("nstat -asz UdpInCsumErrors").split()[2] == "0"

    # Test the NIC's VLAN and multicast filters, and two shards that share its single queue.
    vlan_config = "\nvlan = 42"
    b = testbed.create_node(
        "b",
        "[2001:db8::2]:7380",
        format_peer_table("a", "2001:db8::1"),
        host=external_host,
        interval="200ms",
        io_config='driver = "dpdk"\n[io.dpdk]\ndevice = "net_af_packet0,iface=tap0"' + vlan_config,
    ).start()
    testbed.create_node("a", "[2001:db8::1]:7380", format_peer_table("b", b.address), interval="200ms",
                        io_config=NIC_IO_CONFIG.replace("[1]", "[0, 1]") + vlan_config + "\nqueues = 1")
    guest.start_engine()
    guest.await_peer("alive")
    b.await_state("a", "alive")
    assert b.get_counter("bad_checksum") == 0


def test_io_uring_and_vlans_on_debians_kernel(testbed: Testbed, external_host: Host) -> None:
    guest = Guest(testbed, external_host)
    assert guest.run("uname -r").startswith("6.1.")
    selection = "a_crash_is or both_address_families or bad_packets or overflow or " \
                "(kill_restart and uring) or own_peers or vlan"
    report = guest.run(f"cd {TEST_DIRECTORY} && CI=true SYSTOLE_BUILD={BUILD_DIRECTORY} SYSTOLE_TEST_TIMEOUT=100 "
                       f"PYTHONPATH=. /usr/bin/python3 -B -m pytest -q --color=no --assert=plain -p no:cacheprovider "
                       f"-k '{selection}' test_daemon.py test_two_hosts.py test_shards.py vm/guest_vlan.py")
    assert " passed" in report and "skipped" not in report
