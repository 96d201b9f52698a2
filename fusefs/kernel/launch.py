"""Starts a mount's daemon, in this process or behind it."""

import dataclasses
import functools
import io
import logging
import logging.handlers
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from fusefs.kernel.checks import prepare
from fusefs.kernel.options import MountOptions
from fusefs.kernel.reports import log_path
from storagev5.errors import StoreError, Unavailable
from storagev5.volumes.roots import lend_url

_LOG_BYTES = 1 << 20
_READY = b"\0"


def _log_to(handler: logging.Handler) -> None:
    logging.basicConfig(handlers=[handler], format="%(asctime)s %(levelname)s %(message)s", force=True)
    logging.getLogger("statefs").setLevel(logging.INFO)


def _run(options: MountOptions, ready: Callable[[], None]) -> None:
    try:
        from fusefs.kernel import daemon
    except ImportError as error:
        raise Unavailable(f"{error}; install libfuse with `sudo apt-get install fuse3`") from error
    # A working directory would keep its filesystem busy, and may be the one about to be covered.
    os.chdir("/")
    if not options.confined:
        options = dataclasses.replace(options, root=lend_url(options.root))
    daemon.run(options, ready)


def serve(options: MountOptions) -> None:
    """In the foreground, logging to standard error."""
    options = prepare(options)
    _log_to(logging.StreamHandler())
    _run(options, lambda: logging.getLogger("statefs").info("mounted at %s", options.mountpoint))


def mount_in_background(options: MountOptions, at_exit: Callable[[], None] = lambda: None) -> int:
    """Returns the daemon's pid once the mount answers."""
    options = prepare(options)
    reading, writing = os.pipe()
    sys.stdout.flush()
    pid = os.fork()
    if not pid:
        os.close(reading)
        _be_daemon(options, writing, at_exit)
    os.close(writing)
    with open(reading, "rb") as report:
        outcome = report.read()
    if outcome != _READY:
        os.waitpid(pid, 0)
        raise Unavailable(os.fsdecode(outcome) or f"the daemon ended; see {log_path(options.mountpoint)}")
    os.statvfs(options.mountpoint)
    return pid


def _be_daemon(options: MountOptions, report: int, at_exit: Callable[[], None]) -> NoReturn:
    def ready() -> None:
        nonlocal report
        os.write(report, _READY)
        os.close(report)
        report = -1

    status = 1
    try:
        os.setsid()
        detach_descriptors(report)
        _open_log(options.mountpoint)
        _run(options, ready)
        status = 0
    except BaseException as error:
        if report < 0 or not isinstance(error, StoreError):
            logging.getLogger("statefs").exception("the daemon failed")
        if report >= 0:
            os.write(report, os.fsencode(str(error)))
    finally:
        try:
            at_exit()
        finally:
            os._exit(status)


def detach_descriptors(kept: int) -> None:
    """Whoever reads a pipe that the daemon had inherited would wait until the unmount."""
    null = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1, 2):
        os.dup2(null, fd)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > 2 and fd != kept and os.path.exists(f"/proc/self/fd/{fd}") and os.get_inheritable(fd):
            os.close(fd)
    if null > 2:
        os.close(null)


class _PrivateLog(logging.handlers.RotatingFileHandler):
    """It names the user's files, and the daemon has no umask."""

    def _open(self) -> io.TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", opener=functools.partial(os.open, mode=0o600))


def _open_log(mountpoint: str) -> None:
    path = log_path(mountpoint)
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        _log_to(_PrivateLog(path, maxBytes=_LOG_BYTES, backupCount=1))
    except OSError:
        # A home that cannot be written is no reason not to mount: `status` still has the refusals.
        _log_to(logging.NullHandler())
