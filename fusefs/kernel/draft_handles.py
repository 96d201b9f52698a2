"""A descriptor on a draft. A draft has several when its writer opens it again."""

import os

from fusefs.kernel import processes
from fusefs.kernel.drafts import Draft
from fusefs.kernel.handles import Handle
from fusefs.kernel.nodes import FileNode
from fusefs.kernel.screening import read_through
from fusefs.kernel.waiting import in_thread
from storagev5.errors import IoFailure
from storagev5.volumes.protocol import OpenFile


class DraftHandle(Handle):
    __slots__ = ("_appends", "draft")
    needs_flush = True

    def __init__(self, node: FileNode, draft: Draft, flags: int, thread: int) -> None:
        super().__init__(node)
        self.draft = draft
        self._appends = bool(flags & os.O_APPEND)
        draft.users += 1
        if flags & os.O_ACCMODE:
            try:
                draft.openers[self] = processes.identify(thread)
            except IoFailure as error:
                draft.openers[self] = None
                draft.fail(error)
            draft.is_closed = False

    @property
    def contents(self) -> OpenFile:
        return self.draft.file

    async def read(self, offset: int, size: int) -> bytes:
        return read_through(self.draft.node.access, self.draft.file, offset, size)

    async def write(self, offset: int, data: bytes) -> None:
        await self.draft.write(self.draft.file.stat().size if self._appends else offset, data)

    async def truncate(self, size: int) -> None:
        await self.draft.truncate(size)

    async def flush(self) -> None:
        if self in self.draft.openers:
            await self.draft.closing(self)

    async def sync(self) -> None:
        if self.draft.is_unpublished:
            await self.draft.publish()
        else:
            await in_thread(self.draft.file.sync)

    async def finish(self, *, interrupted: bool = False) -> None:
        openers = self.draft.openers
        try:
            if list(openers) == [self]:
                self.draft.is_killed |= interrupted
                self.draft.is_closed = True
                await self.draft.finish()
        finally:
            openers.pop(self, None)

    def close(self) -> None:
        self.draft.release()
