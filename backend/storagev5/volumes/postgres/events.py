"""Changes as they travel in notifications."""

from collections.abc import Iterator
from typing import NamedTuple

from storagev5.volumes.protocol import ChangeKind

# A payload must be shorter than 8000 bytes, and an event takes at most 820.
_EVENTS_PER_PAYLOAD = 9


class Event(NamedTuple):
    kind: ChangeKind
    node: int
    parent: int
    name: str
    """Encoded, so it holds no space."""


def to_payloads(events: list[Event], token: str) -> Iterator[str]:
    """The last is headed by `token` alone. No two are alike, or the server would drop one."""
    for first in range(0, len(events), _EVENTS_PER_PAYLOAD):
        end = first + _EVENTS_PER_PAYLOAD
        lines = (f"{kind.name} {node} {parent} {name}" for kind, node, parent, name in events[first:end])
        yield "\n".join((token if end >= len(events) else f"{token}+{first}", *lines))


def from_payload(payload: str) -> tuple[str, list[Event]]:
    token, *lines = payload.split("\n")
    fields = (line.split(" ") for line in lines)
    return token, [
        Event(ChangeKind[kind], int(node), int(parent), name) for kind, node, parent, name in fields
    ]
