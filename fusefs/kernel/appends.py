"""Files open for appending. A record's bytes are held until its newline, so that it lands whole."""

import abc
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from fusefs.kernel.closing import classify_close
from fusefs.kernel.handles import Handle, InPlaceHandle, charge
from fusefs.kernel.nodes import FileNode, GeneratedNode
from fusefs.kernel.processes import Close, now
from fusefs.kernel.waiting import Turns, in_thread
from storagev5.limits import MAX_VALUE_BYTES
from storagev5.publish.appends import Appender, check_record_size
from storagev5.publish.publisher import check_value_size
from storagev5.text import is_json_object, printable
from storagev5.volumes.protocol import OpenFile, Path, show, signature
from storagev5.volumes.waiting import WouldWait

if TYPE_CHECKING:
    from fusefs.kernel.context import Mount

log = logging.getLogger("statefs")


class LineHolder(Handle, abc.ABC):
    __slots__ = ("_held", "_held_since", "_thread")
    needs_flush = True

    def __init__(self, node: FileNode | GeneratedNode, file: OpenFile | None, thread: int) -> None:
        super().__init__(node, file)
        self._thread = thread
        self._held_since = now()
        self._held: bytearray | None = None

    @abc.abstractmethod
    async def _store(self, data: bytes) -> None: ...

    @abc.abstractmethod
    async def _set_aside(self, torn: bytes) -> None:
        """A writer was killed in the middle of a line."""

    async def _write_lines(self, data: bytes, path: Path) -> None:
        end = data.rfind(b"\n") + 1
        held, self._held = self._held, None
        if held is not None:
            check_record_size(path, len(held) + (data.find(b"\n") if end else len(data)))
            if not end:
                held += data
                self._held = held
                return
        if end:
            await self._store(data[:end] if held is None else b"".join((held, data[:end])))
        if end < len(data):
            self._held = bytearray(data[end:])

    def _take_held(self) -> bytes:
        held, self._held = self._held, None
        return bytes(held or b"")

    async def _store_held(self) -> None:
        if held := self._take_held():
            await self._store(held)

    async def flush(self) -> None:
        if self._held is None:
            return
        verdict = await classify_close(self._thread, {self.node.ino}, self._held_since)
        if verdict is not Close.NOT_LAST:
            await self.finish(interrupted=verdict is Close.KILLED)

    async def finish(self, *, interrupted: bool = False) -> None:
        if self._held is not None:
            await (self._set_aside if interrupted else self._store)(self._take_held())


class AppendHandle(LineHolder):
    __slots__ = ("_busy", "_mount", "appender")
    node: FileNode
    file: OpenFile

    def __init__(self, mount: "Mount", node: FileNode, appender: Appender, thread: int) -> None:
        super().__init__(node, appender.file, thread)
        self._mount = mount
        self._busy: Turns | None = None
        self.appender = appender
        appender.closes_replaced = False

    async def write(self, offset: int, data: bytes) -> None:
        node = self.node
        charge(node, len(data))
        # Most writes are whole lines of a modest file, and need nothing looked up.
        if self._held is None and data[-1:] == b"\n" and offset < MAX_VALUE_BYTES - len(data):
            return await self._store(data)
        traits = self._mount.layout.traits(node.path)
        check_value_size(node.path, offset + len(data), traits)
        if traits.stream or traits.json_lines:
            return await self._write_lines(data, node.path)
        return await self._store(data)

    def _admitted(self, data: bytes) -> bytes:
        screen = self.node.access.screen
        admitted = data if screen is None else screen.admit_lines(data)
        charge(self.node, len(admitted) - len(data))
        return admitted

    async def _store(self, data: bytes) -> None:
        if self.node.access.screen is not None:
            data = self._admitted(data)
        if self._mount.late_publishes:
            await self._mount.wait_for_late_publish(self.node.path)
        try:
            if self._busy is not None:
                raise WouldWait
            result = self.appender.append(data)
        except WouldWait:
            self._busy = self._busy or Turns()
            async with self._busy:
                result = await in_thread(self.appender.append, data)
        finally:
            if self.file is not self.appender.file:
                self.file.close()
                self.file = self.appender.file
        self._mount.wrote_in_place(self.node, result)
        self.node.appended = signature(result)

    async def _set_aside(self, torn: bytes) -> None:
        path = self.node.path
        kept = None
        if self._mount.layout.traits(path).json_lines and not is_json_object(torn):
            keep = self._mount.publisher.keep_unfinished
            kept = await in_thread(keep, path, self._admitted(torn))
        if kept is None:
            return await self._store(torn)
        log.info("%s: a killed writer's half record is kept in %s", printable(show(path)), show(kept))

    async def read(self, offset: int, size: int) -> bytes:
        await self._store_held()
        return await super().read(offset, size)

    async def truncate(self, size: int) -> None:
        await self._store_held()
        traits = self._mount.layout.traits(self.node.path)
        in_place = InPlaceHandle(
            self._mount, self.node, self.file, traits._replace(global_config=False), self._thread
        )
        await in_place.truncate(size)

    async def sync(self) -> None:
        await self._store_held()
        await super().sync()


class GeneratedAppendHandle(LineHolder):
    """Appends to a file that a view computes, which only takes whole lines."""

    __slots__ = ("_append", "_content")

    def __init__(
        self, node: GeneratedNode, append: Callable[[bytes], None], content: bytes, thread: int
    ) -> None:
        super().__init__(node, None, thread)
        self._append = append
        self._content = content

    async def read(self, offset: int, size: int) -> bytes:
        return self._content[offset : offset + size]

    async def write(self, offset: int, data: bytes) -> None:
        await self._write_lines(data, ("appended line",))

    async def _store(self, data: bytes) -> None:
        await in_thread(self._append, data if data.endswith(b"\n") else data + b"\n")

    async def _set_aside(self, torn: bytes) -> None:
        if is_json_object(torn):
            await self._store(torn)
