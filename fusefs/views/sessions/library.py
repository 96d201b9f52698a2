"""What a project's directory holds: a file for each session, and `subagents/<session>/`."""

import stat as modes
import zlib
from collections.abc import Callable, Iterable
from functools import partial

from fusefs.views.sessions.names import Names, file_name, short_ids
from fusefs.views.sessions.renderings import Renderings
from fusefs.views.sessions.view import read_only_directory
from fusefs.views.tree import Directory, Entry, Generated, Reader
from storagev5.domains.backends.documents import names_in
from storagev5.domains.projcache.projections import Summary
from storagev5.domains.sessions import Catalog
from storagev5.domains.sessions.catalog import Transcripts
from storagev5.domains.sessions.listing import has_conversation, is_main, owner_of
from storagev5.domains.sessions.transcripts import (
    PROJECTS,
    SUBAGENTS,
    agents_under,
    is_agent,
    is_transcript,
    transcripts_of,
)
from storagev5.errors import NotFound
from storagev5.publish.publisher import Publisher
from storagev5.volumes.protocol import Path, Stat

Agents = dict[str, tuple[Path, Stat]]
"""Subagents' transcripts, by their names in the view."""


def _markdown_name(path: Path) -> str:
    return path[-1].removesuffix(".jsonl") + ".md"


def _nested_by_session(transcripts: Iterable[tuple[Path, Stat]]) -> dict[str, Agents]:
    """Of two with one name, the shallower is shown."""
    sessions: dict[str, Agents] = {}
    for path, found in sorted(transcripts, key=lambda transcript: -len(transcript[0])):
        if len(path) > 3:
            sessions.setdefault(path[2], {})[_markdown_name(path)] = path, found
    return sessions


class Library:
    def __init__(self, publisher: Publisher, read_only: bool) -> None:
        self._volume = publisher.volume
        self._catalog = Catalog(publisher, read_only=read_only)
        self._renderings = Renderings(publisher.volume)
        self.names = Names()

    def entries(self, project: str, reader: Reader) -> dict[str, Entry]:
        transcripts, summaries = self._survey(project)
        ids = short_ids(path[2] for path in transcripts if len(path) == 3 and not is_agent(path[2]))
        self.names.learn(project, ids)
        nested = _nested_by_session(transcripts.items())
        entries: dict[str, Entry] = {}
        for path, summary in summaries.items():
            if is_main(path, summary) and has_conversation(summary):
                found, session = transcripts[path], path[2].removesuffix(".jsonl")
                name = file_name(summary.started or found.mtime_ns // 1_000_000, summary.title, ids[path[2]])
                self.names.give(project, path[2], name)
                entries[name] = self._file(path, found, summary, nested.get(session, {}))
        has_agents = nested or not all(is_main(*transcript) for transcript in summaries.items())
        if has_agents and (folder := self.lookup(project, SUBAGENTS, reader)):
            entries[SUBAGENTS] = folder
        return entries

    def lookup(self, project: str, name: str, reader: Reader) -> Entry | None:
        home = (*PROJECTS, project)
        if name == SUBAGENTS:
            found = reader.stat(home)
            return found and _Folder(found, partial(self._owners, project), partial(self._owner, project))
        transcript = self.names.transcript(
            project,
            name,
            lambda known: reader.stat((*home, known)),
            lambda: [n for n in names_in(self._volume, home) if is_transcript(n) and not is_agent(n)],
        )
        if transcript is None:
            return None
        path = (*home, transcript)
        found = reader.stat(path)
        summary = self._summary(path, found)
        if not found or not summary or not is_main(path, summary) or not has_conversation(summary):
            return None
        self.names.give(project, transcript, name)
        return self._file(path, found, summary, self._nested(project, transcript.removesuffix(".jsonl")))

    def _survey(self, project: str) -> tuple[Transcripts, dict[Path, Summary]]:
        """All transcripts, and the summaries of those directly in the project."""
        transcripts = transcripts_of(self._volume, project)
        return transcripts, self._catalog.summaries({project: transcripts}, subagents=False)

    def _summary(self, path: Path, found: Stat | None) -> Summary | None:
        try:
            return self._catalog.summary(path, found) if found and found.is_file else None
        except NotFound:
            return None

    def _file(self, path: Path, found: Stat, summary: Summary | None, agents: Agents) -> Generated:
        names = sorted(agents)
        # A new subagent changes the bytes, so it must change the version: by less than a millisecond.
        nudge = zlib.crc32(ascii(names).encode()) % 1_000_000 if names else 0
        shown = found._replace(
            mode=modes.S_IFREG | found.mode & 0o444, links=1, ctime_ns=found.ctime_ns + nudge
        )

        def render() -> bytes:
            return self._renderings.render(path, found, summary or self._catalog.summary(path, found), names)

        return Generated(shown, render)

    def _nested(self, project: str, session: str) -> Agents:
        found = agents_under(self._volume, (*PROJECTS, project, session, SUBAGENTS))
        return _nested_by_session(found).get(session, {})

    def _agents(self, project: str) -> dict[str, Agents]:
        """By session, with those that an older client put beside the sessions."""
        transcripts, summaries = self._survey(project)
        owners = _nested_by_session(transcripts.items())
        for path, summary in summaries.items():
            owner = owner_of(path, summary)
            if not is_main(path, summary) and is_transcript(f"{owner}.jsonl") and _is_name(owner):
                owners.setdefault(owner, {}).setdefault(_markdown_name(path), (path, transcripts[path]))
        return owners

    def _owners(self, project: str, reader: Reader) -> dict[str, Entry]:
        home, sessions = reader.stat((*PROJECTS, project)), self._agents(project)
        return {session: self._agents_folder(project, session, home) for session in sessions} if home else {}

    def _owner(self, project: str, session: str, reader: Reader) -> Entry | None:
        home = reader.stat((*PROJECTS, project))
        exists = any(
            reader.stat((*PROJECTS, project, name)) for name in (session, f"{session[:240]}.jsonl")
        ) or session in self._agents(project)
        return self._agents_folder(project, session, home) if home and exists else None

    def _agents_folder(self, project: str, session: str, home: Stat) -> Entry:
        def entries(reader: Reader) -> dict[str, Entry]:
            agents = self._nested(project, session)
            if not agents or any(map(is_agent, names_in(self._volume, (*PROJECTS, project)))):
                agents = self._agents(project).get(session, {})
            return {name: self._file(path, found, None, {}) for name, (path, found) in agents.items()}

        def lookup(name: str, reader: Reader) -> Entry | None:
            if not name.endswith(".md") or len(name.encode(errors="replace")) > 250:
                return None
            transcript = name.removesuffix(".md") + ".jsonl"
            path: Path = (*PROJECTS, project, session, SUBAGENTS, transcript)
            if is_agent(transcript) and (found := reader.stat(path)) and found.is_file:
                return self._file(path, found, None, {})
            if deeper := self._nested(project, session).get(name):
                return self._file(*deeper, None, {})
            path = (*PROJECTS, project, transcript)
            found = reader.stat(path)
            summary = self._summary(path, found)
            if found and summary and not is_main(path, summary) and owner_of(path, summary) == session:
                return self._file(path, found, summary, {})
            return None

        return _Folder(home, entries, lookup)


def _is_name(text: str) -> bool:
    return text.isprintable() and "/" not in text and len(text.encode()) <= 240


class _Folder(Directory):
    slow = True

    def __init__(
        self,
        found: Stat,
        entries: Callable[[Reader], dict[str, Entry]],
        lookup: Callable[[str, Reader], Entry | None],
    ) -> None:
        self.stat = read_only_directory(found)
        self._entries = entries
        self._lookup = lookup

    def lookup(self, name: str, reader: Reader) -> Entry | None:
        return self._lookup(name, reader)

    def entries(self, reader: Reader) -> dict[str, Entry]:
        return self._entries(reader)
