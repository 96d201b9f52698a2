"""Rows of the `nodes` table, and paths as the database spells them."""

import errno
import os
import stat
import time
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from storagev5.errors import InvalidKey, StoreError, from_errno
from storagev5.limits import MAX_SEGMENT_BYTES
from storagev5.volumes.postgres.connection import Row, new_id
from storagev5.volumes.protocol import Attributes, Path, Stat, show

COLUMNS = "id, parent, name, mode, size, mtime, ctime, atime"
WALKED = "missing, " + ", ".join(f"(node).{column}" for column in COLUMNS.split(", "))
"""What to select from `walk` and `hold`."""
BIGINT_MAX = (1 << 63) - 1


def refusal(number: int, path: Path) -> StoreError:
    """The error that the disk gives for the same thing."""
    return from_errno(number, f"{show(path)}: {os.strerror(number)}")


@lru_cache(maxsize=4096)
def encode_name(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise InvalidKey(f"segment {name!r} names nothing inside its directory")
    raw = os.fsencode(name)
    if len(raw) > MAX_SEGMENT_BYTES:
        raise refusal(errno.ENAMETOOLONG, (name,))
    return quote(raw)


def decode_name(encoded: str) -> str:
    return os.fsdecode(unquote_to_bytes(encoded)) if "%" in encoded else encoded


def encode_path(path: Path) -> str:
    return "/".join(map(encode_name, path))


def storable(attributes: Attributes) -> Attributes:
    """Without setuid and setgid, and with times cut to the years that a bigint reaches."""
    mode, *times = attributes
    return Attributes(
        None if mode is None else mode & 0o1777,
        *(None if ns is None else max(-BIGINT_MAX, min(ns, BIGINT_MAX)) for ns in times),
    )


class Node(NamedTuple):
    id: int
    parent: int | None
    name: str | None
    """Encoded."""
    mode: int
    size: int
    mtime: int
    ctime: int
    atime: int

    @classmethod
    def new(cls, kind: int, mode: int) -> "Node":
        now = time.time_ns()
        return cls(new_id(), None, None, kind | mode & 0o1777, 0, now, now, now)

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    def stat(self) -> Stat:
        links = 0 if self.parent is None else 1
        return Stat(
            self.id,
            self.mode,
            self.size,
            links,
            os.geteuid(),
            os.getegid(),
            self.mtime,
            self.ctime,
            self.atime,
        )


class Place(NamedTuple):
    """What a path leads to."""

    path: Path
    missing: int
    """How many of its last segments do not exist."""
    last: Node
    """The last node along it that does."""

    @classmethod
    def of(cls, path: Path, walked: Row) -> "Place":
        return cls(path, walked[0], Node(*walked[1:]))

    @property
    def node(self) -> Node | None:
        return None if self.missing else self.last

    def existing(self) -> Node:
        if self.missing:
            raise self._absence()
        return self.last

    def parent(self) -> int:
        """The directory that holds the name, or would."""
        if not self.missing:
            return self.last.parent or 0
        if self.missing > 1 or not self.last.is_directory:
            raise self._absence()
        return self.last.id

    def _absence(self) -> StoreError:
        return refusal(errno.ENOENT if self.last.is_directory else errno.ENOTDIR, self.path)
