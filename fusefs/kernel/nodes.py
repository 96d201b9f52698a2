"""The inodes that the kernel knows.

The kernel keeps one size and one page cache per inode, so an inode stands for one version of a file.
It holds a descriptor only while it is open, never while it is merely cached.
"""

import itertools
import os
import stat as modes
import zlib
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

import pyfuse3

from fusefs.views.tree import Access, Directory, Generated, Symlink, Unusable
from storagev5.volumes.protocol import OpenFile, Path, Stat, signature

if TYPE_CHECKING:
    from fusefs.kernel.drafts import Draft
    from fusefs.kernel.handles import Handle

LONG = 86400.0
"""Seconds that the kernel may cache what a watch keeps true."""
SHORT = 0.05
"""The same, for what nothing watches."""

# JavaScript holds an inode number in a double.
_NUMBER_MASK = (1 << 48) - 1
_MOST_KEPT_NUMBERS = 4096


class Node:
    __slots__ = ("attrs", "ino", "lookups", "names", "signature")

    ino: int
    attrs: pyfuse3.EntryAttributes

    def __init__(self) -> None:
        self.lookups = 0
        self.signature = 0
        self.names: tuple[tuple[DirectoryNode, str], ...] = ()

    def allow_caching(self, seconds: float) -> pyfuse3.EntryAttributes:
        attrs = self.attrs
        attrs.entry_timeout = attrs.attr_timeout = seconds
        return attrs


class Snapshot(NamedTuple):
    """A directory's entries in order. Two lists take a tenth of the memory of a list of pairs."""

    names: list[str]
    nodes: list[Node]


class DirectoryNode(Node):
    __slots__ = ("absent", "children", "dependencies", "directory", "listing", "outdated", "watched")

    def __init__(self, directory: Directory) -> None:
        super().__init__()
        self.directory = directory
        self.children: dict[str, Node] = {}
        self.absent: dict[str, None] = {}
        """Names that the kernel may remember as missing, oldest first."""
        self.listing: Snapshot | None = None
        self.dependencies: set[tuple[Path, str | None]] = set()
        self.watched: bool | None = None
        """Whether every change that concerns it is reported. None until the kernel has it."""
        self.outdated = False
        """Its own attributes must be read again."""

    def location(self) -> list[str] | None:
        """Its names from the mountpoint down. None once it is removed."""
        if self.ino == pyfuse3.ROOT_INODE:
            return []
        above = self.names[0][0].location() if self.names else None
        return None if above is None else [*above, self.names[0][1]]


class FileNode(Node):
    __slots__ = (
        "access",
        "appended",
        "cached",
        "draft",
        "file_id",
        "first_seen",
        "gone",
        "handles",
        "path",
        "shared",
    )

    def __init__(self, path: Path, found: Stat, access: Access) -> None:
        super().__init__()
        self.path = path
        self.access = access
        self.gone = False
        """No name stands for it: it is private, or was replaced or removed."""
        self.handles: tuple[Handle, ...] = ()
        self.draft: Draft | None = None
        self.stand_for(found)

    def stand_for(self, found: Stat) -> None:
        """Only while nobody has it open can an inode move on to another version."""
        self.file_id = found.id
        self.first_seen = found.ctime_ns
        self.shared = found.links > 1
        self.appended = 0
        """The signature that this mount's last append left."""
        self.cached = 0
        """The signature of the bytes in the kernel's page cache."""

    def is_version(self, found: Stat) -> bool:
        return found.id == self.file_id and (found.links > 1) == self.shared

    def is_file(self, file: OpenFile) -> bool:
        """Surer than `is_version`: two replacements in a row often bring the first inode number back."""
        if not self.is_version(file.opened):
            return False
        return file.opened.ctime_ns == self.first_seen or (file.birth_ns() or 0) <= self.first_seen


class LeafNode(Node):
    """A symlink, or a special file that is only listed."""

    __slots__ = ("entry",)

    def __init__(self, entry: Symlink | Unusable) -> None:
        super().__init__()
        self.entry = entry


class GeneratedNode(Node):
    __slots__ = ("entry", "handles", "measured")

    def __init__(self, entry: Generated) -> None:
        super().__init__()
        self.entry = entry
        self.measured = False
        self.handles: tuple[Handle, ...] = ()


class Nodes:
    def __init__(self, owner: tuple[int, int] | None, mountpoint: str) -> None:
        self._owner = owner
        # /proc names a descriptor's file by number alone, so two mounts of one store must differ.
        self._salt = zlib.crc32(os.fsencode(mountpoint))
        self.by_ino: dict[int, Node] = {}
        self.by_path: dict[Path, FileNode] = {}
        """The version now at each path, whichever view shows it."""
        self._kept_numbers: dict[Hashable, int] = {}
        self._serials = itertools.count()

    def free_number(self, identity: Hashable) -> int:
        """Derived from the identity, so that a file keeps its number when the kernel forgets it."""
        ino = self._kept_numbers.get(identity) or hash((identity, self._salt)) & _NUMBER_MASK | 2
        while ino in self.by_ino:
            ino += 1
        return ino

    def keep_number(self, node: FileNode) -> None:
        """Its version has shown a number that was not derived from it."""
        self._kept_numbers[node.file_id] = node.ino
        if len(self._kept_numbers) > _MOST_KEPT_NUMBERS:
            del self._kept_numbers[next(iter(self._kept_numbers))]

    def make_private(self, node: FileNode) -> None:
        """The current version's inode becomes a writer's."""
        del self.by_path[node.path]
        self._kept_numbers.pop(node.file_id, None)
        node.gone = True
        node.allow_caching(0)

    def add(self, node: Node, ino: int, found: Stat, kind: int) -> None:
        node.ino = ino
        node.attrs = attrs = pyfuse3.EntryAttributes()
        attrs.st_ino = ino
        attrs.st_mode = kind
        self.by_ino[ino] = node
        self.describe(node, found)

    def describe(self, node: Node, found: Stat) -> bool:
        """Bring a node's attributes up to date. True if they differed."""
        current = signature(found)
        if current == node.signature:
            return False
        node.signature = current
        attrs = node.attrs
        _, mode, size, links, uid, gid, attrs.st_mtime_ns, attrs.st_ctime_ns, attrs.st_atime_ns = found
        kind = modes.S_IFMT(attrs.st_mode)
        attrs.st_mode = kind | mode & 0o1777
        # A view hides and adds subdirectories, and 1 tells `find` not to count on the number.
        attrs.st_nlink = 1 if kind == modes.S_IFDIR else links
        attrs.st_uid, attrs.st_gid = self._owner or (uid, gid)
        attrs.st_size = size
        attrs.st_blocks = (size + 511) >> 9
        return True

    def add_private(self, path: Path, found: Stat, access: Access) -> FileNode:
        """An inode for one writer or one purpose, which no name leads others to."""
        node = FileNode(path, found, access)
        self.add(node, self.free_number((0, next(self._serials))), found, modes.S_IFREG)
        node.gone = True
        node.allow_caching(0)
        return node


def set_size(attrs: pyfuse3.EntryAttributes, size: int) -> None:
    attrs.st_size = size
    attrs.st_blocks = (size + 511) >> 9


def missing(seconds: float) -> pyfuse3.EntryAttributes:
    attrs = pyfuse3.EntryAttributes()
    attrs.entry_timeout = seconds
    return attrs
