"""Sessions, each with its subagents, newest first."""

from typing import NamedTuple

from storagev5.domains.projcache.projections import Summary
from storagev5.domains.sessions.catalog import Catalog, Progress, Transcripts
from storagev5.domains.sessions.search import Search
from storagev5.domains.sessions.transcripts import is_agent, project_names, transcripts_of
from storagev5.keys.layout import Layout
from storagev5.keys.projects import encode_project, project_key
from storagev5.volumes.protocol import Path, Volume


class Session(NamedTuple):
    id: str
    project: str
    """Its directory's name under `projects/`."""
    summary: Summary
    """Of its own transcript, but with the tokens of its subagents too."""
    updated: int
    """The time of its last record, or else of its file, in milliseconds."""
    transcripts: Transcripts
    """Its own, if that exists, and its subagents'."""
    subagents: int
    match: str | None = None


def owner_of(path: Path, summary: Summary) -> str:
    """Older clients put a subagent's transcript beside its session's, and name the session inside."""
    return path[2] if len(path) > 3 else summary.sidechain_of or path[2].removesuffix(".jsonl")


def is_main(path: Path, summary: Summary) -> bool:
    return len(path) == 3 and not summary.sidechain_of and not is_agent(path[2])


def has_conversation(summary: Summary) -> bool:
    return bool(summary.title or summary.messages or summary.bad_lines)


def list_sessions(
    catalog: Catalog,
    *,
    project: str | None = None,
    search: str | None = None,
    progress: Progress | None = None,
) -> list[Session]:
    """`project` is a directory, or its name under `projects/`."""
    names = project_names(catalog.volume)
    if project is not None:
        wanted = project if project in names else project_key(project)
        names = [name for name in names if name == wanted]
    projects = {name: transcripts_of(catalog.volume, name) for name in names}
    summaries = catalog.summaries(projects, progress=progress)
    if project is None:
        catalog.forget_all_but(names, (path for found in projects.values() for path in found))
    groups: dict[tuple[str, str], Transcripts] = {}
    for path, summary in summaries.items():
        groups.setdefault((path[1], owner_of(path, summary)), {})[path] = projects[path[1]][path]
    sessions = [_join(name, session, group, summaries) for (name, session), group in groups.items()]
    sessions = [session for session in sessions if session.subagents or has_conversation(session.summary)]
    sessions = _with_unmarked_forks(sessions)
    sessions.sort(key=lambda session: (-session.updated, session.project, session.id))
    return _matching(catalog.volume, sessions, Search(search), progress) if search else sessions


def project_directories(layout: Layout, sessions: list[Session]) -> dict[str, str]:
    """Each project's directory, where known. A sandboxed session's `cwd` is not the one it is filed under."""
    seen = dict.fromkeys((session.project, session.summary.cwd) for session in sessions)
    found = {project: cwd for project, cwd in seen if cwd and encode_project(cwd) == project}
    if any(project not in found for project, _ in seen):
        listed = layout.anchors.projects.unambiguous()
        found = {project: path[0] for path, project in listed.items() if path} | found
    return found


def _join(project: str, session: str, group: Transcripts, summaries: dict[Path, Summary]) -> Session:
    main = next((path for path in group if is_main(path, summaries[path])), None)
    agents = [path for path in group if path != main]
    lead = main
    if lead is None or (agents and not has_conversation(summaries[lead])):
        # Only subagents are left to say where and when it ran.
        lead = max(agents, key=lambda path: (summaries[path].updated or 0, path))
    summary = summaries[lead]
    if lead != main:
        starts = filter(None, (summaries[path].started for path in agents))
        summary = summary._replace(started=min(starts, default=None), forked_from=None)
        summary = summary._replace(
            title=None, first_prompt=None, messages=0, bad_lines=0, models=[], first_uuid=None
        )
    if len(group) > 1:
        counts = zip(*(summaries[path].tokens for path in group), strict=True)
        summary = summary._replace(tokens=list(map(sum, counts)))
    updated = summary.updated or max(0, group[lead].mtime_ns // 1_000_000)
    return Session(session, project, summary, updated, group, len(agents))


def _with_unmarked_forks(sessions: list[Session]) -> list[Session]:
    """An older client's `--fork-session` leaves one trace: a first message older than its transcript."""

    def is_copy(summary: Summary) -> bool:
        return bool(summary.forked_from) or (summary.started or 0) > (summary.first_at or 0)

    originals: dict[tuple[str, str | None], list[str]] = {}
    for session in sessions:
        if session.summary.first_uuid and not is_copy(session.summary):
            originals.setdefault((session.project, session.summary.first_uuid), []).append(session.id)

    def with_parent(session: Session) -> Session:
        summary = session.summary
        parents = originals.get((session.project, summary.first_uuid), [])
        if summary.forked_from or not is_copy(summary) or len(parents) != 1:
            return session
        return session._replace(summary=summary._replace(forked_from=parents[0]))

    return list(map(with_parent, sessions))


def _matching(
    volume: Volume, sessions: list[Session], search: Search, progress: Progress | None
) -> list[Session]:
    sizes = [sum(found.size for found in session.transcripts.values()) for session in sessions]
    matching, done, total = [], 0, sum(sizes)
    for session, size in zip(sessions, sizes, strict=True):
        in_messages = (search.in_transcript(volume, path) for path in sorted(session.transcripts, key=len))
        if match := search.in_text(session.summary.title or "") or next(filter(None, in_messages), None):
            matching.append(session._replace(match=match))
        done += size
        if progress is not None:
            progress(done, total)
    return matching
