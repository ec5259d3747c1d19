"""BIRD and FRR as BFD neighbours, each with its sessions on eth0 of a network namespace."""

import json
import re
import signal
from abc import ABC, abstractmethod
from dataclasses import dataclass

from harness.network import Host
from harness.processes import Process, run_command, wait_until
from harness.testbed import Testbed


@dataclass
class Session:
    local: str
    remote: str
    multihop: bool = False


@dataclass
class SessionStatus:
    """The state of a session as the router reports it."""
    state: str
    detection_time_ms: int


class Router(ABC):
    def __init__(self, testbed: Testbed, host: Host, sessions: list[Session]) -> None:
        self.testbed, self.host, self.sessions = testbed, host, sessions
        self.directory = testbed.directory / host.namespace
        self.directory.mkdir()
        self.directory.chmod(0o777)
        self.config_path = self.directory / "router.conf"
        self.interval, self.multiplier = 50, 5
        self.process: Process

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def apply_timers(self) -> None: ...

    @abstractmethod
    def get_sessions(self) -> list[SessionStatus]: ...

    def kill(self) -> None:
        self.process.stop(signal.SIGKILL)

    def await_all(self, state: str, detection_time_ms: int | None = None) -> None:
        def all_match() -> bool:
            statuses = self.get_sessions()
            return len(statuses) == len(self.sessions) and all(
                status.state == state and detection_time_ms in (None, status.detection_time_ms) for status in statuses)
        wait_until(all_match, f"the router to be {state} with a detection time of {detection_time_ms}")


class Bird(Router):
    options = ""

    def write_config(self) -> None:
        timers = f"{{ interval {self.interval} ms; multiplier {self.multiplier}; {self.options} }};"
        device = 'dev "eth0"'
        neighbours = "".join(f"neighbor {session.remote} {'' if session.multihop else device} local {session.local} "
                             f"{'multihop' if session.multihop else ''};\n" for session in self.sessions)
        self.config_path.write_text("router id 192.0.2.1;\nlog stderr all;\nprotocol device {}\n"
                                    f'protocol bfd {{\ninterface "eth0" {timers}\nmultihop {timers}\n{neighbours}}}\n')

    def run_cli(self, command: str) -> str:
        return run_command("birdc", "-s", self.directory / "socket", command, check=False).stdout

    def start(self) -> None:
        self.write_config()
        self.process = self.testbed.spawn([*self.host.command_prefix, "bird", "-f", "-c", self.config_path, "-s",
                                           self.directory / "socket"])

    def apply_timers(self) -> None:
        self.write_config()
        assert "Reconfigured" in self.run_cli("configure")

    def get_sessions(self) -> list[SessionStatus]:
        rows = re.findall(r" (AdminDown|Down|Init|Up) .* ([\d.]+)$", self.run_cli("show bfd sessions"), re.MULTILINE)
        return [SessionStatus(state.lower(), round(float(timeout) * 1000)) for state, timeout in rows]


class Frr(Router):
    has_zebra = False

    def start_daemon(self, name: str, *options: str) -> Process:
        directory = self.directory
        return self.testbed.spawn(
            [
                *self.host.command_prefix,
                f"/usr/lib/frr/{name}",
                "-P",
                "0",
                "--vty_socket",
                directory,
                "-z",
                directory / "zebra",
                "-i",
                directory / f"{name}.pid",
                *options,
            ]
        )

    def build_config_commands(self, *extra_commands: str) -> list[str]:
        lines = ["bfd"]
        for session in self.sessions:
            path_options = f"multihop local-address {session.local}" if session.multihop else \
                f"local-address {session.local} interface eth0"
            lines += [
                f"peer {session.remote} {path_options}",
                f"receive-interval {self.interval}",
                f"transmit-interval {self.interval}",
                f"detect-multiplier {self.multiplier}",
                *extra_commands,
                "exit",
            ]
        return lines

    def run_cli(self, *commands: str) -> str:
        arguments = [argument for command in commands for argument in ("-c", command)]
        return run_command("vtysh", "--vty_socket", self.directory, "-d", "bfdd", *arguments, check=False).stdout

    def configure(self, *extra_commands: str) -> None:
        self.run_cli("configure terminal", *self.build_config_commands(*extra_commands))

    def start(self) -> None:
        if not self.has_zebra:
            self.start_daemon("zebra", "-f", "/dev/null")
            self.has_zebra = wait_until((self.directory / "zebra").exists)
        self.config_path.write_text("\n".join(self.build_config_commands()) + "\n")
        self.process = self.start_daemon("bfdd", "-f", str(self.config_path), "--bfdctl", str(self.directory / "bfdd"))

    def apply_timers(self) -> None:
        self.configure()

    def get_peers(self) -> list[dict[str, int | str]]:
        text = self.run_cli("show bfd peers json")
        return list(json.loads(text)) if text.startswith("[") else []

    def get_sessions(self) -> list[SessionStatus]:
        return [SessionStatus(str(peer["status"]), int(peer["remote-detect-multiplier"]) * max(
            int(peer["receive-interval"]), int(peer["remote-transmit-interval"]))) for peer in self.get_peers()]
