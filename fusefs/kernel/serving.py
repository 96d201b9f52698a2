"""Runs pyfuse3's request loop, with as little of trio's scheduler between two requests as it allows."""

import os
import time
from collections.abc import Callable

import pyfuse3
import trio

from fusefs.kernel.processes import are_processors_crowded, own_descriptors
from fusefs.kernel.waiting import requests, working

_SPIN_SECONDS = 200e-6
_WAKING_SECONDS = 15e-6
# Earned by a request that had to wake the daemon, so that a spin is tried again now and then.
_RETRY_SECONDS = 2e-6
_MOST_EARNED_SECONDS = 10 * _SPIN_SECONDS
# Requests that wait for a sync or a lock each take a loop and a thread; the rest must still be served.
_MOST_LOOPS = 512
_ENDING_SECONDS = 0.005
_FUSE_DEVICE = os.makedev(10, 229)


def _is_fuse_device(fd: int) -> bool:
    try:
        return os.fstat(fd).st_rdev == _FUSE_DEVICE
    except OSError:
        return False


class Loops:
    """Left to itself pyfuse3 keeps two tasks or more, and handing its lock round costs a fifth of a request.

    So one loop serves alone, and another starts only when a request arrives while all are waiting in
    handlers. A loop ends when it finds another one idle.
    """

    def __init__(self) -> None:
        self._running = 0

    def _are_all_waiting(self) -> bool:
        return requests.begun - requests.ended >= self._running and self._running < _MOST_LOOPS

    def wake_standby(self) -> bool:
        return self._are_all_waiting() and bool(requests.standby.unpark())

    async def run(self) -> None:
        """Until the mount ends."""
        # trio lets only one task wait on a descriptor.
        arrivals = os.dup(max(filter(_is_fuse_device, own_descriptors())))

        async def serve() -> None:
            begun = requests.begun
            # With no positive bound, pyfuse3 starts no task of its own however its count drifts.
            await pyfuse3.main(min_tasks=0, max_tasks=-_MOST_LOOPS)
            if requests.begun == begun:
                # The mount is ending, and until its last handler has, each new loop would return at once.
                await trio.sleep(_ENDING_SECONDS)
            self._running -= 1
            if not self._running:
                loops.cancel_scope.cancel()

        try:
            async with trio.open_nursery() as loops:
                while True:
                    if self._are_all_waiting():
                        self._running += 1
                        loops.start_soon(serve)
                    await requests.standby.park()
                    await trio.lowlevel.wait_readable(arrivals)
        finally:
            os.close(arrivals)


class Pace(trio.abc.Clock):
    """Trio asks its clock how long to sleep whenever it has nothing to run.

    Requests come in bursts, and waking a sleeping process costs more than answering one. So for a moment
    after each, the answer is not to sleep. That stops while it costs others more than it gains: a spin
    that catches a request earns time, and one that does not spends it, unless a processor was to spare.
    """

    def __init__(self, wake_standby: Callable[[], bool]) -> None:
        self._wake_standby = wake_standby
        self._seen = 0
        self._spin_until = 0.0
        self._earned = _MOST_EARNED_SECONDS

    current_time = staticmethod(time.monotonic)

    def start_clock(self) -> None:
        pass

    def deadline_to_sleep_time(self, deadline: float) -> float:
        ended, now = requests.ended, time.monotonic()
        if ended != requests.begun and self._wake_standby():
            return 0
        if working:
            # A worker thread needs the interpreter, and what it waits for takes longer than a spin.
            self._spin_until = 0
        elif ended != self._seen:
            self._seen = ended
            if self._earned < _MOST_EARNED_SECONDS:
                self._earned += _WAKING_SECONDS if self._spin_until else _RETRY_SECONDS
            self._spin_until = now + _SPIN_SECONDS if self._earned > 0 else 0
        elif 0 < self._spin_until < now:
            self._earned -= _SPIN_SECONDS if are_processors_crowded() else 0
            self._spin_until = 0
        return 0 if self._spin_until else deadline - now
