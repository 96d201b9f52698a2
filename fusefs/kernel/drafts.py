"""Atomic writes. A writer works on a draft, under an inode of its own, until its last `close`."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

import trio

from fusefs.kernel import processes
from fusefs.kernel.closing import act_on_close
from fusefs.kernel.handles import Handle, charge
from fusefs.kernel.nodes import DirectoryNode, FileNode
from fusefs.kernel.processes import Close, Process
from fusefs.kernel.screening import screened
from fusefs.kernel.waiting import Turns, in_thread
from storagev5.errors import AlreadyExists, IoFailure, NotFound, NotRegularFile, StoreError, Unavailable
from storagev5.publish.client_locks import client_lock
from storagev5.publish.files import stage_copy, stamp
from storagev5.publish.preconditions import IfAbsent, IfMatch, Precondition
from storagev5.publish.publisher import check_value_size
from storagev5.text import printable
from storagev5.volumes.protocol import Attributes, OpenFile, Path, StagedFile, Stat, show

if TYPE_CHECKING:
    from fusefs.kernel.context import Mount

log = logging.getLogger("statefs")

_INLINE_COPY_BYTES = 256 << 10
_OUTAGE_SECONDS = 3600
_Key = TypeVar("_Key")


class Draft:
    """`file` is either staged, or the version that the next write will copy."""

    def __init__(self, mount: "Mount", node: FileNode, file: OpenFile, staged: StagedFile | None) -> None:
        self._mount = mount
        self.node = node
        self.path = node.path
        self.file = file
        self._staged = staged
        self._traits = mount.layout.traits(self.path)
        self._failure: StoreError | None = None
        self._times_are_set = False
        self._opened_at = processes.now(count_forks=True)
        self.turns = Turns()
        self.openers: dict[Handle, Process | None] = {}
        self.users = 0
        self.shown_ino = node.ino
        """vim checks that the file it opened is the one it saw."""
        self.name: tuple[DirectoryNode, str] | None = None
        self.is_new = False
        """Its name had no value, so its creator finds the draft there."""
        self.only_touched = False
        """Made without O_TRUNC and never written: it must not empty a value that came meanwhile."""
        self.is_closed = False
        self.is_unlinked = False
        self.is_killed = False
        self._is_registered = self._has_published = False
        self.if_match: IfMatch | None = None
        self._register()

    def _register(self) -> None:
        self._is_registered = True
        self._mount.drafts.setdefault(self.path, []).append(self)
        self._mount.tree.unsettle(self.path)

    def _unregister(self) -> None:
        self.set_name(None)
        if self._is_registered:
            self._is_registered = False
            _remove(self._mount.drafts, self.path, self)
            self._mount.tree.settle(self.path)

    def set_name(self, name: tuple[DirectoryNode, str] | None) -> None:
        if self.name is not None:
            _remove(self._mount.tree.being_written, self.name, self)
        self.name = name
        if name is not None:
            self._mount.tree.being_written.setdefault(name, []).append(self)

    def move(self, path: Path, name: tuple[DirectoryNode, str] | None) -> None:
        if not self._is_registered:
            return  # It was closed while the rename was under way.
        self._unregister()
        self.path = self.node.path = path
        self._traits = self._mount.layout.traits(path)
        self._register()
        self.set_name(name)

    async def restage(self) -> None:
        """Once moved to another directory, so that the old one can be removed. Hold `turns`."""
        if self._staged is not None and self._is_registered:
            old = self._staged
            with contextlib.suppress(StoreError), self.kept_open():
                self.file = self._staged = await in_thread(stage_copy, self._mount.volume, old, self.path)
                old.close()

    def unlink(self) -> None:
        self._unregister()
        self.is_unlinked = True
        if self._staged is not None:
            self._staged.abandon()

    @property
    def is_unpublished(self) -> bool:
        return self._staged is not None and not self.is_unlinked

    def fail(self, error: StoreError) -> None:
        """Its writes and its close report the error, and it is never published."""
        self._failure = error

    def inodes(self) -> set[int]:
        return {self.node.ino, self.shown_ino}

    def is_held_by(self, thread: int) -> bool:
        """Whether the caller opened it, or inherited it."""
        if self.is_closed:
            return False
        process = processes.identify(thread)
        if any((opener and opener.pid) == (process and process.pid) for opener in self.openers.values()):
            return True
        try:
            return process is not None and processes.is_writing(process.pid, self.inodes())
        except OSError:
            return False

    async def _writable(self, keep: int | None = None) -> StagedFile:
        """A published version never changes, so the first write after one starts on a copy."""
        if self._failure is not None:
            raise self._failure
        if self._staged is None:
            volume, base = self._mount.volume, self.file
            size = base.stat().size if keep is None else min(keep, base.stat().size)
            charge(self.node, size)
            # An unlinked file's directory may be gone too.
            beside = self.path[-1:] if self.is_unlinked else self.path
            if size <= _INLINE_COPY_BYTES:
                self._staged = stage_copy(volume, base, beside, size)
            else:
                self._staged = await in_thread(stage_copy, volume, base, beside, size)
            self.file = self._staged
            base.close()
            if self.is_unlinked:
                self._staged.abandon()
        self._times_are_set = self.only_touched = False
        return self._staged

    @contextlib.asynccontextmanager
    async def _changing(self) -> AsyncIterator[None]:
        """After a failed write the draft has a hole, and must never be published."""
        async with self.turns:
            try:
                yield
            except StoreError as error:
                self._failure = error
                raise

    async def write(self, offset: int, data: bytes) -> None:
        async with self._changing():
            check_value_size(self.path, offset + len(data), self._traits)
            charge(self.node, len(data))
            (await self._writable()).write(offset, data)

    async def truncate(self, size: int) -> None:
        async with self._changing():
            check_value_size(self.path, size, self._traits)
            current = self.file.stat().size
            if size != current or self._staged is not None:
                charge(self.node, size - current)
                (await self._writable(size)).truncate(size)

    async def set_attributes(self, attributes: Attributes) -> None:
        async with self.turns:
            if self._staged is None and self.file.stat().links > 1:
                await self._writable()
                self._times_are_set = True
            self.file.set_attributes(attributes)
            self._times_are_set |= attributes.mtime_ns is not None

    async def closing(self, handle: Handle) -> None:
        if self._failure is not None or not self.is_killed:
            await self.publish(closed=handle)

    async def publish(self, closed: Handle | None = None) -> None:
        """After a close, only if that was the last one."""
        async with self._changing():
            if self._failure is not None:
                raise self._failure
            staged = self._staged
            if staged is None or self.is_unlinked:
                return
            store = functools.partial(self._publish, staged, self._holds_client_lock())
            with self._mount.changes.making(self.path):
                stored = await (in_thread(store) if closed is None else self._if_last(closed, store))
                if isinstance(stored, Close):
                    self.is_killed = stored is Close.KILLED
                    return
                self._mount.changes.published(self.path, is_new=self.is_new)
            self.is_closed |= closed is not None
            self._continue_from(staged, stored)

    async def _if_last(self, closed: Handle, store: Callable[[], Stat | None]) -> Stat | Close | None:
        """What `store` returns, or else why it was not called."""
        # A conditional writer must hear the outcome, so its close counts unless it is known not to.
        last = {Close.LAST, Close.UNKNOWN} if self.if_match else {Close.LAST}
        openers = [
            self.openers[closed],
            *(opener for other, opener in self.openers.items() if other is not closed),
        ]
        return await act_on_close(
            openers,
            self.inodes(),
            self._opened_at,
            lambda verdicts: store() if set(verdicts) <= last else verdicts[0],
        )

    def _continue_from(self, staged: StagedFile, stored: Stat | None) -> None:
        self._staged, self.only_touched = None, False
        self._has_published |= stored is not None
        if self.if_match is not None and stored is not None:
            self.if_match = IfMatch(stored.version)
        if stored is not None and stored.id == staged.opened.id:
            return
        staged.abandon()
        # A screened writer goes on at the offsets of what it wrote, not of what the screen made of it.
        if stored is None or self.node.access.screen is None:
            with contextlib.suppress(NotFound):
                self.file = self._mount.volume.open(self.path, allow_shared=True)
                staged.close()

    def _holds_client_lock(self) -> bool:
        maker = self.if_match and self._mount.changes.lock_makers.get(
            (*self.path[:-1], self.path[-1] + ".lock")
        )
        return bool(maker and self.is_held_by(maker))

    def _publish(self, staged: StagedFile, holds_client_lock: bool) -> Stat | None:
        precondition: Precondition | None = self.if_match or (IfAbsent() if self.only_touched else None)
        needs_lock = self.if_match is not None and not holds_client_lock
        if not self._times_are_set:
            stamp(staged)
        with screened(self._mount.volume, self.node.access, staged, self.path) as admitted:
            lock = client_lock(self._mount.volume, self.path) if needs_lock else contextlib.nullcontext()
            program, shared = self._program(), self.node.access.allow_shared
            with lock, contextlib.suppress(AlreadyExists):
                return self._mount.publisher.publish(
                    admitted, self.path, precondition, program=program, allow_shared=shared
                )
        return None

    def _program(self) -> str | None:
        return next((opener.name for opener in self.openers.values() if opener), None)

    async def finish(self) -> None:
        """No descriptor is left, and whatever happens now can no longer be reported to the writer."""
        # If only its place was taken away, the bytes are whole, and few programs look at what `close` says.
        if not self.is_unpublished or not isinstance(self._failure, NotFound | NotRegularFile | None):
            return
        late, path = self._mount.late_publishes, self.path
        earlier, done = late.get(path), trio.Event()
        late[path] = done
        try:
            if earlier is not None:
                await earlier.wait()
            hindrance = await self._publish_late()
        finally:
            if late[path] is done:
                del late[path]
            done.set()
        if hindrance is not None:
            try:
                kept = await self._keep()
            except IoFailure:
                # Its writer heard of no failure. `statefs doctor --fix` will find the staging file.
                if self._staged is not None and self.node.access.screen is None:
                    self._staged.leave()
                raise
            where = f"; what was written is kept in {show(kept)}" if kept else ""
            log.info("%s: not published, because %s%s", printable(show(path)), printable(hindrance), where)

    async def _publish_late(self) -> str | None:
        """Returns why not, if it was not published."""
        try:
            current = self._mount.volume.stat(self.path) if self.is_killed else None
            if current is not None and (current.size or not self.is_new):
                return "its writer was killed"
            await self.publish()
        except StoreError as error:
            return str(error)
        return None

    async def _keep(self) -> Path | None:
        """These bytes exist nowhere else, so they wait for a volume that is out of reach."""
        deadline = trio.current_time() + _OUTAGE_SECONDS
        while True:
            try:
                return await in_thread(self._keep_unfinished) if self.file.stat().size else None
            except Unavailable:
                if self._mount.is_stopping or trio.current_time() > deadline:
                    raise
            await trio.sleep(0.5)

    def _keep_unfinished(self) -> Path | None:
        assert self._staged is not None
        with screened(self._mount.volume, self.node.access, self._staged, self.path) as admitted:
            return self._mount.publisher.keep_unfinished(self.path, admitted, self._program())

    @contextlib.contextmanager
    def kept_open(self) -> Iterator[None]:
        """For a caller that has no descriptor on it: the last one may be closed while that caller waits."""
        self.users += 1
        try:
            yield
        finally:
            self.release()

    def release(self) -> None:
        self.users -= 1
        if self.users:
            return
        # Only a replaced file may take this inode's number: any other keeps the one that it showed.
        if self.name is not None and self._has_published and not self.is_new:
            self._mount.spares.keep(self.node)
        self._unregister()
        if self.node.draft is self:
            with contextlib.suppress(StoreError):
                self._mount.nodes.describe(self.node, self.file.stat())
            self.node.draft = None
        self.file.close()


def _remove(table: dict[_Key, list[Draft]], key: _Key, draft: Draft) -> None:
    table[key].remove(draft)
    if not table[key]:
        del table[key]
