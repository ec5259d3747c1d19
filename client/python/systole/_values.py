"""Value types that a node returns. Durations are in nanoseconds, and timestamps use time.monotonic_ns()."""

import enum
from array import array
from dataclasses import dataclass


class _LowercaseEnum(enum.IntEnum):
    def __str__(self) -> str:
        return self.name.lower()

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


class State(_LowercaseEnum):
    UNKNOWN = 0
    ALIVE = 1
    LATE = 2
    SUSPECT = 3
    DEAD = 4
    LEFT = 5


class Engine(_LowercaseEnum):
    RUNNING = 0
    STALE = 1
    STOPPED = 2


class EventKind(_LowercaseEnum):
    TRANSITION = 0
    LAPPED = 1
    CROSSED = 2
    RECOVERED = 3


@dataclass(frozen=True, slots=True)
class Reading:
    state: State
    reason: str
    level: float
    silence_ns: int
    timeout_ns: int
    since_ns: int
    heartbeats: int
    incarnation: int


@dataclass(frozen=True, slots=True)
class Event:
    """One event. `threshold` and `level` apply to CROSSED and RECOVERED. A LAPPED event has no `peer`."""

    kind: EventKind
    peer: str
    before: State
    state: State
    reason: str
    time_ns: int
    threshold: float
    level: float


NO_PEER = 255


@dataclass(frozen=True, slots=True)
class Table:
    """States and levels, indexed by `Peer.slot`. An empty slot has the state NO_PEER."""

    states: bytearray
    levels: "array[float]"


@dataclass(frozen=True, slots=True)
class View:
    """A group's agreed view. Fail over only if `stale` is false, and make the storage reject lower epochs."""

    epoch: int
    leader: str | None
    stale: bool
    voting: bool
    members: int
    failed: frozenset[str]


@dataclass(frozen=True, slots=True)
class GroupVerdict:
    epoch: int
    stale: bool
    failed: bool
    suspecting: int
