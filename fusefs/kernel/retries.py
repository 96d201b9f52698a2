"""Moves an `open` to another inode.

Answered with ESTALE, the kernel looks the path up again and retries, once. That thread's lookup gets
the inode that it needs. A second ESTALE would reach the caller, so a retry must succeed.
"""

import contextlib
import errno
import time
from dataclasses import dataclass, field

import pyfuse3

from fusefs.kernel.context import Mount
from fusefs.kernel.drafts import Draft
from fusefs.kernel.nodes import DirectoryNode, FileNode
from fusefs.views.tree import Entry, File
from storagev5.errors import StoreError
from storagev5.volumes.protocol import OpenFile, Path

_EXPIRY_SECONDS = 30


@dataclass(slots=True)
class Retry:
    path: Path
    reads: bool = False
    drafts: bool = False
    joins: Draft | None = None
    replaced_ino: int = 0
    node: FileNode | None = None
    name: tuple[DirectoryNode, str] | None = None
    """None if no lookup came: a reopen through /proc, or a file that is mounted alone."""
    pinned: OpenFile | None = None
    """A reader's version, opened at the lookup so that it cannot be replaced before the open."""
    made: float = field(default_factory=time.monotonic)


class Retries:
    def __init__(self, mount: Mount) -> None:
        self._mount = mount
        self.by_thread: dict[int, Retry] = {}

    def request(self, thread: int, retry: Retry) -> pyfuse3.FUSEError:
        self.by_thread[thread] = retry
        if retry.drafts:
            self._mount.tree.unsettle(retry.path)
        return pyfuse3.FUSEError(errno.ESTALE)

    def take(self, thread: int) -> Retry | None:
        """The caller must pass what it gets to `finish`."""
        return self.by_thread.pop(thread, None)

    def finish(self, retry: Retry | None) -> None:
        if retry is None:
            return
        if retry.drafts:
            self._mount.tree.settle(retry.path)
        if retry.pinned is not None:
            retry.pinned.close()
        if retry.node is not None:
            self._mount.tree.forget(retry.node.ino, 1)

    def expire(self) -> None:
        """A caller may be killed before it retries, or its path may be gone."""
        for thread, retry in list(self.by_thread.items()):
            if time.monotonic() - retry.made > _EXPIRY_SECONDS:
                self.finish(self.take(thread))

    def lookup(
        self, thread: int, parent: DirectoryNode, name: str, entry: Entry | None
    ) -> pyfuse3.EntryAttributes | None:
        """The answer for a thread that is retrying, if this is the name that it is after."""
        retry, tree = self.by_thread.get(thread), self._mount.tree
        if retry is None:
            return None
        if entry is None:
            self.finish(self.take(thread))
            return None
        if not isinstance(entry, File) or entry.path != retry.path:
            return None
        retry.name = parent, name
        if retry.node is None:
            retry.node = self._node_for(retry, parent, name, entry)
            if retry.node is None:
                return None
            # Its own reference: the kernel forgets the first answer before it asks again.
            retry.node.lookups += 1
        if retry.reads and not retry.node.gone:
            return tree.answer(parent, name, retry.node)
        tree.unlink(parent, name)
        retry.node.lookups += 1
        return retry.node.allow_caching(0)

    def _node_for(self, retry: Retry, parent: DirectoryNode, name: str, entry: File) -> FileNode | None:
        mount = self._mount
        if retry.joins is not None and retry.joins.node.draft is retry.joins:
            return retry.joins.node
        if retry.drafts:
            return mount.nodes.add_private(entry.path, entry.stat, entry.access)
        if retry.reads:
            # If this fails, so will the open, with the reason.
            with contextlib.suppress(StoreError):
                retry.pinned = mount.volume.open(entry.path, allow_shared=entry.access.allow_shared)
                node = mount.tree.node_for(parent, name, File(entry.path, retry.pinned.opened, entry.access))
                assert isinstance(node, FileNode)
                return node
        return None
