"""One file a project with each transcript's summary, so that a warm listing opens no record."""

import contextlib
import threading
from typing import Any

from storagev5.domains.backends.documents import Documents, read_bytes
from storagev5.domains.projcache.keys import plain_name, seal
from storagev5.domains.projcache.projections import Summary
from storagev5.domains.sessions.transcripts import PROJECTS
from storagev5.errors import StoreError
from storagev5.publish.session_cache import INDEXES
from storagev5.records import parse_json
from storagev5.volumes.protocol import Path, Stat

_FORMAT = 1
_OUTDATED: list[Any] = ["", []]
"""Only the name stays, so that the record is evicted once the transcript is gone."""


def index_name(project: str) -> str:
    return f"{plain_name(project)}.json"


class ProjectIndex:
    """An entry counts only for the version of the transcript that it was made from."""

    def __init__(self, documents: Documents, project: str) -> None:
        self._documents = documents
        self._home = (*PROJECTS, project)
        self._path = (*INDEXES, index_name(project))
        self._lock = threading.Lock()
        self._changed = self._is_newer = False
        self._entries = self._load()

    def _load(self) -> dict[str, list[Any]]:
        with contextlib.suppress(StoreError, LookupError, TypeError):
            document = parse_json(read_bytes(self._documents.volume, self._path) or b"", exact=False)
            self._is_newer = document["version"] > _FORMAT
            if document["version"] == _FORMAT and document["seal"] == seal(document["transcripts"]):
                return dict(document["transcripts"])
        return {}

    def get(self, path: Path, found: Stat) -> Summary | None:
        entry = self._entries.get("/".join(path[2:]))
        return Summary._make(entry[1]) if entry and entry[0] == found.version else None

    def set(self, path: Path, found: Stat, summary: Summary) -> None:
        with self._lock:
            self._entries["/".join(path[2:])] = [found.version, list(summary)]
            self._changed = True

    def keep_only(self, transcripts: dict[Path, Stat]) -> list[Path]:
        """Given all that the project has, drops each summary that no longer counts. Returns those gone."""
        versions = {"/".join(path[2:]): found.version for path, found in transcripts.items()}
        with self._lock:
            gone = self._entries.keys() - versions.keys()
            entries = {
                name: entry if entry[0] == versions[name] else _OUTDATED
                for name, entry in self._entries.items()
                if name not in gone
            }
            self._changed |= entries != self._entries
            self._entries = entries
        return [(*self._home, *name.split("/")) for name in gone]

    def save(self) -> None:
        with self._lock, contextlib.suppress(StoreError):
            if self._changed and not self._is_newer and not self._documents.read_only:
                document = {"version": _FORMAT, "seal": seal(self._entries), "transcripts": self._entries}
                self._documents.write(self._path, document, indent=False)
                self._changed = False
