"""What every volume offers. All calls are synchronous and thread-safe, and raise only `StoreError`."""

import enum
import errno
import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, Self

from storagev5.errors import (
    IoFailure,
    IsDirectory,
    NotDurable,
    NotFound,
    NotRegularFile,
    PartlyWritten,
    PublishFailed,
    SharedInode,
    StoreError,
    SymlinkRefused,
    TooLarge,
    VersionChanged,
)
from storagev5.limits import MAX_VALUE_BYTES

Path = tuple[str, ...]
"""Segments below the root. A first segment that starts with "/" is a host directory outside it."""

PRIVATE: Path = (".statefs",)
"""What statefs keeps for itself. No view shows it."""

COPY_BYTES = 4 << 20
ASIDE = re.compile(r"\.[0-9a-f]{16}\.aside")


def new_aside_name(path: Path = ()) -> str:
    """Half random, and half a checksum by which a leftover can be matched with the path it was for."""
    return _aside_name(os.urandom(4).hex(), path)


def is_staged_for(name: str, path: Path) -> bool:
    return name == _aside_name(name[1:9], path)


def _aside_name(salt: str, path: Path) -> str:
    return f".{salt}{zlib.crc32(os.fsencode(salt + show(path))):08x}.aside"


def show(path: Path) -> str:
    return "/".join(path) or "."


def is_outside(path: Path) -> bool:
    return bool(path) and path[0].startswith("/")


class Stat(NamedTuple):
    id: int
    """Kept by renames and writes in place. It may be given again once its file is gone."""
    mode: int
    size: int
    links: int
    uid: int
    gid: int
    mtime_ns: int
    ctime_ns: int
    atime_ns: int

    @property
    def version(self) -> str:
        return f"{self.id:x}-{self.size:x}-{self.mtime_ns:x}-{self.ctime_ns:x}"

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def permissions(self) -> int:
        return self.mode & 0o1777


def signature(found: Stat) -> int:
    """Changes with everything but the access time."""
    # An int of at most 60 bits takes a third less memory, and a mount holds one for every inode.
    return hash(found[:8]) & (1 << 60) - 1


class StreamBusy(VersionChanged):
    """A program that bypasses statefs is writing to the stream. Nothing was changed."""

    code = "stream-busy"


class NotAtomic(StoreError):
    """The host's filesystem cannot replace a stream safely beside its writers. Nothing was changed."""

    code = "not-atomic"


def symlink_refused(path: Path) -> SymlinkRefused:
    return SymlinkRefused(
        f"{show(path)}: is a symlink; to follow it, give --follow-links its target's directory"
    )


def not_regular(path: Path, mode: int = 0) -> NotRegularFile:
    kind = IsDirectory if stat.S_ISDIR(mode) else NotRegularFile
    return kind(f"{show(path)}: is not a regular file; move it away")


def too_large(path: Path, limit: int) -> TooLarge:
    return TooLarge(f"{show(path)}: is too large to read at once (over {limit >> 20} MiB); read it in pieces")


def publish_failed(error: IoFailure) -> IoFailure:
    """An error that already tells what stands is left as it is."""
    if isinstance(error, PublishFailed | NotDurable | PartlyWritten):
        return error
    return PublishFailed(f"{error}; the old value stands", error.errno)


def not_durable(path: Path, error: StoreError) -> NotDurable:
    return NotDurable(f"{error}; {show(path)} is changed but not synced", _errno(error))


def partly_written(path: Path, error: StoreError) -> PartlyWritten:
    return PartlyWritten(f"{error}; {show(path)} is partly written, so check it", _errno(error))


def _errno(error: StoreError) -> int:
    return error.errno if isinstance(error, IoFailure) else errno.EIO


def check_sole(path: Path, mode: int, links: int) -> None:
    """Refuse anything but a regular file with one name."""
    if not stat.S_ISREG(mode):
        raise symlink_refused(path) if stat.S_ISLNK(mode) else not_regular(path, mode)
    if links > 1:
        raise SharedInode(f"{show(path)}: has a second hard link; replace it with a copy")


class Attributes(NamedTuple):
    """What to change; None leaves a field alone. setuid and setgid bits are dropped."""

    mode: int | None = None
    atime_ns: int | None = None
    mtime_ns: int | None = None


class Usage(NamedTuple):
    total_bytes: int
    free_bytes: int
    total_files: int
    free_files: int


class Rename(enum.Enum):
    REPLACE = enum.auto()
    NO_REPLACE = enum.auto()


class ChangeKind(enum.Enum):
    CREATED = enum.auto()
    """Also a rename onto the name, whether or not it was taken."""
    REMOVED = enum.auto()
    MODIFIED = enum.auto()
    LOST = enum.auto()
    """Events were missed: anything may have changed, and every directory must be added again."""


class Change(NamedTuple):
    kind: ChangeKind
    path: Path


class OpenFile(Protocol):
    """One file, which stays readable when its name is replaced or removed."""

    opened: Stat
    """As it was when opened."""

    def stat(self) -> Stat: ...

    def read(self, offset: int, size: int) -> bytes:
        """Short only at the end of the file."""

    def write(self, offset: int, data: bytes) -> None: ...

    def append(self, data: bytes) -> None:
        """Add all of `data` at the end, or none of it. Not for a file opened to write at offsets."""

    def truncate(self, size: int) -> None: ...

    def set_attributes(self, attributes: Attributes) -> None: ...

    def sync(self) -> None: ...

    def epoch(self) -> str | None:
        """Differs once statefs has changed bytes that existed, or `id` is another file's. None if unknown."""
        return None

    def birth_ns(self) -> int | None:
        """When it was made, on a volume that gives a removed file's `id` to a new one."""
        return None

    def wait_for_writes(self) -> None:
        """Return once no other process is in the middle of a write, where such a write can be seen."""
        return

    def has_bypassing_writer(self) -> bool:
        """Whether a process may still write to this very file without taking the volume's lock."""

    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def chunks(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        end = self.stat().size if end is None else end
        while start < end and (chunk := self.read(start, min(COPY_BYTES, end - start))):
            yield chunk
            start += len(chunk)

    def read_all(self) -> bytes:
        size = self.stat().size
        if size > MAX_VALUE_BYTES:
            raise TooLarge(
                f"a file of {size >> 20} MiB is past the {MAX_VALUE_BYTES >> 30} GiB that is read at once"
            )
        return b"".join(self.chunks(0, size))


class StagedFile(OpenFile, Protocol):
    """A new version that no listing shows. Closing it unpublished discards it."""

    def publish(self, path: Path, how: Rename = Rename.REPLACE, keep_as: Path | None = None) -> None:
        """Take the name `path`, as `Volume.rename` would. It stays open for reading."""

    def take_over(self, source: OpenFile, carried: int) -> None:
        """Make `publish` add what bypassing writers put in `source` past `carried`, or raise `StreamBusy`.

        There is nothing to do where every writer takes the volume's lock.
        """
        return

    def leave(self) -> None:
        """Give up publishing, and let it stay as a leftover where the volume has those."""
        return

    def abandon(self) -> None:
        """Give up publishing, so that its directory can be removed. It stays open."""


class Watcher(Protocol):
    """Changes to the entries of chosen directories, by any process. For use by one thread."""

    def fileno(self) -> int:
        """Readable when `read` has something."""

    def add(self, directory: Path) -> bool:
        """Watch the directory now at this path. False if its changes may go unreported.

        Raises `NotFound` if there is none; its parent's watch tells when one appears.
        Outside the root there is no parent, and `LOST` tells when one comes or goes.
        """

    def remove(self, directory: Path) -> None: ...

    def read(self) -> list[Change]:
        """Never blocks. Staging names are left out."""

    def close(self) -> None: ...


class Volume(Protocol):
    name: str
    """The root, safe to show: no password."""
    config_home: Path
    """The directory that holds `.claude.json`."""

    def stat(self, path: Path) -> Stat | None:
        """None if absent. A symlink is reported as one, unless it may be followed."""

    def names(self, directory: Path) -> list[str]:
        """Unsorted, without staging names."""

    def scan(self, directory: Path) -> dict[str, Stat]:
        """`names`, each with its `stat`."""

    def readlink(self, path: Path) -> str:
        """A target that leads to the same place from wherever the root is shown."""

    def resolve(self, path: Path) -> Path:
        """The path with the links that may be followed replaced by their targets."""

    def outside(self, directory: str) -> Path | None:
        """The path of a host directory: `()` if it is the root, None if absent or out of reach."""

    def open(self, path: Path, *, allow_shared: bool = False) -> OpenFile:
        """Open a regular file to read. Only `allow_shared` accepts a second hard link."""

    def reopen(self, path: Path, known: int) -> OpenFile | None:
        """A file that was opened before, to read or append, if its `signature` is still `known`.

        What was checked then holds, so this is the cheaper way. None says nothing: open it as usual.
        """
        return None

    def read(self, path: Path, limit: int, allow_shared: bool = False) -> tuple[bytes, Stat]:
        """A whole file, and its `stat` from before it was read. `TooLarge` past `limit` bytes."""
        with self.open(path, allow_shared=allow_shared) as file:
            if file.opened.size > limit:
                raise too_large(path, limit)
            return file.read_all(), file.opened

    def open_in_place(
        self, path: Path, *, create: int | None = None, exclusive: bool = False, append: bool = False
    ) -> OpenFile:
        """Open to read and change. `create` is the mode that a missing file gets."""

    def stage(self, path: Path, mode: int) -> StagedFile:
        """Start an empty version beside `path`."""

    def leftovers(self, directory: Path) -> list[str]:
        """Staging names whose writer is gone. They can be opened, renamed and removed."""

    def mkdir(self, path: Path, mode: int = 0o700) -> None: ...

    def rmdir(self, path: Path) -> None: ...

    def remove(self, path: Path) -> None:
        """Remove anything but a directory. Of a followed link, only the link goes."""

    def rename(
        self, source: Path, target: Path, how: Rename = Rename.REPLACE, keep_as: Path | None = None
    ) -> None:
        """One step, in which `target` is never missing.

        With `keep_as`, the file that was at `target` moves there, if it had no other name.
        `CrossesBoundary` says that this cannot be done without a copy, and that nothing has changed.
        """

    def set_attributes(self, path: Path, attributes: Attributes) -> None: ...

    def sync_directory(self, directory: Path) -> None: ...

    def lock(self, *paths: Path) -> AbstractContextManager[object]:
        """Exclude every other statefs thread and process from changing these names. Re-entrant.

        What is checked and changed inside is one step for them, so hold it briefly.
        """

    def watch(self) -> Watcher: ...

    def usage(self) -> Usage: ...

    def close(self) -> None: ...


def walk(volume: Volume, directory: Path) -> Iterator[tuple[Path, Stat]]:
    """Everything below a directory, parents first, in name order. What vanishes is passed over."""
    try:
        entries = volume.scan(directory)
    except NotFound:
        return
    for name, found in sorted(entries.items()):
        path = (*directory, name)
        yield path, found
        if found.is_directory:
            yield from walk(volume, path)
