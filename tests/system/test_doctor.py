"""`systole doctor`, on this host and on mock sysfs and procfs trees."""

import json
import os
import signal
import time
from pathlib import Path

from harness.environment import SYSTOLE
from harness.network import find_free_address
from harness.processes import Json, run_command, wait_until
from harness.testbed import Node, Testbed, format_peer_table

CORE = max(os.sched_getaffinity(0))
NIC = "sys/bus/pci/devices/0000:3b:00.0"
CPU = "sys/devices/system/cpu"
HUGE_PAGES = "sys/devices/system/node/node1/hugepages/hugepages-2048kB"


def run_doctor(node: Node, *options: str | Path) -> Json:
    result = run_command(
        *node.host.command_prefix,
        SYSTOLE,
        "doctor",
        "--json",
        "--measure",
        "20ms",
        "--config",
        node.config_path,
        *options,
        check=False,
    )
    report: Json = json.loads(result.stdout)
    assert result.returncode == (3 if any(check["result"] == "fault" for check in report["checks"]) else 0)
    return report


def get_findings(report: Json) -> dict[str, str]:
    return {check["check"]: " ".join([check["result"], check["detail"], *check["fixes"]])
            for check in report["checks"] if check["result"] != "ok" and check["check"] != "interval"}


def create_files(root: Path, files: dict[str, object]) -> None:
    """Creates `files` below `root`. A value of type Path creates a symbolic link."""
    for name, value in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).unlink(missing_ok=True)
        if isinstance(value, Path):
            (root / name).symlink_to(value)
        else:
            (root / name).write_text(f"{value}\n")


def test_each_finding_on_an_unconfigured_server_has_a_fix(testbed: Testbed, tmp_path: Path) -> None:
    a = testbed.create_node(
        "a", "198.18.0.1", io_config=f'driver = "dpdk"\ncores = [{CORE}]\n[io.dpdk]\ndevice = "3B:00.0"'
    )
    clock = "sys/devices/system/clocksource/clocksource0"
    governor, siblings = f"{CPU}/cpu{CORE}/cpufreq/scaling_governor", f"{CPU}/cpu{CORE}/topology/thread_siblings_list"
    create_files(tmp_path, {f"{clock}/current_clocksource": "hpet", f"{clock}/available_clocksource": "tsc hpet",
                            f"{CPU}/online": "0-999", governor: "powersave", siblings: f"{CORE},999",
                            f"{NIC}/driver": Path("../ice"), f"{NIC}/net/eth7/mtu": 1500, f"{NIC}/numa_node": 1,
                            "sys/devices/system/node/node1/cpulist": "990-999",
                            f"{HUGE_PAGES}/nr_hugepages": 10, f"{HUGE_PAGES}/free_hugepages": 0})
    findings = get_findings(run_doctor(a, "--root", tmp_path))
    expected = {"tsc": "echo tsc >", "isolation": f"nohz_full={CORE} ", "siblings": "cpu999/online",
                "governor": "echo performance", "iommu": "intel_iommu=on", "numa": "from 990-999",
                "binding": "unbind  # the host loses eth7", "huge pages": f"echo 66 > /{HUGE_PAGES}/nr_hugepages"}
    assert findings.keys() == expected.keys()
    assert all(expected_text in findings[check] for check, expected_text in expected.items()), findings

    second_device = "sys/bus/pci/devices/0000:3b:00.1"
    create_files(
        tmp_path,
        {
            f"{clock}/current_clocksource": "tsc",
            governor: "performance",
            siblings: CORE,
            f"{CPU}/isolated": f"{CORE}-9{CORE}",
            f"{CPU}/nohz_full": CORE,
            f"{HUGE_PAGES}/free_hugepages": 56,
            "sys/devices/system/node/node1/cpulist": "0-999",
            f"{NIC}/driver": Path("../vfio-pci"),
            f"{NIC}/iommu_group": tmp_path / "7",
            "7/devices/0000:3b:00.1": "",
            f"{second_device}/driver": Path("ice"),
        },
    )
    findings = get_findings(run_doctor(a, "--root", tmp_path))
    assert list(findings) == ["iommu"] and "echo 0000:3b:00.1 >" in findings["iommu"]
    create_files(tmp_path, {f"{second_device}/driver": Path("vfio-pci")})
    assert get_findings(run_doctor(a, "--root", tmp_path)) == {}


def test_a_stall_determines_the_minimum_safe_interval(testbed: Testbed) -> None:
    a = testbed.create_node(
        "a", extra_config=format_peer_table("b", find_free_address()), io_config=f"cores = [{CORE}]"
    )
    doctor = testbed.spawn([SYSTOLE, "doctor", "--json", "--measure", "1s", "--config", a.config_path])
    wait_until(lambda: len(os.listdir(f"/proc/{doctor.popen.pid}/task")) > 1)
    time.sleep(0.1)
    doctor.send_signal(signal.SIGSTOP)
    time.sleep(0.2)
    doctor.send_signal(signal.SIGCONT)
    assert doctor.wait() == 0
    report = doctor.get_records()[0]
    assert report["shortest_safe_interval_ns"] > 4 * report["longest_stall_ns"] > 4 * 100e6
    results = {check["check"]: check["result"] for check in report["checks"]}
    assert (results["interval"], results["io_uring"]) == ("warning", "ok")
    assert {"tsc", "socket buffers", "timestamps", "huge pages", "numa"} <= results.keys()


def test_many_bfd_neighbours_need_a_larger_table(testbed: Testbed, tmp_path: Path) -> None:
    a = testbed.create_node(
        "a",
        extra_config="".join(
            format_peer_table(f"r{host}", f"127.88.3.{host}", 'protocol = "bfd"') for host in range(1, 101)
        ),
    )
    for table_size, is_sufficient in (128, False), (1024, True):
        create_files(tmp_path, {"proc/sys/net/ipv4/neigh/default/gc_thresh3": table_size})
        assert (
            "gc_thresh3=400" not in get_findings(run_doctor(a, "--root", tmp_path)).get("neighbours", "")
        ) == is_sufficient


def test_a_running_node_is_queried_instead_of_being_stalled(testbed: Testbed) -> None:
    a = testbed.create_node("a").start()
    assert "the node is running" in run_command(SYSTOLE, "doctor", "--measure", "1h", "--config", a.config_path).stdout


def test_an_unknown_device_name_never_appears_in_a_suggested_command(testbed: Testbed) -> None:
    for device in "0000:ff:1f.7; reboot", "net_af_xdp0,iface=$(reboot)":
        a = testbed.create_node("a", "198.18.0.1", io_config=f'driver = "dpdk"\n[io.dpdk]\ndevice = "{device}"')
        report = run_doctor(a)
        assert get_findings(report)["binding"].startswith("fault there is no")
        assert not any("reboot" in fix for check in report["checks"] for fix in check["fixes"])
