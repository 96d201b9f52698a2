"""Open files that are read, or written in place."""

import contextlib
import errno
from collections.abc import Callable
from typing import TYPE_CHECKING

from pyfuse3 import FUSEError

from fusefs.kernel import processes
from fusefs.kernel.closing import classify_close
from fusefs.kernel.invalidations import invalidate_attributes
from fusefs.kernel.nodes import FileNode, GeneratedNode
from fusefs.kernel.screening import read_through
from fusefs.kernel.waiting import attempt, in_thread
from storagev5.errors import NotFound, Refused, unless_unusable
from storagev5.keys.traits import Traits
from storagev5.publish.config_rewrite import ConfigRewrite
from storagev5.publish.detaching import detach_from_versions
from storagev5.publish.publisher import check_value_size
from storagev5.publish.versions import Reason
from storagev5.volumes.protocol import OpenFile, show

if TYPE_CHECKING:
    from fusefs.kernel.context import Mount


class Handle:
    """On its own, the handle of an open that does nothing."""

    __slots__ = ("file", "node")
    needs_flush = False

    def __init__(self, node: FileNode | GeneratedNode, file: OpenFile | None = None) -> None:
        self.node = node
        self.file = file
        """The file that `fstat` describes."""

    @property
    def contents(self) -> OpenFile | None:
        return self.file

    async def read(self, offset: int, size: int) -> bytes:
        if self.file is None:
            raise FUSEError(errno.EBADF)
        assert isinstance(self.node, FileNode)
        return read_through(self.node.access, self.file, offset, size)

    async def write(self, offset: int, data: bytes) -> None:
        raise FUSEError(errno.EBADF)

    async def truncate(self, size: int) -> None:
        raise FUSEError(errno.EINVAL)

    async def flush(self) -> None:
        """One of its descriptors is being closed."""

    async def sync(self) -> None:
        if self.file is not None:
            await in_thread(self.file.sync)

    async def finish(self, *, interrupted: bool = False) -> None:
        """The last descriptor is gone, or the mount is. Called only if it `needs_flush`."""

    def close(self) -> None:
        # A reopen of a replaced version shares its file.
        if self.file is not None and all(other.file is not self.file for other in self.node.handles):
            self.file.close()


class SnapshotHandle(Handle):
    __slots__ = ("content",)

    def __init__(self, node: GeneratedNode, content: bytes) -> None:
        super().__init__(node)
        self.content = content

    async def read(self, offset: int, size: int) -> bytes:
        return self.content[offset : offset + size]


def charge(node: FileNode, size: int) -> None:
    if node.access.charge is not None and size > 0:
        node.access.charge(size)


class InPlaceHandle(Handle):
    """All its writers share one inode, as SQLite, locks and shared mappings need."""

    __slots__ = ("_changed", "_config", "_detached", "_mount", "_opened_at", "_thread", "_traits")
    needs_flush = True
    node: FileNode
    file: OpenFile

    def __init__(self, mount: "Mount", node: FileNode, file: OpenFile, traits: Traits, thread: int) -> None:
        super().__init__(node, file)
        self._mount = mount
        self._traits = traits
        self._thread = thread
        self._opened_at = processes.now()
        self._changed = self._detached = False
        self._config: ConfigRewrite | None = None

    async def _before_first_change(self) -> None:
        if self._traits.global_config:
            self._config = ConfigRewrite(self._mount.volume, self.node.path, self.file)
        if self._traits.kept and not self.node.gone and not self._detached:
            program = processes.program(self._thread)
            keep = self._mount.publisher.keep_copy
            with contextlib.suppress(NotFound):
                await attempt(lambda: keep(self.node.path, Reason.CHANGED, program))
        self._changed = True

    async def write(self, offset: int, data: bytes) -> None:
        await self._prepare(offset + len(data))
        await self._change(lambda: self.file.write(offset, data))

    async def truncate(self, size: int) -> None:
        await self._prepare(size)
        await self._change(lambda: self.file.truncate(size))

    async def _prepare(self, end: int) -> None:
        check_value_size(self.node.path, end, self._traits)
        # The watcher tells of a replacement from outside only a moment later.
        if (self.node.gone or self._traits.kept) and not self._detached and self._lives_elsewhere():
            await self._detach()
        charge(self.node, end - self.node.attrs.st_size)
        if not self._changed:
            await self._before_first_change()

    def _lives_elsewhere(self) -> bool:
        """Among the earlier versions, or wherever a rename on the disk took it."""
        found = self.file.stat()
        with unless_unusable():
            if found.links and (named := self._mount.volume.stat(self.node.path)) and named.id == found.id:
                return False
        return found.links > 0

    async def _detach(self) -> None:
        """An earlier version must stay as it was, whatever its old descriptors do."""
        path = self.node.path
        if self._mount.options.confined:
            raise Refused(f"{show(path)}: was removed or replaced, and is kept as it was; open it again")
        await in_thread(detach_from_versions, self._mount.volume, self.file, path)
        self._detached = True

    async def _change(self, change: Callable[[], None]) -> None:
        await attempt(change)
        self._mount.wrote_in_place(self.node, self.file.stat())

    async def flush(self) -> None:
        if self._config is not None:
            verdict = await classify_close(self._thread, {self.node.ino}, self._opened_at)
            if verdict is processes.Close.LAST:
                await self.finish()

    async def finish(self, *, interrupted: bool = False) -> None:
        config, self._config = self._config, None
        if config is not None:
            self._changed = False
            try:
                await in_thread(config.undo_if_broken)
            finally:
                self.node.cached = 0
                invalidate_attributes(self.node)
