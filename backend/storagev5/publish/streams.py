"""Rewrites a stream while others append to it."""

from collections.abc import Iterable

from storagev5.errors import InvalidArgument, IoFailure
from storagev5.publish.client_locks import client_lock
from storagev5.publish.files import stamp
from storagev5.publish.preconditions import Precondition
from storagev5.publish.witness import Unchanged, take_witness
from storagev5.publish.writes import Write
from storagev5.volumes.protocol import (
    Attributes,
    NotAtomic,
    OpenFile,
    Path,
    StagedFile,
    Stat,
    StreamBusy,
    publish_failed,
    show,
)
from storagev5.volumes.waiting import await_writers

__all__ = ["NotAtomic", "StreamBusy", "replace_stream"]


def replace_stream(
    write: Write, source: OpenFile, chunks: Iterable[bytes], preserve_from: int | None, keep_mtime: bool
) -> Stat:
    """Publish `chunks`, and after them all that `source` holds from `preserve_from` on."""
    volume, path = write.publisher.volume, write.path
    witness = take_witness(source, path)
    guard = Unchanged(volume, witness.unchanged)
    if write.precondition is not None:
        write.precondition.check(path, source.stat())
    start = witness.size if preserve_from is None else preserve_from
    seen = write.precondition.size if isinstance(write.precondition, Unchanged) else witness.size
    if start not in (0, seen) and (start < 0 or source.read(start - 1, 1) != b"\n"):
        raise InvalidArgument(f"{show(path)}: no record starts at byte {start}; give a record's end")
    await_writers(source, path)
    mode = source.opened.permissions if write.mode is None else write.mode
    try:
        with volume.stage(path, mode) as staged:
            size = 0
            for chunk in chunks:
                staged.write(size, chunk)
                size += len(chunk)
            return _take_over(write, guard, source, staged, size - start, start, keep_mtime)
    except IoFailure as error:
        raise publish_failed(error) from error


def _take_over(
    write: Write,
    guard: Unchanged,
    source: OpenFile,
    staged: StagedFile,
    shift: int,
    copied: int,
    keep_mtime: bool,
) -> Stat:
    volume, path = write.publisher.volume, write.path

    def catch_up() -> None:
        nonlocal copied
        for chunk in source.chunks(copied):
            staged.write(copied + shift, chunk)
            copied += len(chunk)

    catch_up()
    staged.sync()
    with client_lock(volume, path), volume.lock(path):
        catch_up()
        stamp(staged)
        if keep_mtime:
            staged.set_attributes(Attributes(mtime_ns=source.stat().mtime_ns))
        staged.take_over(source, copied)
        return write.publisher.publish(staged, path, _All(guard, write.precondition), program=write.program)


class _All:
    def __init__(self, *conditions: Precondition | None) -> None:
        self._conditions = conditions

    def check(self, path: Path, current: Stat | None) -> None:
        for condition in filter(None, self._conditions):
            condition.check(path, current)
