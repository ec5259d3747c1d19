"""The build under test, and the settings that the tests take from environment variables."""

import os
from pathlib import Path
from typing import TypeVar

BUILD_DIRECTORY = Path(os.environ.get("SYSTOLE_BUILD", Path(__file__).parents[3] / "build"))
SYSTOLED = BUILD_DIRECTORY / "tools/systoled"
SYSTOLE = BUILD_DIRECTORY / "tools/systole"
FULL_SIZE = bool(os.environ.get("SYSTOLE_FULL_SIZE"))
DEFAULT_TIMEOUT = float(os.environ.get("SYSTOLE_TEST_TIMEOUT", 30))  # seconds

T = TypeVar("T")


def select_size(small: T, full: T) -> T:
    """Returns `small` under `./dev test` and `full` under `./dev faults`."""
    return full if FULL_SIZE else small
