"""Ends a mount."""

import contextlib
import errno
import os
import select
import subprocess
import time

from fusefs.kernel.reports import daemon_status
from storagev5.errors import NotFound, Unavailable
from storagev5.volumes.mount_table import mounted_at

# The event helper is inside the mount for a moment after each change.
_BUSY_SECONDS = 1
_EXIT_SECONDS = 3


def is_dead(mountpoint: str) -> bool:
    try:
        os.statvfs(mountpoint)
    except OSError as error:
        return error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
    return False


def unmount(mountpoint: str, *, lazy: bool = False) -> None:
    """Waits a little for the daemon to end, unless `lazy` leaves the mount to its last users."""
    mountpoint = os.path.realpath(mountpoint)
    mounted = mounted_at(mountpoint)
    if mounted is None or not mounted.is_statefs:
        raise NotFound(f"{mountpoint}: is no statefs mount; `statefs status` lists them")
    lazy = lazy or is_dead(mountpoint)
    with contextlib.ExitStack() as stack:
        daemon = None
        if not lazy and (status := daemon_status(mountpoint)):
            with contextlib.suppress(OSError):
                daemon = os.pidfd_open(status["pid"])
                stack.callback(os.close, daemon)
        _detach(mountpoint, lazy)
        # Where the mount is also bound elsewhere, as in a container, its daemon lives on.
        if daemon is not None:
            select.select([daemon], [], [], _EXIT_SECONDS)


def _detach(mountpoint: str, lazy: bool) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    command = ["fusermount3", "-u", *(["-z"] if lazy else []), "--", mountpoint]
    while (result := subprocess.run(command, capture_output=True, check=False)).returncode:
        if mounted_at(mountpoint) is None:
            return
        if time.monotonic() > deadline:
            reason = " ".join(os.fsdecode(result.stderr).split())
            raise Unavailable(f"{reason}; close what is using it (`fuser -m {mountpoint}`), or pass --lazy")
        time.sleep(0.02)
