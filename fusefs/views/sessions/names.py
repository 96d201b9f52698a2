"""File names: `<date> <title> <short id>.md`. The id alone decides which session a name means."""

import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable

from storagev5.domains.projcache.keys import plain_name

_SHORT = 8
_TITLE_CHARACTERS = 60
_TITLE_BYTES = 110
_NAMES_REMEMBERED = 4
_NAME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2} .+ ([a-z0-9_-]+)\.md")
_MARKUP = re.compile(r"</?[a-z_-]+>")
_UNSAFE = frozenset("/\\:*?\"'<>|`$;&!#%[]{}")


def file_name(started_ms: int, title: str | None, session: str) -> str:
    """Safe on any filesystem that it is copied to, and between quotes in a shell."""
    text = _MARKUP.sub(" ", (title or "")[:400]).replace("'", "")
    words = "".join(c if c.isprintable() and c not in _UNSAFE else " " for c in text).split()
    short = " ".join(words)[:_TITLE_CHARACTERS].encode()[:_TITLE_BYTES].decode(errors="ignore").strip(" .")
    date = time.strftime("%Y-%m-%d", time.localtime(started_ms // 1000))
    return f"{date} {short or 'untitled'} {session}.md"


def _full_id(transcript: str) -> str:
    return plain_name(transcript.removesuffix(".jsonl"))


def short_ids(transcripts: Iterable[str]) -> dict[str, str]:
    """For each transcript of a project, the start of its id, or all of it where that is needed."""
    full = {transcript: _full_id(transcript) for transcript in transcripts}
    starts = Counter(session[:_SHORT] for session in full.values())
    return {name: found[:_SHORT] if starts[found[:_SHORT]] == 1 else found for name, found in full.items()}


class Names:
    """Remembers what was handed out, so that a name outlives its title and a lookup needs no listing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._transcripts: dict[tuple[str, str], str] = {}
        self._given: dict[tuple[str, str], tuple[str, ...]] = {}

    def learn(self, project: str, ids: dict[str, str]) -> None:
        self._transcripts.update({(project, session): transcript for transcript, session in ids.items()})

    def transcript(
        self, project: str, name: str, exists: Callable[[str], object], present: Callable[[], list[str]]
    ) -> str | None:
        parsed = _NAME.fullmatch(name)
        if parsed is None:
            return None
        known = self._transcripts.get((project, parsed[1]))
        if known is not None and exists(known):
            return known
        ids = short_ids(present())
        self.learn(project, ids)
        return next((found for found in ids if parsed[1] in (ids[found], _full_id(found))), None)

    def give(self, project: str, transcript: str, name: str) -> None:
        with self._lock:
            others = [given for given in self.given(project, transcript) if given != name]
            self._given[project, transcript] = (name, *others[: _NAMES_REMEMBERED - 1])

    def given(self, project: str, transcript: str) -> tuple[str, ...]:
        return self._given.get((project, transcript), ())
