"""Format version 1 of `.statefs/`. Every later release must read what this one writes.

All that is known of an earlier version is in its name. So one rename keeps a file, and no crash can
part the bytes from what they were.
"""

import enum
import os
import re
from typing import NamedTuple
from urllib.parse import unquote

from storagev5.errors import NotFound, Unavailable
from storagev5.publish.files import lasting_id
from storagev5.text import printable
from storagev5.volumes.protocol import PRIVATE, Path, Stat, Volume

FORMAT = 1
MARKER: Path = (*PRIVATE, f"format-{FORMAT}")
VERSIONS: Path = (*PRIVATE, "versions")

_SETTLED = "kept"
_PIECE_BYTES = 230
"""With the longest ending, a name stays within 255 bytes."""
_ESCAPES = str.maketrans({character: f"%{ord(character):02X}" for character in "%/,+"})
_MARKER = re.compile(r"format-([0-9]{1,9})")
_NAME = re.compile(r"([0-7][0-9a-f]{15}),([a-z]+),([0-7]{1,4}),([^,]*),([^,]+),(kept|swap-[0-9a-f]+)")


class NewerFormat(Unavailable):
    """A later release of statefs has written to this root, in a way that this one cannot read."""

    code = "newer-format"


class Reason(enum.StrEnum):
    REPLACED = "replaced"
    DELETED = "deleted"
    MOVED = "moved"
    """Renamed to a name that is not kept, as editors do before they write anew."""
    CHANGED = "changed"
    """Copied before a write in place."""
    REPAIRED = "repaired"
    """The original of a file that was mended."""
    UNFINISHED = "unfinished"
    """What a killed writer had written. It was never the value."""


class Version(NamedTuple):
    time_ns: int
    """When it stopped being the value."""
    path: Path
    reason: Reason
    mode: int
    program: str | None
    size: int
    stored: Path
    settled: bool
    """False while it is being exchanged with the new value, or if that was cut short."""

    @property
    def id(self) -> str:
        return f"{self.time_ns:016x}"

    @property
    def was_removed(self) -> bool:
        return self.reason in (Reason.DELETED, Reason.MOVED)


def check_format(volume: Volume) -> None:
    try:
        names = volume.names(PRIVATE)
    except NotFound:
        return
    newest = max((int(found[1]) for name in names if (found := _MARKER.fullmatch(name))), default=FORMAT)
    if newest > FORMAT:
        raise NewerFormat(
            f"{volume.name}: its .statefs has format {newest}, newer than {FORMAT}; upgrade statefs"
        )


def stored_path(time_ns: int, path: Path, reason: Reason, mode: int, program: str | None) -> Path:
    """A text too long for one name is cut into directories, which belong to this version alone."""
    who = printable(program or "")[:64].translate(_ESCAPES)
    where = "+".join([segment.translate(_ESCAPES) for segment in path])
    text = f"{time_ns:016x},{reason},{mode:o},{who},{where}"
    pieces = []
    while len(os.fsencode(text)) > _PIECE_BYTES:
        length = _PIECE_BYTES
        while (excess := len(os.fsencode(text[:length])) - _PIECE_BYTES) > 0:
            length -= (excess + 3) // 4
        pieces.append(text[:length])
        text = text[length:]
    return (*VERSIONS, *pieces, f"{text},{_SETTLED}")


def swapping_path(stored: Path, old: Stat) -> Path:
    """The new value waits here before the exchange, so the name tells which file is the old one."""
    return (*stored[:-1], stored[-1].removesuffix(_SETTLED) + _swap_ending(old))


def _swap_ending(found: Stat) -> str:
    return f"swap-{lasting_id(found):x}"


def read_name(stored: Path, found: Stat) -> Version | None:
    fields = _NAME.fullmatch("".join(stored[len(VERSIONS) :]))
    if fields is None or not found.is_file:
        return None
    time, why, mode, who, where, ending = fields.groups()
    settled = ending == _SETTLED
    try:
        reason = Reason(why) if settled or ending == _swap_ending(found) else Reason.UNFINISHED
    except ValueError:
        return None
    path = tuple(map(unquote, where.split("+")) if "%" in where else where.split("+"))
    return Version(
        int(time, 16), path, reason, int(mode, 8), unquote(who) or None, found.size, stored, settled
    )
