"""Small steps on a volume that several kinds of change share."""

import contextlib
import operator
import time

from storagev5.errors import AlreadyExists, IoFailure, NotFound
from storagev5.limits import MAX_VALUE_BYTES
from storagev5.volumes.protocol import (
    Attributes,
    OpenFile,
    Path,
    Rename,
    StagedFile,
    Stat,
    Volume,
    not_durable,
)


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


def sync_name(volume: Volume, path: Path) -> None:
    """Make it last that `path` has come or gone."""
    try:
        with contextlib.suppress(NotFound):
            volume.sync_directory(volume.resolve(path)[:-1])
    except IoFailure as error:
        raise not_durable(path, error) from error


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


def store_copy(volume: Volume, source: OpenFile, target: Path, how: Rename, mode: int | None = None) -> None:
    """Publish a synced copy, for when no rename can do it."""
    with stage_copy(volume, source, target) as copy:
        if mode is not None:
            copy.set_attributes(Attributes(mode=mode))
        copy.sync()
        copy.publish(target, how)


def same_bytes(one: OpenFile, other: OpenFile) -> bool:
    return one.stat().size == other.stat().size and all(map(operator.eq, one.chunks(), other.chunks()))


def stamp(file: OpenFile) -> None:
    """The kernel's own stamps are a clock tick coarse, and a version must change with every write."""
    now = time.time_ns()
    file.set_attributes(Attributes(None, now, now))


def lasting_id(found: Stat) -> int:
    """The part of an id that outlasts a reboot, which may renumber the devices."""
    return found.id & (1 << 64) - 1


def read_if_present(volume: Volume, path: Path) -> bytes | None:
    try:
        return volume.read(path, MAX_VALUE_BYTES, True)[0]
    except NotFound:
        return None


def write_private(volume: Volume, path: Path, data: bytes, *, durable: bool = True) -> None:
    """Replace one of statefs's own small files."""
    with volume.stage(path, 0o600) as staged:
        staged.write(0, data)
        if durable:
            staged.sync()
        staged.publish(path)
    if durable:
        sync_name(volume, path)
