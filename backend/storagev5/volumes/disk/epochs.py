"""Tells a file that has only grown from one that was rewritten, without reading it."""

import contextlib
import ctypes
import errno
import os
import struct
from collections.abc import Iterator

_MARK = "user.statefs.rewritten"
_AT_EMPTY_PATH = 0x1000
_STATX_BTIME = 0x800
_STATX = struct.Struct("=I76xqI164x")  # stx_mask, then stx_btime

_statx = getattr(ctypes.CDLL(None), "statx", None)


def birth_ns(fd: int) -> int | None:
    buffer = ctypes.create_string_buffer(_STATX.size)
    if _statx is None or _statx(fd, b"", _AT_EMPTY_PATH, _STATX_BTIME, buffer):
        return None
    mask, seconds, nanoseconds = _STATX.unpack(buffer.raw)
    return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else None


def epoch(fd: int) -> str | None:
    """The birth time is there because a filesystem soon gives a freed inode number out again."""
    if (born := birth_ns(fd)) is None:
        return None
    try:
        mark = os.getxattr(fd, _MARK)
    except OSError as error:
        if error.errno != errno.ENODATA:
            return None
        mark = b""
    return f"{born // 10**9:x}.{born % 10**9:x}.{mark.hex()}"


@contextlib.contextmanager
def changing_from(fd: int, offset: int) -> Iterator[None]:
    """Start a new epoch if bytes that exist are changed: before, for a crash, and after, for a reader."""
    if offset >= os.fstat(fd).st_size:
        yield
        return
    _mark(fd)
    try:
        yield
    finally:
        _mark(fd)


def _mark(fd: int) -> None:
    with contextlib.suppress(OSError):
        os.setxattr(fd, _MARK, os.urandom(8))
