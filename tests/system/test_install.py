"""Installation methods: Debian packages, `meson install` and a Meson subproject. Nothing is installed on this
machine, only in an overlay of it. All compile with the flags of ./build, so ccache has the objects."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness.network import Host, find_free_address
from harness.processes import Json, Process, run_command, wait_until
from harness.testbed import Testbed, format_peer_table
from test_vm import GUEST_TIMEOUT, NIC, NIC_IO_CONFIG, Guest, external_host

__all__ = ["external_host"]

SOURCE_DIRECTORY = Path(__file__).parents[2]
CONFIG_PATH = "/etc/systole/systole.toml"


def run_build(*command: str | Path, cwd: Path = SOURCE_DIRECTORY) -> None:
    """Runs `command` without a timeout, because a cold ccache means a full build."""
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=cwd)
    assert result.returncode == 0, result.stdout[-5000:]


class OverlayMachine:
    """An overlay of this machine's files without the checkout, in a separate network namespace."""

    SETUP_SCRIPT = """set -e; cd "$0"; mount -t tmpfs scratch .; cd "$0"; mkdir upper work root
        mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work machine root
        for shared in dev proc sys; do mount --rbind /$shared root/$shared; done
        for empty in /dev/shm /run /tmp "$1"; do mkdir -p "root$empty"; mount -t tmpfs empty "root$empty"; done
        ip link set lo up; echo ready; exec cat"""

    def __init__(self, directory: str) -> None:
        self.namespace_process = Process(
            ["unshare", "--mount", "--net", "sh", "-c", self.SETUP_SCRIPT, directory, SOURCE_DIRECTORY]
        )
        wait_until(lambda: self.namespace_process.stdout_lines or self.namespace_process.popen.poll() is not None)
        assert self.namespace_process.stdout_lines, self.namespace_process.stderr_lines
        self.root_directory = Path(f"/proc/{self.namespace_process.popen.pid}/root{directory}/root")
        self.shell_command = [
            "nsenter",
            f"--target={self.namespace_process.popen.pid}",
            "--mount",
            "--net",
            "chroot",
            f"{directory}/root",
            "env",
            "-i",
            "PATH=/usr/local/bin:/usr/sbin:/usr/bin",
            "sh",
            "-ec",
        ]

    def run(self, script: str) -> str:
        result = run_command(*self.shell_command, "cd /tmp; exec 2>&1\n" + script, check=False)
        assert result.returncode == 0, f"{script}:\n{result.stdout}"
        return result.stdout

    def write_file(self, path: str, text: str) -> None:
        (self.root_directory / path.lstrip("/")).write_text(text)

    def install_packages(self, packages: list[Path]) -> None:
        run_command("cp", *packages, self.root_directory / "tmp")
        self.run("dpkg --force-unsafe-io --no-triggers --install *.deb; ldconfig")


@pytest.fixture
def machine(privileged: None) -> Iterator[OverlayMachine]:
    with tempfile.TemporaryDirectory() as directory:
        overlay = OverlayMachine(directory)
        yield overlay
        overlay.namespace_process.stop()


@pytest.fixture(scope="module")
def packages() -> list[Path]:
    run_build(SOURCE_DIRECTORY / "dev", "package")
    return sorted((SOURCE_DIRECTORY / "build/packages").glob("*.deb"))


def check_installation(testbed: Testbed, machine: OverlayMachine) -> None:
    """Runs the demo, the examples, the Python module and the manual pages from the installed files."""
    assert "crashes detected: 20 of 20" in machine.run("systole demo")
    for name in "reader.c", "embedded.cpp":
        machine.write_file(f"/tmp/{name}", (SOURCE_DIRECTORY / "client/examples" / name).read_text())
    machine.run("cc reader.c $(pkg-config --cflags --libs systole) -o reader\n"
                "c++ -std=c++20 -fsyntax-only embedded.cpp $(pkg-config --cflags systole-detect)\n"
                "systole keygen cluster.key")
    b = testbed.create_node("b")
    for node in b, testbed.create_node("a", extra_config=format_peer_table("b", b.address)):
        machine.write_file(f"/tmp/{node.name}.toml", node.config_path.read_text())
        testbed.spawn([*machine.shell_command, f"exec systoled --config /tmp/{node.name}.toml"])
    machine.run("until [ -f /dev/shm/systole.a ]; do sleep 0.1; done")
    reader = testbed.spawn([*machine.shell_command, "exec /tmp/reader a b"])
    wait_until(lambda: any(line.startswith("b is alive") for line in list(reader.stdout_lines)))
    machine.write_file("/tmp/read.py", 'import systole\nprint(systole.Node("a").peer("b").state.name)')
    wait_until(lambda: machine.run("python3 read.py") == "ALIVE\n")
    assert "systole top" in machine.run("cat $(man -w systole) | zcat -f; man -w systoled")
    assert machine.run("systemd-analyze verify systole.service") == ""


def test_the_packages_install_run_and_uninstall(
    testbed: Testbed, machine: OverlayMachine, packages: list[Path]
) -> None:
    names = [package.name.split("_")[0] for package in packages]
    assert names == ["libsystole-dev", "libsystole0", "python3-systole", "systole"]
    machine.install_packages(packages)
    assert machine.run("ss --no-header --listening --tcp --udp") == ""
    assert machine.run("systemctl is-enabled systole || true") == "disabled\n"
    assert "nologin" in machine.run("getent passwd systole")
    machine.run("systemd-analyze security --offline=true --threshold=30 systole.service")
    machine.run(f"""cp /usr/share/systole/systole.toml {CONFIG_PATH}; systole keygen /etc/systole/cluster.key
        chown systole /etc/systole/cluster.key; runuser -u systole -- systoled --check --config {CONFIG_PATH}
        test -s /usr/share/bash-completion/completions/systole -a -s /usr/share/systole/dashboard.json""")
    check_installation(testbed, machine)
    machine.run("dpkg --no-triggers --purge systole python3-systole libsystole-dev libsystole0")
    assert machine.run("ls -d /usr/bin/systole* /usr/lib/python3/dist-packages/systole 2>/dev/null || true") == ""
    machine.run("test -s /etc/systole/cluster.key")


def test_a_clone_installs_with_meson(testbed: Testbed, machine: OverlayMachine, tmp_path: Path) -> None:
    run_build("git", "-c", "safe.directory=*", "clone", "--quiet", SOURCE_DIRECTORY.as_uri(), tmp_path)
    run_build("meson", "setup", "build", "-Dtests=false", cwd=tmp_path)
    run_build("ninja", "-C", "build", "-j", str(len(os.sched_getaffinity(0))), cwd=tmp_path)
    run_build("meson", "install", "-C", "build", "--destdir", tmp_path / "staged", cwd=tmp_path)
    run_command("cp", "-a", tmp_path / "staged/usr/local", f"{machine.root_directory}/usr/")
    machine.run("systole --version; ldconfig; systemd-sysusers; id systole")
    check_installation(testbed, machine)


def test_the_client_and_the_detectors_are_a_subproject_that_needs_no_library(testbed: Testbed, tmp_path: Path) -> None:
    (tmp_path / "subprojects").mkdir()
    (tmp_path / "subprojects/systole").symlink_to(SOURCE_DIRECTORY)
    examples = SOURCE_DIRECTORY / "client/examples"
    (tmp_path / "meson.build").write_text(f"""
        project('user', 'c', 'cpp', default_options: ['cpp_std=c++20'])
        executable('reader', '{examples}/reader.c', dependencies: dependency('systole', fallback: 'systole'))
        executable('embedded', '{examples}/embedded.cpp',
                   dependencies: dependency('systole-detect', fallback: 'systole'))""")
    run_build("meson", "setup", "build", "--force-fallback-for=systole", "--buildtype=plain",
              cwd=tmp_path)
    dependencies = json.loads(run_command("meson", "introspect", "--dependencies", tmp_path / "build").stdout)
    assert {dependency["name"] for dependency in dependencies} <= {"threads"}
    run_build("ninja", "-C", "build", "-j", str(len(os.sched_getaffinity(0))), cwd=tmp_path)
    assert run_command(tmp_path / "build/embedded").stdout
    testbed.start_pair()
    reader = testbed.spawn([tmp_path / "build/reader", "a", "b"])
    assert wait_until(lambda: reader.stdout_lines)[0].startswith("b is ")


class BootedMachine:
    """The overlay in QEMU, under a systemd that starts nothing but its journal."""

    def __init__(self, testbed: Testbed, external_host: Host, machine: OverlayMachine) -> None:
        machine.run("""rm -rf /etc/systemd/system/* /etc/fstab
            rm -rf /lib/systemd/system/*.wants /lib/systemd/system-generators
            echo 0123456789abcdef0123456789abcdef > /etc/machine-id
            rm -r /etc/systole; ln -s /run/systole-etc /etc/systole""")
        self.guest = Guest(testbed, external_host, machine.root_directory)
        self.guest.run("""export SYSTEMD_PAGER= SYSTEMD_COLORS=0
            for each in /tmp /var/tmp /var/lib /var/log; do mount -t tmpfs none $each; done
            mkdir /run/systole-etc; install -o systole -m 600 /run/testbed/cluster.key /etc/systole/
            unshare --pid --fork --mount-proc sh -c 'mount --bind /dev/null /dev/console
                container=test exec /lib/systemd/systemd --unit=systemd-journald.service' >/dev/null 2>&1 &
            until [ -S /run/systemd/journal/socket ]; do sleep 0.2; done
            init=$(cat /proc/$!/task/$!/children)""")

    def run(self, command: str, status: int = 0) -> str:
        return self.guest.run(f"nsenter --target $init --pid --mount {command}", status)

    def run_systemctl(self, command: str) -> str:
        return self.run(f"sh -c 'systemctl {command} systole || {{ journalctl -n 30 --no-pager; false; }}'").strip()

    def configure(self, config_path: Path, drop_in: str = "") -> None:
        self.guest.run(f"cp /run/testbed/{config_path.name} {CONFIG_PATH}")
        if drop_in:
            target = "/run/systemd/system/systole.service.d/dpdk.conf"
            self.guest.run(f"install -Dm 644 /usr/share/systole/{drop_in} {target}")
            self.run("systemctl daemon-reload")

    def await_state(self, name: str, state: str) -> None:
        """Polls the status as an unprivileged member of the systole group until peer `name` is in `state`."""
        def get_peers() -> list[Json]:
            reader = "setpriv --reuid nobody --regid nogroup --groups systole"
            return json.loads(self.guest.run(f"{reader} systole status --json || true"))["peers"]
        wait_until(
            lambda: any(peer["name"] == name and peer["state"] == state for peer in get_peers()), state, GUEST_TIMEOUT
        )


def test_systemd_runs_the_hardened_unit(
    testbed: Testbed, external_host: Host, machine: OverlayMachine, packages: list[Path]
) -> None:
    machine.install_packages(packages)
    host = BootedMachine(testbed, external_host, machine)
    address, metrics_config = "198.18.0.1:7380", '[metrics]\nlisten = "127.0.0.1"\n'
    b = testbed.create_node(
        "b", "198.18.0.2:7380", format_peer_table("a", address), host=external_host, interval="200ms"
    ).start()
    loopback_address = find_free_address()
    host.configure(testbed.create_node("a", loopback_address, metrics_config).config_path)
    host.run_systemctl("start")
    main_pid = host.run_systemctl("show --value -p MainPID")
    assert "CapEff:\t0000000000001000" in host.run(f"cat /proc/{main_pid}/status")

    host.configure(
        testbed.create_node(
            "a",
            loopback_address,
            format_peer_table("a/job", loopback_address.replace("127.0.0.1", "localhost")) + metrics_config,
            interval="200ms",
        ).config_path
    )
    host.run_systemctl("reload")
    host.run("systole exec --service job -- sleep 1000 >/dev/null 2>&1 &")
    host.await_state("a/job", "alive")
    host.guest.run(f"echo nonsense >> {CONFIG_PATH}")
    host.run("systemctl reload systole", 1)
    watchdog_timestamp = host.run_systemctl("show --value -p WatchdogTimestampMonotonic")
    wait_until(lambda: host.run_systemctl("show --value -p WatchdogTimestampMonotonic") != watchdog_timestamp)
    assert host.run_systemctl("show --value -p MainPID") == main_pid
    host.run_systemctl("stop")

    host.guest.run(f"""echo 128 > /proc/sys/vm/nr_hugepages
        echo vfio-pci > /sys/bus/pci/devices/{NIC}/driver_override; echo {NIC} > /sys/bus/pci/drivers_probe
        chown systole /dev/vfio/[0-9]*""")
    host.configure(
        testbed.create_node(
            "a", address, format_peer_table("b", b.address), interval="200ms", io_config=NIC_IO_CONFIG
        ).config_path,
        "vfio.conf",
    )
    host.run_systemctl("start")
    host.await_state("b", "alive")
    b.await_state("a", "alive")
    watch = b.start_watch()
    host.run_systemctl("stop")
    wait_until(lambda: "grace" in [event["reason"] for event in watch.get_records()], "the grace notice")

    host.guest.run("ip link add near type veth peer name far; ip address add 198.19.0.2/24 dev far\n"
                   "ip link set near up; ip link set far up")
    xdp_config = 'driver = "dpdk"\n[io.dpdk]\ndevice = "net_af_xdp0,iface=near"'
    host.configure(testbed.create_node("a", "198.19.0.1:7380", io_config=xdp_config).config_path, "af-xdp.conf")
    host.run_systemctl("start")
    assert "1 received" in host.guest.run("ping -c 1 -w 30 198.19.0.1")
    assert "peer b is alive" in host.run("journalctl --no-pager --unit systole --priority info..info")
