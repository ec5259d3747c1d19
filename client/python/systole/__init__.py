"""Reads the verdicts of a systole heartbeat engine, and registers services with it.

Duration arguments are in seconds. A failed call raises OSError with the errno and message from libsystole.
"""

from ._node import Events, Node, Peer
from ._service import Service
from ._values import NO_PEER, Engine, Event, EventKind, GroupVerdict, Reading, State, Table, View

__all__ = ["NO_PEER", "Engine", "Event", "EventKind", "Events", "GroupVerdict", "Node", "Peer", "Reading", "Service",
           "State", "Table", "View"]
