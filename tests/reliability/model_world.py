"""The real side of the state machine: a mount, its volume, and how far each view may lag behind."""

import functools
import os
import shutil
import stat
import time

from storagev5 import open_store
from storagev5.volumes.roots import is_url
from tests.reliability.model_holders import Holder
from tests.reliability.model_reference import is_under
from tests.support.mounts import eventually, staging_files

VIEWS = ("namespaces", "legacy")
TREE, PROJECT = ("skills",), ("projects", "-p")
_HOLDERS = 4
_PATIENCE_SECONDS = 10


def becomes(observe, expected, seconds=_PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while (observed := observe()) != expected:
        assert time.monotonic() < deadline, f"{observed} should be {expected}"
        time.sleep(0.003)


def key_of(path):
    """Its path among the namespaces."""
    if is_under(path, TREE):
        return "/".join(("userConfigDir", *path))
    if is_under(path, PROJECT):
        return "/".join(("transcript", *path[1:]))
    return "settings/" + path[0].replace("settings", "user")


class World:
    def __init__(self, mount, location):
        self.mount, self.location = mount, location
        self.on_disk = not is_url(location)
        self.store = open_store(location)
        self.volume = self.store.volume
        self.holders = [Holder() for _ in range(_HOLDERS)]
        self.operations = self.restarts = 0
        self._seen = {view: set() for view in VIEWS}
        """Paths on which a view is known to have caught up. A listing ends in an empty name."""
        self._named = {view: set() for view in VIEWS}
        """The same, for whether the name is a file, a directory or missing."""
        for path in (TREE, PROJECT):
            os.makedirs(self.path("legacy", path))

    def close(self):
        for holder in self.holders:
            holder.kill()
        self.store.close()

    def path(self, route, path):
        if route == "disk":
            return os.path.join(self.location, *path)
        return os.path.join(self.mount, *([key_of(path)] if route == "namespaces" else [".claude", *path]))

    def stored(self, directory=()):
        """Every path on the volume: None for a directory, the bytes and mode of a file."""
        contents = {}
        for name, found in self.volume.scan(directory).items():
            path = (*directory, name)
            if found.is_file:
                contents[path] = self.volume.read(path, 1 << 20)[0], found.permissions
            elif name != ".statefs":
                contents |= {path: None} | self.stored(path)
        return contents

    def changed(self, route, path, *, renamed):
        """Any other route than the one that made a change may now lag."""
        for view in set(VIEWS) - {route}:
            for known in [self._seen[view], self._named[view]][: 1 + renamed]:
                known.difference_update([it for it in known if is_under(it, path)], [(*path[:-1], "")])

    def catch_up(self, route, path, *, names_only=False):
        """Wait until `stat` agrees with the volume, wherever on the path the view may lag."""
        if route not in VIEWS:
            return
        top = len(PROJECT) if is_under(path, PROJECT) else 1
        for part in (path[:end] for end in range(top, len(path) + 1)):
            if part not in (self._named if names_only else self._seen)[route]:
                becomes(functools.partial(self._shown, route, part), self._true(part))
                self._seen[route].add(part)
                self._named[route].add(part)

    def check_stat(self, view, path):
        becomes(lambda: self._shown(view, path), self._true(path), 0)

    def check_listing(self, view, path, expected):
        seconds = 0 if (*path, "") in self._seen[view] else _PATIENCE_SECONDS
        becomes(lambda: sorted(os.listdir(self.path(view, path))), sorted(expected), seconds)
        self._seen[view].add((*path, ""))

    def _shown(self, view, path):
        try:
            found = os.stat(self.path(view, path))
        except (FileNotFoundError, NotADirectoryError):
            return None
        is_file = stat.S_ISREG(found.st_mode)
        return is_file and (found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns)

    def _true(self, path):
        found = self.volume.stat(path)
        return found and found.is_file and (found.mode, found.size, found.mtime_ns, found.ctime_ns)

    def restart(self, *, killed):
        self.restarts += 1
        (self.mount.kill if killed else self.mount.stop)()
        self.mount.start()
        for leftover in staging_files(self.location):
            assert killed, leftover
            leftover.unlink()

    def clear(self):
        self.changed(None, (), renamed=True)
        for path in self.stored():
            if path[:-1] in (TREE, PROJECT, ()) and path not in (TREE, PROJECT, PROJECT[:1]):
                self.catch_up("legacy", path)
                name = self.path("legacy", path)
                if os.path.isdir(name):
                    eventually(lambda name=name: shutil.rmtree(name, True) or not os.path.exists(name))
                else:
                    os.unlink(name)
        self.changed(None, (), renamed=True)
