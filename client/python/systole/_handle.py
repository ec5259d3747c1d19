"""Argument conversion, and the base class for objects that own a C handle."""

import ctypes
import time
from collections.abc import Callable
from typing import TypeVar

Self = TypeVar("Self", bound="Handle")


def to_nanoseconds(seconds: float | None) -> int:
    """Returns 0 for None. A positive value below 1 ns becomes 1, so that libsystole does not treat it as None."""
    if seconds is not None and not 0 <= seconds < 2**63 / 1e9:
        raise ValueError(f"{seconds} is not a duration in seconds")
    return max(round(seconds * 1e9), 1) if seconds else 0


def encode_text(text: str | None) -> bytes | None:
    if text is not None and "\0" in text:
        raise ValueError(f"{text!r} contains a null character")
    return None if text is None else text.encode()


def wait_with_retry(blocking_call: Callable[[int], int], timeout: float | None) -> bool:
    """Calls `blocking_call(timeout_ns)` until it returns nonzero. Returns False after `timeout` seconds.

    A call that a signal interrupts is retried unless the signal handler raises, as in PEP 475.
    """
    deadline = None if timeout is None else time.monotonic_ns() + to_nanoseconds(timeout)
    while not blocking_call(-1 if deadline is None else max(deadline - time.monotonic_ns(), 0)):
        if deadline is not None and time.monotonic_ns() >= deadline:
            return False
    return True


class Handle:
    """Owns a C object. `close`, the end of a `with` block or garbage collection releases it."""

    def __init__(self, release: Callable[[ctypes.c_void_p], None]) -> None:
        self._pointer = ctypes.c_void_p()
        self._release = release

    def _get_pointer(self) -> ctypes.c_void_p:
        if not self._pointer:
            raise ValueError(f"the {type(self).__name__} is closed")
        return self._pointer

    def close(self) -> None:
        if self._pointer:
            self._release(self._pointer)
            self._pointer.value = None

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()
