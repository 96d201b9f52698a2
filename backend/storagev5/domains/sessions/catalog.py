"""The summaries of a root's transcripts: from the index if unchanged, else through the cache."""

import contextlib
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from storagev5.domains.backends.documents import Documents, names_in
from storagev5.domains.backends.protocol import BACKUP
from storagev5.domains.projcache.keys import record_key
from storagev5.domains.projcache.projections import Summary
from storagev5.domains.sessions.index import ProjectIndex, index_name
from storagev5.domains.sessions.transcripts import warn_left_out
from storagev5.errors import NotFound, StoreError
from storagev5.publish.publisher import Publisher
from storagev5.publish.session_cache import INDEXES, RECORDS
from storagev5.volumes.protocol import Path, Stat

if TYPE_CHECKING:
    from storagev5.domains.projcache.cache import ProjectionCache

Progress = Callable[[int, int], None]
"""Told the bytes done and their total."""
Transcripts = dict[Path, Stat]


class Catalog:
    """Thread-safe. With `read_only` it writes nothing."""

    def __init__(self, publisher: Publisher, *, read_only: bool = False) -> None:
        self.volume = publisher.volume
        self._publisher = publisher
        self._documents = Documents(publisher, INDEXES, read_only=read_only, durable=False)
        self._lock = threading.Lock()
        self._indexes: dict[str, ProjectIndex] = {}
        self._cache: ProjectionCache | None = None

    def _index(self, project: str) -> ProjectIndex:
        with self._lock:
            if project not in self._indexes:
                self._indexes[project] = ProjectIndex(self._documents, project)
            return self._indexes[project]

    def _opened_cache(self) -> "ProjectionCache":
        from storagev5.domains.backends.json_files import JsonBackend
        from storagev5.domains.projcache.cache import ProjectionCache

        with self._lock:
            if self._cache is None:
                read_only = self._documents.read_only
                self._cache = ProjectionCache(
                    JsonBackend(self._publisher, read_only=read_only, durable=False)
                )
            return self._cache

    def summary(self, path: Path, found: Stat) -> Summary:
        """Of one transcript, at least as late as `found`. Nothing else of its project is looked at."""
        summary = self._index(path[1]).get(path, found)
        if summary is None:
            summary = self._read(path, lambda offset: None)
            self._opened_cache().flush()
        return summary

    def _read(self, path: Path, advance: Callable[[int], None]) -> Summary:
        with self.volume.open(path, allow_shared=True) as file:
            summary = self._opened_cache().read(record_key(path), file, advance)
            self._index(path[1]).set(path, file.opened, summary)
        return summary

    def summaries(
        self, projects: dict[str, Transcripts], *, subagents: bool = True, progress: Progress | None = None
    ) -> dict[Path, Summary]:
        """Given all transcripts of each project. Without `subagents`, those below a session are not read."""
        summaries, stale = {}, {}
        for project, transcripts in projects.items():
            index = self._index(project)
            if gone := index.keep_only(transcripts):
                self._evict(set(map(record_key, gone)).__contains__)
            for path, found in transcripts.items():
                if len(path) > 3 and not subagents:
                    continue
                if summary := index.get(path, found):
                    summaries[path] = summary
                else:
                    stale[path] = found.size
        done, total = 0, sum(stale.values())

        def advance(offset: int) -> None:
            if progress is not None:
                progress(min(done + offset, total), total)

        try:
            for path, size in stale.items():
                try:
                    summaries[path] = self._read(path, advance)
                except NotFound:
                    pass
                except StoreError as error:
                    warn_left_out(error)
                done += size
                advance(0)
        finally:
            if stale:
                self._opened_cache().flush()
            for project in projects:
                self._index(project).save()
        return summaries

    def forget_all_but(self, projects: Iterable[str], transcripts: Iterable[Path]) -> None:
        """Given everything that the root holds, drop what is kept about anything else."""
        if self._documents.read_only:
            return
        keys = set(map(record_key, transcripts))
        self._evict(lambda key: key not in keys)
        with contextlib.suppress(StoreError):
            for name in set(names_in(self.volume, INDEXES)) - set(map(index_name, projects)):
                self._documents.remove((*INDEXES, name))

    def _evict(self, is_gone: Callable[[str], bool]) -> None:
        with contextlib.suppress(StoreError):
            for name in () if self._documents.read_only else names_in(self.volume, RECORDS):
                if name.endswith(".json"):
                    if is_gone(name[:-5]):
                        self._opened_cache().evict([name[:-5]])
                elif (backup := BACKUP.fullmatch(name)) and is_gone(backup[1]):
                    self._documents.remove((*RECORDS, name))
