"""The view's answers as inodes, and a record of what the kernel has been told of each name."""

import stat as modes
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import pyfuse3

from fusefs.kernel.folders import MIRROR, Folders, PlainReader, RecordingReader
from fusefs.kernel.invalidations import Invalidations, invalidate_attributes
from fusefs.kernel.nodes import (
    LONG,
    SHORT,
    DirectoryNode,
    FileNode,
    GeneratedNode,
    LeafNode,
    Node,
    Nodes,
    Snapshot,
    missing,
    set_size,
)
from fusefs.views.tree import Directory, Entry, File, Generated, Reader, Symlink
from storagev5.errors import StoreError
from storagev5.volumes.protocol import Path, Volume, signature

if TYPE_CHECKING:
    from fusefs.kernel.drafts import Draft

# The kernel never says when it drops a missing name, so the record of them needs a bound.
_ABSENT_PER_DIRECTORY = 20_000
_MISNAMED_SECONDS = 5
_MISSING = {seconds: missing(seconds) for seconds in (LONG, SHORT, 0)}


class Tree:
    def __init__(
        self, volume: Volume, folders: Folders, nodes: Nodes, view: Callable[[Reader], Directory]
    ) -> None:
        self.nodes = nodes
        self.folders = folders
        self.invalidations = Invalidations()
        self.plain_reader = PlainReader(volume)
        self._reader = RecordingReader(volume, folders)
        self._view = view
        self.unsettled: dict[Path, int] = {}
        """Paths being rewritten, which the kernel may not cache: a publish must be seen at once."""
        self.being_written: dict[tuple[DirectoryNode, str], list[Draft]] = {}
        """The names by which writers reached their private inodes."""
        self._misnamed: dict[int, float] = {}
        self.retired: list[FileNode] = []
        """Replaced or removed versions whose watchers have not been told."""
        self.root = DirectoryNode(view(self.plain_reader))
        nodes.add(self.root, pyfuse3.ROOT_INODE, self.root.directory.stat, modes.S_IFDIR)
        self.activate(self.root)

    def ask(self, parent: DirectoryNode, name: str) -> Entry | None:
        reader = self._reader
        reader.node, reader.name = parent, name
        return parent.directory.lookup(name, reader)

    def ask_all(self, parent: DirectoryNode) -> dict[str, Entry]:
        reader = self._reader
        reader.node, reader.name = parent, None
        return parent.directory.entries(reader)

    def activate(self, node: DirectoryNode) -> None:
        """Start to follow a directory that the kernel is about to get: a watcher may be put on it."""
        directory = node.directory
        node.watched = True
        if directory.mirror is not None:
            self.folders.depend(node, directory.mirror, MIRROR)
        elif not directory.slow:
            try:
                self.correct_all(node, self.ask_all(node))
            except StoreError:
                node.watched = False

    def lifetime(self, parent: DirectoryNode, node: Node | None = None) -> float:
        if parent.directory.slow:
            return 0
        if type(node) is FileNode:
            if node.path in self.unsettled:
                return 0
            if node.shared:
                # A change by its other name raises no event in this directory.
                return SHORT
        elif type(node) is GeneratedNode and not node.measured:
            return 0
        return LONG if parent.watched else SHORT

    def answer(self, parent: DirectoryNode, name: str, node: Node) -> pyfuse3.EntryAttributes:
        """The reply that gives the kernel this name, whatever it had before."""
        self.link(parent, name, node)
        node.lookups += 1
        if type(node) is DirectoryNode and node.watched is None:
            self.activate(node)
        return self._with_lifetime(parent, node)

    def _with_lifetime(self, parent: DirectoryNode, node: Node) -> pyfuse3.EntryAttributes:
        attrs = node.allow_caching(self.lifetime(parent, node))
        if type(node) is DirectoryNode and node.watched is False:
            attrs.attr_timeout = SHORT
        return attrs

    def answer_missing(
        self, parent: DirectoryNode, name: str, *, cacheable: bool = True
    ) -> pyfuse3.EntryAttributes:
        if name in parent.children:
            self.unlink(parent, name)
        seconds = self.lifetime(parent) if cacheable else 0
        if seconds == LONG:
            parent.absent[name] = None
            if len(parent.absent) > _ABSENT_PER_DIRECTORY:
                self._drop_absent(parent, next(iter(parent.absent)))
        return _MISSING[seconds]

    def _drop_absent(self, parent: DirectoryNode, name: str) -> None:
        del parent.absent[name]
        self.invalidations.drop_name(parent, name)

    def correct(self, parent: DirectoryNode, name: str, entry: Entry | None) -> Node | None:
        """Record an answer that the kernel did not ask for, and take back what contradicts it."""
        known = parent.children.get(name)
        node = None if entry is None else self.node_for(parent, name, entry)
        if node is not known:
            if known is not None and known.lookups:
                self.invalidations.drop_name(parent, name)
            if node is None:
                self.unlink(parent, name)
                return None
            if name in parent.absent:
                self._drop_absent(parent, name)
            self.link(parent, name, node)
        if node is not None:
            self._with_lifetime(parent, node)
        return node

    def correct_all(self, parent: DirectoryNode, entries: dict[str, Entry]) -> Snapshot:
        for name in parent.children.keys() - entries.keys():
            # A view may answer to a name that it does not list.
            self.correct(parent, name, None if parent.directory.slow else self.ask(parent, name))
        nodes = []
        for name, entry in entries.items():
            node = self.correct(parent, name, entry)
            assert node is not None
            nodes.append(node)
        return Snapshot(list(entries), nodes)

    def node_for(self, parent: DirectoryNode, name: str, entry: Entry) -> Node:
        known = parent.children.get(name)
        if type(entry) is File:
            return self._file_node(known, entry)
        nodes = self.nodes
        node: Node
        if isinstance(entry, Directory):
            if type(known) is DirectoryNode and known.directory.mirror == entry.mirror:
                self.update_directory(known, entry)
                return known
            node = DirectoryNode(entry)
            nodes.add(node, nodes.free_number((parent.ino, name)), entry.stat, modes.S_IFDIR)
            return node
        assert not isinstance(entry, File)
        same = isinstance(known, LeafNode | GeneratedNode) and type(known.entry) is type(entry)
        if same and known is not None and known.signature == signature(entry.stat):
            return known
        node = GeneratedNode(entry) if isinstance(entry, Generated) else LeafNode(entry)
        kind = modes.S_IFLNK if isinstance(entry, Symlink) else modes.S_IFREG
        nodes.add(node, nodes.free_number((parent.ino, name, entry.stat.id)), entry.stat, kind)
        set_size(node.attrs, len(entry.target) if isinstance(entry, Symlink) else 0)
        return node

    def _file_node(self, known: Node | None, entry: File) -> FileNode:
        nodes, path, found = self.nodes, entry.path, entry.stat
        # Views differ on a file with a second hard link, so there each has an inode of its own.
        node = nodes.by_path.get(path) if found.links < 2 else known
        if type(node) is FileNode and node.path == path and not node.gone and node.is_version(found):
            if not entry.access.allow_shared:
                node.access = entry.access
            if nodes.describe(node, found):
                invalidate_attributes(node)
            return node
        self.retire(path)
        node = FileNode(path, found, entry.access)
        nodes.add(node, nodes.free_number(found.id), found, modes.S_IFREG)
        if not node.shared:
            nodes.by_path[path] = node
        return node

    def update_directory(self, node: DirectoryNode, directory: Directory, *, asked: bool = False) -> None:
        node.directory = directory
        if self.nodes.describe(node, directory.stat) and not node.outdated and not asked:
            invalidate_attributes(node)
        node.outdated = False

    def refresh_directory(self, node: DirectoryNode) -> None:
        """For an answer to the kernel, which would drop one that crossed an invalidation."""
        if node is self.root:
            self.update_directory(node, self._view(self.plain_reader), asked=True)
        elif node.names and not node.names[0][0].directory.slow:
            entry = self.ask(*node.names[0])
            if isinstance(entry, Directory) and entry.mirror == node.directory.mirror:
                self.update_directory(node, entry, asked=True)

    def outdate(self, node: DirectoryNode) -> None:
        """Its entries have changed."""
        node.listing = None
        if not node.outdated:
            node.outdated = True
            invalidate_attributes(node)

    def retire(self, path: Path) -> None:
        """The version that was at this path no longer is."""
        node = self.nodes.by_path.pop(path, None)
        if node is not None:
            node.gone = True
            if node.lookups:
                invalidate_attributes(node)
                self.retired.append(node)

    def mark_misnamed(self, node: FileNode) -> None:
        """Renamed in one view: for a moment, an open may still come by its old name in another."""
        now = time.monotonic()
        while self._misnamed and self._misnamed[oldest := next(iter(self._misnamed))] < now:
            del self._misnamed[oldest]
        self._misnamed[node.ino] = now + _MISNAMED_SECONDS

    def is_misnamed(self, node: FileNode) -> bool:
        return node.ino in self._misnamed and time.monotonic() < self._misnamed[node.ino]

    def unsettle(self, path: Path) -> None:
        self.unsettled[path] = self.unsettled.get(path, 0) + 1
        if node := self.nodes.by_path.get(path):
            node.allow_caching(0)

    def settle(self, path: Path) -> None:
        self.unsettled[path] -= 1
        if not self.unsettled[path]:
            del self.unsettled[path]

    def link(self, parent: DirectoryNode, name: str, node: Node) -> None:
        known = parent.children.get(name)
        if known is node:
            return
        if known is not None:
            self.unlink(parent, name)
        parent.absent.pop(name, None)
        parent.children[name] = node
        parent.listing = None
        node.names += ((parent, name),)

    def detach(self, parent: DirectoryNode, name: str) -> Node | None:
        node = parent.children.pop(name, None)
        parent.listing = None
        if node is not None:
            node.names = tuple(other for other in node.names if other != (parent, name))
        return node

    def unlink(self, parent: DirectoryNode, name: str) -> None:
        node = self.detach(parent, name)
        if node is not None:
            self.drop_if_unused(node)

    def forget(self, ino: int, count: int) -> None:
        node = self.nodes.by_ino.get(ino)
        if node is None or node is self.root:
            return
        node.lookups -= count
        if node.lookups > 0:
            return
        if type(node) is DirectoryNode:
            self.deactivate(node)
        elif type(node) is FileNode:
            node.cached = 0
        for parent, name in node.names:
            # A directory with no mirror learns what changed by comparing with these.
            if parent.directory.mirror is not None or parent.directory.slow:
                self.detach(parent, name)
                if not parent.children:
                    parent.children = {}
        self.drop_if_unused(node)

    def deactivate(self, node: DirectoryNode) -> None:
        self.folders.release(node)
        for name in list(node.children):
            self.unlink(node, name)
        node.absent, node.children, node.watched = {}, {}, None

    def drop_if_unused(self, node: Node) -> None:
        if node.lookups or node.names or self.nodes.by_ino.get(node.ino) is not node:
            return
        del self.nodes.by_ino[node.ino]
        if type(node) is FileNode and self.nodes.by_path.get(node.path) is node:
            del self.nodes.by_path[node.path]
