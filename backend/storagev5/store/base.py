"""What all parts of a store share: its volume, and the way from a key to a path."""

import errno
import os
import sys
import time
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Self, TypeAlias

from storagev5.errors import InvalidArgument, InvalidKey, IoFailure, NotFound, StoreError
from storagev5.keys.layout import Layout
from storagev5.keys.parsing import from_mount_path
from storagev5.keys.scopes import Scope
from storagev5.keys.shapes import PROJECT
from storagev5.keys.traits import Traits
from storagev5.keys.working import LOCK
from storagev5.publish.client_locks import WAIT_SECONDS, client_lock
from storagev5.publish.publisher import Publisher
from storagev5.publish.writes import with_parents
from storagev5.volumes.protocol import Path, Stat, Volume, show

if TYPE_CHECKING:
    from storagev5.keys.models import Key
    from storagev5.store.subscriptions import Subscription

KeyLike: TypeAlias = "Key | str"
Place = tuple[str, Path, Traits]

_PLACES_REMEMBERED = 8192
_CLOCK_REALTIME_COARSE = 5
_SECOND = 1_000_000_000


def not_found(key: str) -> NotFound:
    return NotFound(f"{key}: nothing is stored there")


def about_key(key: str, error: StoreError) -> StoreError:
    """A file in the place of one of its directories also means that a key has no value."""
    absent = isinstance(error, NotFound) or (isinstance(error, IoFailure) and error.errno == errno.ENOTDIR)
    return not_found(key) if absent else error


def await_next_tick(found: Stat) -> bool:
    """Wait until any further write would give a new version. True if that took time: read again.

    Before Linux 6.13, all plain writes within one clock tick get the same times, and some filesystems
    keep only seconds.
    """
    changed, waited = found.ctime_ns, False
    if changed == found.mtime_ns:
        over = changed + (1 if changed % _SECOND else _SECOND)
        while changed <= time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) < over:
            time.sleep(0.001)
            waited = True
    return waited


class StoreBase:
    def __init__(self, volume: Volume, *, program: str | None = None) -> None:
        """The store closes `volume`. `program` is the name under which undo lists its changes."""
        self.volume = volume
        self.layout = Layout(volume)
        self.publisher = Publisher(volume, self.layout)
        self.program = program or os.path.basename(sys.argv[0] if sys.argv else "") or None
        self._places: dict[KeyLike, Place] = {}
        self._subscriptions: set[Subscription] = set()

    def _place(self, key: KeyLike) -> Place:
        try:
            return self._places[key]
        except (KeyError, TypeError):
            pass
        if not isinstance(key, str) and not hasattr(key, "namespace"):
            raise InvalidKey(f"a {type(key).__name__} is no key; give a Key or its path in the mount")
        mount_path = str(key)
        path = self.layout.locate(mount_path)
        place = (mount_path, path, self.layout.traits(path))
        # Where a project lies is read from the global config, which changes.
        if from_mount_path(mount_path).disk[0] != PROJECT:
            if len(self._places) >= _PLACES_REMEMBERED:
                self._places.clear()
            self._places[key] = place
        return place

    def lock(
        self, key: "KeyLike | Scope", *, retries: int | None = None, timeout: float = WAIT_SECONDS
    ) -> AbstractContextManager[None]:
        """Hold the client's own lock on a key. It excludes `update` and `IfMatch` writes in other threads.

        The lock of a `Scope` is that of the file `.lock` in its directory, as the client locks a task list.
        """
        path = self._scope_lock(key) if isinstance(key, Scope) else self._place(key)[1]
        with_parents(self.volume, path, lambda: self._require_directory(path[:-1]))
        return client_lock(self.volume, path, retries=retries, timeout=timeout)

    def _scope_lock(self, scope: Scope) -> Path:
        directories = self.layout.directories(scope)
        if len(directories) != 1:
            raise InvalidArgument(f"{scope}: lies in several directories, so it has no one lock; lock a key")
        return (*directories[0], LOCK)

    def _require_directory(self, directory: Path) -> None:
        if self.volume.stat(directory) is None:
            raise NotFound(f"{show(directory)}: no such directory")

    def close(self) -> None:
        for subscription in self._subscriptions.copy():
            subscription.close()
        self.volume.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
