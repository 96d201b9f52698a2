"""`lookup`. Nearly everyone gets the view's answer; a writer gets its own draft."""

import errno

import pyfuse3
from pyfuse3 import EntryAttributes

from fusefs.kernel.context import Mount
from fusefs.kernel.nodes import DirectoryNode, Node
from fusefs.kernel.retries import Retries
from fusefs.kernel.waiting import in_thread
from fusefs.views.tree import Entry, File


class Lookups:
    def __init__(self, mount: Mount, retries: Retries) -> None:
        self._mount = mount
        self._tree = mount.tree
        self._retries = retries

    async def lookup(self, parent: DirectoryNode, name: str, thread: int) -> EntryAttributes:
        mount, tree = self._mount, self._tree
        drafts = tree.being_written.get((parent, name), ()) if tree.being_written else ()
        if thread == mount.events.helper_pid and (drafts or self._retries.is_drafting_at((parent, name))):
            # Any answer but this error would take the name from the writer.
            mount.events.postpone(parent, name)
            raise pyfuse3.FUSEError(errno.ENOMEM)
        for draft in drafts:
            if draft.is_new and draft.is_held_by(thread):
                self._retries.finish(self._retries.take(thread))
                mount.nodes.describe(draft.node, draft.file.stat())
                draft.node.lookups += 1
                return draft.node.attrs
        if thread in self._retries.by_thread and (above := self._unchanged_directory(parent, name)):
            # A retry looks up its whole path again, and its last step reads the volume anyway.
            return tree.answer(parent, name, above)
        entry = await self._ask_slowly(parent, name) if parent.directory.slow else tree.ask(parent, name)
        if mount.late_publishes:
            paths = [entry.path] if isinstance(entry, File) else [draft.path for draft in drafts]
            if late := [path for path in paths if path in mount.late_publishes]:
                await mount.wait_for_late_publish(late[0])
                entry = tree.ask(parent, name)
        if thread == mount.events.helper_pid and (attrs := mount.events.lookup(parent, name, entry)):
            return attrs
        if self._retries.by_thread and (attrs := self._retries.lookup(thread, parent, name, entry)):
            return attrs
        if entry is None:
            return tree.answer_missing(parent, name, cacheable=not drafts)
        if type(entry) is File and entry.path in mount.spares.by_path:
            looker = None if thread == mount.events.helper_pid else thread
            if attrs := mount.spares.lookup(parent, name, entry, looker):
                return attrs
        return tree.answer(parent, name, tree.node_for(parent, name, entry))

    def _unchanged_directory(self, parent: DirectoryNode, name: str) -> DirectoryNode | None:
        known = parent.children.get(name)
        return known if type(known) is DirectoryNode and known.watched and parent.watched else None

    async def _ask_slowly(self, parent: DirectoryNode, name: str) -> Entry | None:
        return await in_thread(parent.directory.lookup, name, self._tree.plain_reader)

    def pretend_to_create(self, parent: DirectoryNode, name: str, *kinds: type[Node]) -> EntryAttributes:
        """The event helper makes what is already there."""
        self._mount.events.begin(parent, name)
        entry = self._tree.ask(parent, name)
        node = self._tree.correct(parent, name, entry)
        if node is None or not isinstance(node, kinds):
            raise pyfuse3.FUSEError(errno.EBUSY)
        return self._tree.answer(parent, name, node)

    def pretend_to_remove(self, parent: DirectoryNode, name: str) -> None:
        """The event helper removes what is already gone."""
        if self._mount.events.begin(parent, name) is None or name in parent.children:
            raise pyfuse3.FUSEError(errno.EBUSY)
