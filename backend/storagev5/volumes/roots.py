"""Which store a `--root`, or its absence, means."""

import contextlib
import json
import os
from collections.abc import Iterable
from typing import NamedTuple

from storagev5.errors import InvalidArgument
from storagev5.volumes.disk.volume import DiskVolume
from storagev5.volumes.mount_table import is_statefs
from storagev5.volumes.protocol import Volume

ROOT_XATTR = "user.statefs.root"
"""A mount's directories answer this with the `Root` behind them, as JSON."""
_LENT_URL = "statefs-url"


class Root(NamedTuple):
    location: str
    config_home: str | None = None
    """Where `.claude.json` lies, if not in the root."""
    via: str | None = None
    """A descriptor of its mount's daemon: on the directory that the mount covers, or on the whole URL."""
    follow_links: tuple[str, ...] = ()


def is_url(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def default_location() -> str:
    return os.environ.get("STATEFS_ROOT") or os.environ.get("CLAUDE_CONFIG_DIR") or _home_root()


def _home_root() -> str:
    return os.path.expanduser("~/.claude")


def find_root(location: str | os.PathLike[str] | None = None, follow_links: Iterable[str] = ()) -> Root:
    location = default_location() if location is None else os.fspath(location)
    if not location:
        raise InvalidArgument("the root is an empty string; give --root a directory or a URL")
    if is_url(location):
        return Root(location)
    if "://" in location:
        # As a directory's name it would be repeated, with its password.
        raise InvalidArgument(
            "the root is no PostgreSQL URL; give a directory, or start it with postgresql://"
        )
    location = os.path.expanduser(location)
    followed = tuple(os.path.abspath(os.path.expanduser(directory)) for directory in follow_links)
    behind = _behind_mount(location)
    if behind is not None:
        return behind._replace(follow_links=(*behind.follow_links, *followed))
    real, named = os.path.realpath(location), os.environ.get("CLAUDE_CONFIG_DIR")
    in_home = real == os.path.realpath(_home_root()) and not (named and os.path.realpath(named) == real)
    return Root(real, os.path.expanduser("~") if in_home else None, None, followed)


def _behind_mount(location: str) -> Root | None:
    # Anyone can set an xattr on a plain directory, so only a mount's answer is believed.
    try:
        answer = os.getxattr(location, ROOT_XATTR)
    except OSError:
        return None
    if not is_statefs(location):
        return None
    root = Root(*json.loads(answer))
    return Root(_borrow_url(root)) if is_url(root.location) else root


def lend_url(root: Root) -> Root:
    """For the rest of this process's life, and only to those who may read its memory anyway."""
    if not is_url(root.location):
        return root
    fd = os.memfd_create(_LENT_URL)
    os.write(fd, os.fsencode(root.location))
    return root._replace(via=f"/proc/{os.getpid()}/fd/{fd}")


def _borrow_url(root: Root) -> str:
    """With its password, if the daemon can be reached. In another pid namespace `via` is a stranger's."""
    from storagev5.volumes.postgres.address import parse_address

    with contextlib.suppress(OSError, InvalidArgument):
        if root.via and os.readlink(root.via).startswith(f"/memfd:{_LENT_URL}"):
            with open(root.via, "rb") as lent:
                url = os.fsdecode(lent.read())
            if parse_address(url).shown == root.location:
                return url
    return root.location


def open_volume(root: Root, *, fence: str | None = None) -> Volume:
    if is_url(root.location):
        from storagev5.volumes.postgres import open_postgres

        return open_postgres(root.location)
    return DiskVolume(root.location, root.follow_links, root.config_home, via=root.via, fence=fence)
