"""Classes that read a node's peers, events and group view."""

import ctypes
from array import array
from collections.abc import Iterable, Iterator

from . import _abi
from ._handle import Handle, encode_text, to_nanoseconds, wait_with_retry
from ._values import Engine, Event, EventKind, GroupVerdict, Reading, State, Table, View

_STATES = tuple(State)


def _get_reason_name(code: int) -> str:
    name: bytes = _abi.get_reason_name(code)
    return name.decode()


class Peer:
    """A handle to a peer. It stays valid when the engine restarts, and reading it makes no system call."""

    __slots__ = ("_node", "_raw", "_reference")

    def __init__(self, node: "Node", raw: _abi.Peer) -> None:
        self._node, self._raw, self._reference = node, raw, ctypes.byref(raw)

    @property
    def name(self) -> str:
        return str(self._raw.name, "ascii")

    @property
    def slot(self) -> int:
        """The peer's index in `Node.table()`. It may change when the engine restarts."""
        return int(self._raw.slot)

    @property
    def state(self) -> State:
        code: int = _abi.get_peer_state(self._node._pointer or self._node._get_pointer(), self._reference)
        return _STATES[code]

    @property
    def level(self) -> float:
        level: float = _abi.get_peer_level(self._node._pointer or self._node._get_pointer(), self._reference)
        return level

    def read(self) -> Reading:
        raw = _abi.Reading()
        _abi.read_peer(self._node._get_pointer(), self._reference, raw)
        return Reading(_STATES[raw.state], _get_reason_name(raw.reason), raw.level, raw.silence_ns, raw.timeout_ns,
                       raw.since_ns, raw.heartbeats, raw.incarnation)

    def __repr__(self) -> str:
        return f"<systole.Peer {self.name}>"


class Events(Handle):
    """A subscription to a node's future events. Iteration blocks until the next event."""

    def __init__(self, node: "Node", thresholds: Iterable[float]) -> None:
        super().__init__(_abi.close_follower)
        _abi.open_follower(node._get_pointer(), self._pointer)
        levels = list(thresholds)
        _abi.set_thresholds(self._pointer, (ctypes.c_double * len(levels))(*levels), len(levels))

    def next(self, timeout: float | None = None) -> Event | None:
        """Returns the next event, or None after `timeout` seconds. A `timeout` of None waits indefinitely."""
        raw = _abi.Event()
        if not wait_with_retry(lambda timeout_ns: _abi.next_event(self._get_pointer(), raw, timeout_ns), timeout):
            return None
        return Event(EventKind(raw.kind), str(raw.peer.name, "ascii"), _STATES[raw.before], _STATES[raw.to],
                     _get_reason_name(raw.reason), raw.time_ns, raw.threshold, raw.level)

    def __iter__(self) -> Iterator[Event]:
        return iter(self.next, None)

    def ready(self) -> Iterator[Event]:
        """Yields the pending events without blocking. Exhaust it whenever `fileno` is readable."""
        return iter(lambda: self.next(0), None)

    def fileno(self) -> int:
        """Returns a file descriptor for select or for asyncio's add_reader."""
        return int(_abi.get_follower_fd(self._get_pointer()))


class Node(Handle):
    """A reader of a running node. It is not thread-safe. `name` may be omitted if only one node runs on this host."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(_abi.close_node)
        _abi.open_node(encode_text(name), self._pointer)

    @property
    def engine(self) -> Engine:
        return Engine(_abi.get_engine_state(self._get_pointer()))

    def peer(self, name: str) -> Peer:
        """Returns a handle to peer `name`. Raises FileNotFoundError if the node does not watch that peer."""
        raw = _abi.Peer()
        _abi.find_peer(self._get_pointer(), encode_text(name), raw)
        return Peer(self, raw)

    def peers(self) -> Iterator[Peer]:
        cursor = ctypes.c_uint32()
        while _abi.next_peer(self._get_pointer(), cursor, raw := _abi.Peer()):
            yield Peer(self, raw)

    def table(self) -> Table:
        """Reads the states and levels of all peers in one call. numpy.frombuffer accepts both arrays."""
        slot_count = _abi.read_table(self._get_pointer(), None, None, 0)
        table = Table(bytearray(slot_count), array("f", [0]) * slot_count)
        states = (ctypes.c_char * slot_count).from_buffer(table.states)
        is_complete = _abi.read_table(self._pointer, states, table.levels.buffer_info()[0], slot_count) == slot_count
        return table if is_complete else self.table()

    def follow(self, thresholds: Iterable[float] = ()) -> Events:
        return Events(self, thresholds)

    def add_peer(self, name: str, address: str, *, interval: float | None = None, detector: str | None = None,
                 services: bool = False) -> None:
        """Adds a peer until the daemon restarts. `interval` is in seconds."""
        options = _abi.PeerOptions(to_nanoseconds(interval), encode_text(detector), services)
        _abi.add_peer(self._get_pointer(), encode_text(name), encode_text(address), options)

    def remove_peer(self, name: str) -> None:
        _abi.remove_peer(self._get_pointer(), encode_text(name))

    def view(self) -> View:
        """Returns the group's view. Raises OSError if the node is not a member of a group."""
        raw, names = _abi.View(), ctypes.c_char_p()
        _abi.read_failed(self._get_pointer(), raw, names)
        return View(raw.epoch, raw.leader.decode() or None, bool(raw.stale), bool(raw.voting), raw.members,
                    frozenset((names.value or b"").decode().split()))

    def await_view(self, known: View, timeout: float | None = None) -> View | None:
        """Returns the view once its epoch, leader or staleness differs from `known`, or None after `timeout` s."""
        raw = _abi.View(epoch=known.epoch, stale=known.stale, leader=encode_text(known.leader or ""))
        return (
            self.view()
            if wait_with_retry(lambda timeout_ns: _abi.await_view(self._get_pointer(), raw, timeout_ns), timeout)
            else None
        )

    def group_verdict(self, peer: str) -> GroupVerdict:
        view, verdict = _abi.View(), _abi.GroupVerdict()
        _abi.read_group_verdict(self._get_pointer(), encode_text(peer), view, verdict)
        return GroupVerdict(view.epoch, bool(view.stale), bool(verdict.failed), verdict.suspecting)
