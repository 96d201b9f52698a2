"""The latest renderings, kept so that `stat` and `open` share one and a live session costs only its tail."""

import threading
from typing import NamedTuple

from fusefs.views.sessions.markdown import Conversation, footer, header
from storagev5.domains.projcache.marks import Mark, take_mark
from storagev5.domains.projcache.projections import Summary
from storagev5.domains.sessions.listing import is_main, owner_of
from storagev5.records import lines_forward
from storagev5.volumes.protocol import OpenFile, Path, Stat, Volume

_KEPT_BYTES = 32 << 20
_KEPT_FILES = 64


class _Body(NamedTuple):
    """The Markdown of a transcript's whole lines, up to `offset`."""

    mark: Mark
    offset: int
    conversation: Conversation
    text: bytearray


class Renderings:
    """Thread-safe: a body is taken out of the cache while it is extended."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._lock = threading.Lock()
        self._bodies: dict[Path, _Body] = {}

    def render(self, path: Path, found: Stat, summary: Summary, agents: list[str]) -> bytes:
        """The transcript as it was at `found`, so that the bytes agree with a size given out earlier."""
        session, main = owner_of(path, summary), is_main(path, summary)
        with self._lock:
            body = self._bodies.pop(path, None)
        with self._volume.open(path, allow_shared=True) as file:
            has_grown = file.opened.id == found.id and file.opened.size > found.size
            mark = take_mark(file, found if has_grown else file.opened)
            if body is None or not mark.continues(body.mark, file):
                body = _Body(mark, 0, Conversation(session, is_subagent=not main), bytearray())
            body, last = _extend(body._replace(mark=mark), file)
        text = b"".join((header(summary, session, path[-1]), body.text, last, footer(session, agents)))
        self._keep(path, body)
        return text

    def _keep(self, path: Path, body: _Body) -> None:
        with self._lock:
            bodies = self._bodies
            bodies[path] = body
            size = sum(len(kept.text) for kept in bodies.values())
            while len(bodies) > _KEPT_FILES or (size > _KEPT_BYTES and len(bodies) > 1):
                size -= len(bodies.pop(next(iter(bodies))).text)


def _extend(body: _Body, file: OpenFile) -> tuple[_Body, bytes]:
    """Also renders a last line with no newline, apart, since that may yet grow."""
    offset = body.offset
    for record in lines_forward(file, offset, body.mark.size, keep_blank=True):
        if not record.terminated:
            return body._replace(offset=offset), body.conversation.copy().render(record)
        body.text.extend(body.conversation.render(record))
        offset = record.end
    return body._replace(offset=offset), b""
