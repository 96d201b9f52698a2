"""Where a project's transcripts lie."""

import logging
from collections.abc import Iterator

from storagev5.errors import NotFound, StoreError
from storagev5.text import printable
from storagev5.volumes.protocol import Path, Stat, Volume, symlink_refused

PROJECTS: Path = ("projects",)
SUBAGENTS = "subagents"

log = logging.getLogger("storagev5.sessions")


def warn_left_out(error: StoreError) -> None:
    log.warning("left out of the sessions: %s", printable(str(error)))


def is_transcript(name: str) -> bool:
    return name.endswith(".jsonl") and not name.startswith(".")


def is_agent(name: str) -> bool:
    return name.startswith("agent-") and is_transcript(name)


def _scan(volume: Volume, directory: Path) -> dict[str, Stat]:
    try:
        return volume.scan(directory)
    except NotFound:
        return {}
    except StoreError as error:
        if directory == PROJECTS:
            raise
        warn_left_out(error)
        return {}


def project_names(volume: Volume) -> list[str]:
    found = _scan(volume, PROJECTS)
    return sorted(name for name in found if found[name].is_directory or found[name].is_symlink)


def agents_under(volume: Volume, directory: Path) -> Iterator[tuple[Path, Stat]]:
    for name, found in sorted(_scan(volume, directory).items()):
        if found.is_directory:
            yield from agents_under(volume, (*directory, name))
        elif found.is_file and is_agent(name):
            yield (*directory, name), found


def transcripts_of(volume: Volume, project: str) -> dict[Path, Stat]:
    """Those of sessions and of their subagents."""
    transcripts = {}
    for name, found in _scan(volume, (*PROJECTS, project)).items():
        path = (*PROJECTS, project, name)
        if is_transcript(name) and found.is_file:
            transcripts[path] = found
        elif found.is_directory:
            transcripts.update(agents_under(volume, (*path, SUBAGENTS)))
        elif is_transcript(name) and found.is_symlink:
            warn_left_out(symlink_refused(path))
    return transcripts
