"""Gives inotify watchers on the mount an event for a change that the kernel did not see.

The kernel raises events only for operations on the mount. So a helper process performs one, and the
daemon answers it as a no-op. A thread would not do: a daemon killed while it waits on its own mount
can never be reaped.
"""

import enum
import itertools
import json
import math
import os
import stat as modes
import subprocess
import sys

import pyfuse3
import trio

from fusefs.kernel.nodes import DirectoryNode, FileNode, Node, missing
from fusefs.kernel.tree import Tree
from fusefs.views.tree import Access, Directory, Entry, File, Generated, Reader
from storagev5.keys.working import is_transient
from storagev5.volumes.protocol import Stat, new_aside_name

_HELPER = os.path.join(os.path.dirname(__file__), "event_helper.py")
_BATCH = 64
_BACKLOG = 256
_MOST_QUEUED = 65_536
_POSTPONED_SECONDS = 0.025
_BURST_SECONDS = 0.25


class Event(enum.StrEnum):
    """The values are the helper's operations."""

    MODIFIED = "touch"
    CREATED = "mknod"
    CREATED_DIRECTORY = "mkdir"
    REMOVED = "unlink"
    REMOVED_DIRECTORY = "rmdir"


class _Empty(Directory):
    slow = True

    def __init__(self, found: Stat) -> None:
        self.stat = found

    def lookup(self, name: str, reader: Reader) -> None:
        return None

    def entries(self, reader: Reader) -> dict[str, Entry]:
        return {}


class Events:
    def __init__(self, tree: Tree, mountpoint: str, unmount_on_death: bool) -> None:
        self._tree = tree
        self._queued: dict[tuple[DirectoryNode, str], Event] = {}
        self._running: dict[tuple[DirectoryNode, str], Event] = {}
        self._postponed: set[tuple[DirectoryNode, str]] = set()
        self._burst_began = self._resume_at = 0.0
        self._wanted = trio.Event()
        # A replaced version has no name left, so the helper finds it here by its number.
        self._attic_name = new_aside_name()
        self._attic = self._new_ghost_directory()
        self._attic.lookups = 1
        self._helper = subprocess.Popen(
            [sys.executable, "-I", "-S", _HELPER, mountpoint, *(["--unmount"] if unmount_on_death else [])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        self.helper_pid = self._helper.pid

    def add(self, parent: DirectoryNode, name: str, event: Event) -> None:
        if event is not Event.MODIFIED or (parent, name) not in self._queued:
            self._queued[parent, name] = event
            # Changes can come faster than the helper works. Temporary names go first, then the oldest.
            if len(self._queued) > _BACKLOG and is_transient(name):
                del self._queued[parent, name]
            elif len(self._queued) > _MOST_QUEUED:
                self._take_oldest()

    def _take_oldest(self) -> dict[tuple[DirectoryNode, str], Event]:
        return {key: self._queued.pop(key) for key in list(itertools.islice(self._queued, _BATCH))}

    def add_arrival(self, parent: DirectoryNode, name: str, entry: Entry) -> None:
        if isinstance(entry, Directory):
            self.add(parent, name, Event.CREATED_DIRECTORY)
        else:
            self.add(parent, name, Event.CREATED if isinstance(entry, File | Generated) else Event.MODIFIED)

    def add_removal(self, parent: DirectoryNode, name: str, is_directory: bool) -> None:
        self.add(parent, name, Event.REMOVED_DIRECTORY if is_directory else Event.REMOVED)

    def postpone(self, parent: DirectoryNode, name: str) -> None:
        """No event can be raised on a name that a writer has, and the writer may never publish."""
        self._postponed.add((parent, name))

    def add_after_burst(self, parent: DirectoryNode, name: str) -> None:
        """Of this mount's own writes: the helper's requests would only slow the next ones."""
        now = trio.current_time()
        if not self._postponed:
            self._burst_began = now
        self._resume_at = min(now + _POSTPONED_SECONDS, self._burst_began + _BURST_SECONDS)
        self.postpone(parent, name)

    def _resume(self) -> None:
        if trio.current_time() < self._resume_at:
            return
        for parent, name in self._postponed - self._tree.being_written.keys():
            self._postponed.remove((parent, name))
            self.add(parent, name, Event.MODIFIED)

    def send_soon(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        assert self._helper.stdin is not None and self._helper.stdout is not None
        orders = trio.lowlevel.FdStream(os.dup(self._helper.stdin.fileno()))
        replies = trio.lowlevel.FdStream(os.dup(self._helper.stdout.fileno()))
        async with orders, replies:
            while True:
                if not self._queued and not self._tree.retired:
                    with trio.move_on_after(_POSTPONED_SECONDS if self._postponed else math.inf):
                        await self._wanted.wait()
                    self._wanted = trio.Event()
                self._resume()
                batch = self._take_batch()
                # A watcher that reads on the event must find the change.
                await self._tree.invalidations.settled()
                if operations := self._operations(batch):
                    await orders.send_all(json.dumps(operations).encode() + b"\n")
                    if not await replies.receive_some():
                        raise trio.BrokenResourceError("the helper that raises inotify events has ended")
                self._running = {}

    def _take_batch(self) -> dict[tuple[DirectoryNode, str], Event]:
        batch = self._take_oldest()
        retired = self._tree.retired
        # One that the kernel has forgotten has no watcher.
        retired[:] = [node for node in retired if node.lookups]
        for node in retired[-_BATCH:]:
            batch[self._attic, str(node.ino)] = Event.REMOVED
        del retired[-_BATCH:]
        return batch

    def _operations(self, batch: dict[tuple[DirectoryNode, str], Event]) -> list[tuple[str, str]]:
        self._running = batch
        operations = []
        for (parent, name), event in batch.items():
            if parent is self._attic:
                location = [self._attic_name] if self._retired_node(name) else None
            else:
                location = None if parent.watched is None else parent.location()
            if location is not None:
                operations.append((event.value, os.path.join(*location, name)))
        return operations

    def _retired_node(self, number: str) -> Node | None:
        node = self._tree.nodes.by_ino.get(int(number))
        return node if isinstance(node, FileNode) and node.gone and node.lookups else None

    def lookup(self, parent: DirectoryNode, name: str, entry: Entry | None) -> pyfuse3.EntryAttributes | None:
        """What the helper must be told for its operation to go through, if not the truth."""
        event = self._running.get((parent, name))
        node: Node | None
        if parent is self._tree.root and name == self._attic_name:
            node = self._attic
        elif parent is self._attic:
            node = self._retired_node(name) if event else None
        elif event in (Event.CREATED, Event.CREATED_DIRECTORY) and entry is not None:
            known = parent.children.get(name)
            # Taking a name from the kernel would make descriptors that came by it read "(deleted)".
            return missing(0) if known is None or not known.lookups else None
        elif event is Event.REMOVED and entry is None:
            node = self._tree.nodes.add_private((), self._ghost_stat(), Access())
        elif event is Event.REMOVED_DIRECTORY and entry is None:
            node = self._new_ghost_directory()
        elif entry is None:
            # A miss that nobody asked for must not hide the file when another view makes it.
            node = None
        else:
            return None
        if node is None:
            return missing(0)
        node.lookups += 1
        return node.allow_caching(0)

    def begin(self, parent: DirectoryNode, name: str) -> Event | None:
        """The helper's operation has arrived. From now on it is told the truth about this name."""
        return self._running.pop((parent, name), None)

    def _ghost_stat(self) -> Stat:
        return self._tree.root.directory.stat._replace(mode=0o777, links=1, size=0)

    def _new_ghost_directory(self) -> DirectoryNode:
        node = DirectoryNode(_Empty(self._ghost_stat()))
        nodes = self._tree.nodes
        nodes.add(node, nodes.free_number(id(node)), self._ghost_stat(), modes.S_IFDIR)
        return node

    def close(self) -> None:
        """Call once the mount is gone."""
        with self._helper:
            self._helper.kill()
