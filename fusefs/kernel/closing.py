"""Tells a writer's last `close` from the others: the kernel sends `flush` for every duplicate."""

import os
import time
from collections.abc import Collection

import trio

from fusefs.kernel import processes
from fusefs.kernel.processes import Close, Process

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PATIENCE_SECONDS = 2


def now_in_ticks() -> int:
    """On the clock of process start times."""
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * _TICKS_PER_SECOND) - 1


async def classify_close(opener: Process | int | None, inodes: Collection[int], opened_at: int) -> Close:
    """`opener` may be a thread that was not identified at the time."""

    def classify() -> Close:
        process = processes.identify(opener) if isinstance(opener, int) else opener
        return Close.UNKNOWN if process is None else processes.classify_close(process, inodes, opened_at)

    if opener:
        with trio.move_on_after(_PATIENCE_SECONDS):
            return await trio.to_thread.run_sync(classify, abandon_on_cancel=True)
    return Close.UNKNOWN
