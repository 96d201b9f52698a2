"""Small steps on a volume that several kinds of change share."""

import contextlib
import time

from storagev5.errors import AlreadyExists, NotFound
from storagev5.volumes.protocol import Attributes, OpenFile, Path, StagedFile, Volume


def make_directories(volume: Volume, directory: Path) -> list[Path]:
    """Like `mkdir -p`, with mode 0700 at every level. Returns those that were missing."""
    if volume.stat(directory) is not None:
        return []
    if len(directory) < 2 and (not directory or directory[0].startswith("/")):
        raise NotFound(f"{directory[0] if directory else volume.name}: no such directory")
    made = make_directories(volume, directory[:-1])
    with contextlib.suppress(AlreadyExists):
        volume.mkdir(directory)
    return [*made, directory]


def copy_bytes(source: OpenFile, target: OpenFile, end: int | None = None) -> None:
    offset = 0
    for chunk in source.chunks(0, end):
        target.write(offset, chunk)
        offset += len(chunk)


def stage_copy(volume: Volume, source: OpenFile, beside: Path, end: int | None = None) -> StagedFile:
    """A staged file with the source's bytes, mode and times."""
    found = source.stat()
    staged = volume.stage(beside, found.permissions)
    try:
        copy_bytes(source, staged, end)
        staged.set_attributes(Attributes(None, found.atime_ns, found.mtime_ns))
    except BaseException:
        staged.close()
        raise
    return staged


def stamp(file: OpenFile) -> None:
    """The kernel's own stamps are a clock tick coarse, and a version must change with every write."""
    now = time.time_ns()
    file.set_attributes(Attributes(None, now, now))
