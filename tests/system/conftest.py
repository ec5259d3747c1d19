import os
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from harness.environment import BUILD_DIRECTORY, FULL_SIZE
from harness.processes import run_command
from harness.testbed import Testbed

# These variables apply to the tests and to their child processes.
os.environ.setdefault("SYSTOLE_LIBRARY", str(BUILD_DIRECTORY / "client/libsystole.so.0"))
os.environ["PYTHONPATH"] = str(Path(__file__).parents[2] / "client/python")
# Under nohup or in the background these signals are ignored, and child processes would inherit that.
for signal_number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
    if signal.getsignal(signal_number) == signal.SIG_IGN:
        signal.signal(signal_number, signal.SIG_DFL)


@pytest.fixture
def testbed(monkeypatch: pytest.MonkeyPatch) -> Iterator[Testbed]:
    """A testbed with a private SYSTOLE_DIR, which isolates its segments from other nodes on this machine."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        os.chmod(directory, 0o1777)
        monkeypatch.setenv("SYSTOLE_DIR", directory)
        new_testbed = Testbed(Path(directory))
        yield new_testbed
        new_testbed.close()


@pytest.fixture
def privileged() -> None:
    if os.geteuid() != 0 or run_command("unshare", "--net", "true", check=False).returncode != 0:
        assert not os.environ.get("CI"), "CI must run as root"
        pytest.skip("needs root, for network namespaces")


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Prints the measurements that tests passed to `record_property`."""
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        if FULL_SIZE and report.user_properties:
            terminalreporter.section(report.head_line, "-")
            for name, value in report.user_properties:
                terminalreporter.line(f"{name}: {value}")
