"""Open and staged files of the disk volume."""

import contextlib
import fcntl
import os
from collections.abc import Callable

from storagev5.errors import NotDurable
from storagev5.volumes.disk import epochs
from storagev5.volumes.disk.directories import Borrowed
from storagev5.volumes.disk.handover import Handover, drop_lease, take_lease
from storagev5.volumes.disk.renames import Name
from storagev5.volumes.disk.syscalls import descriptor_path, names_own_path, release, store_error, to_stat
from storagev5.volumes.protocol import (
    Attributes,
    OpenFile,
    Path,
    Rename,
    StagedFile,
    Stat,
    not_durable,
    partly_written,
)

Move = Callable[[Name, Path, Rename, Path | None, Handover | None], None]

_NOTHING = contextlib.nullcontext()


def apply_attributes(target: int | str, attributes: Attributes) -> None:
    mode, atime_ns, mtime_ns = attributes
    if mode is not None:
        os.chmod(target, mode & 0o1777)
    if atime_ns is None and mtime_ns is None:
        return
    if atime_ns is None or mtime_ns is None:
        found = os.stat(target)
        atime_ns = found.st_atime_ns if atime_ns is None else atime_ns
        mtime_ns = found.st_mtime_ns if mtime_ns is None else mtime_ns
    os.utime(target, ns=(atime_ns, mtime_ns))


def _take_back(fd: int, written: int) -> bool:
    """Not if another program has appended since."""
    with contextlib.suppress(OSError):
        if (end := os.lseek(fd, 0, os.SEEK_CUR)) == os.fstat(fd).st_size:
            os.ftruncate(fd, end - written)
            return True
    return False


class DiskFile(OpenFile):
    def __init__(self, fd: int, path: Path, opened: os.stat_result, writable: bool) -> None:
        self._fd = fd
        self._writable = writable
        self.path = path
        self.opened = to_stat(opened)

    @names_own_path
    def stat(self) -> Stat:
        return to_stat(os.fstat(self._fd))

    @names_own_path
    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._fd, size, offset)

    @names_own_path
    def write(self, offset: int, data: bytes) -> None:
        written = 0
        with self._changing_from(self._fd, offset):
            while written < len(data):
                written += os.pwrite(self._fd, memoryview(data)[written:], offset + written)

    def _changing_from(self, fd: int, offset: int) -> contextlib.AbstractContextManager[None]:
        """Only logs are read by their tails, so only they pay for an epoch."""
        return epochs.changing_from(fd, offset) if self.path[-1].endswith(".jsonl") else _NOTHING

    def epoch(self) -> str | None:
        return epochs.epoch(self._fd)

    def birth_ns(self) -> int | None:
        return epochs.birth_ns(self._fd)

    @names_own_path
    def append(self, data: bytes) -> None:
        fd, written = self._to_write(), 0
        try:
            while written < len(data):
                written += os.write(fd, memoryview(data)[written:])
        except BaseException as error:
            with Borrowed(fd, fd != self._fd):
                if written and not _take_back(fd, written) and isinstance(error, OSError):
                    raise partly_written(self.path, store_error(error, self.path)) from error
            raise
        try:
            if fd != self._fd:
                os.close(fd)
        except OSError as error:  # A network filesystem reports a failed write only now.
            raise not_durable(self.path, store_error(error, self.path)) from error

    @names_own_path
    def truncate(self, size: int) -> None:
        fd = self._to_write()
        with Borrowed(fd, fd != self._fd), self._changing_from(fd, size):
            os.ftruncate(fd, size)

    def _to_write(self) -> int:
        """An appender is a reader between its writes, so that a lease finds only bypassing writers."""
        return self._fd if self._writable else os.open(descriptor_path(self._fd), os.O_WRONLY | os.O_APPEND)

    @names_own_path
    def set_attributes(self, attributes: Attributes) -> None:
        apply_attributes(self._fd, attributes)

    @names_own_path
    def sync(self) -> None:
        os.fsync(self._fd)

    @names_own_path
    def wait_for_writes(self) -> None:
        fd = self._to_write()
        # An empty write changes nothing, but takes the inode's lock.
        with Borrowed(fd, fd != self._fd):
            os.write(fd, b"")

    def has_bypassing_writer(self) -> bool:
        if not take_lease(self._fd, fcntl.F_RDLCK):
            return True
        drop_lease(self._fd)
        return False

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            release(fd)


class DiskStagedFile(DiskFile, StagedFile):
    """Holds a flock until published, which is how a leftover is told from work in progress."""

    def __init__(self, fd: int, path: Path, opened: os.stat_result, aside: Name, move: Move) -> None:
        fcntl.flock(fd, fcntl.LOCK_EX)
        super().__init__(fd, path, opened, writable=True)
        self._aside: Name | None = aside
        self._move = move
        self._handover: Handover | None = None

    def take_over(self, source: OpenFile, carried: int) -> None:
        self._handover = Handover(self.path, source, carried, self, self._fd)

    @names_own_path
    def publish(self, path: Path, how: Rename = Rename.REPLACE, keep_as: Path | None = None) -> None:
        assert self._aside is not None
        try:
            self._move(self._aside, path, how, keep_as, self._handover)
        except NotDurable:
            self.leave()  # The staging name may be the old file's now, with records that nothing else has.
            raise
        self.path = path
        self.leave()

    def leave(self) -> None:
        aside, self._aside = self._aside, None
        if aside is not None:
            with contextlib.suppress(OSError), Borrowed(aside[0], True):
                fcntl.flock(self._fd, fcntl.LOCK_UN)

    def abandon(self) -> None:
        aside, self._aside = self._aside, None
        if aside is not None:
            discard(*aside)
            release(aside[0])

    def close(self) -> None:
        self.abandon()
        super().close()


def discard(directory_fd: int, name: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(name, dir_fd=directory_fd)
