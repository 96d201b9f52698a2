"""How a later read knows that what was read before still stands, without reading it again."""

import hashlib
from typing import NamedTuple

from storagev5.store.base import await_next_tick
from storagev5.volumes.protocol import OpenFile, Stat

_WINDOW_BYTES = 8192


class Mark(NamedTuple):
    """A log as it was just before it was read."""

    version: str
    file: str
    epoch: str | None
    size: int
    ends: str
    """A digest of the first and the last bytes."""

    def continues(self, earlier: "Mark", file: OpenFile) -> bool:
        """Whether the log is as it was at `earlier`, apart from appends."""
        if (self.file, self.epoch) != (earlier.file, earlier.epoch):
            return False
        if self.size <= earlier.size:
            return self == earlier
        return self.epoch is not None and _digest_ends(file, earlier.size) == earlier.ends


def take_mark(file: OpenFile, found: Stat) -> Mark:
    # A writer may put the mtime back, so only the ctime shows that a write would change the version.
    await_next_tick(found._replace(mtime_ns=found.ctime_ns))
    return Mark(found.version, f"{found.id:x}", file.epoch(), found.size, _digest_ends(file, found.size))


def _digest_ends(file: OpenFile, size: int) -> str:
    window = min(size, _WINDOW_BYTES)
    return hashlib.sha256(file.read(0, window) + file.read(size - window, window)).hexdigest()[:32]
