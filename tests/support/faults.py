"""Fails the Nth system call, or kills the process at it.

`python -m tests.support.faults PLAN ARGUMENTS...` is `statefs ARGUMENTS...` under the plan in that file.
"""

import contextlib
import ctypes
import errno
import fcntl
import itertools
import mmap
import os
import signal
import sys
from typing import NamedTuple
from unittest import mock

from storagev5.volumes.disk import directories, handover, renames, volume

_ALLOCATING = {"create", "mkdir", "rename", "renameat2", "write", "pwrite", "ftruncate", "fsync", "setxattr"}
_CHANGING = _ALLOCATING | {"unlink", "rmdir", "chmod", "fchmod", "fchown", "utime"}
_READING = {"open", "listdir", "scandir", "stat", "lstat", "fstat", "read", "pread", "readlink", "getxattr"}
CALLS = _CHANGING | _READING | {"close", "flock"}
_CAN_FAIL_WITH = {
    errno.EIO: CALLS,
    errno.ENOSPC: _ALLOCATING,
    errno.EMFILE: {"create", "open", "listdir", "scandir"},
    0: _CHANGING,  # Between two changes, every kill leaves the same disk.
}


class Fault(NamedTuple):
    number: int
    """An errno, or 0 to kill."""
    lasting: bool = False
    """Every later call that can fail in this way fails too."""

    def __str__(self):
        return errno.errorcode.get(self.number, "kill") + ("-lasting" if self.lasting else "")


KILL = Fault(0)
FAILURES = [Fault(number, lasting) for number in _CAN_FAIL_WITH if number for lasting in (False, True)]


class _Shared(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("armed", "number", "lasting", "countdown")),
        ("struck", ctypes.c_char * 400),
    )


class Plan:
    """In shared memory, so that a test steers a child or a daemon."""

    def __init__(self, file):
        with open(file, "a+b") as backing:
            backing.truncate(ctypes.sizeof(_Shared))
            self._shared = _Shared.from_buffer(mmap.mmap(backing.fileno(), 0))
        self.command = [sys.executable, "-m", __spec__.name, str(file)]

    @contextlib.contextmanager
    def armed(self, fault, step):
        shared = self._shared
        shared.number, shared.lasting, shared.countdown, shared.struck = *fault, step, b""
        shared.armed = True
        try:
            yield
        finally:
            shared.armed = False

    @property
    def struck(self):
        """The first call that was hit, and its callers. Empty if the step was past the last call."""
        return self._shared.struck.decode()

    def at_each_step(self, check, stride=1):
        """Calls `check(step)`, which arms the plan, until a run is left alone. Returns how many were not."""
        for number in itertools.count():
            try:
                check(number * stride)
            except BaseException as error:
                error.add_note(f"at step {number * stride}: {self.struck}")
                raise
            if not self.struck:
                assert number, "no call was struck"
                return number

    def _strikes(self, name):
        shared = self._shared
        if not shared.armed or name not in _CAN_FAIL_WITH[shared.number]:
            return False
        shared.countdown -= 1
        if shared.countdown == -1:
            callers = (sys._getframe(depth).f_code.co_name for depth in range(3, 9))
            shared.struck = " < ".join([name, *callers]).encode()[:399]
        return shared.countdown == -1 or (shared.countdown < 0 and shared.lasting)

    def _wrap(self, name, real):
        def call(*args, **keywords):
            if not sys._getframe(1).f_globals["__name__"].startswith(("storagev5", "fusefs")):
                return real(*args, **keywords)
            if self._strikes("create" if name == "open" and args[1] & os.O_CREAT else name):
                if name == "close":
                    real(*args)  # Linux frees the descriptor whatever it reports.
                if not self._shared.number:
                    os.kill(os.getpid(), signal.SIGKILL)
                raise OSError(self._shared.number, os.strerror(self._shared.number))
            if name in ("write", "pwrite") and self._shared.armed and len(args[1]) > 12:
                # A short write, so that the next step is in the middle of the data.
                return real(args[0], args[1][: len(args[1]) * 2 // 3], *args[2:])
            # Only a power cut could tell a sync from none.
            return None if name == "fsync" else real(*args, **keywords)

        return call

    @contextlib.contextmanager
    def installed(self):
        with contextlib.ExitStack() as patches:
            for name, module in itertools.product(CALLS, (os, fcntl, renames, handover)):
                if callable(getattr(module, name, None)):
                    patches.enter_context(
                        mock.patch.object(module, name, self._wrap(name, getattr(module, name)))
                    )
            # A failure of this call only leads to the walk by steps, so that is where faults belong.
            for module in (directories, volume):
                patches.enter_context(mock.patch.object(module, "open_beneath", lambda *_: -1))
            yield self


if __name__ == "__main__":
    from fusefs.cli import main

    with Plan(sys.argv.pop(1)).installed():
        main()
