"""Keeps what may wait off the event loop, without paying for a thread when it does not."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import trio
from trio.lowlevel import Abort

from storagev5.volumes.waiting import WouldWait

_T = TypeVar("_T")

working: set[object] = set()
"""The calls that are now on worker threads."""


class _Requests:
    """Between two steps of the scheduler, the difference is the number of handlers that wait."""

    __slots__ = ("begun", "ended", "standby")

    def __init__(self) -> None:
        self.begun = self.ended = 0
        self.standby = trio.lowlevel.ParkingLot()
        """The task that starts another request loop if one is needed."""


requests = _Requests()


async def give_way() -> None:
    """Lets requests be served in the middle of long work, which may be that of the only request loop."""
    requests.standby.unpark()
    await trio.lowlevel.checkpoint()


async def in_thread(
    call: Callable[..., _T], *args: object, give_up: Callable[[], bool] = lambda: False
) -> _T:
    """A lighter `trio.to_thread.run_sync`. Cancelling ends the wait only if `give_up` agrees."""
    task, token, ticket = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token(), object()

    def resume(outcome: Any) -> None:
        if ticket in working:
            working.remove(ticket)
            trio.lowlevel.reschedule(task, outcome)

    def deliver(outcome: Any) -> None:
        if ticket in working:
            token.run_sync_soon(resume, outcome)

    def abort(_: object) -> Abort:
        if not give_up():
            return Abort.FAILED
        working.remove(ticket)
        return Abort.SUCCEEDED

    working.add(ticket)
    trio.lowlevel.start_thread_soon(functools.partial(call, *args), deliver)
    result: _T = await trio.lowlevel.wait_task_rescheduled(abort)
    return result


async def attempt(call: Callable[[], _T]) -> _T:
    try:
        return call()
    except WouldWait:
        return await in_thread(call)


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
