"""Network namespaces and unused addresses."""

import socket

from harness.environment import DEFAULT_TIMEOUT
from harness.processes import run_command


def find_free_address(host: str = "127.0.0.1") -> str:
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as probe_socket:
        probe_socket.bind((host, 0))
        return f"{f'[{host}]' if ':' in host else host}:{probe_socket.getsockname()[1]}"


class Host:
    """A network namespace. An empty `namespace` means the namespace of the test process."""

    def __init__(self, namespace: str = "") -> None:
        self.namespace = namespace
        self.command_prefix = ["ip", "netns", "exec", namespace] if namespace else []

    def run(self, command: str) -> str:
        return run_command(*self.command_prefix, *command.split()).stdout

    def can_ping(self, address: str, *options: str, timeout: int = int(DEFAULT_TIMEOUT)) -> bool:
        """Whether `address` returns an uncorrupted echo reply within `timeout` seconds."""
        result = run_command(
            *self.command_prefix, "ping", "-c1", "-i0.2", f"-w{timeout}", *options, address, check=False
        )
        return result.returncode == 0 and "wrong data" not in result.stdout and "BAD" not in result.stdout
