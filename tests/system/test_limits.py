"""Each limit that the manual states, at the boundary and one step beyond it, under a memory limit."""

import os
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness.environment import FULL_SIZE, SYSTOLE, SYSTOLED, select_size
from harness.load_cluster import RecordProperty
from harness.processes import run_command, wait_until
from harness.testbed import Testbed, format_peer_table
from test_group import find_free_tcp_addresses
from test_metrics import format_metrics_table, scrape_metrics

MIB = 1 << 20
CONFIG_HEADER = 'name = "a"\ninsecure = true\n'
SMALL_MEMORY_LIMIT = ["prlimit", f"--data={64 * MIB}"]
LARGE_MEMORY_LIMIT = ["prlimit", f"--data={3072 * MIB}"]


def format_range_table(count: int, first: int = 0x7f010000) -> str:
    low, high = (socket.inet_ntoa(number.to_bytes(4)) for number in (first, first + count - 1))
    return f'[[fleet]]\nrange = "{low}-{high}"\n'


def format_members_table(count: int) -> str:
    entries = ", ".join(f'{name} = "127.0.0.1:{7381 + n}"' for n, name in enumerate("abcdefghij"[:count]))
    return f'[group]\nstate_dir = "state"\nmembers = {{ {entries} }}'


def format_bfd_peer_table(line: str) -> str:
    return format_peer_table("r", "127.0.0.2", 'protocol = "bfd"\n' + line)


@dataclass(frozen=True)
class Limit:
    format_config: Callable[[int], str]
    last_valid: int
    expected_error: str
    step: int = 1
    is_large: bool = False  # whether `last_valid` needs LARGE_MEMORY_LIMIT


LIMITS = {
    "peers in a range": Limit(format_range_table, 4_000_000, "at most 4000000 peers", is_large=True),
    "peers in two ranges": Limit(lambda n: format_range_table(10) + format_range_table(n - 10, 0x7f800000), 4_000_000,
                                 "at most 4000000 peers", is_large=True),
    "capacity": Limit("capacity = {}".format, 4_000_000, "from 1 to 4000000"),
    "peers within capacity": Limit(lambda n: "capacity = 100\n" + format_range_table(n), 100, "capacity is 100"),
    "enrolled hosts": Limit("[discovery]\naccept = {}".format, 4_000_000, "from 0 to 4000000"),
    "monitors to enrol with": Limit(lambda n: f"[discovery]\nenrol_with = {['127.0.0.1'] * n}", 16, "at most 16"),
    "minimum interval": Limit('[defaults]\ninterval = "{}ns"'.format, 10_000, "from 10us to 10min", -1),
    "maximum interval": Limit('[defaults]\ninterval = "{}us"'.format, 600_000_000, "from 10us to 10min"),
    "minimum BFD interval": Limit(lambda n: format_bfd_peer_table(f'interval = "{n}us"'), 1000, "from 1ms to", -1),
    "maximum BFD interval": Limit(lambda n: format_bfd_peer_table(f'interval = "{n}us"'), 60_000_000, "from 1ms to"),
    "minimum grace": Limit('[services]\ngrace = "{}ms"'.format, 100, "from 100ms to 10min", -1),
    "maximum grace": Limit('[services]\ngrace = "{}ms"'.format, 600_000, "from 100ms to 10min"),
    "name": Limit(lambda n: format_peer_table("n" * n, "127.0.0.1"), 79, "79"),
    "window": Limit('[defaults]\ndetector = "phi:window={}"'.format, 65_535, "65535"),
    "all windows": Limit(lambda n: format_range_table(n) + 'detector = "phi:window=32768"', 131_072, "exceed 16 GiB",
                         is_large=True),
    "smallest group": Limit(format_members_table, 3, "3 to 9", -1),
    "largest group": Limit(format_members_table, 9, "3 to 9"),
    "VLAN": Limit('[io]\ndriver = "dpdk"\nlisten = "192.0.2.1"\n[io.dpdk]\ndevice = "x"\nvlan = {}'.format, 4094,
                  "from 1 to 4094"),
}


def assert_rejected(expected_error: str, *command: str | Path) -> str:
    """Asserts that `command` fails with `expected_error`. Returns the elapsed time as text."""
    started_at = time.monotonic()
    result = run_command(*SMALL_MEMORY_LIMIT, *command, check=False)
    assert result.returncode in (1, 2, 125) and expected_error in result.stderr, result.stderr
    return f"{(time.monotonic() - started_at) * 1e3:.0f} ms"


def test_configuration_limits(testbed: Testbed, record_property: RecordProperty) -> None:
    config = testbed.directory / "a.toml"
    for name, limit in LIMITS.items():
        config.write_text(CONFIG_HEADER + limit.format_config(limit.last_valid + limit.step))
        record_property(name, assert_rejected(limit.expected_error, SYSTOLED, "--config", config))
        if FULL_SIZE or not limit.is_large:
            config.write_text(CONFIG_HEADER + limit.format_config(limit.last_valid))
            run_command(
                *(LARGE_MEMORY_LIMIT if limit.is_large else SMALL_MEMORY_LIMIT), SYSTOLED, "--check", "--config", config
            )


@pytest.mark.parametrize("file", ["a.toml", "peers"])
def test_a_file_has_up_to_512_mib(testbed: Testbed, file: str, record_property: RecordProperty) -> None:
    config, large_file = testbed.directory / "a.toml", testbed.directory / file
    config.write_text(CONFIG_HEADER + '[[fleet]]\nfile = "peers"\n')
    (testbed.directory / "peers").write_text("b 127.0.0.1\n")
    if FULL_SIZE:
        with large_file.open("ab") as text:
            text.write(((b"#" * 1023 + b"\n") * (512 << 10))[text.tell():])
        assert "watches 1 peer" in run_command(*LARGE_MEMORY_LIMIT, SYSTOLED, "--check", "--config", config).stdout
    os.truncate(large_file, 512 * MIB + 1)
    record_property("rejected in", assert_rejected("at most 512 MiB", SYSTOLED, "--config", config))


def test_a_node_at_maximum_capacity_runs_and_rejects_more_peers(
    privileged: None, testbed: Testbed, record_property: RecordProperty
) -> None:
    size, host = select_size(10_000, 4_000_000), testbed.create_host()
    b = testbed.create_node("b", "127.0.0.1:7381", host=host).start()
    started_at = time.monotonic()
    a = testbed.create_node(
        "a",
        "127.0.0.1:7382",
        format_peer_table("b", b.address) + format_range_table(size - 1),
        host=host,
        top_level_config=f"key_file = 'cluster.key'\n{select_size('capacity = 10000', '')}",
        interval="1s",
    ).start(LARGE_MEMORY_LIMIT)
    record_property(
        f"{size} peers",
        f"running after {time.monotonic() - started_at:.1f} s, in "
        f"{a.process.get_memory_usage() // MIB} MiB; {a.process.get_memory_usage('VmHWM') // MIB} at the peak",
    )
    assert_rejected(f"capacity for {size} peers", SYSTOLE, "peer", "add", "c", b.address, "--node", "a")
    # One shard cannot send requests to this many silent peers at the full rate, so the one to b may be delayed.
    wait_until(lambda: a.get_status("b")["peers"][0]["state"] != "unknown", timeout=60)
    assert a.get_status("b")["peers"][0]["state"] == "alive"
    record_property("the live peer is alive after", f"{time.monotonic() - started_at:.1f} s")


def test_the_limits_of_live_changes_and_readers(testbed: Testbed) -> None:
    a, b = testbed.start_pair()
    add_command = [str(SYSTOLE), "--node", "a", "peer", "add"]
    for number, (option, last_valid, first_invalid, expected_error) in enumerate([
            ("--interval", "10min", "600000001us", "from 10us to 10min"),
            ("--detector", "phi:window=65535", "phi:window=65536", "65535"),
            ("--interval", "10us", "9999ns", "from 10us to 10min")]):
        assert_rejected(expected_error, *add_command, f"p-{number}", b.address, option, first_invalid)
        run_command(*SMALL_MEMORY_LIMIT, *add_command, f"p-{number}", b.address, option, last_valid)
    assert_rejected("79", *add_command, "n" * 80, b.address)
    run_command(*SMALL_MEMORY_LIMIT, *add_command, "n" * 79, b.address)

    exec_command = [str(SYSTOLE), "exec", "--node", "b", "--service"]
    assert_rejected("79", *exec_command, "n" * 78, "--", "true")  # with "b/"
    run_command(*SMALL_MEMORY_LIMIT, *exec_command, "n" * 77, "--", "true")

    levels = [str(level) for level in range(1, 66)]
    assert_rejected("64", SYSTOLE, "watch", "--node", "a", "--threshold", ",".join(levels))
    a.start_watch("--threshold", ",".join(levels[:64]))
    assert_rejected("4000000", SYSTOLE, "swarm", "--config", b.config_path, "--peers", "4000001")


def test_a_line_of_a_trace_has_up_to_64_kib(testbed: Testbed) -> None:
    trace = testbed.directory / "trace"
    replay_command = [str(SYSTOLE), "replay", str(trace), "--interval", "1s"]

    def write_trace(length: int) -> None:
        trace.write_text("arrival_s,remark\n1,\n" + "2,".ljust(length, "x") + "\n3,\n")

    write_trace(65_535)  # plus the newline
    run_command(*SMALL_MEMORY_LIMIT, *replay_command)
    for length in 65_536, select_size(MIB, 256 * MIB):
        write_trace(length)
        assert_rejected("64 KiB", *replay_command)


def test_metrics_list_up_to_50000_peers(testbed: Testbed) -> None:
    address, b = find_free_tcp_addresses("m")["m"], testbed.create_node("b").start()
    (testbed.directory / "peers").write_text("".join(f"p-{number} {b.address}\n" for number in range(50_001)))
    testbed.create_node("a", extra_config=format_metrics_table(address, '"*"') + '[[fleet]]\nfile = "peers"\n').start(
        LARGE_MEMORY_LIMIT
    )
    series = scrape_metrics(address)
    assert series["systole_omitted_peers"] == 1
    assert sum(name.startswith("systole_peer_level") for name in series) == 50_000


def test_a_node_has_up_to_8192_services_and_131072_subscriptions(
    testbed: Testbed, record_property: RecordProperty
) -> None:
    b = testbed.create_node("b").start(LARGE_MEMORY_LIMIT)
    program = "import sys, systole\nall = [systole.Service(f'{sys.argv[1]}{n}', node='b') for n in range(2048)]\n" \
              "print(flush=True)\ninput()"
    service_processes = [
        testbed.spawn(["prlimit", "--nofile=16384", sys.executable, "-c", program, name]) for name in "stuv"
    ]
    wait_until(lambda: all(process.stdout_lines for process in service_processes))
    extra_service_command = [str(SYSTOLE), "exec", "--node", "b", "--service", "more", "--", "true"]
    record_property("rejected in", assert_rejected("at most 8192 services", *extra_service_command))

    monitors = [
        testbed.create_node(
            f"m{n}", extra_config=format_peer_table("b", b.address, "services = true"), interval="10s"
        ).start()
        for n in range(17)
    ]
    wait_until(lambda: b.get_counter("no_room") > 0 and b.get_counter("subscriptions") == 131_072, timeout=60)
    time.sleep(3)  # long enough for a peer with an unanswered request to become suspect
    wait_until(lambda: not any(monitor.get_state_counts()["suspect"] for monitor in monitors))
    states = [monitor.get_state_counts() for monitor in monitors]
    record_property("17 monitors", {state: sum(state_counts[state] for state_counts in states) for state in states[0]})

    for service_process in service_processes:
        service_process.stop()
    wait_until(lambda: run_command(*extra_service_command, check=False).returncode == 0)


# This test needs a thread for each service, so it runs only at full size. test_services.py has a smaller one.
setattr(test_a_node_has_up_to_8192_services_and_131072_subscriptions, "__test__", FULL_SIZE)
