"""Exhausted memory, shared memory and disk space. Each causes a clear error and does not affect running nodes."""

import contextlib
import os
import resource
import signal
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from harness.environment import SYSTOLE, SYSTOLED, select_size
from harness.load_cluster import LoadCluster, RecordProperty
from harness.processes import Command, run_command, wait_until
from harness.testbed import Testbed, format_peer_table
from test_daemon import get_startup_error
from test_group import find_free_tcp_addresses, format_group_table
from test_metrics import format_metrics_table, scrape_metrics

import systole

MIB = 1 << 20
MemoryLimiter = Callable[[int], Command]  # maps a limit in bytes to a command prefix that applies it


@pytest.fixture(params=select_size(["data", "cgroup"], ["data", "as", "cgroup"]))
def limit_memory(request: pytest.FixtureRequest) -> Iterator[MemoryLimiter]:
    """Limits memory by rlimit, where an allocation fails, or by cgroup, where the kernel kills the process."""
    if request.param != "cgroup":
        # RLIMIT_AS also counts the mappings of shared libraries.
        overhead = 96 * MIB if request.param == "as" else 0
        yield lambda size: ["prlimit", f"--{request.param}={size + overhead}", f"--stack={MIB}"]
        return
    request.getfixturevalue("privileged")
    memory_cgroups = [
        line.split(":")[2] for line in Path("/proc/self/cgroup").read_text().splitlines() if ":memory:" in line
    ]
    parent = Path(f"/sys/fs/cgroup/memory{memory_cgroups[0]}" if memory_cgroups else "/sys/fs/cgroup")
    created_cgroups: list[Path] = []

    def create_cgroup(size: int) -> Command:
        created_cgroups.append(group := (parent if parent.exists() else Path("/sys/fs/cgroup/memory"))
                               / f"systole-{os.getpid()}-{len(created_cgroups)}")
        group.mkdir()
        (group / ("memory.limit_in_bytes" if memory_cgroups else "memory.max")).write_text(str(size))
        return ["sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh"]

    yield create_cgroup
    for group in created_cgroups:
        wait_until(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


def is_clean_failure(status: int, errors: str, expected_text: str = "memory") -> bool:
    return status == 1 and expected_text in errors and "bad_alloc" not in errors and "terminate" not in errors


@pytest.mark.parametrize("scenario", ["fleet", "tables", "windows", "capacity", "group", "memif"])
def test_startup_under_any_memory_limit_succeeds_or_reports_the_cause(
    limit_memory: MemoryLimiter, testbed: Testbed, scenario: str, record_property: RecordProperty
) -> None:
    if scenario == "memif":
        cluster = LoadCluster(testbed, select_size(1000, 50_000), 500)
        a, peer_name = cluster.node, "p-0"
    else:
        b = testbed.create_node("b").start()
        size, addresses = select_size(20_000, 100_000), find_free_tcp_addresses("axym")
        extra_config = {"fleet": '[[fleet]]\nfile = "peers"\n',
                        "tables": "".join(format_peer_table(f"p-{index}", b.address) for index in range(size)),
                        "windows": "".join(format_peer_table(f"p-{index}", b.address, 'detector = "phi:window=65535"')
                                           for index in range(size // 200)),
                        "capacity": format_metrics_table(addresses.pop("m")),
                        "group": format_group_table("a", addresses)}[scenario]
        (testbed.directory / "peers").write_text("".join(f"p-{index} {b.address}\n" for index in range(2 * size)))
        top_level_config = f'key_file = "cluster.key"\ncapacity = {3 * size}'
        a, peer_name = (
            testbed.create_node(
                "a", extra_config=format_peer_table("b", b.address) + extra_config, top_level_config=top_level_config
            ),
            "b",
        )

    limit, failure_count = 12 * MIB, 0
    while not a.try_start(limit_memory(limit)):
        assert is_clean_failure(a.process.wait(), "".join(a.process.stderr_lines)), (
            limit,
            a.process.wait(),
            a.process.stderr_lines,
        )
        testbed.processes.remove(a.process)
        if scenario == "memif":  # DPDK may crash the swarm when the daemon disconnects
            cluster.stop_swarm()
            cluster.start_swarm()
        limit, failure_count = limit + max(limit // select_size(2, 16), MIB), failure_count + 1
    with systole.Node("a") as node:
        wait_until(lambda: node.peer(peer_name).state == systole.State.ALIVE or a.process.popen.poll() is not None)
    assert a.process.stop() == 0 or is_clean_failure(
        a.process.wait(), "".join(a.process.stderr_lines)
    ), a.process.stderr_lines
    assert failure_count > 0
    record_property("clean failures", f"{failure_count}, up to {limit >> 20} MiB")


def test_a_change_that_exceeds_the_memory_limit_has_no_effect(limit_memory: MemoryLimiter, testbed: Testbed) -> None:
    b = testbed.create_node("b").start()
    large_window = 'detector = "phi:window=65535"'
    a = testbed.create_node(
        "a",
        extra_config=format_peer_table("b", b.address),
        top_level_config='key_file = "cluster.key"\ncapacity = 5000',
    ).start(limit_memory(96 * MIB))
    a.await_state("b", "alive")
    valid_config, failure_count = a.config_path.read_text(), 0
    (testbed.directory / "peers").write_text(
        "".join(f"p-{index} {b.address}\n" for index in range(select_size(6, 30) * 10**5))
    )

    for change in ("".join(format_peer_table(f"p-{index}", b.address, large_window) for index in range(1000)),
                   "".join(format_peer_table(f"p-{index}", b.address) for index in range(150_000)),
                   '[[fleet]]\nfile = "peers"\n'):
        a.config_path.write_text(valid_config.replace('"b"', '"c"') + change)
        result = run_command(SYSTOLE, "reload", "--node", "a", check=False)
        assert is_clean_failure(result.returncode, result.stderr), result.stderr
        a.process.send_signal(signal.SIGHUP)
        failure_count += 2
        wait_until(lambda: sum("not reloaded" in line for line in list(a.process.stderr_lines)) == failure_count)
        assert [peer["name"] for peer in a.get_status()["peers"]] == ["b"]

    with systole.Node("a") as node, pytest.raises(OSError, match="memory"):
        for added_count in range(1000):
            node.add_peer(f"p-{added_count}", b.address, detector="phi:window=65535")
    assert sum(a.get_state_counts().values()) == 1 + added_count
    a.await_state("b", "alive")
    b.kill()
    a.await_state("b", "suspect")
    assert a.process.stop() == 0


def test_a_scrape_that_exceeds_the_memory_limit_fails_without_stopping_the_daemon(
    limit_memory: MemoryLimiter, testbed: Testbed
) -> None:
    b, address = testbed.create_node("b").start(), find_free_tcp_addresses("m")["m"]
    (testbed.directory / "peers").write_text("".join(f"p-{index} {b.address}\n" for index in range(50_000)))
    a = testbed.create_node(
        "a", extra_config=format_metrics_table(address, '"*"') + '[[fleet]]\nfile = "peers"\n'
    ).start(limit_memory(96 * MIB))
    for _ in range(2):
        assert not scrape_metrics(address)
    wait_until(lambda: a.process.has_logged("a scrape failed: out of memory"))
    assert a.process.stop() == 0
    wait_until(lambda: a.process.has_logged("has stopped"))
    assert sum("a scrape failed" in line for line in a.process.stderr_lines) == 1


def test_an_enrolment_that_exceeds_the_memory_limit_is_rejected(testbed: Testbed) -> None:
    a = testbed.create_node("a", extra_config='detector = "phi:window=65535"\n[discovery]\naccept = 10\n').start()
    pid, limit_resource = a.process.popen.pid, resource.RLIMIT_DATA
    resource.prlimit(pid, limit_resource, (a.process.get_memory_usage("VmData"), resource.RLIM_INFINITY))
    b = testbed.create_node("b", extra_config=f'[discovery]\nenrol_with = ["{a.address}"]\n').start()
    wait_until(lambda: a.process.has_logged("memory"))
    resource.prlimit(pid, limit_resource, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    b.kill()
    b.start()
    wait_until(lambda: a.get_state_counts()["alive"] == 1)


def test_a_command_under_any_memory_limit_succeeds_or_reports_the_cause(testbed: Testbed) -> None:
    cluster = LoadCluster(testbed, select_size(30_000, 1_000_000), 1000).start()
    trace = testbed.directory / "trace"
    trace.write_text(
        "arrival_ns,seq\n" + "".join(f"{n * 10**7 + n % 7},{n}\n" for n in range(select_size(10**4, 10**6)))
    )
    for command in (["status", "--all"], ["status", "--json", "--sort", "name"], ["peer", "list"],
                    ["record", "--for", "50ms"], ["wait", "p-0", "--until", "alive"],
                    ["replay", str(trace), "--interval", "10ms"]):
        limit = 2 * MIB
        while (result := run_command("prlimit", f"--data={limit}", SYSTOLE, *command, check=False)).returncode != 0:
            # The dynamic loader exits with status 127.
            assert is_clean_failure(result.returncode, result.stderr) or result.returncode == 127, (
                command,
                limit,
                result.stderr,
            )
            limit += limit // select_size(1, 2)
    cluster.await_states(alive=cluster.size)


class SmallFilesystem:
    """A tmpfs in a separate mount namespace, which other processes access through /proc."""

    def __init__(self, testbed: Testbed, size: int) -> None:
        (mount_point := testbed.directory / "small").mkdir()
        namespace_process = testbed.spawn(["unshare", "--mount", "sh", "-c",
                                           f"mount -t tmpfs -o size={size} tmpfs {mount_point} && echo && exec cat"])
        wait_until(lambda: namespace_process.stdout_lines)
        self.path = Path(f"/proc/{namespace_process.popen.pid}/root{mount_point}")
        self.mount_point, self.nsenter_command = mount_point, [
            "nsenter",
            f"--target={namespace_process.popen.pid}",
            "--mount",
        ]

    @contextlib.contextmanager
    def fill_up(self) -> Iterator[None]:
        filesystem_stats = os.statvfs(self.path)
        (self.path / "filler").write_bytes(bytes(filesystem_stats.f_bavail * filesystem_stats.f_frsize))
        yield
        (self.path / "filler").unlink()


def test_full_shared_memory(privileged: None, testbed: Testbed, monkeypatch: pytest.MonkeyPatch) -> None:
    b = testbed.create_node("b").start()
    a = testbed.create_node("a", extra_config=format_peer_table("b", b.address))
    shared = SmallFilesystem(testbed, 32 * MIB)
    monkeypatch.setenv("SYSTOLE_DIR", str(shared.path))
    with shared.fill_up():
        assert "No space left on device" in get_startup_error(a)
        assert os.listdir(shared.path) == ["filler"]

    a.start()
    with shared.fill_up():
        watch = a.start_watch("--threshold", "3")
        run_command(SYSTOLE, "record", "--for", "200ms")
        with systole.Node("a") as node:
            for index in range(1000):
                node.add_peer(f"p-{index}", b.address)
        with pytest.raises(OSError, match="No space left on device"):
            systole.Service("db", node="a")
        b.kill()
        watch.await_state("b", "suspect")
        watch.stop()

        # The segment of a killed engine is reclaimed, so a new engine can start.
        a.kill()
        a.start().await_state("b", "suspect")

        # A segment that a reader still maps cannot be reclaimed. The start fails, and the reader keeps working.
        with systole.Node("a") as node:
            a.kill()
            assert "reader" in get_startup_error(a)
            assert node.peer("b").state == systole.State.UNKNOWN
        a.start()
    systole.Service("db", node="a").close()


def test_a_full_disk(privileged: None, testbed: Testbed) -> None:
    a, b = testbed.start_pair(interval="5ms")
    disk = SmallFilesystem(testbed, 16 << 10)
    key, trace = disk.path / "key", testbed.directory / "trace"
    run_command(SYSTOLE, "keygen", key)
    run_command(SYSTOLE, "record", "--node", "a", "--for", "400ms", "-o", trace)
    original_key = key.read_text()

    def assert_no_space_error(*command: str | Path, output: Path = Path(os.devnull)) -> None:
        with output.open("w") as output_file:
            result = subprocess.run(command, stdout=output_file, stderr=subprocess.PIPE, text=True, timeout=60,
                                    env=os.environ | {"TMPDIR": str(disk.path)})
        assert is_clean_failure(result.returncode, result.stderr, "No space left on device"), (command, result.stderr)

    with disk.fill_up():
        assert_no_space_error(SYSTOLE, "keygen", disk.path / "other")
        assert_no_space_error(*disk.nsenter_command, SYSTOLE, "keygen", disk.mount_point / "key", "--add")
        assert key.read_text() == original_key and sorted(os.listdir(disk.path)) == ["filler", "key"]
        assert_no_space_error(SYSTOLE, "record", "--node", "a", "-o", disk.path / "recording")
        assert_no_space_error(SYSTOLE, "replay", trace, "--interval", "5ms", "--plot-level", disk.path / "plot.svg")
        group = format_group_table("x", find_free_tcp_addresses("xyz")).replace("state-x", str(disk.path / "state"))
        assert_no_space_error(SYSTOLED, "--config", testbed.create_node("x", extra_config=group).config_path)
        for command in (["status"], ["status", "--json"], ["peer", "list"], ["record"]):
            assert_no_space_error(SYSTOLE, *command, "--node", "a", output=disk.path / "output")
        for offline_command in (["replay", str(trace), "--interval", "5ms"], ["--help"], ["--print-manual"],
                                ["swarm", "--config", str(a.config_path), "--print-peers"]):
            assert_no_space_error(SYSTOLE, *offline_command, output=disk.path / "output")
        assert_no_space_error(SYSTOLED, "--check", "--config", a.config_path, output=disk.path / "output")

        # A failed write to the log loses only the log.
        a.kill()
        a.launch(["sh", "-c", f'exec "$@" 2> {disk.path}/log', "sh"])
        wait_until(lambda: a.get_status()["engine"] == "running")
        a.await_state("b", "alive")
        b.kill()
        a.await_state("b", "suspect")
        assert a.process.stop() == 0


def test_a_registration_fails_cleanly_if_its_thread_cannot_start(testbed: Testbed) -> None:
    a = testbed.create_node("a").start()
    pid, limit_resource = a.process.popen.pid, resource.RLIMIT_DATA
    # 1 MiB is less than a thread's stack.
    resource.prlimit(pid, limit_resource, (a.process.get_memory_usage("VmData") + MIB, resource.RLIM_INFINITY))
    with pytest.raises(OSError):
        systole.Service("db", node="a")
    resource.prlimit(pid, limit_resource, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    with systole.Service("db", node="a"):
        pass
    assert a.process.stop() == 0
