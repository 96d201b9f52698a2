"""The helper process of `events.py`. It runs as a script and imports nothing of statefs."""

import contextlib
import ctypes
import errno
import json
import os
import sys
import time

_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_UTIME_NOW = (1 << 30) - 1
_UTIME_OMIT = (1 << 30) - 2
# Setting only the mtime raises IN_MODIFY, and unlike a truncate it needs no write permission.
_MTIME_ONLY = (ctypes.c_long * 4)(0, _UTIME_OMIT, 0, _UTIME_NOW)
_libc = ctypes.CDLL(None)


def touch(path: str) -> None:
    _libc.utimensat(_AT_FDCWD, os.fsencode(path), _MTIME_ONLY, _AT_SYMLINK_NOFOLLOW)


def mknod(path: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.mknod(path)
    touch(path)
    # IN_CLOSE_WRITE, for data alone: a program cannot be run while it is open for writing.
    if path.endswith((".json", ".jsonl", ".md")):
        os.close(os.open(path, os.O_WRONLY | os.O_NOFOLLOW))


def mkdir(path: str) -> None:
    try:
        os.mkdir(path)
    except FileExistsError:
        touch(path)


_OPERATIONS = {"touch": touch, "mknod": mknod, "mkdir": mkdir, "unlink": os.unlink, "rmdir": os.rmdir}


def serve(mountpoint: str) -> None:
    device = None
    for line in sys.stdin.buffer:
        # By descriptor: if the mount goes away, its path leads to real files, and these are no no-ops there.
        with contextlib.suppress(OSError):
            top = os.open(mountpoint, os.O_PATH | os.O_DIRECTORY)
            try:
                device = device or _device_if_ours(top)
                if os.fstat(top).st_dev == device:
                    os.fchdir(top)
                    _perform(json.loads(line))
            finally:
                os.chdir("/")
                os.close(top)
        os.write(sys.stdout.fileno(), b".")


def _device_if_ours(top: int) -> int | None:
    """Only the daemon that started this process answers it so."""
    answer = os.getxattr(f"/proc/self/fd/{top}", "user.statefs.helper")
    return os.fstat(top).st_dev if answer == str(os.getpid()).encode() else None


def _perform(operations: list[tuple[str, str]]) -> None:
    for operation, path in operations:
        with contextlib.suppress(OSError):
            _OPERATIONS[operation](path)


def unmount_if_dead(mountpoint: str) -> None:
    """libfuse's own auto_unmount does nothing for an ordinary user before version 3.14.1."""
    for _ in range(100):
        try:
            os.statvfs(mountpoint)
        except OSError as error:
            if error.errno in (errno.ENOTCONN, errno.ECONNABORTED):
                os.execvp("fusermount3", ["fusermount3", "-u", "-z", "--", mountpoint])
        time.sleep(0.01)


if __name__ == "__main__":
    with contextlib.suppress(OSError):
        serve(sys.argv[1])
    if "--unmount" in sys.argv[2:]:
        unmount_if_dead(sys.argv[1])
