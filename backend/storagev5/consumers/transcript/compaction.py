"""Rewrites a transcript without what it no longer needs, or says why it did not."""

import enum
from collections.abc import Callable, Iterator
from typing import NamedTuple

from storagev5.consumers.transcript.reduction import reduce
from storagev5.errors import InvalidKey, NotFound, SharedInode, StoreError, VersionChanged
from storagev5.keys.scopes import Scope
from storagev5.publish.streams import NotAtomic, StreamBusy
from storagev5.publish.witness import BadToken
from storagev5.records import Record, lines_forward
from storagev5.store import Store
from storagev5.store.base import KeyLike
from storagev5.volumes.protocol import OpenFile

MIN_BYTES = 5 << 20
PAGE_BYTES = 4 << 20
Progress = Callable[[int, int], object]


class Outcome(enum.StrEnum):
    COMPACTED = "compacted"
    BELOW_THRESHOLD = "below_threshold"
    NOTHING_TO_DROP = "nothing_to_drop"
    SNAPSHOT_MID_LINE = "snapshot_mid_line"
    SOURCE_CHANGED = "source_changed"
    HELD_OPEN = "held_open"
    SHARED_INODE = "shared_inode"
    BAD_TOKEN = "bad_token"
    RENAME_NOT_ATOMIC = "rename_not_atomic"
    IO_ERROR = "io_error"


_OUTCOME_OF: dict[type[StoreError], Outcome] = {
    StreamBusy: Outcome.HELD_OPEN,
    NotAtomic: Outcome.RENAME_NOT_ATOMIC,
    VersionChanged: Outcome.SOURCE_CHANGED,
    NotFound: Outcome.SOURCE_CHANGED,
    SharedInode: Outcome.SHARED_INODE,
    BadToken: Outcome.BAD_TOKEN,
}


class Compaction(NamedTuple):
    key: str
    outcome: Outcome
    size_before: int
    size_after: int
    """Not counting what was appended meanwhile."""
    dropped_records: int = 0
    problem: str | None = None
    """Why it gave up."""


def transcript_name(target: "KeyLike | Scope") -> str:
    if str(target).partition("/")[0] != "transcript":
        raise InvalidKey(f"{str(target)!r} is no transcript; give a key or scope under transcript/")
    return str(target)


def compact(
    store: Store, key: KeyLike, *, dry_run: bool = False, progress: Progress | None = None
) -> Compaction:
    """One try. Raises only for a key that is bad or has no value; the result says why it gave up."""
    name, size = transcript_name(key), 0
    try:
        size = store.stat(name).size
        if size < MIN_BYTES:
            return Compaction(name, Outcome.BELOW_THRESHOLD, size, size)
        return _compact(store, name, dry_run, progress)
    except StoreError as error:
        if isinstance(error, InvalidKey | NotFound) and not size:
            raise
        known = (outcome for kind, outcome in _OUTCOME_OF.items() if isinstance(error, kind))
        return Compaction(name, next(known, Outcome.IO_ERROR), size, size, problem=str(error))


def compact_all(
    store: Store, target: "KeyLike | Scope", *, dry_run: bool = False, progress: Progress | None = None
) -> list[Compaction]:
    """A key, or each transcript of a scope that is past the threshold."""
    transcript_name(target)
    scope = store.key_or_scope(target)
    if not isinstance(scope, Scope):
        return [compact(store, scope, dry_run=dry_run, progress=progress)]
    entries = list(store.walk(scope))
    if not entries and scope.mount_path != scope.namespace:
        raise NotFound(f"{scope}: holds no transcript; see `statefs ls transcript`")
    large = [entry for entry in entries if entry.size >= MIN_BYTES]
    results, finished, total = [], 0, sum(entry.size for entry in large)

    def overall(done: int, _: int) -> object:
        return progress and progress(finished + done, total)

    for entry in large:
        try:
            results.append(compact(store, entry.key, dry_run=dry_run, progress=overall))
        except NotFound:
            continue
        finally:
            finished += entry.size
    return results


def _compact(store: Store, name: str, dry_run: bool, progress: Progress | None) -> Compaction:
    witness = store.witness(name)
    size = witness.size + witness.torn_tail_bytes
    if witness.torn_tail_bytes:
        problem = f"{name}: ends in half a record; if nobody is writing it, run `statefs doctor --fix`"
        return Compaction(name, Outcome.SNAPSHOT_MID_LINE, size, size, problem=problem)
    with store.open(name) as file:
        reduction = reduce(_one_pass(file, size, 0, progress))
        if file.stat().size < size:
            raise VersionChanged(f"{name}: was cut short while it was read; try again")
        if not reduction.dropped:
            return Compaction(name, Outcome.NOTHING_TO_DROP, size, size)
        new_size = 0

        def pages() -> Iterator[bytes]:
            nonlocal new_size
            for page in _paged(reduction.apply(_one_pass(file, size, 1, progress))):
                new_size += len(page)
                yield page

        if dry_run:
            sum(1 for _ in pages())
        else:
            store.replace_records(name, pages(), size, witness.unchanged, mode=0o600, keep_mtime=True)
    return Compaction(name, Outcome.COMPACTED, size, new_size, reduction.dropped)


def _one_pass(file: OpenFile, size: int, number: int, progress: Progress | None) -> Iterator[Record]:
    report_at = 0
    for record in lines_forward(file, 0, size, keep_blank=True):
        if progress and record.offset >= report_at:
            progress((number * size + record.offset) // 2, size)
            report_at = record.offset + PAGE_BYTES
        yield record


def _paged(lines: Iterator[bytes]) -> Iterator[bytes]:
    page, size = [], 0
    for line in lines:
        page.append(line if line[-1] == 10 else line + b"\n")
        size += len(line)
        if size >= PAGE_BYTES:
            yield b"".join(page)
            page, size = [], 0
    if page:
        yield b"".join(page)
