"""Tells a writer's last `close` from the others: the kernel sends `flush` for every duplicate."""

import threading
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import trio

from fusefs.kernel import processes
from fusefs.kernel.processes import Close, Moment, Process
from fusefs.kernel.waiting import in_thread

_PATIENCE_SECONDS = 2
_T = TypeVar("_T")

Opener = Process | int | None
"""An int is a thread that was not identified when it opened the file."""


def _classify(opener: Opener, inodes: Collection[int], opened_at: Moment) -> Close:
    process = processes.identify(opener) if isinstance(opener, int) else opener
    return Close.UNKNOWN if process is None else processes.classify_close(process, inodes, opened_at)


async def act_on_close(
    openers: Sequence[Opener], inodes: Collection[int], opened_at: Moment, act: Callable[[list[Close]], _T]
) -> _T:
    """`act` gets a verdict for each opener, on the worker thread that found them."""
    first = threading.Lock()

    def classify_and_act() -> _T:
        verdicts = [_classify(opener, inodes, opened_at) for opener in openers]
        if not first.acquire(blocking=False):
            raise TimeoutError
        return act(verdicts)

    with trio.move_on_after(_PATIENCE_SECONDS):
        return await in_thread(classify_and_act, give_up=lambda: first.acquire(blocking=False))
    return await in_thread(act, [Close.UNKNOWN] * len(openers))


async def classify_close(opener: Opener, inodes: Collection[int], opened_at: Moment) -> Close:
    return await act_on_close([opener], inodes, opened_at, lambda verdicts: verdicts[0])
