"""Running child processes, and waiting for conditions."""

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from harness.environment import DEFAULT_TIMEOUT

Json = dict[str, Any]
Command = Sequence[str | Path]
T = TypeVar("T")


def wait_until(condition: Callable[[], T], description: str = "", timeout: float = DEFAULT_TIMEOUT) -> T:
    """Polls `condition` and returns its first true value. Fails after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description or condition}"
        time.sleep(0.01)
    return result


def run_command(*command: str | Path, check: bool = True, **options: Any) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(command, capture_output=True, text=True, timeout=2 * DEFAULT_TIMEOUT, **options)
    assert not check or result.returncode == 0, f"{command}: {result.stderr}"
    return result


def run_as_user(user: int, group: int, function: Callable[[], object]) -> int:
    """Calls `function` in a forked process with uid `user`. Returns the errno of its OSError, or 0."""
    if (child_pid := os.fork()) == 0:
        status = 255
        try:
            os.setgroups([group])
            os.setgid(user)
            os.setuid(user)
            function()
            status = 0
        except OSError as error:
            status = error.errno
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])


class Process:
    """A background process whose stdout and stderr are collected line by line."""

    def __init__(self, command: Command, **options: Any) -> None:
        self.popen = subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                      stderr=subprocess.PIPE, **options)
        self.stdout_lines: list[str] = []
        self.stderr_lines: list[str] = []
        self.reader_threads = [threading.Thread(target=lines.extend, args=(stream,), daemon=True) for lines, stream
                               in ((self.stdout_lines, self.popen.stdout), (self.stderr_lines, self.popen.stderr))]
        for reader_thread in self.reader_threads:
            reader_thread.start()

    def write_line(self, line: str) -> None:
        print(line, file=self.popen.stdin, flush=True)

    def send_signal(self, signal_number: int) -> None:
        self.popen.send_signal(signal_number)

    def wait(self) -> int:
        status = self.popen.wait(DEFAULT_TIMEOUT)
        for reader_thread in self.reader_threads:
            reader_thread.join(1)
        return status

    def stop(self, signal_number: int = signal.SIGTERM) -> int:
        self.send_signal(signal_number)
        return self.wait()

    def get_memory_usage(self, field: str = "VmRSS") -> int:
        """Returns `field` of /proc/PID/status, in bytes."""
        return int(Path(f"/proc/{self.popen.pid}/status").read_text().split(field + ":")[1].split()[0]) << 10

    def count_descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.popen.pid}/fd"))

    def has_logged(self, expected_text: str) -> bool:
        return any(expected_text in line for line in list(self.stderr_lines))

    def get_records(self) -> list[Json]:
        return [json.loads(line) for line in list(self.stdout_lines)]
