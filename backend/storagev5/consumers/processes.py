"""Whether the process that left a marker still runs."""

import contextlib
import functools
import os
import re
import time

from storagev5.volumes.protocol import Stat, Volume
from storagev5.volumes.roots import is_url

_STATE, _START_TIME = 0, 19
_INNER_PIDS = re.compile(rb"^NSpid:\s+[0-9]+\t(.+)", re.MULTILINE)
_OTHER_HOST_SECONDS = 30 * 86400


def start_time(pid: int) -> str | None:
    """What the client records as `procStart`: clock ticks since boot. None if it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:
            fields = status.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[_STATE] == b"Z" else fields[_START_TIME].decode()


class Processes:
    """Make one after the markers were written: it looks for processes in containers only once."""

    def __init__(self, volume: Volume) -> None:
        self._is_shared = is_url(volume.name)

    def may_be_running(self, marker: Stat, pid: int, started: object = None) -> bool:
        # Nothing here can tell whether a process of another host has ended.
        if self._is_shared and time.time() - marker.mtime_ns / 1e9 < _OTHER_HOST_SECONDS:
            return True
        return _is_running(pid, started) or any(
            _is_running(outer, started) for inner, outer in self._contained if inner == pid
        )

    @functools.cached_property
    def _contained(self) -> list[tuple[int, int]]:
        """Each pid that a process has in a container, with the one that it has here."""
        pids: list[tuple[int, int]] = []
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError), open(f"/proc/{name}/status", "rb") as status:
                if found := _INNER_PIDS.search(status.read()):
                    pids += [(int(inner), int(name)) for inner in found[1].split()]
        return pids


def _is_running(pid: int, started: object = None) -> bool:
    """A pid is given out again, so `started` must match too, where the marker has it."""
    try:
        found = start_time(pid)
    except PermissionError:
        return True
    return found is not None and (started is None or str(started) == found)
