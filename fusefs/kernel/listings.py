"""Open directories. Each reads a snapshot, so that deleting while listing skips nothing."""

import pyfuse3

from fusefs.kernel.context import Mount
from fusefs.kernel.names import encode
from fusefs.kernel.nodes import DirectoryNode, GeneratedNode, Node
from fusefs.kernel.waiting import in_thread

_DOTS = 2


class Listing:
    __slots__ = ("_entries", "_mount", "_thread", "node")

    def __init__(self, mount: Mount, node: DirectoryNode, thread: int) -> None:
        self._mount = mount
        self._thread = thread
        self._entries: list[tuple[bytes, str, Node]] | None = None
        self.node = node

    async def _snapshot(self) -> list[tuple[bytes, str, Node]]:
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
            entries = entries + [
                (encode(name), name, draft.node)
                for (directory, name), drafts in tree.being_written.items()
                if directory is parent and name not in parent.children
                for draft in drafts[:1]
                if draft.is_new and draft.is_held_by(self._thread)
            ]
        return entries

    async def read(self, start: int, token: pyfuse3.ReaddirToken) -> None:
        parent, tree, reply = self.node, self._mount.tree, pyfuse3.readdir_reply
        if not start or self._entries is None:
            self._entries = await self._snapshot()
        if start < _DOTS:
            above = parent.names[0][0] if parent.names else parent
            for position, name, attrs in [(1, b".", parent.attrs), (2, b"..", above.attrs)][start:]:
                reply(token, name, attrs, position)
        entries, position = self._entries, max(start, _DOTS)
        unchanged = entries is parent.listing
        for index in range(position - _DOTS, len(entries)):
            encoded, name_now, node = entries[index]
            position += 1
            if not unchanged:
                current = self._current(name_now, node)
                if current is None:
                    continue
                node = current
            if type(node) is DirectoryNode and (node.outdated or node.watched is None):
                if node.watched is None:
                    tree.activate(node)
                if node.outdated:
                    tree.refresh_directory(node)
            if not reply(token, encoded, node.attrs, position):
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
