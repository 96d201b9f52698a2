"""Why a mount cannot be made, in one line that names the remedy."""

import dataclasses
import errno
import os
import shutil

from fusefs.kernel.options import MountOptions
from fusefs.kernel.unmount import is_dead, unmount
from storagev5.errors import InvalidArgument, Unavailable
from storagev5.volumes.disk.links import is_under
from storagev5.volumes.mount_table import mounted_at
from storagev5.volumes.roots import is_url

_DEVICE = "/dev/fuse"


def clear_dead_mount(mountpoint: str) -> None:
    mountpoint = os.path.realpath(mountpoint)
    while (mounted := mounted_at(mountpoint)) and mounted.is_statefs and is_dead(mountpoint):
        unmount(mountpoint, lazy=True)


def prepare(options: MountOptions) -> MountOptions:
    """Check everything that can be checked beforehand, and make the mountpoint if it is missing."""
    if not options.mountpoint:
        raise InvalidArgument("the mountpoint is an empty string; name an empty directory")
    if "://" in options.mountpoint:
        # As a directory's name it would reach the mount table, with its password.
        raise InvalidArgument("the mountpoint is a URL; name a directory, and give the URL to --root")
    options = dataclasses.replace(options, mountpoint=os.path.realpath(options.mountpoint))
    mountpoint = options.mountpoint
    _check_fuse()
    clear_dead_mount(mountpoint)
    mounted = mounted_at(mountpoint)
    if mounted and (mounted.is_statefs or not options.covers_root):
        remedy = f"run `statefs unmount {mountpoint}`" if mounted.is_statefs else "unmount it"
        raise Unavailable(f"{mountpoint}: is already a mountpoint; {remedy} or choose another directory")
    _check_nesting(options)
    if not options.covers_root:
        _make_empty_directory(mountpoint)
    return options


def _make_empty_directory(mountpoint: str) -> None:
    try:
        if not os.path.lexists(mountpoint):
            os.makedirs(mountpoint, 0o700)
        names = os.listdir(mountpoint)
    except OSError as error:
        raise Unavailable(
            f"{mountpoint}: {error.strerror}; choose an empty directory that you own"
        ) from error
    if names:
        raise Unavailable(f"{mountpoint}: is not empty; choose an empty directory")


def _check_fuse() -> None:
    if not os.path.exists(_DEVICE):
        raise Unavailable(
            f"{_DEVICE} is missing; run `sudo modprobe fuse`, or give a container `--device {_DEVICE}`"
        )
    if not os.access(_DEVICE, os.R_OK | os.W_OK):
        raise Unavailable(
            f"{_DEVICE}: permission denied; have it made usable with `sudo chmod 666 {_DEVICE}`"
        )
    if shutil.which("fusermount3") is None:
        raise Unavailable("fusermount3 is missing; install it with `sudo apt-get install fuse3`")


def _check_nesting(options: MountOptions) -> None:
    mountpoint, root = options.mountpoint, options.root.location
    if is_url(root):
        return
    if not os.path.isdir(root):
        raise Unavailable(f"{root}: no such directory; name the state directory with --root, or try --demo")
    if not os.access(root, os.R_OK | os.X_OK):
        raise Unavailable(f"{root}: permission denied; mount it as its owner, or name another with --root")
    if options.covers_root:
        if options.view_name != "legacy":
            raise Unavailable(f"{mountpoint}: is the root; only `--view legacy` can be mounted over it")
    elif is_under(mountpoint, root) or is_under(root, mountpoint):
        raise Unavailable(
            f"{mountpoint}: the mountpoint and the root {root} lie one in the other; keep them apart"
        )
    for directory in options.root.follow_links:
        if not options.covers_root and is_under(os.path.realpath(directory), mountpoint):
            raise Unavailable(
                f"--follow-links {directory}: leads back into the mount; name a directory outside it"
            )
        if not os.path.isdir(directory):
            raise Unavailable(
                f"--follow-links {directory}: no such directory; name the one that links lead into"
            )


def mount_failure(mountpoint: str, complaint: str) -> Unavailable:
    reason = " ".join(complaint.split()) or "the mount failed"
    if "user_allow_other" in reason:
        remedy = "add the line `user_allow_other` to /etc/fuse.conf"
    elif os.path.exists("/etc/apparmor.d/fusermount3") and os.strerror(errno.EACCES) in reason:
        remedy = "AppArmor limits where fusermount3 may mount, so choose a directory under your home"
    else:
        remedy = "use a directory that you own; in a container, add `--cap-add SYS_ADMIN --device /dev/fuse`"
    return Unavailable(f"{mountpoint}: {reason}; {remedy}")
