"""The prompts that the user has typed, with what they pasted into them."""

import contextlib
import hashlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from storagev5.consumers.documents import Document, now_ms, read_objects
from storagev5.errors import InvalidKey, IoFailure, LockTimeout, NotFound, Unavailable
from storagev5.records import dump_json
from storagev5.store import Store
from storagev5.text import composed

HISTORY = "history/history.jsonl"
LOCK_RETRIES = 3
WRITE_ATTEMPTS = 6
RETRY_SECONDS = 0.5
INLINE_PASTE_CHARACTERS = 1024


class History:
    def __init__(self, store: Store, *, sleep: Callable[[float], object] = time.sleep) -> None:
        self._store, self._sleep = store, sleep
        self._pending: list[Document] = []
        self._last_timestamp = 0
        self._adding, self._flushing = threading.Lock(), threading.Lock()

    def add(
        self, display: str, *, project: str, session_id: str, pastes: Sequence[str] = (), flush: bool = True
    ) -> None:
        """If the flush fails, the entry stays pending: it is listed, and the next flush writes it."""
        pasted = {str(n): {"id": n, "type": "text", "content": text} for n, text in enumerate(pastes, 1)}
        with self._adding:
            # Two prompts with one timestamp would be read as one.
            timestamp = self._last_timestamp = max(now_ms(), self._last_timestamp + 1)
            entry = {"display": display, "pastedContents": pasted, "timestamp": timestamp}
            self._pending.append(entry | {"project": project, "sessionId": session_id})
        if flush:
            self.flush()

    def flush(self) -> None:
        with self._flushing:
            for attempt in range(1, WRITE_ATTEMPTS + 1):
                try:
                    return self._write_pending()
                except (IoFailure, LockTimeout, Unavailable):
                    if attempt == WRITE_ATTEMPTS:
                        raise
                self._sleep(RETRY_SECONDS)

    def _write_pending(self) -> None:
        if entries := self._pending.copy():
            lines = [dump_json(_with_pastes(entry, self._stored)) for entry in entries]
            with self._store.lock(HISTORY, retries=LOCK_RETRIES):
                self._store.append(HISTORY, lines)
            del self._pending[: len(entries)]

    def _stored(self, paste: Document) -> Document:
        if len(paste["content"]) <= INLINE_PASTE_CHARACTERS:
            return paste
        content = paste["content"].encode(errors="replace")
        name = hashlib.sha256(content).hexdigest()[:16]
        self._store.write(f"paste/{name}.txt", content)
        return {"id": paste["id"], "type": paste["type"], "contentHash": name}

    def entries(
        self, *, project: str | None = None, search: str | None = None, pastes: bool = True
    ) -> Iterator[Document]:
        """Newest first, reading the file page by page from its end."""
        seen = set()
        wanted = search and composed(search).casefold()
        for entry in chain(self._pending[::-1], read_objects(self._store, HISTORY, backward=True)):
            if project is not None and entry.get("project") != project:
                continue
            if isinstance(timestamp := entry.get("timestamp"), int | float):
                if (identity := (timestamp, hash(str(entry.get("sessionId"))))) in seen:
                    continue
                seen.add(identity)
            if not wanted or wanted in composed(str(entry.get("display", ""))).casefold():
                yield _with_pastes(entry, self._filled) if pastes else entry

    def _filled(self, paste: Document) -> Document:
        """The client deletes old pastes, so one may stay without its content."""
        if "content" not in paste and isinstance(name := paste.get("contentHash"), str):
            with contextlib.suppress(InvalidKey, NotFound):
                return paste | {
                    "content": self._store.read(f"paste/{name}.txt").data.decode(errors="replace")
                }
        return paste


def _with_pastes(entry: Document, convert: Callable[[Document], Document]) -> Document:
    if not isinstance(pasted := entry.get("pastedContents"), dict):
        return entry
    converted = {name: convert(one) if isinstance(one, dict) else one for name, one in pasted.items()}
    return entry | {"pastedContents": converted}
