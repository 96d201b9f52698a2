"""The requests of the FUSE protocol, each handed to the part that knows it."""

import contextlib
import errno
import logging
import os
from collections.abc import Sequence

import pyfuse3
import trio
from pyfuse3 import EntryAttributes, FileInfo, FUSEError, RequestContext

from fusefs.kernel import xattrs
from fusefs.kernel.attributes import AttributeSetter, get_attributes
from fusefs.kernel.context import Mount
from fusefs.kernel.entries import Entries
from fusefs.kernel.errnos import handler, record_refusal
from fusefs.kernel.generated import open_generated
from fusefs.kernel.handles import Handle
from fusefs.kernel.listings import Listing
from fusefs.kernel.lookups import Lookups
from fusefs.kernel.memory import Memory
from fusefs.kernel.names import decode, encode
from fusefs.kernel.nodes import DirectoryNode, FileNode, GeneratedNode, LeafNode, Node
from fusefs.kernel.opening import Opener, register
from fusefs.kernel.retries import Retries
from fusefs.kernel.waiting import in_thread
from fusefs.views.tree import Symlink, Unusable
from storagev5.errors import NotFound, Refused, StoreError
from storagev5.limits import MAX_SEGMENT_BYTES

log = logging.getLogger("statefs")

_WRITES = os.O_ACCMODE | os.O_TRUNC
_BLOCK = 4096
_INVALIDATION_WAIT_SECONDS = 0.05


class Operations(pyfuse3.Operations):
    supports_dot_lookup = False
    enable_writeback_cache = False

    def __init__(self, mount: Mount) -> None:
        self._mount = mount
        self._nodes = mount.nodes.by_ino
        self._handles = mount.handles
        self._helper = mount.events.helper_pid
        self.retries = Retries(mount)
        self.memory = Memory(mount.nodes)
        self._lookups = Lookups(mount, self.retries)
        self._opener = Opener(mount, self.retries)
        self._setter = AttributeSetter(mount, self.retries)
        self._entries = Entries(mount)
        self._listings: dict[int, Listing] = {}

    def _directory(self, ino: int) -> DirectoryNode:
        node = self._nodes[ino]
        assert type(node) is DirectoryNode
        return node

    @handler
    async def lookup(self, parent: int, name: bytes, ctx: RequestContext) -> EntryAttributes:
        if len(name) > MAX_SEGMENT_BYTES:
            raise FUSEError(errno.ENAMETOOLONG)
        return await self._lookups.lookup(self._directory(parent), decode(name), ctx.pid)

    @handler
    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        self.memory.forgetting()
        try:
            for ino, count in inode_list:
                self._mount.tree.forget(ino, count)
        except Exception:
            log.exception("forget failed")

    @handler
    async def getattr(self, ino: int, ctx: RequestContext) -> EntryAttributes:
        node = self._nodes[ino]
        if self._mount.changes.lock_makers and type(node) is DirectoryNode:
            # A new lock holder comes here first. The wait is bounded, for it may hold the directory.
            with trio.move_on_after(_INVALIDATION_WAIT_SECONDS):
                await self._mount.tree.invalidations.settled()
        return await get_attributes(self._mount, node)

    @handler
    async def setattr(
        self,
        ino: int,
        wanted: EntryAttributes,
        fields: pyfuse3.SetattrFields,
        fh: int | None,
        ctx: RequestContext,
    ) -> EntryAttributes:
        node = self._nodes[ino]
        if ctx.pid == self._helper:
            return node.attrs if type(node) is GeneratedNode else await get_attributes(self._mount, node)
        await self._setter.apply(node, wanted, fields, None if fh is None else self._handles[fh], ctx.pid)
        return await get_attributes(self._mount, node)

    @handler
    async def access(self, ino: int, mode: int, ctx: RequestContext) -> bool:
        """Only a read-only mount for its owner alone is asked; the kernel checks the others itself."""
        if not self._mount.options.check_permissions:
            raise FUSEError(errno.ENOSYS)
        if mode & os.W_OK:
            raise FUSEError(errno.EROFS)
        return not mode & os.X_OK or bool(self._nodes[ino].attrs.st_mode & 0o111)

    @handler
    async def readlink(self, ino: int, ctx: RequestContext) -> bytes:
        node = self._nodes[ino]
        assert isinstance(node, LeafNode) and isinstance(node.entry, Symlink)
        if node.entry.refusal is not None:
            record_refusal("readlink", node.entry.refusal)
        return encode(node.entry.target)

    @handler
    async def open(self, ino: int, flags: int, ctx: RequestContext) -> FileInfo:
        node, thread = self._nodes[ino], ctx.pid
        retry = self.retries.take_for_open(thread, ino, flags)
        try:
            if type(node) is not FileNode or thread == self._helper:
                return await self._open_other(node, flags, thread, may_retry=bool(thread) and retry is None)
            if self._mount.late_publishes:
                await self._mount.wait_for_late_publish(node.path)
            if flags & _WRITES and self._mount.moves.under_way:
                await self._mount.moves.wait_for(node.path)
            draft = node.draft
            if draft is not None and ((retry and retry.joins is draft) or draft.is_held_by(thread)):
                return await self._opener.join(node, draft, flags, thread)
            if flags & _WRITES:
                return await self._opener.open_to_write(node, flags, thread, retry)
            return self._opener.open_to_read(node, thread, retry)
        finally:
            if retry is not None:
                self.retries.finish(retry)
            elif requested := self.retries.by_thread.get(thread):
                requested.ino, requested.flags = ino, flags

    async def _open_other(self, node: Node, flags: int, thread: int, *, may_retry: bool) -> FileInfo:
        if thread == self._helper and isinstance(node, FileNode | GeneratedNode):
            return register(self._mount, Handle(node), keep_cache=True)
        if isinstance(node, GeneratedNode):
            return await open_generated(self._mount, self.retries, node, flags, thread, may_retry)
        assert isinstance(node, LeafNode) and isinstance(node.entry, Unusable)
        raise node.entry.refusal

    @handler
    async def create(
        self, parent: int, name: bytes, mode: int, flags: int, ctx: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        self.retries.finish(self.retries.take(ctx.pid))
        if ctx.pid == self._helper:
            raise FUSEError(errno.EBUSY)
        directory = self._directory(parent)
        place = await self._entries.place_new(directory, decode(name), is_directory=False)
        if self._mount.moves.under_way:
            await self._mount.moves.wait_for(place.path)
            place = await self._entries.place_new(directory, decode(name), is_directory=False)
        if self._mount.options.allow_other and self._mount.options.check_permissions and ctx.uid:
            # The kernel checked the directory alone, not a file that has come since its lookup.
            found = self._mount.volume.stat(place.path)
            if found is not None and ctx.uid != (self._mount.options.owner or (found.uid,))[0]:
                raise FUSEError(errno.EEXIST if flags & os.O_EXCL else errno.EACCES)
        flags |= os.O_EXCL if place.exclusive else 0
        created = await self._opener.create(directory, decode(name), place, mode & 0o1777, flags, ctx.pid)
        place.done()
        return created

    @handler
    async def read(self, fh: int, offset: int, size: int) -> bytes:
        return await self._handles[fh].read(offset, size)

    @handler
    async def write(self, fh: int, offset: int, data: bytes) -> int:
        await self._handles[fh].write(offset, data)
        return len(data)

    @handler
    async def flush(self, fh: int) -> None:
        handle = self._handles[fh]
        if handle.needs_flush:
            await handle.flush()
        elif self._mount.options.read_only:
            # Nothing here ever needs a flush, and this tells the kernel to stop sending them.
            raise FUSEError(errno.ENOSYS)

    @handler
    async def fsync(self, fh: int, datasync: bool) -> None:
        await self._handles[fh].sync()

    @handler
    async def release(self, fh: int, interrupted: bool = False) -> None:
        handle = self._handles[fh]
        try:
            if handle.needs_flush:
                await handle.finish(interrupted=interrupted)
        finally:
            del self._handles[fh]
            node = handle.node
            node.handles = () if len(node.handles) == 1 else tuple(h for h in node.handles if h is not handle)
            handle.close()

    async def release_all(self) -> None:
        """The mount is going away under its writers."""
        for fh in list(self._handles):
            with contextlib.suppress(FUSEError):
                await self.release(fh, True)

    @handler
    async def opendir(self, ino: int, ctx: RequestContext) -> int:
        number = next(self._mount.handle_numbers)
        self._listings[number] = Listing(self._mount, self._directory(ino), ctx.pid)
        return number

    @handler
    async def readdir(self, fh: int, start: int, token: pyfuse3.ReaddirToken) -> None:
        await self._listings[fh].read(start, token)

    @handler
    async def releasedir(self, fh: int) -> None:
        del self._listings[fh]

    @handler
    async def fsyncdir(self, fh: int, datasync: bool) -> None:
        directory = self._listings[fh].node.directory
        path = directory.mirror if directory.own is None else directory.own.path
        if path is not None:
            with contextlib.suppress(NotFound):
                await in_thread(self._mount.volume.sync_directory, path)

    @handler
    async def mkdir(self, parent: int, name: bytes, mode: int, ctx: RequestContext) -> EntryAttributes:
        if ctx.pid == self._helper:
            return self._lookups.pretend_to_create(self._directory(parent), decode(name), DirectoryNode)
        return await self._entries.mkdir(self._directory(parent), decode(name), mode, ctx.pid)

    @handler
    async def unlink(self, parent: int, name: bytes, ctx: RequestContext) -> None:
        if ctx.pid == self._helper:
            return self._lookups.pretend_to_remove(self._directory(parent), decode(name))
        return await self._entries.unlink(self._directory(parent), decode(name), ctx.pid)

    @handler
    async def rmdir(self, parent: int, name: bytes, ctx: RequestContext) -> None:
        if ctx.pid == self._helper:
            return self._lookups.pretend_to_remove(self._directory(parent), decode(name))
        return await self._entries.rmdir(self._directory(parent), decode(name))

    @handler
    async def rename(
        self,
        old_parent: int,
        old_name: bytes,
        new_parent: int,
        new_name: bytes,
        flags: int,
        ctx: RequestContext,
    ) -> None:
        old = self._directory(old_parent), decode(old_name)
        await self._entries.rename(old, (self._directory(new_parent), decode(new_name)), flags, ctx.pid)

    def _refusal(self, parent: int, name: bytes, what: str) -> Refused:
        path = "/".join([*(self._directory(parent).location() or ()), decode(name)])
        return Refused(f"{path}: statefs makes no {what}; copy the file instead")

    @handler
    async def mknod(
        self, parent: int, name: bytes, mode: int, rdev: int, ctx: RequestContext
    ) -> EntryAttributes:
        if ctx.pid == self._helper:
            return self._lookups.pretend_to_create(
                self._directory(parent), decode(name), FileNode, GeneratedNode
            )
        raise self._refusal(parent, name, "devices, FIFOs or sockets")

    @handler
    async def symlink(self, parent: int, name: bytes, target: bytes, ctx: RequestContext) -> EntryAttributes:
        raise self._refusal(parent, name, "symlinks")

    @handler
    async def link(self, ino: int, parent: int, name: bytes, ctx: RequestContext) -> EntryAttributes:
        source, mount = self._nodes[ino], self._mount
        if isinstance(source, FileNode) and mount.layout.traits(source.path).checkpoint:
            with contextlib.suppress(StoreError):
                target = self._directory(parent).directory.place_new(decode(name), is_directory=False)
                mount.publisher.refused_links.remember(source.path, target.path)
        raise self._refusal(parent, name, "hard links")

    @handler
    async def statfs(self, ctx: RequestContext) -> pyfuse3.StatvfsData:
        usage, data = self._mount.volume.usage(), pyfuse3.StatvfsData()
        data.f_bsize = data.f_frsize = _BLOCK
        data.f_blocks = usage.total_bytes // _BLOCK
        data.f_bfree = data.f_bavail = usage.free_bytes // _BLOCK
        data.f_files = usage.total_files
        data.f_ffree = data.f_favail = usage.free_files
        data.f_namemax = MAX_SEGMENT_BYTES
        return data

    @handler
    async def getxattr(self, ino: int, name: bytes, ctx: RequestContext) -> bytes:
        return xattrs.get_xattr(self._mount, self._nodes[ino], name, ctx)

    @handler
    async def setxattr(self, ino: int, name: bytes, value: bytes, ctx: RequestContext) -> None:
        xattrs.set_xattr(self._nodes[ino], name, value)

    @handler
    async def listxattr(self, ino: int, ctx: RequestContext) -> Sequence[bytes]:
        return ()

    @handler
    async def removexattr(self, ino: int, name: bytes, ctx: RequestContext) -> None:
        raise FUSEError(pyfuse3.ENOATTR)
