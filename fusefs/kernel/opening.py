"""`open` and `create`: which discipline a write gets, and on which inode."""

import contextlib
import enum
import os
from collections.abc import Callable

import pyfuse3
from pyfuse3 import FileInfo

from fusefs.kernel import processes
from fusefs.kernel.appends import AppendHandle
from fusefs.kernel.context import Mount
from fusefs.kernel.draft_handles import DraftHandle
from fusefs.kernel.drafts import Draft
from fusefs.kernel.handles import Handle, InPlaceHandle
from fusefs.kernel.invalidations import invalidate_attributes
from fusefs.kernel.nodes import DirectoryNode, FileNode
from fusefs.kernel.retries import Retries, Retry
from fusefs.kernel.waiting import attempt
from fusefs.views.tree import Access, File, Place
from storagev5.errors import AlreadyExists, HardeningError, NotFound
from storagev5.keys.traits import Discipline
from storagev5.publish.appends import Appender
from storagev5.volumes.protocol import OpenFile, Path, Stat, check_sole, show, signature


class Way(enum.Enum):
    APPEND = enum.auto()
    IN_PLACE = enum.auto()
    ATOMIC = enum.auto()


def register(mount: Mount, handle: Handle, *, direct_io: bool = False, keep_cache: bool = False) -> FileInfo:
    number = next(mount.handle_numbers)
    mount.handles[number] = handle
    handle.node.handles += (handle,)
    return FileInfo(number, direct_io, keep_cache)


def must_write_in_place(mount: Mount, path: Path) -> bool:
    if mount.layout.traits(path).discipline is Discipline.IN_PLACE:
        return True
    # Replacing the inode would drop its locks. A lock needs a descriptor, so most files need no look.
    current = mount.nodes.by_path.get(path)
    return current is not None and bool(current.handles) and processes.is_locked({current.ino})


class Opener:
    def __init__(self, mount: Mount, retries: Retries) -> None:
        self._mount = mount
        self._retries = retries
        retries.needs_draft = lambda entry, flags: self._way(entry.path, entry.access, flags) is Way.ATOMIC

    def open_to_read(self, node: FileNode, thread: int, retry: Retry | None) -> FileInfo:
        mount = self._mount
        if retry is not None and retry.pinned is not None and retry.node is node:
            # After a miss, the lookup may have been a `stat`'s, and this a later call.
            named = mount.volume.stat(node.path) if retry.missed else None
            if named is None or named.id == retry.pinned.opened.id:
                file, retry.pinned = retry.pinned, None
                return self._on_version(Handle(node, file), node, named or file.opened)
        may_retry = thread and retry is None
        if may_retry and (node.gone or mount.tree.is_misnamed(node)):
            raise self._retries.request(thread, Retry(node.path, reads=True))
        if retry is not None and retry.name is None and (reopened := self._open_file_of(node)):
            return register(mount, Handle(node, reopened), keep_cache=True)
        is_cached = node.cached == node.signature and node.draft is None
        if is_cached and (unchanged := mount.volume.reopen(node.path, node.cached)):
            return register(mount, Handle(node, unchanged), keep_cache=True)
        try:
            file = mount.volume.open(node.path, allow_shared=node.access.allow_shared)
        except (NotFound, HardeningError):
            if may_retry:
                raise self._retries.request(thread, Retry(node.path, reads=True)) from None
            raise
        if may_retry and not node.is_file(file):
            file.close()
            raise self._retries.request(thread, Retry(node.path, reads=True))
        return self._on_version(Handle(node, file), node, file.opened)

    def _open_file_of(self, node: FileNode) -> OpenFile | None:
        shareable = (handle.file for handle in node.handles if not isinstance(handle, AppendHandle))
        return next((file for file in shareable if file and file.opened.id == node.file_id), None)

    def _on_version(
        self, handle: Handle, node: FileNode, found: Stat, *, direct_io: bool = False
    ) -> FileInfo:
        mount = self._mount
        if found.id != node.file_id or node.draft is not None:
            if node.handles:
                # It cannot be moved, and this inode's size and pages are another version's.
                return register(mount, handle, direct_io=True, keep_cache=True)
            node.stand_for(found)
        current = signature(found)
        if current != node.signature:
            mount.nodes.describe(node, found)
            invalidate_attributes(node)
        elif not direct_io and node.cached != current and found.ctime_ns != node.first_seen:
            # An invalidation is lost if it overtakes the answer that makes the kernel's inode.
            invalidate_attributes(node)
        if direct_io:
            return register(mount, handle, direct_io=True, keep_cache=True)
        keep_cache, node.cached = node.cached == current, current
        return register(mount, handle, keep_cache=keep_cache)

    def _way(self, path: Path, access: Access, flags: int) -> Way:
        if access.screen is not None:
            by_lines = flags & os.O_APPEND and self._mount.layout.traits(path).json_lines
            return Way.APPEND if by_lines else Way.ATOMIC
        if flags & os.O_APPEND:
            # Text added to the global config would break it, and only a draft can be refused whole.
            return Way.ATOMIC if self._mount.layout.traits(path).global_config else Way.APPEND
        if flags & os.O_ACCMODE != os.O_WRONLY and not flags & os.O_TRUNC:
            return Way.IN_PLACE
        return Way.IN_PLACE if must_write_in_place(self._mount, path) else Way.ATOMIC

    def _draft_to_join(self, path: Path, way: Way, thread: int) -> Draft | None:
        for draft in self._mount.drafts.get(path, ()):
            if way is Way.APPEND and draft.is_held_by(thread):
                return draft
            if way is not Way.APPEND and not draft.is_closed and processes.is_locked(draft.inodes()):
                return draft
        return None

    async def join(self, node: FileNode, draft: Draft, flags: int, thread: int) -> FileInfo:
        with draft.kept_open():
            if flags & os.O_TRUNC:
                await draft.truncate(0)
            return self._on_draft(node, draft, flags, thread)

    def _on_draft(self, node: FileNode, draft: Draft, flags: int, thread: int) -> FileInfo:
        # The page cache is only for those who may map the file, and only on the draft's own inode.
        direct_io = flags & os.O_ACCMODE == os.O_WRONLY or node.draft is not draft
        return register(self._mount, DraftHandle(node, draft, flags, thread), direct_io=direct_io)

    async def open_to_write(self, node: FileNode, flags: int, thread: int, retry: Retry | None) -> FileInfo:
        mount = self._mount
        mount.check_writable(node.path, node.access)
        may_retry = bool(thread) and retry is None
        is_retried_draft = retry is not None and retry.node is node
        way = Way.ATOMIC if is_retried_draft else self._way(node.path, node.access, flags)
        joins = self._draft_to_join(node.path, way, thread) if may_retry and mount.drafts else None
        if may_retry and way is Way.ATOMIC and not joins and (name := mount.spares.claim(node, thread)):
            # It shows the number that anyone who now looks the old version up will see.
            return self._start_draft(node, flags, thread, name, mount.nodes.free_number(node.file_id))
        if may_retry and (way is Way.ATOMIC or joins):
            raise self._retries.request(
                thread, Retry(node.path, drafts=True, joins=joins, replaced_ino=node.ino)
            )
        if retry is not None and is_retried_draft:
            return self._start_draft(node, flags, thread, retry.name, retry.replaced_ino)
        if way is Way.ATOMIC:
            return self._start_draft(node, flags, thread, None)
        opening = self._in_place_opening(node.access, way, known=node.appended)
        if may_retry and (node.gone or mount.tree.is_misnamed(node)):
            raise self._retries.request(thread, Retry(node.path, open_spare=opening))
        try:
            opened = await attempt(lambda: opening(node.path))
        except (NotFound, HardeningError):
            if may_retry:
                raise self._retries.request(thread, Retry(node.path, open_spare=opening)) from None
            if retry is None or retry.spare is None:
                raise
            opened, retry.spare = retry.spare, None
        handle = self._in_place_handle(node, opened, thread)
        if may_retry and not node.is_version(handle.file.opened):
            handle.file.close()
            raise self._retries.request(thread, Retry(node.path, open_spare=opening))
        return await self._start_in_place(handle, flags)

    def _in_place_opening(
        self, access: Access, way: Way, create: int | None = None, exclusive: bool = False, known: int = 0
    ) -> Callable[[Path], Appender | OpenFile]:
        publisher, shared = self._mount.publisher, access.allow_shared
        if way is Way.APPEND:
            return lambda path: publisher.appender(
                path, create=create, exclusive=exclusive, allow_shared=shared, known=known
            )
        return lambda path: publisher.open_in_place(
            path, create=create, exclusive=exclusive, allow_shared=shared
        )

    def _in_place_handle(
        self, node: FileNode, opened: Appender | OpenFile, thread: int
    ) -> AppendHandle | InPlaceHandle:
        if isinstance(opened, Appender):
            return AppendHandle(self._mount, node, opened, thread)
        return InPlaceHandle(self._mount, node, opened, self._mount.layout.traits(node.path), thread)

    async def _start_in_place(self, handle: AppendHandle | InPlaceHandle, flags: int) -> FileInfo:
        found = handle.file.opened
        if flags & os.O_TRUNC:
            try:
                await handle.truncate(0)
                found = handle.file.stat()
            except BaseException:
                handle.file.close()
                raise
        # The kernel's idea of the end of the file may be stale, so an append must not go through its pages.
        return self._on_version(handle, handle.node, found, direct_io=isinstance(handle, AppendHandle))

    def _start_draft(
        self,
        node: FileNode,
        flags: int,
        thread: int,
        name: tuple[DirectoryNode, str] | None,
        replaced_ino: int = 0,
    ) -> FileInfo:
        """`name` is the one by which the writer came to a private inode."""
        mount = self._mount
        draft = self._new_draft(node, flags, node.attrs.st_mode)
        draft.set_name(name)
        if replaced_ino and not self._has_other_writer(replaced_ino, draft):
            draft.shown_ino = replaced_ino
        if not node.gone:
            # No other inode could be given, so this one is the writer's from now on.
            mount.nodes.make_private(node)
            for other in node.names:
                mount.tree.correct(*other, None)
        node.draft = node.draft or draft
        invalidate_attributes(node)
        return self._on_draft(node, draft, flags, thread)

    def _has_other_writer(self, ino: int, draft: Draft) -> bool:
        """If so, the draft shows a number of its own: descriptors are told apart by it."""
        replaced = self._mount.nodes.by_ino.get(ino)
        handles = replaced.handles if isinstance(replaced, FileNode) else ()
        return len(self._mount.drafts[draft.path]) > 1 or any(handle.needs_flush for handle in handles)

    def _new_draft(self, node: FileNode, flags: int, mode: int) -> Draft:
        volume, path = self._mount.volume, node.path
        current = volume.stat(path)
        if current is not None:
            check_sole(path, current.mode, 1 if node.access.allow_shared else current.links)
            if not flags & os.O_TRUNC:
                with contextlib.suppress(NotFound):
                    base = volume.open(path, allow_shared=node.access.allow_shared)
                    return Draft(self._mount, node, base, None)
                current = None
        staged = volume.stage(path, current.permissions if current else mode)
        draft = Draft(self._mount, node, staged, staged)
        draft.is_new = current is None
        draft.only_touched = current is None and not flags & os.O_TRUNC
        return draft

    async def create(
        self, parent: DirectoryNode, name: str, place: Place, mode: int, flags: int, thread: int
    ) -> tuple[FileInfo, pyfuse3.EntryAttributes]:
        """The kernel believes the name to be free, but it may have been taken since."""
        mount, path = self._mount, place.path
        exclusive = bool(flags & os.O_EXCL)
        if exclusive and any(
            draft.is_new and draft.is_held_by(thread) for draft in mount.drafts.get(path, ())
        ):
            raise AlreadyExists(f"{show(path)}: is being written")
        way = self._way(path, place.access, flags)
        if way is Way.ATOMIC:
            return self._create_draft(parent, name, place, mode, flags, thread)
        with mount.changes.making(path):
            opened = await attempt(lambda: self._in_place_opening(place.access, way, mode, exclusive)(path))
            found = opened.file.opened if isinstance(opened, Appender) else opened.opened
            mount.changes.named(parent, path, found)
        node = mount.tree.node_for(parent, name, File(path, found, place.access))
        assert isinstance(node, FileNode)
        handle = self._in_place_handle(node, opened, thread)
        # Before a truncate can wait: meanwhile the kernel may forget the inode, or the name may change.
        attrs = mount.tree.answer(parent, name, node)
        try:
            return await self._start_in_place(handle, flags if found.size else flags & ~os.O_TRUNC), attrs
        except BaseException:
            mount.tree.forget(node.ino, 1)
            raise

    def _create_draft(
        self, parent: DirectoryNode, name: str, place: Place, mode: int, flags: int, thread: int
    ) -> tuple[FileInfo, pyfuse3.EntryAttributes]:
        mount, path = self._mount, place.path
        if flags & os.O_EXCL:
            with mount.publisher.open_in_place(path, create=mode, exclusive=True) as claim:
                mount.changes.named(parent, path, claim.opened)
        node = mount.nodes.add_private(path, parent.directory.stat._replace(links=1), place.access)
        try:
            node.draft = draft = self._new_draft(
                node, flags | os.O_TRUNC if flags & os.O_EXCL else flags, mode
            )
        except BaseException:
            mount.tree.drop_if_unused(node)
            raise
        draft.is_new |= bool(flags & os.O_EXCL)
        draft.shown_ino = mount.nodes.free_number(draft.file.opened.id)
        draft.set_name((parent, name))
        mount.tree.unlink(parent, name)
        parent.absent.pop(name, None)
        mount.nodes.describe(node, draft.file.opened)
        node.lookups += 1
        return self._on_draft(node, draft, flags, thread), node.attrs
