"""Moves an `open` to another inode.

Answered with ESTALE, the kernel looks the path up again and retries, once. That thread's lookup gets
the inode that it needs. A second ESTALE would reach the caller, so a retry must succeed.
"""

import errno
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import pyfuse3
import trio

from fusefs.kernel.context import Mount
from fusefs.kernel.drafts import Draft
from fusefs.kernel.nodes import DirectoryNode, FileNode
from fusefs.views.tree import Directory, Entry, File
from storagev5.errors import NotFound, StoreError
from storagev5.publish.appends import Appender
from storagev5.volumes.protocol import OpenFile, Path
from storagev5.volumes.waiting import WouldWait

_EXPIRY_SECONDS = 30
_AFTER_MISS_SECONDS = 3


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
    open_spare: Callable[[Path], Appender | OpenFile] | None = None
    spare: Appender | OpenFile | None = None
    """A writer's file as of the lookup, for when it is gone by the open: that may have had O_CREAT."""
    flags: int | None = None
    ino: int | None = None
    """With `flags`, what the second open will come with. A call may end without one."""
    missed: str | None = None
    """A name that was not found. The call has ended, or the kernel looks once more and may find it."""
    made: float = field(default_factory=time.monotonic)

    def is_after(self, name: str, entry: File) -> bool:
        """The first file on the caller's path is its end."""
        is_first = self.name is None and self.missed is None
        return is_first or name == self.missed or entry.path == self.path


class Retries:
    def __init__(self, mount: Mount) -> None:
        self._mount = mount
        self.by_thread: dict[int, Retry] = {}
        self.needs_draft: Callable[[File, int], bool]
        """Whether an open with these flags is an atomic write. The opener sets it."""

    def request(self, thread: int, retry: Retry) -> pyfuse3.FUSEError:
        self.by_thread[thread] = retry
        if retry.drafts:
            self._mount.tree.unsettle(retry.path)
        return pyfuse3.FUSEError(errno.ESTALE)

    def take(self, thread: int) -> Retry | None:
        """The caller must pass what it gets to `finish`."""
        return self.by_thread.pop(thread, None)

    def is_drafting_at(self, name: tuple[DirectoryNode, str]) -> bool:
        return any(retry.drafts and retry.name == name for retry in self.by_thread.values())

    def take_for_open(self, thread: int, ino: int, flags: int) -> Retry | None:
        """Like `take`, but for a retry left by an earlier call, which never came to its second open."""
        retry = self.by_thread.pop(thread, None)
        if retry is not None and (retry.ino, retry.flags) != (ino, flags):
            self.finish(retry)
            return None
        return retry

    def finish(self, retry: Retry | None) -> None:
        if retry is None:
            return
        if retry.drafts:
            self._mount.tree.settle(retry.path)
        if retry.pinned is not None:
            retry.pinned.close()
        if retry.spare is not None:
            retry.spare.close()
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
        if entry is None or (isinstance(entry, Directory) and entry.mirror == retry.path):
            self._start_over(thread, replace(retry, missed=retry.missed or name))
            return None
        if not isinstance(entry, File) or not retry.is_after(name, entry):
            return None
        if entry.path != retry.path:
            # It was renamed meanwhile, or its directory was.
            retry = self._start_over(thread, replace(retry, path=entry.path, joins=None, open_spare=None))
        if retry.flags is not None and not retry.reads and retry.joins is None and retry.node is None:
            # Decided anew: a writer that needs a draft and gets the readers' inode would show them its bytes.
            drafts = self.needs_draft(entry, retry.flags)
            if drafts != retry.drafts:
                retry = self._start_over(thread, replace(retry, drafts=drafts, open_spare=None))
        try:
            self._open_ahead(thread, retry, entry)
        except NotFound:
            self._start_over(thread, replace(retry, missed=name))
            return tree.answer_missing(parent, name, cacheable=False)
        except (StoreError, WouldWait):
            pass  # The open tries again, and gives the reason.
        retry.name = parent, name
        if retry.node is None:
            retry.node = self._node_for(retry, parent, name, entry)
            if retry.node is None:
                node = tree.node_for(parent, name, entry)
                retry.ino = node.ino
                return tree.answer(parent, name, node)
            retry.ino = retry.node.ino
            # Its own reference: the kernel forgets the first answer before it asks again.
            retry.node.lookups += 1
        if retry.reads and not retry.node.gone:
            return tree.answer(parent, name, retry.node)
        tree.unlink(parent, name)
        retry.node.lookups += 1
        return retry.node.allow_caching(0)

    def _open_ahead(self, thread: int, retry: Retry, entry: File) -> None:
        if retry.reads and retry.pinned is None:
            retry.pinned = self._mount.volume.open(entry.path, allow_shared=entry.access.allow_shared)
        elif retry.open_spare is not None and retry.spare is None:
            retry.spare = retry.open_spare(entry.path)
        else:
            return
        if retry.missed:
            trio.lowlevel.spawn_system_task(self._drop_if_unused, thread, retry)

    async def _drop_if_unused(self, thread: int, retry: Retry) -> None:
        await trio.sleep(_AFTER_MISS_SECONDS)
        if self.by_thread.get(thread) is retry:
            self.finish(self.take(thread))

    def _start_over(self, thread: int, retry: Retry) -> Retry:
        """Drop what earlier lookups found."""
        self.finish(self.take(thread))
        retry.node = retry.ino = retry.name = retry.pinned = retry.spare = None
        self.request(thread, retry)
        return retry

    def _node_for(self, retry: Retry, parent: DirectoryNode, name: str, entry: File) -> FileNode | None:
        mount = self._mount
        if retry.joins is not None and retry.joins.node.draft is retry.joins:
            return retry.joins.node
        if retry.drafts:
            return mount.nodes.add_private(entry.path, entry.stat, entry.access)
        if retry.pinned is not None:
            known = mount.nodes.by_path.get(entry.path)
            if known is not None and not known.handles and not known.is_file(retry.pinned):
                mount.tree.retire(entry.path)
            node = mount.tree.node_for(parent, name, File(entry.path, retry.pinned.opened, entry.access))
            assert isinstance(node, FileNode)
            return node
        return None
