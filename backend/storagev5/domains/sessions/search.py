"""Finds text in prompts and replies, whatever its case."""

import re
from collections.abc import Iterator

from storagev5.domains.projcache.events import as_message, parse_event, texts_of
from storagev5.domains.sessions.transcripts import warn_left_out
from storagev5.errors import NotFound, StoreError
from storagev5.records import lines_forward
from storagev5.text import composed
from storagev5.volumes.protocol import OpenFile, Path, Volume

_CONTEXT_CHARACTERS = 30
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9 _.,:;()-]+")


class Search:
    def __init__(self, text: str) -> None:
        text = composed(text)
        self._pattern = re.compile(re.escape(text), re.IGNORECASE)
        # Every JSON writer leaves these characters as they are, so a line without them needs no parsing.
        self._clue = max(_NEVER_ESCAPED.findall(text), key=len, default="").lower().encode()

    def in_text(self, text: str) -> str | None:
        """The first match, with a little of what surrounds it."""
        found = self._pattern.search(text := composed(text))
        if found is None:
            return None
        start = max(0, found.start() - _CONTEXT_CHARACTERS)
        return " ".join(text[start : found.end() + _CONTEXT_CHARACTERS].split())

    def in_transcript(self, volume: Volume, path: Path) -> str | None:
        try:
            with volume.open(path, allow_shared=True) as file:
                return next(filter(None, map(self.in_text, self._candidates(file))), None)
        except NotFound:
            return None
        except StoreError as error:
            warn_left_out(error)
            return None

    def _candidates(self, file: OpenFile) -> Iterator[str]:
        for _, line in lines_forward(file):
            event = parse_event(line) if self._clue in line.lower() else None
            if event and (message := as_message(event)) and not message.get("isMeta"):
                yield from texts_of(message)
