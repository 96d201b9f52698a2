"""The earlier versions of one volume: where the next one goes, which there are, and their bounds."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from storagev5.errors import AlreadyExists, Malformed, NotFound, StoreError
from storagev5.keys.layout import Layout
from storagev5.publish import tally
from storagev5.publish.files import make_directories, write_private
from storagev5.publish.origins import ORIGINS, Origins, read_origins, write_origins
from storagev5.publish.retention import RETENTION, Retention, charge, read_retention, survivors, total_charge
from storagev5.publish.tally import Need
from storagev5.publish.version_names import (
    MARKER,
    VERSIONS,
    NewerFormat,
    Reason,
    Version,
    check_format,
    read_name,
    stored_path,
)
from storagev5.volumes.protocol import PRIVATE, Path, Volume
from storagev5.volumes.waiting import WouldWait, about_to_wait

__all__ = ["Reason", "Summary", "Version", "Versions"]

_SECOND_NS = 10**9
_CLOCK_TICK_NS = 20_000_000
_IN_PROGRESS_NS = 60 * _SECOND_NS
_LARGEST_ADVANCE = 4 << 20


class Summary(NamedTuple):
    enabled: bool
    max_days: float
    max_bytes: int
    versions: int
    used_bytes: int


class _State(NamedTuple):
    """What `.statefs/` said when it was last read."""

    seen: str | None = None
    good_until_ns: int = 0
    retention: Retention = Retention()
    origins: Origins = Origins()
    laid_out: bool = False


class Versions:
    def __init__(self, volume: Volume, layout: Layout) -> None:
        self._volume = volume
        self._layout = layout
        self.prune_elsewhere: Callable[[Need], None] | None = None
        """Set by a process that must not list the versions itself. It is told when a prune is due."""
        self._state = _State()
        self._guard = threading.Lock()
        self._last_time_ns = 0
        # Space is entered in the tally in advance, in growing amounts, so most versions never touch it.
        self._credit = self._advance = self._credit_until_ns = 0
        try:
            check_format(volume)
        except NewerFormat:
            raise
        except StoreError:
            pass  # Reading needs nothing of `.statefs/`, and the first change will report it.

    def _current(self) -> _State:
        found, state, now = self._volume.stat(PRIVATE), self._state, time.time_ns()
        if found is None:
            return _State()
        if state.seen != found.version or not 0 < state.good_until_ns - now <= _SECOND_NS:
            check_format(self._volume)
            try:
                retention = read_retention(self._volume)
            except Malformed:
                retention = Retention()
            # A second change within one tick of the clock would leave the directory's version as it is.
            lasts = _SECOND_NS if now - found.ctime_ns > _CLOCK_TICK_NS else 0
            laid_out = None not in (self._volume.stat(VERSIONS), self._volume.stat(MARKER))
            state = _State(found.version, now + lasts, retention, read_origins(self._volume), laid_out)
            self._state = state
        return state

    def policy(self) -> tuple[bool, Origins]:
        """Whether undo is on, and what renames have hidden from it."""
        state = self._current()
        return state.retention.enabled, state.origins

    def _lay_out(self) -> None:
        if make_directories(self._volume, VERSIONS):
            with contextlib.suppress(StoreError):
                tally.begin(self._volume, time.time_ns() + self._current().retention.max_age_ns)
        with contextlib.suppress(AlreadyExists):
            self._volume.open_in_place(MARKER, create=0o600, exclusive=True).close()
        self._state = _State()

    def slot(self, path: Path, reason: Reason, mode: int, size: int, program: str | None) -> Path:
        """A free name, in a directory that exists, for one earlier version of `path`."""
        now = time.time_ns()
        if charge(size) > self._credit or now > self._credit_until_ns:
            about_to_wait()  # `filled` may have to prune.
        if not self._current().laid_out:
            self._lay_out()
        with self._guard:
            now = self._last_time_ns = max(now, self._last_time_ns + 1)
        stored = stored_path(now, path, reason, mode, program)
        if stored[:-1] != VERSIONS:
            make_directories(self._volume, stored[:-1])
        return stored

    def filled(self, size: int) -> None:
        """Count a version, once the change is made and its lock released. It never raises."""
        now = time.time_ns()
        with self._guard:
            self._credit -= charge(size)
            if self._credit >= 0 and now <= self._credit_until_ns:
                return
        with contextlib.suppress(WouldWait, StoreError):
            about_to_wait()
            max_bytes = self._current().retention.max_bytes
            with self._guard:
                advance = min(self._advance, max_bytes // 256, _LARGEST_ADVANCE)
                advance -= advance % charge(0)
                owed = max(advance - self._credit, 0)
                self._credit += owed
                self._advance, self._credit_until_ns = 2 * (advance + charge(size)), now + _IN_PROGRESS_NS
            self._prune_if_due(owed)

    def prune_if_due(self) -> None:
        """Cheap enough to call every minute. Not for an event loop."""
        if self._current().laid_out:
            self._prune_if_due(0)

    def need(self, added: int = 0) -> Need:
        try:
            return tally.add(self._volume, added, self._current().retention.max_bytes, time.time_ns())
        except StoreError:
            return Need.DUE

    def _prune_if_due(self, added: int) -> None:
        need = self.need(added)
        if need is Need.NONE:
            return
        if self.prune_elsewhere is None:
            self.prune()
            return
        if need is Need.URGENT:
            self._credit_until_ns = 0  # Or other writers would go on, on credit.
        self.prune_elsewhere(need)

    def prune(self, *, must_tally: bool = False) -> list[Version]:
        """Remove what is past the bounds, and return it. `must_tally` raises if it would stay due."""
        about_to_wait()
        check_format(self._volume)
        if self._volume.stat(VERSIONS) is None:
            return []
        retention, since, now = read_retention(self._volume), tally.mark(self._volume), time.time_ns()
        versions = list(self._walk(VERSIONS, tidy_before_ns=now - _IN_PROGRESS_NS))
        kept = survivors(versions, retention, now, lambda path: self._layout.traits(path).namespace)
        spared = {version.stored for version in kept}
        gone = [
            version
            for version in versions
            if version.stored not in spared and (version.settled or now - version.time_ns > _IN_PROGRESS_NS)
        ]
        for version in gone:
            self._remove(version.stored)
        expiry = min((version.time_ns for version in kept), default=now) + retention.max_age_ns
        due = max(expiry, now + min(retention.max_age_ns // 100, 3600 * _SECOND_NS))
        used = total_charge(kept)
        try:
            tally.reset(self._volume, used + max(self._credit, 0), due, since)
        except StoreError:
            if must_tally:
                raise
        return gone

    def all(self) -> list[Version]:
        """Newest first."""
        check_format(self._volume)
        return sorted(self._walk(VERSIONS), reverse=True)

    def _walk(self, directory: Path, tidy_before_ns: int | None = None) -> Iterator[Version]:
        try:
            entries = self._volume.scan(directory)
            leftovers = self._volume.leftovers(directory) if tidy_before_ns else []
        except NotFound:
            return
        for name in leftovers:
            self._remove((*directory, name))
        for name, found in entries.items():
            stored = (*directory, name)
            if found.is_directory:
                yield from self._walk(stored, tidy_before_ns)
                if tidy_before_ns and found.mtime_ns < tidy_before_ns:
                    with contextlib.suppress(StoreError):
                        self._volume.rmdir(stored)
            elif version := read_name(stored, found):
                yield version

    def remove(self, versions: Iterable[Version]) -> None:
        for version in versions:
            with contextlib.ExitStack() as held:
                if not version.settled:
                    # Its writer may be between the two steps of an exchange, and holds this lock.
                    with contextlib.suppress(StoreError):
                        held.enter_context(self._volume.lock(version.path))
                self._remove(version.stored)

    def _remove(self, stored: Path) -> None:
        with contextlib.suppress(NotFound):
            self._volume.remove(stored)
        with contextlib.suppress(StoreError):
            while (stored := stored[:-1]) != VERSIONS:
                self._volume.rmdir(stored)

    def retention(self) -> Retention:
        return read_retention(self._volume)

    def set_retention(self, retention: Retention) -> list[Version]:
        """For every process that uses this root. Returns the versions that no longer fit."""
        text = json.dumps(retention.checked().to_json()).encode()
        self._lay_out()
        write_private(self._volume, RETENTION, text)
        self._state, self._credit = _State(), 0
        return self.prune()

    def change_origins(self, change: Callable[[Origins], Origins]) -> None:
        origins = self._current().origins
        if change(origins) != origins:
            about_to_wait()
            self._lay_out()
            with self._volume.lock(ORIGINS):
                write_origins(self._volume, change(read_origins(self._volume)))
            self._state = _State()

    def summary(self) -> Summary:
        sizes = [charge(version.size) for version in self._walk(VERSIONS)]
        return Summary(*self._current().retention, len(sizes), sum(sizes))
