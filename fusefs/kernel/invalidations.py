"""Tells the kernel to drop what it has cached."""

import contextlib

import pyfuse3
import trio

from fusefs.kernel.names import encode
from fusefs.kernel.nodes import DirectoryNode, Node
from fusefs.kernel.waiting import in_thread


def invalidate_attributes(node: Node) -> None:
    """Never blocks. Pages are left alone, which could: the kernel drops them when size or mtime differ."""
    if node.lookups:
        with contextlib.suppress(FileNotFoundError):
            pyfuse3.invalidate_inode(node.ino, attr_only=True)


class Invalidations:
    """Dropping a name waits for its directory's lock, which a request may hold: so never on the loop."""

    def __init__(self) -> None:
        self._queued: set[tuple[int, str]] = set()
        self._wanted = trio.Event()
        self._done: trio.Event | None = None
        self._is_stopped = False

    def drop_name(self, parent: DirectoryNode, name: str) -> None:
        self._queued.add((parent.ino, name))
        if self._done is None:
            self._done = trio.Event()
        self._wanted.set()

    async def settled(self) -> None:
        if self._done is not None:
            await self._done.wait()

    async def stop(self) -> None:
        """Call while requests are still served: an unanswered one would keep its lock for ever."""
        self._is_stopped = True
        await self.settled()

    def _invalidate_entries(self, entries: set[tuple[int, str]]) -> None:
        for parent, name in entries:
            if self._is_stopped:
                return
            with contextlib.suppress(OSError):
                pyfuse3.invalidate_entry(parent, encode(name))

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted = trio.Event()
            batch, self._queued = self._queued, set()
            done = self._done
            self._done = following = trio.Event()
            await in_thread(self._invalidate_entries, batch)
            if done is not None:
                done.set()
            if not self._queued:
                self._done = None
                following.set()
