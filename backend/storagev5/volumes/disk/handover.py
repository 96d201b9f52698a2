"""Replaces a stream so that a writer who bypasses statefs loses nothing and keeps its order.

Such a writer can open the old file at any moment before the rename. So the two files are exchanged,
which can be undone, and a lease on the new one makes all who open it wait until the old one has been
closed and its last bytes are carried over.
"""

import contextlib
import errno
import fcntl
import os
import signal
import time
from collections.abc import Iterator

from storagev5.errors import NotDurable, StoreError
from storagev5.volumes.disk.renames import Name, move
from storagev5.volumes.disk.syscalls import RENAME_EXCHANGE, renameat2, store_error, to_stat
from storagev5.volumes.protocol import NotAtomic, OpenFile, Path, Rename, StreamBusy, not_durable, show
from storagev5.volumes.waiting import await_writers

# No lease shows a process that has looked the old file up, and lost the CPU before it could open it.
_STRAGGLER_SECONDS = 0.05


def take_lease(fd: int, kind: int) -> bool:
    try:
        # Breaking a lease signals its holder, and the default SIGIO would kill this process.
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, kind)
    except OSError:
        return False
    return True


def drop_lease(fd: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)


class Handover:
    """`new` holds all that matters of the first `carried` bytes of `old`."""

    def __init__(self, path: Path, old: OpenFile, carried: int, new: OpenFile, new_fd: int) -> None:
        self._path, self._old, self._carried, self._new, self._new_fd = path, old, carried, new, new_fd

    def move(self, source: Name, target: Name, kept: Name | None) -> None:
        if kept is None:
            self._swap(source, target)
            with contextlib.suppress(OSError):
                os.unlink(source[1], dir_fd=source[0])
            return
        move(source, kept, Rename.NO_REPLACE)
        try:
            self._swap(kept, target)
        except NotDurable:
            raise
        except BaseException:
            move(kept, source, Rename.REPLACE)
            raise

    def _swap(self, parked: Name, target: Name) -> None:
        with self._pausing_openers():
            await_writers(self._old, self._path)
            self._exchange(target, parked)
            try:
                if to_stat(os.lstat(parked[1], dir_fd=parked[0])).id != self._old.opened.id:
                    raise self._rewritten()
                time.sleep(_STRAGGLER_SECONDS)
                await_writers(self._old, self._path)
                self._carry_over()
            except BaseException:
                try:
                    self._exchange(target, parked)
                except OSError as error:
                    raise not_durable(self._path, store_error(error, self._path)) from error
                self._carry_back()
                raise

    @contextlib.contextmanager
    def _pausing_openers(self) -> Iterator[None]:
        if not take_lease(self._new_fd, fcntl.F_WRLCK):
            raise StreamBusy(f"{show(self._path)}: another program opened the staged copy; try again")
        try:
            yield
        finally:
            drop_lease(self._new_fd)

    def _exchange(self, target: Name, parked: Name) -> None:
        try:
            renameat2(*target, *parked, RENAME_EXCHANGE)
        except FileNotFoundError:
            raise self._rewritten() from None
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EXDEV):
                raise
            raise NotAtomic(f"{show(self._path)}: its filesystem cannot exchange two files") from error

    def _rewritten(self) -> StreamBusy:
        return StreamBusy(f"{show(self._path)}: another program has just rewritten it; read it again")

    def _carry_over(self) -> None:
        size = self._old.stat().size
        if size < self._carried:
            raise self._rewritten()
        if size > self._carried:
            for chunk in self._old.chunks(self._carried, size):
                self._new.write(self._new.stat().size, chunk)
            self._new.sync()

    def _carry_back(self) -> None:
        """Those who waited for the new file get it all the same, and write to it."""
        end = self._new.stat().size
        waited_for = fcntl.fcntl(self._new_fd, fcntl.F_GETLEASE) != fcntl.F_WRLCK
        drop_lease(self._new_fd)
        deadline = time.monotonic() + _STRAGGLER_SECONDS * (10 if waited_for else 1)
        with contextlib.suppress(StoreError):
            while time.monotonic() < deadline:
                for chunk in self._new.chunks(end):
                    self._old.append(chunk)
                    end += len(chunk)
                time.sleep(0.0005)
