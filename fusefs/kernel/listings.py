"""Open directories. Each reads a snapshot, so that deleting while listing skips nothing."""

import pyfuse3

from fusefs.kernel.context import Mount
from fusefs.kernel.names import ENCODING
from fusefs.kernel.nodes import DirectoryNode, GeneratedNode, Node, Snapshot
from fusefs.kernel.waiting import in_thread

_DOTS = 2


class Listing:
    __slots__ = ("_entries", "_mount", "_thread", "node")

    def __init__(self, mount: Mount, node: DirectoryNode, thread: int) -> None:
        self._mount = mount
        self._thread = thread
        self._entries: Snapshot | None = None
        self.node = node

    async def _snapshot(self) -> Snapshot:
        tree, parent = self._mount.tree, self.node
        entries = parent.listing
        if entries is None:
            if parent.directory.slow:
                found = await in_thread(parent.directory.entries, tree.plain_reader)
            else:
                found = tree.ask_all(parent)
            entries = tree.correct_all(parent, found)
            if parent.watched and not parent.directory.slow:
                parent.listing = entries
        if tree.being_written:
            own = {
                name: draft.node
                for (directory, name), drafts in tree.being_written.items()
                if directory is parent and name not in parent.children
                for draft in drafts[:1]
                if draft.is_new and draft.is_held_by(self._thread)
            }
            if own:
                return Snapshot([*entries.names, *own], [*entries.nodes, *own.values()])
        return entries

    async def read(self, start: int, token: pyfuse3.ReaddirToken) -> None:
        parent, tree, reply = self.node, self._mount.tree, pyfuse3.readdir_reply
        if not start or self._entries is None:
            self._entries = await self._snapshot()
        if start < _DOTS:
            above = parent.names[0][0] if parent.names else parent
            for position, dots, attrs in [(1, b".", parent.attrs), (2, b"..", above.attrs)][start:]:
                reply(token, dots, attrs, position)
        (names, nodes), position = self._entries, max(start, _DOTS)
        unchanged = self._entries is parent.listing
        for index in range(position - _DOTS, len(names)):
            name, node = names[index], nodes[index]
            position += 1
            if not unchanged:
                current = self._current(name, node)
                if current is None:
                    continue
                node = current
            if type(node) is DirectoryNode and (node.outdated or node.watched is None):
                if node.watched is None:
                    tree.activate(node)
                if node.outdated:
                    tree.refresh_directory(node)
            if not reply(token, name.encode(ENCODING, "surrogateescape"), node.attrs, position):
                return
            node.lookups += 1

    def _current(self, name: str, listed: Node) -> Node | None:
        """The kernel caches what a listing says, so an old snapshot may only supply the name."""
        tree, parent = self._mount.tree, self.node
        node = parent.children.get(name)
        if node is not None:
            return node
        if any(draft.node is listed for draft in tree.being_written.get((parent, name), ())):
            return listed
        if parent.directory.slow:
            return tree.correct(parent, name, listed.entry) if isinstance(listed, GeneratedNode) else None
        return tree.correct(parent, name, tree.ask(parent, name))
