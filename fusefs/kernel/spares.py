"""Lets a file that is rewritten again and again pass one writer's inode on to the next.

Moving a writer to a private inode makes the kernel look its whole path up again, which is two thirds of
a write's requests. But the kernel does not cache the name of the last writer's inode, so every path that
reaches it is a lookup. If the only one since was the next writer's own, that inode is still private.
"""

from dataclasses import dataclass

import pyfuse3

from fusefs.kernel.nodes import DirectoryNode, FileNode
from fusefs.kernel.tree import Tree
from fusefs.views.tree import File
from storagev5.volumes.protocol import Path

_MOST = 1024


@dataclass(slots=True)
class _Spare:
    node: FileNode
    lookups: int
    """The node's count after the last answer from here. A listing raises it too."""
    looker: int | None = None
    """The thread that has looked it up. If no write follows, that was for a `stat`, a read or a watch."""
    is_named: bool = False


class Spares:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.by_path: dict[Path, _Spare] = {}

    def keep(self, node: FileNode) -> None:
        """Its draft has ended."""
        self.by_path[node.path] = _Spare(node, node.lookups)
        if len(self.by_path) > _MOST:
            del self.by_path[next(iter(self.by_path))]

    def _take(self, path: Path, looker: int | None) -> _Spare | None:
        spare = self.by_path.pop(path, None)
        if spare is None or spare.looker != looker or path in self._tree.unsettled:
            return None
        node = spare.node
        return spare if 0 < node.lookups == spare.lookups and node.path == path and not node.handles else None

    def lookup(
        self, parent: DirectoryNode, name: str, entry: File, thread: int | None
    ) -> pyfuse3.EntryAttributes | None:
        """None if the file gets an ordinary answer. `thread` is None for the event helper."""
        tree, spare = self._tree, self._take(entry.path, None)
        if spare is None or entry.stat.links > 1:
            return None
        node = spare.node
        if not spare.is_named and entry.path not in tree.nodes.by_path:
            node.gone, node.access = False, entry.access
            node.stand_for(entry.stat)
            tree.nodes.by_path[entry.path] = node
            tree.nodes.keep_number(node)
        if tree.node_for(parent, name, entry) is not node:
            return None
        attrs = tree.answer(parent, name, node)
        attrs.entry_timeout = 0
        spare.lookups, spare.looker, spare.is_named = node.lookups, thread, True
        self.by_path[entry.path] = spare
        return attrs

    def claim(self, node: FileNode, thread: int) -> tuple[DirectoryNode, str] | None:
        """Make the inode this writer's own, if nobody else can have it. Returns the name that it came by."""
        spare = self._take(node.path, thread)
        if spare is None or spare.node is not node or node.gone or len(node.names) != 1:
            return None
        name = node.names[0]
        self._tree.nodes.make_private(node)
        self._tree.detach(*name)
        return name
