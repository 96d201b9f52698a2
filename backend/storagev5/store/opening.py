"""The store, and which root it opens."""

import os
import threading
from collections.abc import Iterable

from storagev5.store.scopes import Scopes
from storagev5.store.streams import Streams
from storagev5.store.subscriptions import Subscriptions
from storagev5.volumes.roots import Root, find_root, is_url, open_volume


class Store(Streams, Scopes, Subscriptions):
    """Values and streams by key, on one volume. Thread-safe. Nothing is a transaction across keys."""


class _Pin:
    """The default root, decided once, so that no process writes half of its state elsewhere."""

    def __init__(self) -> None:
        self._deciding = threading.Lock()
        self._root: Root | None = None

    def decide(self, answer: Root) -> Root:
        with self._deciding:
            pinned = self._root = self._root or answer
        if (answer.location, answer.config_home) == (pinned.location, pinned.config_home):
            return answer
        import logging

        logging.getLogger("storagev5").warning(
            "conflict: the default root is now %s, but this process keeps %s", _shown(answer), _shown(pinned)
        )
        return pinned


def _shown(root: Root) -> str:
    return "a database" if is_url(root.location) else repr(root.location)  # A URL may hold a password.


_pin = _Pin()


def open_store(
    root: str | os.PathLike[str] | None = None,
    *,
    follow_links: Iterable[str | os.PathLike[str]] | None = (),
    program: str | None = None,
) -> Store:
    """Open a directory, a statefs mount or a PostgreSQL URL.

    The default is $STATEFS_ROOT, else $CLAUDE_CONFIG_DIR, else ~/.claude, as this process first saw it.
    Symlinks are followed only to targets under one of `follow_links`.
    """
    # One string would be taken letter by letter, and its "/" would allow every link.
    several = [follow_links] if isinstance(follow_links, str | os.PathLike) else follow_links or ()
    followed = [os.path.abspath(os.path.expanduser(directory)) for directory in several]
    found = _pin.decide(find_root()) if root is None else find_root(root)
    volume = open_volume(found._replace(follow_links=(*found.follow_links, *followed)))
    try:
        return Store(volume, program=program)
    except BaseException:
        volume.close()
        raise
