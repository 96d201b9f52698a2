"""Whole files that reach a screened name go through its screen."""

import contextlib
from collections.abc import Iterator

from fusefs.views.tree import Access, Place, Screen
from storagev5.publish.preconditions import IfAbsent
from storagev5.publish.publisher import Publisher
from storagev5.volumes.protocol import COPY_BYTES, Attributes, OpenFile, Path, Rename, StagedFile, Volume


def read_through(access: Access, file: OpenFile, offset: int, size: int) -> bytes:
    return file.read(offset, size) if access.screen is None else access.screen.read(file, offset, size)


@contextlib.contextmanager
def screened(volume: Volume, access: Access, written: StagedFile, path: Path) -> Iterator[StagedFile]:
    """What is to be published in place of `written`: itself, unless the screen changes it."""
    if access.screen is None or _passes_unchanged(access.screen, written, path):
        yield written
    else:
        with _screened_copy(volume, access, written, path) as copy:
            yield copy


def _passes_unchanged(screen: Screen, written: OpenFile, path: Path) -> bool:
    offset = 0
    for part in _in_chunks(screen.admit_file(written, path)):
        if part != written.read(offset, len(part)):
            return False
        offset += len(part)
    return offset == written.stat().size


def _in_chunks(parts: Iterator[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for part in parts:
        chunk += part
        if len(chunk) >= COPY_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


@contextlib.contextmanager
def _screened_copy(volume: Volume, access: Access, written: OpenFile, path: Path) -> Iterator[StagedFile]:
    assert access.screen is not None
    found, offset = written.stat(), 0
    with volume.stage(path, found.permissions) as copy:
        for chunk in _in_chunks(access.screen.admit_file(written, path)):
            if access.charge is not None and offset + len(chunk) > found.size:
                access.charge(min(len(chunk), offset + len(chunk) - found.size))
            copy.write(offset, chunk)
            offset += len(chunk)
        copy.set_attributes(Attributes(None, found.atime_ns, found.mtime_ns))
        yield copy


def move_through_screen(
    publisher: Publisher, source: Path, target: Place, how: Rename, program: str | None
) -> None:
    """A copy, so that a descriptor still open on the source cannot write past the screen."""
    volume, precondition = publisher.volume, IfAbsent() if how is Rename.NO_REPLACE else None
    with volume.open(source) as file, _screened_copy(volume, target.access, file, target.path) as copy:
        publisher.publish(copy, target.path, precondition, program=program)
    publisher.remove(source, program=program)
