"""Real daemons and commands, on loopback or in network namespaces that the test creates."""

import json
import os
import signal
from pathlib import Path
from typing import Any

from harness.environment import BUILD_DIRECTORY, SYSTOLE
from harness.network import Host, find_free_address
from harness.processes import Command, Json, Process, run_command, wait_until


def format_peer_table(name: str, address: str, extra_config: str = "") -> str:
    return f'[[peer]]\nname = "{name}"\naddress = "{address}"\n{extra_config}\n'


class WatchProcess(Process):
    def get_states(self, name: str) -> list[str]:
        return [event["to"] for event in self.get_records() if event.get("peer") == name and "to" in event]

    def await_state(self, name: str, state: str) -> None:
        wait_until(lambda: self.get_states(name)[-1:] == [state], f"a transition of {name} to {state}")


class Node:
    def __init__(self, testbed: "Testbed", name: str, address: str, config_path: Path, host: Host) -> None:
        self.testbed, self.name, self.address, self.config_path, self.host = testbed, name, address, config_path, host
        self.build_directory = BUILD_DIRECTORY  # provides this node's `systoled` and `systole`
        self.process: Process

    @property
    def daemon_path(self) -> Path:
        return self.build_directory / "tools/systoled"

    @property
    def cli_path(self) -> Path:
        return self.build_directory / "tools/systole"

    def launch(self, wrapper: Command = (), **options: Any) -> Process:
        """Spawns the daemon without waiting for it. `wrapper` is a command prefix, such as prlimit."""
        self.process = self.testbed.spawn(
            [*self.host.command_prefix, *wrapper, self.daemon_path, "--config", self.config_path], **options
        )
        return self.process

    def try_start(self, wrapper: Command = (), **options: Any) -> bool:
        self.launch(wrapper, **options)
        wait_until(lambda: self.process.has_logged("is running") or self.process.popen.poll() is not None)
        return self.process.popen.poll() is None

    def start(self, wrapper: Command = (), **options: Any) -> "Node":
        assert self.try_start(wrapper, **options), self.process.stderr_lines
        return self

    def kill(self) -> None:
        self.process.stop(signal.SIGKILL)

    def get_status(self, *options: str) -> Json:
        report: Json = json.loads(
            run_command(self.cli_path, "status", "--json", "--node", self.name, *options, check=False).stdout
        )
        return report

    def get_state_counts(self) -> Json:
        return self.get_status("--limit", "0")["states"]

    def get_peer(self, name: str) -> Json:
        return next(peer for peer in self.get_status()["peers"] if peer["name"] == name)

    def get_counter(self, name: str) -> int:
        return sum((shard | shard["dropped"])[name] for shard in self.get_status()["shards"])

    def await_state(self, name: str, state: str) -> None:
        wait_until(lambda: self.get_peer(name)["state"] == state, f"{self.name} to report {name} as {state}")

    def start_watch(self, *options: str) -> WatchProcess:
        """Starts `systole watch`, and returns once it has subscribed to events."""
        watch = WatchProcess([self.cli_path, "--json", "watch", "--node", self.name, *options])
        self.testbed.processes.append(watch)
        wait_until(lambda: watch.has_logged("Watching"))
        return watch


class Testbed:
    """Owns the directory, the processes and the network namespaces of one test."""

    __test__ = False  # not a test class, despite the prefix of its name

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.processes: list[Process] = []
        self.hosts: list[Host] = []
        run_command(SYSTOLE, "keygen", directory / "cluster.key")

    def spawn(self, command: Command, **options: Any) -> Process:
        self.processes.append(Process(command, **options))
        return self.processes[-1]

    def create_node(
        self,
        name: str,
        address: str = "",
        extra_config: str = "",
        *,
        host: Host = Host(),
        io_config: str = "",
        top_level_config: str = 'key_file = "cluster.key"',
        interval: str = "50ms",
    ) -> Node:
        """Writes a node's configuration without starting it. `extra_config` is appended to [defaults]."""
        address = address or find_free_address()
        config_path = self.directory / f"{name}.toml"
        config_path.write_text(f'name = "{name}"\n{top_level_config}\n[io]\nlisten = "{address}"\n{io_config}\n'
                               f'[defaults]\ninterval = "{interval}"\n{extra_config}')
        return Node(self, name, address, config_path, host)

    def start_pair(self, host: str = "127.0.0.1", **options: Any) -> tuple[Node, Node]:
        """Starts nodes a and b on loopback, and waits until a reports b as alive."""
        b = self.create_node("b", find_free_address(host), **options).start()
        a = self.create_node("a", find_free_address(host), format_peer_table("b", b.address), **options).start()
        a.await_state("b", "alive")
        return a, b

    def start_fleet(self, peer_count: int, extra_config: str = "", io_configs: tuple[str, str] = ("", ""),
                    addresses: tuple[str, str] = ("", ""), **options: Any) -> tuple[Node, Process]:
        """Starts node a and a swarm that simulates its peers p-0, p-1 and so on. Waits until all are alive."""
        arguments: Command = [
            SYSTOLE,
            "swarm",
            "--config",
            self.create_node("p", addresses[1], io_config=io_configs[1]).config_path,
            "--peers",
            str(peer_count),
        ]
        swarm = self.spawn(arguments)
        wait_until(lambda: swarm.stdout_lines)
        a = self.create_node(
            "a",
            addresses[0],
            run_command(*arguments, "--print-peers").stdout + extra_config,
            io_config=io_configs[0],
            **options,
        ).start()
        wait_until(lambda: a.get_state_counts()["alive"] == peer_count)
        return a, swarm

    def create_host(self) -> Host:
        host = Host(f"systole-{os.getpid()}-{len(self.hosts)}")
        run_command("ip", "netns", "add", host.namespace)
        self.hosts.append(host)
        host.run("ip link set lo up")
        return host

    def connect_hosts(self, host_a: Host, host_b: Host, name: str = "eth0") -> None:
        host_a.run(f"ip link add {name} type veth peer name {name} netns {host_b.namespace}")
        for host in host_a, host_b:
            host.run(f"ip link set {name} up")

    def close(self) -> None:
        # Kill all before waiting: thousands of services that reconnect to a dead daemon overload the machine.
        for process in self.processes:
            process.send_signal(signal.SIGKILL)
        for process in self.processes:
            process.wait()
            print(process.popen.args, *process.stderr_lines[-20:])
        for host in self.hosts:
            run_command("ip", "netns", "delete", host.namespace)
