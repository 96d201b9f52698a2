"""Keeps the daemon's memory flat, and gives it back once the kernel has forgotten most of its inodes."""

import ctypes
import gc
from typing import Any

import trio

from fusefs.kernel.nodes import Nodes
from fusefs.kernel.waiting import requests

_WORTH_IT = 2000
_QUIET_SECONDS = 0.2
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def _call_glibc(name: str, *arguments: int) -> None:
    """Only glibc has these, and only glibc needs them."""
    if function := getattr(ctypes.CDLL(None), name, None):
        function(*arguments)


def keep_the_heap_flat() -> None:
    # Threads that take turns with the interpreter gain nothing from heaps of their own.
    _call_glibc("mallopt", _M_ARENA_MAX, 1)
    # Each request loop has a 1 MiB buffer. On the heap, their coming and going fragments it without end.
    _call_glibc("mallopt", _M_MMAP_THRESHOLD, 1 << 20)
    _call_glibc("mallopt", _M_TRIM_THRESHOLD, 4 << 20)


def _shrink(table: dict[Any, Any]) -> None:
    """A dict keeps the size that it once had."""
    kept = dict(table.items())
    table.clear()
    table.update(kept)


class Memory:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._peak = self._requests = 0
        self._wanted = trio.Event()

    def tidy(self) -> None:
        """Large writes leave holes in the heap, and errors leave cycles that rare collections would keep."""
        if self._requests != requests.ended:
            self._requests = requests.ended
            gc.collect(1)
            _call_glibc("malloc_trim", 0)

    def forgetting(self) -> None:
        self._peak = max(self._peak, len(self._nodes.by_ino))
        if self._peak > _WORTH_IT:
            self._wanted.set()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            await trio.sleep(_QUIET_SECONDS)
            self._wanted = trio.Event()
            if len(self._nodes.by_ino) < self._peak // 2:
                self._peak = 0
                _shrink(self._nodes.by_ino)
                _shrink(self._nodes.by_path)
                gc.collect()
                _call_glibc("malloc_trim", 0)
