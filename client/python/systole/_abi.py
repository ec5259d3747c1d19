"""ctypes declarations for libsystole. systole.h documents each structure and function."""

import ctypes
import os
from ctypes import POINTER, c_char, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

NAME = c_char * 80


class Peer(ctypes.Structure):
    _fields_ = [("name", NAME), ("run", c_uint64), ("slot", c_uint32), ("generation", c_uint32)]


class Reading(ctypes.Structure):
    _fields_ = [("state", c_int), ("reason", c_int), ("level", c_double), ("silence_ns", c_int64),
                ("timeout_ns", c_int64), ("since_ns", c_int64), ("heartbeats", c_uint64), ("incarnation", c_uint64)]


class Event(ctypes.Structure):
    _fields_ = [("kind", c_int), ("before", c_int), ("to", c_int), ("reason", c_int), ("time_ns", c_int64),
                ("peer", Peer), ("threshold", c_double), ("level", c_double)]


class PeerOptions(ctypes.Structure):
    _fields_ = [("interval_ns", c_int64), ("detector", c_char_p), ("services", c_int)]


class View(ctypes.Structure):
    _fields_ = [("epoch", c_uint64), ("published_ns", c_int64), ("members", c_uint32), ("stale", c_int),
                ("voting", c_int), ("leader", NAME)]


class GroupVerdict(ctypes.Structure):
    _fields_ = [("suspecting", c_uint32), ("failed", c_int)]


_LIBRARY_PATH = os.environ.get("SYSTOLE_LIBRARY", "libsystole.so.0")

# Non-blocking calls hold the GIL, which is faster and prevents concurrent use of a handle. Blocking calls release it.
_library_holding_gil, _library_releasing_gil = ctypes.PyDLL(_LIBRARY_PATH), ctypes.CDLL(_LIBRARY_PATH)


def _check_result(result: int, *_: object) -> Any:
    if result < 0:
        raise OSError(-result, get_error().decode(errors="replace"))
    return result


def _declare_function(
    name: str, result_type: Any, *argument_types: Any, blocks: bool = False, can_fail: bool = False
) -> Any:
    function: Any = (_library_releasing_gil if blocks else _library_holding_gil)["systole_" + name]
    function.restype = result_type
    if argument_types:
        function.argtypes = argument_types
    if can_fail:
        function.errcheck = _check_result
    return function


get_error = _declare_function("error", c_char_p)
get_reason_name = _declare_function("reason_name", c_char_p, c_int)
open_node = _declare_function("open", c_int, c_char_p, POINTER(c_void_p), can_fail=True)
close_node = _declare_function("close", None, c_void_p)
get_engine_state = _declare_function("engine_state", c_int, c_void_p)
find_peer = _declare_function("find", c_int, c_void_p, c_char_p, POINTER(Peer), can_fail=True)
next_peer = _declare_function("next_peer", c_int, c_void_p, POINTER(c_uint32), POINTER(Peer))
read_peer = _declare_function("read", None, c_void_p, POINTER(Peer), POINTER(Reading))
read_table = _declare_function("read_table", c_size_t, c_void_p, c_void_p, c_void_p, c_size_t)

# These two declare no argument types, because the ctypes checks would double the time of a call.
get_peer_state = _declare_function("peer_state", c_int)
get_peer_level = _declare_function("peer_level", c_double)

add_peer = _declare_function(
    "add_peer", c_int, c_void_p, c_char_p, c_char_p, POINTER(PeerOptions), blocks=True, can_fail=True
)
remove_peer = _declare_function("remove_peer", c_int, c_void_p, c_char_p, blocks=True, can_fail=True)

open_follower = _declare_function("follow", c_int, c_void_p, POINTER(c_void_p), can_fail=True)
close_follower = _declare_function("unfollow", None, c_void_p)
set_thresholds = _declare_function("set_thresholds", c_int, c_void_p, POINTER(c_double), c_size_t, can_fail=True)
get_follower_fd = _declare_function("follower_fd", c_int, c_void_p, can_fail=True)
next_event = _declare_function("next_event", c_int, c_void_p, POINTER(Event), c_int64, blocks=True, can_fail=True)

service_open = _declare_function("service_open", c_int, c_char_p, c_char_p, c_int64, POINTER(POINTER(c_void_p)),
                                 blocks=True, can_fail=True)
service_set_hang_limit = _declare_function("service_set_hang_limit", None, c_void_p, c_int64)
service_prepare_exec = _declare_function("service_prepare_exec", None, c_void_p)
service_close = _declare_function("service_close", None, c_void_p)

read_failed = _declare_function("read_failed", c_int, c_void_p, POINTER(View), POINTER(c_char_p), can_fail=True)
read_group_verdict = _declare_function(
    "read_group_verdict", c_int, c_void_p, c_char_p, POINTER(View), POINTER(GroupVerdict), can_fail=True
)
await_view = _declare_function("await_view", c_int, c_void_p, POINTER(View), c_int64, blocks=True, can_fail=True)
