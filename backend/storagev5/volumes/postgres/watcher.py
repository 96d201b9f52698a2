"""Changes to chosen directories, out of all that the listener hears."""

import contextlib
import os
import threading

from storagev5.errors import NotFound, Unavailable
from storagev5.volumes.postgres.database import Database
from storagev5.volumes.postgres.events import Event
from storagev5.volumes.postgres.nodes import decode_name
from storagev5.volumes.protocol import Change, ChangeKind, Path, Watcher, show

_MAX_QUEUED = 16384
_LOST = Change(ChangeKind.LOST, ())


class PostgresWatcher(Watcher):
    """Like inotify it follows a directory, not its name, until that name is added again."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._node_of: dict[Path, int] = {}
        self._directories_of: dict[int, set[Path]] = {}
        self._changes: list[Change] = []
        self._guard = threading.Lock()
        self._fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        database.listener.join(self)

    def fileno(self) -> int:
        return self._fd

    def add(self, directory: Path) -> bool:
        try:
            node = self._database.find(directory).node
        except Unavailable:
            return False
        with self._guard:
            self._forget(directory)
            if node is None or not node.is_directory:
                raise NotFound(f"{show(directory)}: no such directory")
            self._node_of[directory] = node.id
            self._directories_of.setdefault(node.id, set()).add(directory)
        return self._database.listener.live

    def remove(self, directory: Path) -> None:
        with self._guard:
            self._forget(directory)

    def _forget(self, directory: Path) -> None:
        if (node := self._node_of.pop(directory, None)) is not None:
            self._directories_of[node].discard(directory)
            if not self._directories_of[node]:
                del self._directories_of[node]

    def hear(self, events: list[Event]) -> None:
        with self._guard:
            for kind, node, parent, name in events:
                for directory in self._directories_of.get(parent, ()):
                    self._queue(Change(kind, (*directory, decode_name(name))))
                if kind is ChangeKind.MODIFIED:
                    for directory in self._directories_of.get(node, ()):
                        self._queue(Change(kind, directory))

    def lose_track(self) -> None:
        with self._guard:
            self._queue(_LOST)

    def _queue(self, change: Change) -> None:
        if not self._changes and self._fd >= 0:
            os.eventfd_write(self._fd, 1)
        if len(self._changes) >= _MAX_QUEUED:
            self._changes = [_LOST]
        if self._changes[-1:] != [change]:
            self._changes.append(change)

    def read(self) -> list[Change]:
        with self._guard:
            changes, self._changes = self._changes, []
            if changes:
                with contextlib.suppress(OSError):
                    os.eventfd_read(self._fd)
        return changes

    def close(self) -> None:
        self._database.listener.leave(self)
        with self._guard:
            fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)
