"""Lets an event loop try a call on its own thread, and learn in time that it would have to wait."""

import threading
import time

from storagev5.volumes.protocol import OpenFile, Path, StreamBusy, show

_WRITER_SECONDS = 0.5


class WouldWait(Exception):
    """Nothing has changed yet. Repeat the call on a thread that may wait."""


class _Thread(threading.local):
    may_wait = True


_thread = _Thread()


def forbid_waiting(forbidden: bool = True) -> None:
    _thread.may_wait = not forbidden


def about_to_wait() -> None:
    """Call before a sync, a long copy or a lock wait, and before any side effect."""
    if not _thread.may_wait:
        raise WouldWait


def await_writers(file: OpenFile, path: Path) -> None:
    """Return at a moment when no bypassing writer has the file open. One that only appends soon closes it."""
    deadline = time.monotonic() + _WRITER_SECONDS
    while file.has_bypassing_writer():
        if time.monotonic() > deadline:
            raise StreamBusy(
                f"{show(path)}: another program may have it open to write; try again after it ends"
            )
        about_to_wait()
        time.sleep(0.0002)
