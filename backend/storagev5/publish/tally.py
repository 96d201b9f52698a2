"""A running total of what undo holds, shared by all processes, so that none need list it to know.

The file is one line, "<bytes found by the last prune> <when the next is due>", and then one dot for
each block added since. It is only a hint: when it is missing or damaged, a prune writes it anew.
"""

import enum

from storagev5.errors import StoreError
from storagev5.publish.files import write_private
from storagev5.publish.retention import BLOCK
from storagev5.volumes.protocol import PRIVATE, OpenFile, Path, Volume

TALLY: Path = (*PRIVATE, "tally")
_LINE = b"%d %d\n"
_LEAST_SLACK = 16 << 20


class Need(enum.Enum):
    """For a prune."""

    NONE = enum.auto()
    DUE = enum.auto()
    URGENT = enum.auto()
    """So far past the size bound that writers must not go on without one."""


def begin(volume: Volume, due_ns: int) -> None:
    """For a root that has no versions yet, and so needs no prune to count them."""
    with volume.open_in_place(TALLY, create=0o600, exclusive=True, append=True) as file:
        file.append(_LINE % (0, due_ns))


def _read(file: OpenFile) -> tuple[bytes, int]:
    """The line, if there is one, and the number of dots."""
    line, newline, _ = file.read(0, 64).rpartition(b"\n")
    return line, file.stat().size - len(line + newline)


def add(volume: Volume, size: int, max_bytes: int, now_ns: int) -> Need:
    ceiling = max_bytes + max(max_bytes // 4, _LEAST_SLACK)
    # Also without a line the dots count, since writers may go on while a prune makes one.
    with volume.open_in_place(TALLY, create=0o600, append=True) as file:
        file.append(b"." * (min(size, ceiling) // BLOCK))
        line, dots = _read(file)
    try:
        found, due_ns = map(int, line.split())
    except ValueError:
        found = due_ns = 0
    added = dots * BLOCK
    if found + added + BLOCK > ceiling:
        return Need.URGENT
    # Without the margin, a store that is all but full of deleted files would be listed on every write.
    return Need.DUE if now_ns >= due_ns or added > max(max_bytes - found, max_bytes // 100) else Need.NONE


def mark(volume: Volume) -> int:
    try:
        with volume.open(TALLY) as file:
            return _read(file)[1]
    except StoreError:
        return 0


def reset(volume: Volume, found: int, due_ns: int, since: int) -> None:
    """`since` is the `mark` from before the listing: what others added meanwhile stays counted."""
    dots = mark(volume)
    # With fewer than before, another prune has reset it, and all of them are new.
    meanwhile = dots - since if dots >= since else dots
    write_private(volume, TALLY, _LINE % (found, due_ns) + b"." * meanwhile, durable=False)
