"""Requests come in bursts, and waking a sleeping process costs more than answering one."""

import os
import select
import time

import trio

from fusefs.kernel.processes import own_descriptor
from fusefs.kernel.waiting import working

_SPIN_SECONDS = 150e-6


class PollBeforeSleep(trio.abc.Instrument):
    def __init__(self, epoll_fd: int) -> None:
        watched = select.poll()
        watched.register(epoll_fd, select.POLLIN)
        self._poll = watched.poll

    def before_io_wait(self, timeout: float) -> None:
        # A worker thread needs the interpreter, and what it waits for takes longer than this.
        if timeout and not working:
            poll, clock = self._poll, time.perf_counter
            deadline = clock() + _SPIN_SECONDS
            while not poll(0) and clock() < deadline:
                pass


def poll_before_sleep() -> None:
    """With one processor, spinning would only keep the caller from running."""
    epoll_fd = own_descriptor("anon_inode:[eventpoll]")
    if epoll_fd is not None and len(os.sched_getaffinity(0)) > 1:
        trio.lowlevel.add_instrument(PollBeforeSleep(epoll_fd))
