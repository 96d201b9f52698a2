"""Appends a session's records, each by the policy of its type, and compacts when enough has been added."""

import contextlib
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from storagev5.consumers.documents import Document
from storagev5.consumers.transcript.compaction import Compaction, Outcome, compact
from storagev5.consumers.transcript.policies import AppendPolicy, append_policy, is_boundary
from storagev5.consumers.transcript.tombstones import remove_record
from storagev5.errors import InvalidArgument, Malformed, NotFound
from storagev5.keys import TranscriptKey
from storagev5.records import dump_json, parse_json
from storagev5.store import Store

FIRST_BACKSTOP_BYTES = 20 << 20
LARGEST_BACKSTOP_BYTES = 160 << 20
WORTHWHILE_GAIN = 0.1


@dataclass
class Backstop:
    """How much may be appended before the next compaction. It backs off while they gain little."""

    limit: int = FIRST_BACKSTOP_BYTES
    appended: int = 0

    def is_due(self, added: int, at_boundary: bool) -> bool:
        self.appended += added
        if at_boundary:
            self.limit = FIRST_BACKSTOP_BYTES
        return at_boundary or self.appended >= self.limit

    def learn(self, result: Compaction) -> None:
        self.appended = 0
        if result.outcome in (Outcome.COMPACTED, Outcome.NOTHING_TO_DROP):
            worthwhile = result.size_before - result.size_after >= result.size_before * WORTHWHILE_GAIN
            self.limit = FIRST_BACKSTOP_BYTES if worthwhile else min(self.limit * 2, LARGEST_BACKSTOP_BYTES)


@dataclass
class _Stream:
    backstop: Backstop = field(default_factory=Backstop)
    uuids: set[str] | None = None


class TranscriptWriter:
    """One session's writer. Its calls run one after another, from whichever thread."""

    def __init__(self, store: Store, project_key: str, session_id: str, *, auto_compact: bool = True) -> None:
        self._store, self._auto_compact = store, auto_compact
        self.key = TranscriptKey(project_key=project_key, session_id=session_id)
        self.last_compaction: Compaction | None = None
        """A compaction that gives up does not fail the append that started it."""
        self._streams: dict[TranscriptKey, _Stream] = {}
        self._queue = threading.Lock()

    def append(self, entries: Document | Iterable[Document]) -> int:
        """Returns how many were written: a message that its transcript has already is not."""
        batches: dict[TranscriptKey, list[Document]] = {}
        for entry in [entries] if isinstance(entries, dict) else entries:
            if not isinstance(entry, dict) or not isinstance(entry.get("type"), str):
                raise InvalidArgument(f"{self.key}: a record must be a dict with a `type`")
            batches.setdefault(self._route(entry), []).append(entry)
        with self._queue:
            return sum(self._append(key, batch) for key, batch in batches.items())

    def remove(self, uuid: str, *, agent_id: str | None = None) -> bool:
        key = self._key_of(agent_id)
        with self._queue:
            removed = remove_record(self._store, key, uuid)
            if known := self._stream(key).uuids:
                known.discard(uuid)
            return removed

    def _stream(self, key: TranscriptKey) -> _Stream:
        return self._streams.setdefault(key, _Stream())

    def _key_of(self, agent_id: str | None) -> TranscriptKey:
        if not agent_id:
            return self.key
        return TranscriptKey(
            project_key=self.key.project_key, session_id=self.key.session_id, agent_id=agent_id
        )

    def _route(self, entry: Document) -> TranscriptKey:
        policy = append_policy(entry["type"])
        of_agent = policy is AppendPolicy.DEDUP_TRANSCRIPT and entry.get("isSidechain")
        return self._key_of(
            entry.get("agentId") if of_agent or policy is AppendPolicy.ROUTE_BY_AGENT else None
        )

    def _append(self, key: TranscriptKey, entries: list[Document]) -> int:
        stream, fresh, added = self._stream(key), [], set()
        for entry in entries:
            if (uuid := _dedup_uuid(entry)) is not None:
                if stream.uuids is None:
                    stream.uuids = self._stored_uuids(key)
                if uuid in stream.uuids or uuid in added:
                    continue
                added.add(uuid)
            fresh.append(entry)
        if not fresh:
            return 0
        lines = [dump_json(entry) + b"\n" for entry in fresh]
        # An append that fails may yet have been written, so the next one reads the uuids again.
        known, stream.uuids = stream.uuids, None
        self._store.append(key, lines)
        if known is not None:
            known |= added
            stream.uuids = known
        if stream.backstop.is_due(sum(map(len, lines)), any(map(is_boundary, fresh))) and self._auto_compact:
            self.last_compaction = compact(self._store, key)
            stream.backstop.learn(self.last_compaction)
        return len(fresh)

    def _stored_uuids(self, key: TranscriptKey) -> set[str]:
        uuids = set()
        with contextlib.suppress(NotFound):
            for record in self._store.records(key):
                with contextlib.suppress(Malformed):
                    if (uuid := _dedup_uuid(parse_json(record.raw, exact=False))) is not None:
                        uuids.add(uuid)
        return uuids


def _dedup_uuid(entry: object) -> str | None:
    if isinstance(entry, dict) and append_policy(entry.get("type")) is AppendPolicy.DEDUP_TRANSCRIPT:
        return uuid if isinstance(uuid := entry.get("uuid"), str) else None
    return None
