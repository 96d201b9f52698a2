"""A store as the Claude Agent SDK's `SessionStore`. It needs the `sdk` extra."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, cast

import anyio
from claude_agent_sdk import (
    SessionKey,
    SessionListSubkeysKey,
    SessionStore,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
    fold_session_summary,
)

from storagev5.errors import HardeningError, InvalidKey, Malformed, NotFound, VersionChanged
from storagev5.keys import Key, Scope, SidecarKey, TranscriptKey
from storagev5.records import Record, dump_json
from storagev5.store import Entry, Store

_SUBAGENTS = "subagents"
_METADATA = "agent_metadata"
_REMEMBERED_TRANSCRIPTS = 64
_REMEMBERED_SUMMARIES = 4096
_FOLDED_AT_ONCE = 500


def _transcript(key: SessionKey) -> TranscriptKey:
    """The file in which the client itself would keep these entries."""
    session: dict[str, Any] = {"project_key": key["project_key"], "session_id": key["session_id"]}
    if (subpath := key.get("subpath")) is None:
        return TranscriptKey(**session)
    first, *between, name = subpath.split("/") if "/" in subpath else ("", subpath)
    if first == _SUBAGENTS and name == "journal":
        return TranscriptKey(**session, agent_rel_path=tuple(between), journal=True)
    if first == _SUBAGENTS and name.startswith("agent-"):
        return TranscriptKey(**session, agent_rel_path=tuple(between), agent_id=name.removeprefix("agent-"))
    raise InvalidKey(f"the subpath {subpath!r} names no transcript; use subagents/[<directory>/]agent-<id>")


def _metadata(transcript: TranscriptKey) -> Key | None:
    """The SDK passes a subagent's `.meta.json` as an entry of its transcript."""
    if transcript.agent_id is None:
        return None
    return SidecarKey(
        project_key=transcript.project_key,
        session_id=transcript.session_id,
        rel_path=(_SUBAGENTS, *transcript.agent_rel_path, f"agent-{transcript.agent_id}.meta.json"),
    )


def _entries(records: Iterable[Record]) -> Iterator[SessionStoreEntry]:
    """Like the client, this passes over a line that is no JSON object."""
    for record in records:
        with contextlib.suppress(Malformed):
            if isinstance(entry := record.json(), dict):
                yield cast(SessionStoreEntry, entry)


class _Seen:
    """The uuids in one transcript, as far as it has been read."""

    def __init__(self) -> None:
        self.uuids: set[str] = set()
        self._cursor: str | None = None

    def catch_up(self, store: Store, transcript: TranscriptKey) -> None:
        while True:
            try:
                page = store.read_page(transcript, self._cursor)
            except (NotFound, VersionChanged):
                started, self.uuids, self._cursor = self._cursor, set(), None
                if started is None:
                    return
                continue
            self.uuids.update(uuid for entry in _entries(page.records) if (uuid := _uuid(entry)))
            self._cursor = page.cursor
            if not page.more:
                return


def _uuid(entry: SessionStoreEntry) -> str | None:
    return uuid if isinstance(uuid := entry.get("uuid"), str) else None


class StatefsSessionStore(SessionStore):
    """Keeps sessions where and as the client does, so that `claude --resume` finds them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._in_order = anyio.Lock()
        self._seen = functools.lru_cache(_REMEMBERED_TRANSCRIPTS)(lambda transcript: _Seen())
        self._summary = functools.lru_cache(_REMEMBERED_SUMMARIES)(self._summarise)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        async with self._in_order:
            await anyio.to_thread.run_sync(self._append, _transcript(key), entries)

    def _append(self, transcript: TranscriptKey, entries: list[SessionStoreEntry]) -> None:
        sidecar = _metadata(transcript)
        if sidecar and (described := [entry for entry in entries if entry.get("type") == _METADATA]):
            self._store.write(sidecar, dump_json({k: v for k, v in described[-1].items() if k != "type"}))
            entries = [entry for entry in entries if entry.get("type") != _METADATA]
            self._store.append(transcript, [])  # An agent is listed by its transcript, however empty.
        if not entries:
            return
        # The SDK sends a batch again after an error, and a uuid is its idempotency key.
        with self._store.lock(transcript):
            seen = self._seen(transcript)
            seen.catch_up(self._store, transcript)
            fresh = {_uuid(entry) or position: entry for position, entry in enumerate(entries)}
            if new := [entry for name, entry in fresh.items() if name not in seen.uuids]:
                self._store.append(transcript, new)

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        try:
            return await anyio.to_thread.run_sync(self._load, _transcript(key))
        except (InvalidKey, NotFound):
            return None

    def _load(self, transcript: TranscriptKey) -> list[SessionStoreEntry]:
        entries = list(_entries(self._store.records(transcript)))
        if (sidecar := _metadata(transcript)) and (described := self._store.get(sidecar)):
            for fields in _entries([Record(0, described.data)]):
                entries.append(cast(SessionStoreEntry, {**fields, "type": _METADATA}))
        return entries

    def _sessions(self, project_key: str) -> Iterator[tuple[str, Entry]]:
        _transcript({"project_key": project_key, "session_id": "any"})
        for child in self._store.list_subkeys(Scope(f"transcript/{project_key}")):
            if isinstance(child, Entry) and child.stat.is_file and not child.path[-1].startswith("agent-"):
                yield child.path[-1].removesuffix(".jsonl"), child

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        sessions = await anyio.to_thread.run_sync(lambda: list(self._sessions(project_key)))
        return [{"session_id": name, "mtime": entry.stat.mtime_ns // 10**6} for name, entry in sessions]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        return await anyio.to_thread.run_sync(self._summaries, project_key)

    def _summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        """Folded from the transcripts themselves, since the client appends without telling the adapter."""
        summaries: list[SessionSummaryEntry] = []
        for name, entry in self._sessions(project_key):
            with contextlib.suppress(NotFound, HardeningError):
                data = dict(self._summary(project_key, name, entry.version))
                summaries.append({"session_id": name, "mtime": entry.stat.mtime_ns // 10**6, "data": data})
        return summaries

    def _summarise(self, project_key: str, session_id: str, version: str) -> dict[str, Any]:
        """`version` is there for the cache."""
        key: SessionKey = {"project_key": project_key, "session_id": session_id}
        summary, entries = (
            fold_session_summary(None, key, []),
            _entries(self._store.records(_transcript(key))),
        )
        while batch := list(islice(entries, _FOLDED_AT_ONCE)):
            summary = fold_session_summary(summary, key, batch)
        return summary["data"]

    async def delete(self, key: SessionKey) -> None:
        async with self._in_order:
            await anyio.to_thread.run_sync(self._delete, _transcript(key), key.get("subpath") is None)

    def _delete(self, transcript: TranscriptKey, whole_session: bool) -> None:
        for namespace in ("sidecar", "transcript") if whole_session else ():
            self._store.delete_scope(Scope(f"{namespace}/{transcript.project_key}/{transcript.session_id}"))
        for key in filter(None, (_metadata(transcript), transcript)):
            self._store.delete(key, missing_ok=True)

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        main = _transcript({"project_key": key["project_key"], "session_id": key["session_id"]})
        scope = Scope(main.mount_path.removesuffix(".jsonl"))
        entries = await anyio.to_thread.run_sync(lambda: list(self._store.walk(scope)))
        return [_SUBAGENTS + entry.key.removeprefix(str(scope)).removesuffix(".jsonl") for entry in entries]
