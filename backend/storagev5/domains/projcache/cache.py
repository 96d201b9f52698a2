"""The cache itself. A stale, damaged or unwritable one costs time, and nothing else."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import cast

from storagev5.domains.backends.protocol import Backend
from storagev5.domains.domain import Domain, log
from storagev5.domains.projcache.projections import Summary
from storagev5.domains.projcache.replay import replay
from storagev5.domains.projcache.schema import (
    SESSION_PROJCACHE,
    TABLE,
    Checkpoint,
    Identity,
    stored_title,
    with_lineage,
)
from storagev5.domains.registry import Domains
from storagev5.errors import InvalidArgument, LockTimeout, StoreError, Unavailable
from storagev5.volumes.protocol import OpenFile

_BATCH_RECORDS = 128
_BATCH_SOURCE_BYTES = 256 << 20
_UNSAVED_RECORDS = 16
_PAUSE_SECONDS = 600


class ProjectionCache:
    """Thread-safe. What `read` learns is written in batches, and by `flush`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._domain: Domain | None = None
        self._lock = threading.RLock()
        self._queued: dict[str, tuple[Checkpoint | None, Checkpoint]] = {}
        """For each key, the record that was found and the one to replace it."""
        self._queued_bytes = 0
        self._paused_until = 0.0
        self._unsaved: dict[str, Checkpoint] = {}
        """The latest that could not be written, so that a live session is cheap on a read-only root."""

    @contextlib.contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            log.info("going on without the session cache: %s", error)
            if isinstance(error, LockTimeout):
                # Its holder may be stopped, and each further transcript would wait as long again.
                self._paused_until = time.monotonic() + _PAUSE_SECONDS

    def _opened(self) -> Domain:
        if time.monotonic() < self._paused_until:
            raise Unavailable("another process holds its lock")
        with self._lock:
            if self._domain is None:
                self._domain = Domains({"cache": self._backend}, "cache").open(SESSION_PROJCACHE, lazy=True)
            return self._domain

    def _stored(self, key: str) -> Checkpoint | None:
        with self._optional():
            return cast("Checkpoint | None", self._opened().table(TABLE).get(key))
        return None

    def title(self, key: str, identity: Identity) -> str | None:
        """The title last stored for this very session, by any compatible version. Reads no log."""
        expected = with_lineage(identity)
        if expected["inheritedEventCount"] and not expected["isSeeded"]:
            raise InvalidArgument("a session that is not seeded inherits no events")
        stored = self._stored(key)
        return stored_title(stored) if stored and with_lineage(stored["identity"]) == expected else None

    def read(self, key: str, file: OpenFile, advance: Callable[[int], None] = lambda offset: None) -> Summary:
        """The summary of a transcript as it was when opened. Only what is new in it is read."""
        stored = self._stored(key)
        summary, checkpoint = replay(file, self._unsaved.get(key, stored), advance)
        with self._lock:
            if checkpoint != stored or self._stamp(key) != SESSION_PROJCACHE.version:
                self._queued[key] = stored, checkpoint
                self._queued_bytes += file.opened.size
            if len(self._queued) >= _BATCH_RECORDS or self._queued_bytes >= _BATCH_SOURCE_BYTES:
                self.flush()
        return summary

    def _stamp(self, key: str) -> int:
        with self._optional():
            return self._opened().table(TABLE).stamp(key) or 0
        return 0

    def flush(self) -> None:
        with self._lock:
            queued, self._queued, self._queued_bytes = self._queued, {}, 0
            written = self._write(queued) if queued else []
            if written is None:
                # One record that cannot be replaced must not keep the others out.
                written = [key for key, change in queued.items() if self._write({key: change})]
            for key, (_, checkpoint) in queued.items():
                self._unsaved.pop(key, None)
                if key not in written:
                    self._unsaved[key] = checkpoint
            while len(self._unsaved) > _UNSAVED_RECORDS:
                del self._unsaved[next(iter(self._unsaved))]

    def _write(self, queued: dict[str, tuple[Checkpoint | None, Checkpoint]]) -> list[str] | None:
        with self._optional(), self._opened().transaction():
            table = self._opened().table(TABLE)
            # What another process has written meanwhile may be later than ours.
            unchanged = [key for key, (found, _) in queued.items() if table.get(key) == found]
            for key in unchanged:
                table.put(key, queued[key][1])
            return unchanged
        return None

    def evict(self, keys: Iterable[str]) -> None:
        """Forget transcripts that are gone: a record holds their titles and first prompts."""
        for key in keys:
            with self._optional():
                self._opened().table(TABLE).delete(key)

    def close(self) -> None:
        with self._lock:
            self.flush()
            if self._domain is not None:
                self._domain.close()
                self._domain = None
