"""With `--allow-other`, the permissions that the kernel cannot check.

A namespace leaves directories out: `team/red.json` is `teams/red/config.json`, and nothing in the mount
shows the mode of `teams/red`. Only other users' calls pay for the look.
"""

import contextlib
import errno
import os

import pyfuse3
from pyfuse3 import EntryAttributes, FileInfo, RequestContext

from fusefs.kernel.context import Mount
from fusefs.kernel.errnos import handler
from fusefs.kernel.names import decode
from fusefs.kernel.nodes import DirectoryNode, FileNode
from fusefs.kernel.operations import Operations
from storagev5.errors import StoreError
from storagev5.volumes.protocol import Path, Stat


def _permits(directory: Stat, ctx: RequestContext, wanted: int) -> bool:
    groups = {ctx.gid}
    with contextlib.suppress(OSError):
        groups |= pyfuse3.get_sup_groups(ctx.pid)
    shift = 6 if ctx.uid == directory.uid else 3 if directory.gid in groups else 0
    return directory.mode >> shift & wanted == wanted


class SharedOperations(Operations):
    def __init__(self, mount: Mount) -> None:
        super().__init__(mount)
        self._owners = {0, os.geteuid(), mount.tree.root.attrs.st_uid}

    def _check_way(self, path: Path, ctx: RequestContext, last: int = os.X_OK) -> None:
        """`last` is wanted of the directory that holds the path. Sharing the root shares the way to it."""
        volume = self._mount.volume
        for route in {path, volume.resolve(path)}:
            for end in range(1, len(route)):
                found = None if route[:end] == volume.config_home else volume.stat(route[:end])
                if found and not _permits(found, ctx, last if end == len(route) - 1 else os.X_OK):
                    raise pyfuse3.FUSEError(errno.EACCES)

    @handler
    async def _check_inode(self, ino: int, ctx: RequestContext) -> None:
        node = self._nodes[ino]
        if isinstance(node, FileNode):
            self._check_way(node.path, ctx)
        elif isinstance(node, DirectoryNode) and node.directory.own is not None:
            self._check_way(node.directory.own.path, ctx)

    @handler
    async def _check_name(self, parent: int, name: bytes, ctx: RequestContext) -> None:
        for is_directory in (False, True):
            # What the view refuses, the operation itself will report.
            with contextlib.suppress(StoreError):
                place = self._directory(parent).directory.place_new(decode(name), is_directory=is_directory)
                self._check_way(place.path, ctx, os.W_OK | os.X_OK)

    async def open(self, ino: int, flags: int, ctx: RequestContext) -> FileInfo:
        if ctx.uid not in self._owners:
            await self._check_inode(ino, ctx)
        return await super().open(ino, flags, ctx)

    async def opendir(self, ino: int, ctx: RequestContext) -> int:
        if ctx.uid not in self._owners:
            await self._check_inode(ino, ctx)
        return await super().opendir(ino, ctx)

    async def setattr(
        self,
        ino: int,
        wanted: EntryAttributes,
        fields: pyfuse3.SetattrFields,
        fh: int | None,
        ctx: RequestContext,
    ) -> EntryAttributes:
        if ctx.uid not in self._owners and fh is None:
            await self._check_inode(ino, ctx)
        return await super().setattr(ino, wanted, fields, fh, ctx)

    async def create(
        self, parent: int, name: bytes, mode: int, flags: int, ctx: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        if ctx.uid not in self._owners:
            await self._check_name(parent, name, ctx)
        return await super().create(parent, name, mode, flags, ctx)

    async def mkdir(self, parent: int, name: bytes, mode: int, ctx: RequestContext) -> EntryAttributes:
        if ctx.uid not in self._owners:
            await self._check_name(parent, name, ctx)
        return await super().mkdir(parent, name, mode, ctx)

    async def unlink(self, parent: int, name: bytes, ctx: RequestContext) -> None:
        if ctx.uid not in self._owners:
            await self._check_name(parent, name, ctx)
        await super().unlink(parent, name, ctx)

    async def rmdir(self, parent: int, name: bytes, ctx: RequestContext) -> None:
        if ctx.uid not in self._owners:
            await self._check_name(parent, name, ctx)
        await super().rmdir(parent, name, ctx)

    async def rename(
        self,
        old_parent: int,
        old_name: bytes,
        new_parent: int,
        new_name: bytes,
        flags: int,
        ctx: RequestContext,
    ) -> None:
        if ctx.uid not in self._owners:
            await self._check_name(old_parent, old_name, ctx)
            await self._check_name(new_parent, new_name, ctx)
        await super().rename(old_parent, old_name, new_parent, new_name, flags, ctx)
