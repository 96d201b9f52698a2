"""Turns a path into a directory descriptor and a leaf, following nothing, and locks directories."""

import errno
import fcntl
import os
import stat
import threading
import time

from storagev5.errors import InvalidKey, LockTimeout
from storagev5.volumes.disk.links import HostPaths
from storagev5.volumes.disk.syscalls import open_beneath, release, store_error
from storagev5.volumes.protocol import Path, is_outside, show, symlink_refused
from storagev5.volumes.waiting import about_to_wait

_STEP = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
READABLE = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_LOCK_WAIT_SECONDS = 30


class _Locked(threading.local):
    def __init__(self) -> None:
        self.descriptors: dict[Path, int] = {}


class Borrowed:
    """A directory descriptor for the length of a `with` block."""

    __slots__ = ("_fd", "_owned")

    def __init__(self, fd: int, owned: bool) -> None:
        self._fd = fd
        self._owned = owned

    def __enter__(self) -> int:
        return self._fd

    def __exit__(self, *exc_info: object) -> None:
        if self._owned:
            release(self._fd)


def _check_name(name: str, path: Path) -> None:
    if name == ".." or "/" in name or "\0" in name:
        raise InvalidKey(f"{show(path)}: segment {name!r} is no name in its directory")


class Directories:
    def __init__(self, root_fd: int, hosts: HostPaths) -> None:
        self.root_fd = root_fd
        self._hosts = hosts
        self._locked = _Locked()

    def parent(self, path: Path) -> Borrowed:
        """Under a lock this is the locked directory itself, whatever its name has since become."""
        _check_name(path[-1], path)
        directory = path[:-1]
        if not directory:
            return Borrowed(self.root_fd, False)
        fd = self._locked.descriptors.get(directory)
        return Borrowed(self.open(directory), True) if fd is None else Borrowed(fd, False)

    def borrow(self, directory: Path, flags: int = _STEP) -> Borrowed:
        return Borrowed(self.open(directory, flags), True)

    def open(self, directory: Path, flags: int = _STEP) -> int:
        fd = open_beneath(self.root_fd, directory, flags) if len(directory) > 1 else -1
        return fd if fd >= 0 else self._walk(directory, flags)

    def _walk(self, directory: Path, flags: int) -> int:
        """One step at a time, which also finds the step that fails."""
        fd, names = self.root_fd, directory
        if is_outside(directory):
            self._hosts.check_fence(self._hosts.host(directory))
            fd, names = os.open("/", _STEP), (*filter(None, directory[0].split("/")), *directory[1:])
        remaining = len(names)
        for name in names or ".":
            remaining -= 1
            above = fd
            try:
                _check_name(name, directory)
                fd = os.open(name, _STEP if remaining > 0 else flags, dir_fd=above)
            except NotADirectoryError:
                if stat.S_ISLNK(os.lstat(name, dir_fd=above).st_mode):
                    raise symlink_refused(directory[: len(directory) - remaining] or directory) from None
                raise
            finally:
                if above != self.root_fd:
                    release(above)
        return fd

    def lock(self, directory: Path) -> bool:
        """False if this thread holds it already."""
        held = self._locked.descriptors
        if directory in held:
            return False
        fd = self.open(directory, READABLE)
        try:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if not any(os.path.sameopenfile(fd, other) for other in held.values()):
                    _wait_for_lock(fd, directory)
        except BaseException:
            release(fd)
            raise
        held[directory] = fd
        return True

    def unlock(self, directory: Path) -> None:
        fd = self._locked.descriptors.pop(directory)
        # A forked child shares the lock, so closing alone would not always release it.
        try:
            fcntl.flock(fd, fcntl.LOCK_UN)
        except OSError:
            pass
        finally:
            release(fd)


def _wait_for_lock(fd: int, directory: Path) -> None:
    """Polls, because a blocking flock has no timeout and a stopped holder would hang every caller."""
    about_to_wait()
    deadline, pause = time.monotonic() + _LOCK_WAIT_SECONDS, 20e-6
    while time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 2, 0.002)
        try:
            return fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno != errno.EAGAIN:
                raise
    raise LockTimeout(f"{show(directory)}: another process has held a flock on it for {_LOCK_WAIT_SECONDS} s")


class DirectoryLock:
    """flock on the parent directories: it needs no file, and it dies with its process."""

    __slots__ = ("_directories", "_taken", "_wanted")

    def __init__(self, directories: Directories, wanted: list[Path]) -> None:
        self._directories = directories
        self._wanted = wanted
        self._taken: list[Path] = []

    def __enter__(self) -> None:
        for directory in self._wanted:
            try:
                if self._directories.lock(directory):
                    self._taken.append(directory)
            except BaseException as error:
                self.__exit__()
                if isinstance(error, OSError):
                    raise store_error(error, directory) from error
                raise

    def __exit__(self, *exc_info: object) -> None:
        while self._taken:
            self._directories.unlock(self._taken.pop())
