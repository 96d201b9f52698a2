"""The client's own lock: a directory `X.lock` beside X, kept fresh while held, taken over when stale."""

import contextlib
import os
import random
import threading
import time
import zlib
from collections.abc import Iterator

from storagev5.errors import AlreadyExists, LockTimeout, NotFound, StoreError
from storagev5.limits import MAX_SEGMENT_BYTES
from storagev5.volumes.protocol import Attributes, Path, Stat, Volume, show
from storagev5.volumes.waiting import about_to_wait

STALE_SECONDS = 10.0
PINS_STALE_SECONDS = 5.0
WAIT_SECONDS = 30.0
_PINS: Path = ("jobs", "pins.json")
_BEAT_SECONDS = 0.25
_FIRST_RETRY_SECONDS = 0.05


class _Held:
    """A lock directory, known as ours by its id and mtime: a process that stalls may lose it."""

    def __init__(self, volume: Volume, directory: Path, stale: float) -> None:
        self._volume, self._directory, self._stale = volume, directory, stale
        self._busy = threading.Lock()
        self._mark = _mark(volume.stat(directory))
        self._refreshed = time.monotonic()

    def _is_ours(self) -> bool:
        return self._mark is not None and self._mark == _mark(self._volume.stat(self._directory))

    def refresh(self) -> None:
        with self._busy, contextlib.suppress(StoreError):
            if time.monotonic() - self._refreshed > self._stale / 4 and self._is_ours():
                now = time.time_ns()
                self._volume.set_attributes(self._directory, Attributes(None, now, now))
                self._mark, self._refreshed = _mark(self._volume.stat(self._directory)), time.monotonic()

    def release(self) -> None:
        # The work under the lock is done. A directory that cannot be removed goes stale.
        with self._busy, contextlib.suppress(StoreError):
            ours, self._mark = self._is_ours(), None
            if ours:
                self._volume.rmdir(self._directory)


def _mark(found: Stat | None) -> tuple[int, int] | None:
    return found and (found.id, found.mtime_ns)


class _Holdings:
    """This process's locks. One thread refreshes them all, and ends when there are none."""

    def __init__(self) -> None:
        self.forget()
        os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self.held: dict[tuple[int, str, Path], _Held] = {}
        self._guard = threading.Lock()
        self._beating = False

    def add(self, name: tuple[int, str, Path], held: _Held) -> None:
        with self._guard:
            self.held[name] = held
            if not self._beating:
                threading.Thread(target=self._beat, name="statefs-locks", daemon=True).start()
                self._beating = True

    def _beat(self) -> None:
        while True:
            time.sleep(_BEAT_SECONDS)
            with self._guard:
                locks = self.held.copy()
                if not locks:
                    self._beating = False
                    return
            for held in locks.values():
                held.refresh()


_holdings = _Holdings()


@contextlib.contextmanager
def client_lock(
    volume: Volume,
    path: Path,
    *,
    retries: int | None = None,
    timeout: float = WAIT_SECONDS,
    stale: float | None = None,
) -> Iterator[None]:
    """Hold the lock of `path`, whose directory must exist. Re-entrant per thread.

    Raises `LockTimeout` after `timeout` seconds, or after `retries` pauses of 50 ms, 100 ms and so on.
    Take it before `volume.lock`, never inside.
    """
    name = (threading.get_ident(), volume.name, path)
    if name in _holdings.held:
        yield
        return
    stale = stale or (PINS_STALE_SECONDS if path == _PINS else STALE_SECONDS)
    if retries is not None:
        timeout = min(timeout, _FIRST_RETRY_SECONDS * (2**retries - 1))
    held = _Held(volume, _acquire(volume, path, timeout, stale), stale)
    process = os.getpid()
    try:
        _holdings.add(name, held)
        yield
    finally:
        if os.getpid() == process:
            _holdings.held.pop(name, None)
            held.release()


def _acquire(volume: Volume, path: Path, timeout: float, stale: float) -> Path:
    directory = (*path[:-1], f"{path[-1]}.lock")
    if len(os.fsencode(directory[-1])) > MAX_SEGMENT_BYTES:
        directory = _substitute(path)
    deadline, pause = time.monotonic() + timeout, 0.0002
    while True:
        with contextlib.suppress(AlreadyExists):
            volume.mkdir(directory)
            return directory
        found = volume.stat(directory)
        if found is None:
            continue
        if not found.is_directory and directory != _substitute(path):
            directory = _substitute(path)
        elif found.is_directory and abs(time.time() - found.mtime_ns / 1e9) > stale:
            _remove_stale(volume, directory, found)
        elif time.monotonic() >= deadline:
            raise LockTimeout(f"{show(directory)}: another process holds this lock; try again later")
        else:
            about_to_wait()
            time.sleep(random.uniform(pause / 2, pause))
            pause = min(pause * 2, 0.01)


def _substitute(path: Path) -> Path:
    """For a value whose `X.lock` is too long or is a file (`yarn.lock`). The client cannot lock those."""
    return (*path[:-1], f".{zlib.crc32(os.fsencode(path[-1])):08x}.lock")


def _remove_stale(volume: Volume, directory: Path, seen: Stat) -> None:
    """Under the volume's lock, so that of two who saw it stale, neither removes the other's new one."""
    with volume.lock(directory), contextlib.suppress(NotFound):
        if _mark(volume.stat(directory)) == _mark(seen):
            volume.rmdir(directory)
