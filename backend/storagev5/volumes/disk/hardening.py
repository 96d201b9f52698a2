"""Opens a leaf so that the bytes behind the descriptor are those of this name and no other."""

import os
import stat
import time

from storagev5.errors import HardeningUnavailable, LeafMoved
from storagev5.volumes.disk.syscalls import release
from storagev5.volumes.protocol import Path, check_sole, not_regular, show
from storagev5.volumes.waiting import about_to_wait

# O_NONBLOCK: a FIFO swapped in after the first check must not hang the open.
SAFE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_ATTEMPTS = 50
_LEASE_SECONDS = 10
_RECENT_NS = 1_000_000_000


def _open_when_released(directory_fd: int, leaf: str, flags: int) -> int:
    """O_NONBLOCK also turns the wait for a lease, such as a stream's handover takes, into an error."""
    deadline = None
    while True:
        try:
            return os.open(leaf, flags | SAFE, dir_fd=directory_fd)
        except BlockingIOError:
            deadline = deadline or time.monotonic() + _LEASE_SECONDS
            if time.monotonic() > deadline:
                raise
        about_to_wait()
        time.sleep(0.001)


def open_regular(directory_fd: int, path: Path) -> tuple[int, os.stat_result]:
    """For reading, where a second hard link does not matter."""
    fd = _open_when_released(directory_fd, path[-1], os.O_RDONLY)
    try:
        opened = os.fstat(fd)
        if not stat.S_ISREG(opened.st_mode):
            raise not_regular(path, opened.st_mode)
    except BaseException:
        release(fd)
        raise
    return fd, opened


def open_sole(directory_fd: int, path: Path, flags: int) -> tuple[int, os.stat_result]:
    """Opens a regular file that has no other name. A publish in between costs only another attempt."""
    leaf = path[-1]
    for _ in range(_ATTEMPTS):
        _check_sole(os.lstat(leaf, dir_fd=directory_fd), path)
        fd = _open_when_released(directory_fd, leaf, flags)
        try:
            opened = os.fstat(fd)
            _check_sole(opened, path)
            if _is_still_there(directory_fd, leaf, opened):
                return fd, opened
        except BaseException:
            release(fd)
            raise
        release(fd)
    raise LeafMoved(f"{show(path)}: another process keeps swapping it; try again when that has stopped")


def _check_sole(found: os.stat_result, path: Path) -> None:
    if found.st_nlink > 1 or not stat.S_ISREG(found.st_mode):
        check_sole(path, found.st_mode, found.st_nlink)
    if not found.st_ino:
        raise HardeningUnavailable(
            f"{show(path)}: its filesystem has no inode numbers; use another for the root"
        )


def _is_still_there(directory_fd: int, leaf: str, opened: os.stat_result) -> bool:
    if time.time_ns() - opened.st_ctime_ns < _RECENT_NS:
        # While a hard link is being removed, its name still resolves and the count is already one.
        # Renaming a name onto itself changes nothing, and waits for that removal to end.
        try:  # noqa: SIM105, since `suppress` would cost as much as the call
            os.rename(leaf, leaf, src_dir_fd=directory_fd, dst_dir_fd=directory_fd)
        except OSError:
            pass
    now = os.lstat(leaf, dir_fd=directory_fd)
    if now.st_ctime_ns != opened.st_ctime_ns and now.st_mtime_ns == opened.st_mtime_ns:
        return False  # Perhaps unlinked and linked again.
    return now.st_ino == opened.st_ino and now.st_dev == opened.st_dev and now.st_nlink == 1
