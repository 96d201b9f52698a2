"""Telemetry events that could not be sent, kept by run until a later try. statefs itself sends nothing."""

import contextlib
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from storagev5.consumers.documents import Document, keep_original, object_or_none, warn
from storagev5.errors import LockTimeout, Malformed, NotFound, PreconditionFailed
from storagev5.keys import LogKey, parse_key
from storagev5.publish.preconditions import IfMatch
from storagev5.publish.witness import Witness
from storagev5.records import dump_json, parse_json
from storagev5.store import Store

BATCH_EVENTS = 200
BATCH_PAUSE_SECONDS = 0.1
FIRST_BACKOFF_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 30.0
ATTEMPTS = 8


class Delivery(NamedTuple):
    sent: int = 0
    dropped: int = 0


class FailedEvents:
    """`send` takes a batch of events, and raises if it was not delivered."""

    def __init__(
        self,
        store: Store,
        session_id: str,
        run_id: str,
        send: Callable[[list[Document]], object],
        *,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        self._store, self._send, self._sleep = store, send, sleep
        self.key = LogKey(session_id=session_id, channel="telemetry", run_id=run_id)

    def add(self, events: Iterable[Document]) -> None:
        if lines := [dump_json(event) for event in events]:
            self._store.append(self.key, lines)

    def retry(self) -> Delivery:
        """Send what any run of this session has left. A run that another process is sending is skipped."""
        self._migrate()
        deliveries = [Delivery()]
        for key in self._runs():
            with contextlib.suppress(LockTimeout, NotFound), self._store.lock(key, retries=0):
                deliveries.append(self._deliver(key))
        return Delivery(*map(sum, zip(*deliveries, strict=True)))

    def _runs(self) -> list[LogKey]:
        keys = (parse_key(entry.key) for entry in self._store.walk("log/telemetry"))
        return [k for k in keys if isinstance(k, LogKey) and k.run_id and k.session_id == self.key.session_id]

    def _migrate(self) -> None:
        """A flat batch, from before there were runs, joins this run."""
        flat = LogKey(session_id=self.key.session_id, channel="telemetry")
        if self._store.exists(flat):
            with contextlib.suppress(NotFound), self._store.lock(flat):
                witness, lines = self._load(flat)
                if lines:
                    self._store.append(self.key, lines)
                self._leave(flat, witness, [])

    def _deliver(self, key: LogKey) -> Delivery:
        sent = 0
        for attempt in range(1, ATTEMPTS + 1):
            witness, lines = self._load(key)
            done = self._send_batches(lines)
            sent += done
            if done == len(lines) or attempt == ATTEMPTS:
                break
            if done:
                self._leave(key, witness, lines[done:])
            self._sleep(min(FIRST_BACKOFF_SECONDS * 2 ** (attempt - 1), LONGEST_BACKOFF_SECONDS))
        self._leave(key, witness, [])
        if dropped := len(lines) - done:
            warn(f"{key}: dropped {dropped} events after {ATTEMPTS} attempts to send them")
        return Delivery(sent, dropped)

    def _send_batches(self, lines: list[bytes]) -> int:
        """How many were delivered before the first failure."""
        for start in range(0, len(lines), BATCH_EVENTS):
            if start:
                self._sleep(BATCH_PAUSE_SECONDS)
            batch = [parse_json(line) for line in lines[start : start + BATCH_EVENTS]]
            try:
                self._send(batch)
            except Exception:
                return start
        return len(lines)

    def _load(self, key: LogKey) -> tuple[Witness, list[bytes]]:
        self._store.update(key, lambda text: text and self._as_lines(key, text), publish="atomic")
        witness = self._store.witness(key)
        return witness, [record.data for record in self._store.records(key, end=witness.size)]

    def _as_lines(self, key: LogKey, text: bytes) -> bytes:
        """One event on each line. An old batch is a JSON list instead."""
        lines = [line for line in text.splitlines(keepends=True) if line.strip()]
        with contextlib.suppress(Malformed):
            if isinstance(batch := parse_json(text), list):
                lines = [dump_json(event) + b"\n" for event in batch]
        events = [line for line in lines if object_or_none(line) is not None]
        if len(events) < len(lines):
            keep_original(self._store, key)
        return b"".join(events)

    def _leave(self, key: LogKey, witness: Witness, remainder: list[bytes]) -> None:
        """What was appended since the witness stays."""
        self._store.replace_records(key, remainder, precondition=witness.unchanged)
        if not (left := self._store.stat(key)).size:
            with contextlib.suppress(PreconditionFailed):
                self._store.delete(key, precondition=IfMatch(left.version))
