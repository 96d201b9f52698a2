"""Keeps writers off a path while it is being renamed or removed.

The kernel does this only within one view. Without it, a file opened by the other view just after the
volume has changed would be taken along to the new name, or left behind.
"""

import contextlib
from collections.abc import Iterator

import trio

from storagev5.volumes.protocol import Path


def is_within(path: Path, top: Path) -> bool:
    return path[: len(top)] == top


class Moves:
    def __init__(self) -> None:
        self.under_way: dict[trio.Event, tuple[Path, ...]] = {}

    def _hindrance(self, paths: tuple[Path, ...]) -> trio.Event | None:
        for done, moving in self.under_way.items():
            if any(is_within(one, other) or is_within(other, one) for one in paths for other in moving):
                return done
        return None

    async def wait_for(self, *paths: Path) -> None:
        while (done := self._hindrance(paths)) is not None:
            await done.wait()

    @contextlib.contextmanager
    def moving(self, *paths: Path) -> Iterator[None]:
        """Enter straight after `wait_for`."""
        done = trio.Event()
        self.under_way[done] = paths
        try:
            yield
        finally:
            del self.under_way[done]
            done.set()
