"""Decides what a compaction leaves out. Reads records once, and touches no store."""

import heapq
import re
from array import array
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from storagev5.consumers.transcript.chain import MAIN_MESSAGE, NOTE, PROGRESS, SIDE_MESSAGE, Chain, link
from storagev5.consumers.transcript.policies import COMPACTION_POLICIES, CompactionPolicy, is_boundary
from storagev5.errors import Malformed
from storagev5.records import Record, parse_json

_PARENT = re.compile(rb'"parentUuid":\s*"([\w-]+)"')
_Entry = dict[str, Any]


class Reduction(NamedTuple):
    left_out: "array[int]"
    """The offset of each line to leave out, ascending."""
    metadata: list[bytes]
    """Lines among those that go at the end instead, where session lists look for them."""

    @property
    def dropped(self) -> int:
        return len(self.left_out) - len(self.metadata)

    def apply(self, records: Iterable[Record]) -> Iterator[bytes]:
        offsets = iter(self.left_out)
        skip = next(offsets, None)
        for offset, raw in records:
            if offset == skip:
                skip = next(offsets, None)
            else:
                yield raw
        yield from self.metadata


def reduce(records: Iterable[Record]) -> Reduction:
    survey = _Survey()
    for record in records:
        survey.add(record)
    return survey.reduction()


class _Survey:
    def __init__(self) -> None:
        self._chain = Chain()
        self._named: set[int] = set()
        self._boundary: _Entry | None = None
        self._boundary_row = self._boundary_offset = 0
        self._deltas = array("q")
        self._prompts = array("q")
        self._settings = array("q")
        self._newest: dict[object, tuple[str, Record]] = {}

    def add(self, record: Record) -> None:
        try:
            entry = parse_json(record.raw, exact=False)
        except Malformed:
            # A reader more lenient than this one, or a repair, may still follow its link.
            self._named.update(link(parent.decode()) for parent in _PARENT.findall(record.raw))
            return
        if type(entry) is not dict or type(kind := entry.get("type")) is not str:
            return
        policy = COMPACTION_POLICIES.get(kind)
        if (policy is CompactionPolicy.TRANSCRIPT or kind == "progress") and type(entry.get("uuid")) is str:
            self._add_to_chain(kind, entry, record.offset)
            return
        if policy is not CompactionPolicy.LAST_WINS:
            self._note_names(entry)
        if kind == "file-history-delta":
            self._deltas.append(record.offset)
        elif kind == "last-prompt" or policy is CompactionPolicy.LAST_WINS:
            (self._prompts if kind == "last-prompt" else self._settings).append(record.offset)
            # Only a record with the same fields supersedes another, so none is lost to a partial one.
            fields = frozenset(zip(entry, map(type, entry.values()), strict=True))
            self._newest[kind, link(entry.get("sessionId")), fields] = kind, record

    def _add_to_chain(self, kind: str, entry: _Entry, offset: int) -> None:
        chain = self._chain
        if kind == "progress":
            role = NOTE if _reports_usage(entry) else PROGRESS
        elif kind in ("user", "assistant"):
            aside = entry.get("isSidechain") or entry.get("isMeta") or entry.get("teamName")
            role = SIDE_MESSAGE if aside else MAIN_MESSAGE
        else:
            role = NOTE
        chain.uuids.append(hash(entry["uuid"]))
        chain.parents.append(link(entry.get("parentUuid")))
        chain.roles.append(role)
        chain.starts.append(offset)
        if kind == "system" and is_boundary(entry):
            self._boundary, self._boundary_row, self._boundary_offset = entry, len(chain.roles) - 1, offset
            self._note_names(entry)

    def _note_names(self, entry: _Entry) -> None:
        self._named.update(link(value) for name, value in entry.items() if name.endswith("Uuid"))

    def reduction(self) -> Reduction:
        newest = sorted(self._newest.values(), key=lambda pair: pair[1].offset)
        # The newest prompt is the title of a session that has no other.
        titles = {record.offset for kind, record in newest if kind == "last-prompt"}
        prompts = (start for start in self._prompts if start < self._boundary_offset and start not in titles)
        left_out = array("q", heapq.merge(self._settings, prompts, *self._cleared_by_boundary()))
        return Reduction(left_out, [_movable(record) for kind, record in newest if kind != "last-prompt"])

    def _cleared_by_boundary(self) -> Iterator[Iterable[int]]:
        if self._boundary is None:
            return
        chain = self._chain
        # A boundary can carry the last few messages over, and those can still be rewound to.
        head = _inside(self._boundary, "compactMetadata", "preservedSegment", "headUuid")
        head_row = chain.row_of(link(head))
        horizon = self._boundary_row if head_row is None else min(head_row, self._boundary_row)
        yield chain.idle_progress(horizon, self._named)
        if chain.parents_outside(self._boundary_row).isdisjoint(memoryview(chain.uuids)[:horizon]):
            # Otherwise the user went back behind the boundary, where these checkpoints matter again.
            yield (start for start in self._deltas if start < chain.starts[horizon])


def _reports_usage(progress: _Entry) -> bool:
    """A subagent's reply can be recorded only here, and usage reports count it."""
    return _inside(progress, "data", "message", "message", "usage") is not None


def _inside(value: Any, *names: str) -> Any:
    for name in names:
        if type(value) is not dict:
            return None
        value = value.get(name)
    return value


def _movable(record: Record) -> bytes:
    """A BOM belongs to the start of the file, not to the record."""
    return record.data + (b"\r\n" if record.raw.endswith(b"\r\n") else b"\n")
