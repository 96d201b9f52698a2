"""System calls that Python lacks, and the one place where an OSError becomes a StoreError."""

import ctypes
import errno
import functools
import os
import struct
from collections.abc import Callable
from typing import Any, TypeVar, cast

from storagev5.errors import StoreError, from_errno
from storagev5.volumes.protocol import Path, Stat, not_regular, show, symlink_refused

RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2
_SYS_OPENAT2 = 437
_RESOLVE_NO_SYMLINKS, _RESOLVE_BENEATH = 4, 8

_libc = ctypes.CDLL(None, use_errno=True)
_syscall = ctypes.CDLL(None).syscall
_new_stat = functools.partial(tuple.__new__, Stat)
_Method = TypeVar("_Method", bound=Callable[..., Any])


def renameat2(source_fd: int, source: str, target_fd: int, target: str, flags: int) -> None:
    if _libc.renameat2(source_fd, os.fsencode(source), target_fd, os.fsencode(target), flags):
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))


@functools.cache
def _open_how(flags: int) -> bytes:
    return struct.pack("QQQ", flags | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS | _RESOLVE_BENEATH)


def open_beneath(directory_fd: int, names: Path, flags: int) -> int:
    """Several steps down in one call, none through a link. Negative on any failure, as before Linux 5.6."""
    route = "/".join(names)
    if route.count("/") >= len(names) or "\0" in route or ".." in names or "" in names:
        return -1
    fd: int = _syscall(_SYS_OPENAT2, directory_fd, os.fsencode(route), _open_how(flags), 24)
    return fd


def filesystem_type(fd: int) -> int:
    """`f_type`, which leads `struct statfs`."""
    fields = (ctypes.c_long * 32)()
    return fields[0] & 0xFFFFFFFF if _libc.fstatfs(fd, fields) == 0 else 0


def release(fd: int) -> None:
    """Close a descriptor that holds no unsynced write. Linux frees it whatever `close` reports."""
    try:  # noqa: SIM105, since `suppress` would cost more than the call
        os.close(fd)
    except OSError:
        pass


def descriptor_path(fd: int) -> str:
    return f"/proc/self/fd/{fd}"


def to_stat(found: os.stat_result) -> Stat:
    return _new_stat(
        (
            found.st_dev << 64 | found.st_ino,
            found.st_mode,
            found.st_size,
            found.st_nlink,
            found.st_uid,
            found.st_gid,
            found.st_mtime_ns,
            found.st_ctime_ns,
            found.st_atime_ns,
        )
    )


def store_error(error: OSError, path: Path) -> StoreError:
    if error.errno == errno.ELOOP:
        return symlink_refused(path)
    if error.errno == errno.ENXIO:
        return not_regular(path)
    return from_errno(error.errno or errno.EIO, f"{show(path)}: {error.strerror}")


def names_argument(method: _Method) -> _Method:
    """Turn a method's OSError into a StoreError about its first argument."""

    @functools.wraps(method)
    def translated(self: object, path: Path, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, path, *args, **kwargs)
        except OSError as error:
            raise store_error(error, path) from error

    return cast(_Method, translated)


def names_own_path(method: _Method) -> _Method:
    """Turn a method's OSError into a StoreError about `self.path`."""

    @functools.wraps(method)
    def translated(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except OSError as error:
            raise store_error(error, self.path) from error

    return cast(_Method, translated)
