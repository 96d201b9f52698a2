"""`getattr` and `setattr`. Neither says which name or descriptor the caller came by."""

import copy
import errno
import time

import pyfuse3
from pyfuse3 import EntryAttributes, SetattrFields

from fusefs.kernel import processes
from fusefs.kernel.context import Mount
from fusefs.kernel.generated import render
from fusefs.kernel.handles import Handle, InPlaceHandle, charge
from fusefs.kernel.nodes import LONG, SHORT, DirectoryNode, FileNode, GeneratedNode, Node
from fusefs.kernel.opening import must_write_in_place
from fusefs.kernel.retries import Retries, Retry
from fusefs.kernel.waiting import attempt, in_thread
from storagev5.errors import IoFailure, ReadOnly, Refused, SharedInode
from storagev5.publish.files import make_directories, stage_copy, stamp
from storagev5.publish.publisher import check_value_size
from storagev5.volumes.protocol import PRIVATE, Attributes, OpenFile, Path, Stat

_RECENT_NS = 60 * 10**9


async def get_attributes(mount: Mount, node: Node) -> EntryAttributes:
    if type(node) is DirectoryNode:
        if node.outdated or not node.watched or node.directory.mirror is None:
            mount.tree.refresh_directory(node)
        node.attrs.attr_timeout = LONG if node.watched else SHORT
        if not node.lookups and node is mount.tree.root:
            _introduce_root(node)
    elif type(node) is FileNode:
        return _file_attributes(mount, node)
    elif type(node) is GeneratedNode and not node.measured:
        await render(node)
    return node.attrs


def _introduce_root(root: DirectoryNode) -> None:
    """The kernel gives the root mode 0, and keeps that if an invalidation crosses the answer.

    So it is neither cached nor invalidated until a caller has come past it.
    """
    if root.absent or any(child.lookups for child in root.children.values()):
        root.lookups = 1
    else:
        root.attrs.attr_timeout = 0


def _open_file(node: FileNode) -> OpenFile | None:
    files = [handle.file for handle in node.handles if handle.file is not None]
    return next((file for file in files if file.opened.id == node.file_id), files[0] if files else None)


def _file_attributes(mount: Mount, node: FileNode) -> EntryAttributes:
    if (draft := node.draft) is not None:
        try:
            mount.nodes.describe(node, draft.file.stat())
        except IoFailure as error:
            # The kernel may be asking in the middle of an open, and would then release an empty draft.
            draft.fail(error)
            raise
        attrs = _altered(node, links=0 if draft.is_unlinked else 1)
        attrs.st_ino = draft.shown_ino
        return attrs
    if (file := _open_file(node)) is not None:
        mount.nodes.describe(node, file.stat())
        # A removed file may live on among the earlier versions.
        return (
            _altered(node, links=0)
            if node.gone and file.opened.id == node.file_id and not node.names
            else node.attrs
        )
    found = None if node.gone else mount.volume.stat(node.path)
    if found is None or not node.is_version(found):
        # An error here would reach `stat`'s caller, who only raced with a replacement.
        return node.allow_caching(0)
    mount.nodes.describe(node, found)
    return node.attrs


def _altered(node: Node, links: int) -> EntryAttributes:
    attrs = copy.copy(node.attrs)
    attrs.st_nlink, attrs.attr_timeout = links, 0
    return attrs


class AttributeSetter:
    def __init__(self, mount: Mount, retries: Retries) -> None:
        self._mount = mount
        self._retries = retries

    async def apply(
        self, node: Node, wanted: EntryAttributes, fields: SetattrFields, handle: Handle | None, thread: int
    ) -> None:
        if (fields.update_uid and wanted.st_uid != node.attrs.st_uid) or (
            fields.update_gid and wanted.st_gid != node.attrs.st_gid
        ):
            raise Refused("chown: every file belongs to the owner of the root")
        attributes = Attributes(
            wanted.st_mode & 0o1777 if fields.update_mode else None,
            wanted.st_atime_ns if fields.update_atime else None,
            wanted.st_mtime_ns if fields.update_mtime else None,
        )
        if isinstance(node, FileNode):
            self._mount.check_writable(node.path, node.access)
            if fields.update_size:
                await self._truncate(node, wanted.st_size, handle, thread)
                # The time that comes with a truncate is just "now".
                attributes = attributes._replace(mtime_ns=None)
            if any(value is not None for value in attributes):
                await self._set_on_file(node, self._permitted(node.path, attributes))
        elif isinstance(node, DirectoryNode):
            await self._set_on_directory(node, attributes)
        elif isinstance(node, GeneratedNode) and (fields.update_size or node.entry.append is None):
            raise ReadOnly("this file is computed, and cannot be changed")
        elif self._mount.options.read_only:
            raise pyfuse3.FUSEError(errno.EROFS)

    def _permitted(self, path: Path, attributes: Attributes) -> Attributes:
        """A confined caller backdates nothing shared: the host's client deletes old files, past undo."""
        if self._mount.options.confined and path[:1] != PRIVATE:
            is_old = (attributes.mtime_ns or 0) < time.time_ns() - _RECENT_NS
            return attributes._replace(mtime_ns=None) if is_old else attributes
        return attributes

    async def _set_on_directory(self, node: DirectoryNode, attributes: Attributes) -> None:
        mount, own = self._mount, node.directory.own
        if mount.options.read_only:
            raise pyfuse3.FUSEError(errno.EROFS)
        # `cp -a` and `rsync` set the times of every directory they fill, also one that only the view has.
        if own is None:
            return
        mount.check_writable(own.path, own.access)
        if own.make_parents:
            await attempt(lambda: make_directories(mount.volume, own.path))
        await attempt(lambda: mount.volume.set_attributes(own.path, self._permitted(own.path, attributes)))
        node.outdated = True
        if found := mount.volume.stat(own.path):
            mount.changes.wrote(own.path, found)

    async def _set_on_file(self, node: FileNode, attributes: Attributes) -> None:
        mount = self._mount
        if node.draft is not None:
            with node.draft.kept_open():
                return await node.draft.set_attributes(attributes)
        file = _open_file(node)
        if file is not None and file.stat().links < 2:
            await attempt(lambda: file.set_attributes(attributes))
            found: Stat | None = file.stat()
        else:
            found = await attempt(lambda: self._set_by_path(node, attributes))
        if found is not None:
            self._adopt(node, found)
        if attributes.mode is not None and not node.gone:
            for draft in list(mount.drafts.get(node.path, ())):
                if draft.users:
                    with draft.kept_open():
                        await draft.set_attributes(Attributes(attributes.mode))

    def _set_by_path(self, node: FileNode, attributes: Attributes) -> Stat | None:
        volume = self._mount.volume
        try:
            volume.set_attributes(node.path, attributes)
        except SharedInode:
            if not node.access.allow_shared:
                raise
            self._mount.publisher.unshare(node.path)
            volume.set_attributes(node.path, attributes)
        return volume.stat(node.path)

    def _adopt(self, node: FileNode, found: Stat) -> None:
        """The inode follows the version that its caller has just made."""
        if found.id != node.file_id and not node.handles:
            node.stand_for(found)
        self._mount.wrote_in_place(node, found)

    async def _truncate(self, node: FileNode, size: int, handle: Handle | None, thread: int) -> None:
        if handle is not None:
            return await handle.truncate(size)
        if node.draft is not None:
            draft = node.draft
            with draft.kept_open():
                await draft.truncate(size)
                # Its writer may have finished meanwhile, and then no close is left to publish this.
                return None if draft.openers else await draft.finish()
        mount, path = self._mount, node.path
        retry = self._retries.take(thread)
        self._retries.finish(retry)
        if must_write_in_place(mount, path) or any(
            isinstance(other, InPlaceHandle) for other in node.handles
        ):
            return await self._truncate_in_place(node, size, thread)
        with mount.changes.making(path):
            found = await in_thread(self._publish_truncated, node, size, processes.program(thread))
            if not node.handles or found.id == node.file_id:
                return self._adopt(node, found)
            mount.changes.published(path)
        # Its readers keep their version. The retry finds the new one, already of the right size.
        if thread and (retry is None or retry.flags is not None):
            raise self._retries.request(thread, Retry(path))

    async def _truncate_in_place(self, node: FileNode, size: int, thread: int) -> None:
        mount, path = self._mount, node.path
        with await attempt(
            lambda: mount.publisher.open_in_place(path, allow_shared=node.access.allow_shared)
        ) as file:
            handle = InPlaceHandle(mount, node, file, mount.layout.traits(path), thread)
            await handle.truncate(size)
            await handle.finish()
            self._adopt(node, file.stat())

    def _publish_truncated(self, node: FileNode, size: int, program: str | None) -> Stat:
        mount, path, shared = self._mount, node.path, node.access.allow_shared
        check_value_size(path, size, mount.layout.traits(path))
        with mount.volume.open(path, allow_shared=shared) as old:
            if old.opened.size == size:
                return old.opened
            charge(node, size)
            with stage_copy(mount.volume, old, path, size) as staged:
                staged.truncate(size)
                stamp(staged)
                return mount.publisher.publish(staged, path, program=program, allow_shared=shared)
