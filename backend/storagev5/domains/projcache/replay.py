"""Folds a transcript from where its checkpoint ends, or from the start if that cannot be trusted."""

import copy
from collections.abc import Callable
from typing import NamedTuple

from storagev5.domains.projcache.events import Event, parse_event
from storagev5.domains.projcache.keys import seal
from storagev5.domains.projcache.marks import Mark, take_mark
from storagev5.domains.projcache.projections import PROJECTIONS, States, Summary, fold, summarise
from storagev5.domains.projcache.schema import Checkpoint, Identity, Row, with_lineage
from storagev5.errors import InvalidArgument
from storagev5.records import lines_forward
from storagev5.volumes.protocol import OpenFile

_SOURCE = "source"
"""The row that says which bytes the others were folded from."""
_BATCH_BYTES = 256 << 10


class Replayed(NamedTuple):
    summary: Summary
    checkpoint: Checkpoint


class _Position(NamedTuple):
    mark: Mark
    offset: int
    seq: int


def replay(file: OpenFile, stored: Checkpoint | None, advance: Callable[[int], None]) -> Replayed:
    """`advance` is told each offset reached. `stored` is left as it is."""
    mark = take_mark(file, file.opened)
    position = _sealed_position(stored) if stored else None
    resumed = position is not None and mark.continues(position.mark, file)
    if stored and position and resumed:
        states = {name: _copy(stored["rows"][name]["val"]) for name in PROJECTIONS}
        offset, seq = position.offset, position.seq
    else:
        states, offset, seq = {name: {} for name in PROJECTIONS}, 0, -1
    events: list[Event | None] = []
    unfinished, batch_end = None, offset + _BATCH_BYTES
    for start, line in lines_forward(file, offset, mark.size):
        event = parse_event(line)
        if line[-1] != 10:
            unfinished = event
            break
        offset, seq = start + len(line), seq + 1
        events.append(event)
        if offset > batch_end:
            fold(states, events)
            events, batch_end = [], offset + _BATCH_BYTES
            advance(offset)
    fold(states, events)
    checkpoint = _checkpoint(states, _Position(mark, offset, seq))
    if (
        stored
        and (resumed or position is None)
        and with_lineage(stored["identity"]) == checkpoint["identity"]
    ):
        checkpoint["rows"] = stored["rows"] | checkpoint["rows"]  # Another release may know the others.
    if unfinished is not None:
        # A line with no newline may yet grow, so it counts now but is no part of the checkpoint.
        states = {name: _copy(state) for name, state in states.items()}
        fold(states, [unfinished])
    return Replayed(summarise(states, mark.size), checkpoint)


def _copy(state: dict[str, object]) -> dict[str, object]:
    return {name: copy.copy(value) for name, value in state.items()}


def _checkpoint(states: States, position: _Position) -> Checkpoint:
    summary, inherited = summarise(states, position.mark.size), states["forkParent"].get("inherited", 0)
    identity: Identity = {"createdAt": summary.started or 0}
    if summary.cwd is not None:
        identity["cwd"] = summary.cwd
    identity |= {"isSeeded": inherited > 0, "inheritedEventCount": inherited}
    rows = {"title": Row(ver=1, seq=position.seq, val=summary.title)}
    for name, projection in PROJECTIONS.items():
        rows[name] = Row(ver=projection.version, seq=position.seq, val=states[name])
    source = {**position.mark._asdict(), "offset": position.offset}
    checkpoint = Checkpoint(identity=identity, rows=rows)
    rows[_SOURCE] = Row(
        ver=1, seq=position.seq, val={**source, "seal": _seal(checkpoint, source, position.seq)}
    )
    return checkpoint


def _seal(checkpoint: Checkpoint, source: dict[str, object], seq: float) -> str:
    rows = [checkpoint["rows"].get(name) for name in ("title", *PROJECTIONS)]
    return seal([sorted(with_lineage(checkpoint["identity"]).items()), rows, source, seq])


def _sealed_position(stored: Checkpoint) -> _Position | None:
    row = stored["rows"].get(_SOURCE)
    if row is None or row["ver"] != 1 or not isinstance(row["val"], dict):
        return None
    source = dict(row["val"])
    try:
        if source.pop("seal", None) != _seal(stored, source, row["seq"]):
            return None
    except InvalidArgument:
        return None
    offset = source.pop("offset")
    return _Position(Mark(**source), offset, int(row["seq"]))
