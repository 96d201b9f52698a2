"""Keeps what may wait off the event loop, without paying for a thread when it does not."""

from collections.abc import Callable
from typing import TypeVar

import trio

from storagev5.volumes.waiting import WouldWait

_T = TypeVar("_T")


async def attempt(call: Callable[[], _T]) -> _T:
    try:
        return call()
    except WouldWait:
        return await trio.to_thread.run_sync(call)


class Turns:
    """A lock that costs no trip through the scheduler while it is free."""

    __slots__ = ("_lock",)

    def __init__(self) -> None:
        self._lock = trio.Lock()

    async def __aenter__(self) -> None:
        try:
            self._lock.acquire_nowait()
        except trio.WouldBlock:
            await self._lock.acquire()

    async def __aexit__(self, *exc_info: object) -> None:
        self._lock.release()
