"""Lets an event loop try a call on its own thread, and learn in time that it would have to wait."""

import threading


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
