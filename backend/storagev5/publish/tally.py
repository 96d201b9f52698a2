"""A running total of what undo holds, shared by all processes, so that none need list it to know.

The file is one line, "<bytes found by the last prune> <when the next is due>", and then one dot for
each block added since. It is only a hint: when it is missing or damaged, a prune writes it anew.
"""

from storagev5.errors import NotFound
from storagev5.publish.files import write_private
from storagev5.publish.retention import BLOCK
from storagev5.volumes.protocol import PRIVATE, Path, Volume

TALLY: Path = (*PRIVATE, "tally")


def add(volume: Volume, size: int, max_bytes: int, now_ns: int) -> bool:
    """Returns whether a prune is due."""
    try:
        with volume.open_in_place(TALLY, append=True) as file:
            file.append(b"." * (min(size, max_bytes) // BLOCK))
            line = file.read(0, 64).partition(b"\n")[0]
            added = (file.stat().size - len(line) - 1) * BLOCK
        found, due_ns = map(int, line.split())
    except (NotFound, ValueError):
        return True
    # Without the margin, a store that is all but full of deleted files would be listed on every write.
    return now_ns >= due_ns or added > max(max_bytes - found, max_bytes // 100)


def mark(volume: Volume) -> int:
    found = volume.stat(TALLY)
    return found.size if found else 0


def reset(volume: Volume, found: int, due_ns: int, since: int) -> None:
    """`since` is the `mark` from before the listing: what others added meanwhile stays counted."""
    meanwhile = b"." * (mark(volume) - since if since else 0)
    write_private(volume, TALLY, b"%d %d\n" % (found, due_ns) + meanwhile, durable=False)
