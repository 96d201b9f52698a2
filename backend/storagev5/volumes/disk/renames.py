"""Renames between directory descriptors, including the one that keeps what it replaces."""

import contextlib
import errno
import os
import stat

from storagev5.volumes.disk.syscalls import RENAME_EXCHANGE, RENAME_NOREPLACE, renameat2
from storagev5.volumes.protocol import Rename

Name = tuple[int, str]


def move(source: Name, target: Name, how: Rename) -> None:
    if how is Rename.NO_REPLACE:
        try:
            return renameat2(*source, *target, RENAME_NOREPLACE)
        except OSError as error:
            # NFS and 9p lack the flag. The volume's lock still excludes every statefs writer.
            if error.errno != errno.EINVAL:
                raise
        if os.access(target[1], os.F_OK, dir_fd=target[0], follow_symlinks=False):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    os.rename(source[1], target[1], src_dir_fd=source[0], dst_dir_fd=target[0])


def move_keeping(source: Name, target: Name, kept: Name) -> None:
    """The new file goes to `kept` first, so that one exchange both publishes it and keeps the old one."""
    move(source, kept, Rename.NO_REPLACE)
    try:
        try:
            # In this order a watcher's last event for the target is its arrival.
            renameat2(*target, *kept, RENAME_EXCHANGE)
        except FileNotFoundError:
            move(kept, target, Rename.REPLACE)
        else:
            _keep_only_a_sole_file(target, kept)
    except OSError as error:
        move(kept, source, Rename.REPLACE)
        if error.errno == errno.EINVAL:
            raise OSError(errno.EXDEV, "its filesystem cannot exchange two names") from error
        raise


def _keep_only_a_sole_file(target: Name, kept: Name) -> None:
    """Anything else was swapped in after the caller's check, and fares as under a plain rename."""
    try:
        displaced = os.lstat(kept[1], dir_fd=kept[0])
    except OSError:
        return
    if stat.S_ISDIR(displaced.st_mode):
        renameat2(*kept, *target, RENAME_EXCHANGE)
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if displaced.st_nlink > 1 or not stat.S_ISREG(displaced.st_mode):
        with contextlib.suppress(OSError):
            os.unlink(kept[1], dir_fd=kept[0])
