"""Registration of the calling process as a service."""

import ctypes

from . import _abi
from ._handle import encode_text, to_nanoseconds


class Service:
    """Registers this process, which monitors can then watch as the peer NODE/NAME.

    Its state is `left` after `close`, or after a `with` block that exits normally. It is `dead` if the process exits
    without closing it, so neither an exception nor the garbage collector closes it.
    """

    def __init__(self, name: str, hang_limit: float | None = None, node: str | None = None) -> None:
        """With `hang_limit`, the service is suspect while `progress` has not been called for that many seconds."""
        self._pointer = ctypes.POINTER(ctypes.c_void_p)()
        _abi.service_open(encode_text(node), encode_text(name), to_nanoseconds(hang_limit), self._pointer)
        self._counter = memoryview((ctypes.c_char * 8).from_address(self._pointer[0])).cast("B").cast("Q")

    def progress(self) -> None:
        self._counter[0] += 1

    def set_hang_limit(self, seconds: float | None) -> None:
        _abi.service_set_hang_limit(self._pointer, to_nanoseconds(seconds))

    def prepare_exec(self) -> None:
        """Call this before os.exec*. The new program must open a service with the same name."""
        _abi.service_prepare_exec(self._pointer)

    def close(self) -> None:
        self._counter.release()
        pointer, self._pointer = self._pointer, ctypes.POINTER(ctypes.c_void_p)()
        _abi.service_close(pointer)

    def __enter__(self) -> "Service":
        return self

    def __exit__(
        self, exception_type: type[BaseException] | None, exception: BaseException | None, traceback: object
    ) -> None:
        if exception is None or isinstance(exception, SystemExit) and not exception.code:
            self.close()
