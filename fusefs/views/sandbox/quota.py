"""Bounds what a sandbox can hold on the host's disk."""

import threading
from collections.abc import Callable, Iterable

from storagev5.errors import QuotaExceeded
from storagev5.volumes.protocol import Path, Volume, walk

NAME_BYTES = 4096
"""What a file or directory costs besides its bytes, so that empty ones are bounded too."""
RESERVE_BYTES = 256 << 20
"""Of the host's disk, this much stays free; of a small one, a twentieth."""
_DISK_CHECK_BYTES = 1 << 20


class Quota:
    """Adds up what is written, and counts what is really stored only when that sum passes the limit."""

    def __init__(
        self, volume: Volume, limit: int, holdings: Callable[[], Iterable[Path]], elsewhere: Callable[[], int]
    ) -> None:
        """`elsewhere` gives the bytes that lie under none of the holdings."""
        self._volume = volume
        self._limit = limit
        self._holdings = holdings
        self._elsewhere = elsewhere
        self._counting = threading.Lock()
        self._used: int | None = None
        self._unchecked = _DISK_CHECK_BYTES

    def charge(self, size: int) -> None:
        with self._counting:
            if self._used is None or self._used + size > self._limit:
                self._used = self._count()
            if self._used + size > self._limit:
                raise QuotaExceeded(
                    f"the sandbox has used its {self._limit} bytes; remove files or raise --quota"
                )
            self._unchecked += size
            if self._unchecked >= _DISK_CHECK_BYTES:
                self._check_disk(size)
                self._unchecked = 0
            self._used += size

    def _check_disk(self, size: int) -> None:
        usage = self._volume.usage()
        if usage.free_bytes - size < min(RESERVE_BYTES, usage.total_bytes // 20):
            raise QuotaExceeded("the host's disk is nearly full, and the rest is the host's; free some space")

    def _count(self) -> int:
        used = self._elsewhere()
        for path in self._holdings():
            if found := self._volume.stat(path):
                below = [entry for _, entry in walk(self._volume, path)] if found.is_directory else []
                used += sum(NAME_BYTES + entry.size * entry.is_file for entry in (found, *below))
        return used
