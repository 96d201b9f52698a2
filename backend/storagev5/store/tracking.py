"""Keeps a picture of a key or a scope up to date from a watcher's changes, and says what differs."""

import enum
import errno
from collections.abc import Iterator
from typing import NamedTuple

from storagev5.errors import HardeningError, IoFailure, NotFound, StoreError
from storagev5.keys.layout import Layout
from storagev5.keys.scopes import Scope
from storagev5.store.base import await_next_tick
from storagev5.volumes.protocol import Change, ChangeKind, Path, Stat, Watcher, is_outside


class EventKind(enum.StrEnum):
    CHANGED = "changed"
    """Also a new key."""
    DELETED = "deleted"
    LOST = "lost"
    """Changes were missed. An event follows for each key that now differs."""


class Event(NamedTuple):
    kind: EventKind
    key: str
    """As its path in the mount. For `LOST`, what was subscribed to."""
    version: str | None = None


def _hides_keys(error: StoreError) -> bool:
    """As against a volume that is out of reach: one closed directory must not end the subscription."""
    if isinstance(error, IoFailure):
        return error.errno in (errno.EACCES, errno.ENOTDIR)
    return isinstance(error, NotFound | HardeningError)


class Tracker:
    """For use by one thread at a time."""

    def __init__(self, layout: Layout, target: Scope | str) -> None:
        self._layout, self._volume, self._target = layout, layout.volume, target
        self._homes: set[Path] = set()
        self._steps: dict[Path, set[str]] = {}
        """For each directory on the way to a home, the names that lead there."""
        self._keys: dict[Path, dict[str, Event]] = {}
        self._below: dict[Path, set[str]] = {}
        self._unwatched: set[Path] = set()
        self._may_hold: dict[Path, bool] = {}
        self.watcher: Watcher = self._volume.watch()

    @property
    def must_poll(self) -> bool:
        return bool(self._unwatched)

    def _find_homes(self) -> set[Path]:
        if isinstance(self._target, Scope):
            return set(self._layout.directories(self._target))
        try:
            return {self._layout.locate(self._target)}
        except NotFound:
            return set()

    def resynchronise(self) -> Iterator[Event]:
        self._homes, self._steps = self._find_homes(), {}
        for home in (*self._homes, self._layout.global_config):
            for depth in range(is_outside(home), len(home)):
                self._steps.setdefault(home[:depth], set()).add(home[depth])
        tops = {path[: is_outside(path)] for path in (*self._homes, self._layout.global_config)}
        for top in {path[: is_outside(path)] for path in self._keys} - tops:
            yield from self._leave(top)
        for top in tops:
            yield from self._enter(top)

    def apply(self, changes: list[Change]) -> Iterator[Event]:
        for change in dict.fromkeys(changes):
            path = change.path
            if path == self._layout.global_config and self._find_homes() != self._homes:
                yield from self.resynchronise()
            elif change.kind is not ChangeKind.MODIFIED or path not in self._keys:
                yield from self._look_at(path)

    def look_toward(self, path: Path) -> Iterator[Event]:
        """For a change that the watcher has not told yet, perhaps in directories that are new too."""
        while path and path[:-1] not in self._keys:
            path = path[:-1]
        return self._look_at(path)

    def _look_at(self, path: Path) -> Iterator[Event]:
        if path[:-1] in self._keys and self._matters(path):
            yield from self._compare(path, self._stat(path))

    def _stat(self, path: Path) -> Stat | None:
        try:
            return self._volume.stat(path)
        except StoreError as error:
            if not _hides_keys(error):
                raise
            return None

    def _is_inside(self, directory: Path) -> bool:
        """Whether keys of the scope may lie here under names that are not known beforehand."""
        return (
            isinstance(self._target, Scope)
            and any(
                directory[:depth] in self._homes for depth in range(is_outside(directory), len(directory) + 1)
            )
            and self._layout.may_hold(self._target, directory)
        )

    def _matters(self, path: Path) -> bool:
        return bool(path) and (self._may_hold[path[:-1]] or path[-1] in self._steps.get(path[:-1], ()))

    def _enter(self, directory: Path) -> Iterator[Event]:
        """The watch comes before the listing, so that nothing falls between the two."""
        inside = self._is_inside(directory)
        try:
            watched = self.watcher.add(directory)
            if inside:
                found: dict[str, Stat | None] = {**self._volume.scan(directory)}
            else:
                found = {name: self._stat((*directory, name)) for name in self._steps.get(directory, ())}
        except StoreError as error:
            if not _hides_keys(error):
                raise
            yield from self._leave(directory)
            return
        (self._unwatched.discard if watched else self._unwatched.add)(directory)
        self._may_hold[directory] = inside
        known = self._keys.setdefault(directory, {}).keys() | self._below.setdefault(directory, set())
        for name in sorted(found.keys() | known):
            yield from self._compare((*directory, name), found.get(name))

    def _leave(self, directory: Path) -> Iterator[Event]:
        self.watcher.remove(directory)
        self._unwatched.discard(directory)
        self._may_hold.pop(directory, None)
        for event in self._keys.pop(directory, {}).values():
            yield Event(EventKind.DELETED, event.key)
        for name in self._below.pop(directory, ()):
            yield from self._leave((*directory, name))

    def _compare(self, path: Path, found: Stat | None) -> Iterator[Event]:
        keys, below, name = self._keys[path[:-1]], self._below[path[:-1]], path[-1]
        if found and found.is_directory and (path in self._steps or self._is_inside(path)):
            below.add(name)
            yield from self._enter(path)
        elif name in below:
            below.discard(name)
            yield from self._leave(path)
        key = self._key_at(path) if found and not found.is_directory else None
        if found and key:
            event = Event(EventKind.CHANGED, key, found.version)
            if keys.get(name) != event:
                await_next_tick(found)
                keys[name] = event
                yield event
        elif name in keys:
            yield Event(EventKind.DELETED, keys.pop(name).key)

    def _key_at(self, path: Path) -> str | None:
        if not isinstance(self._target, Scope):
            return self._target if path in self._homes else None
        key = self._layout.mount_path_of(path)
        return key if key and self._target.holds(key) else None
