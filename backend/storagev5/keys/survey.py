"""Finds on a volume what a directory of the namespaces holds."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from storagev5.errors import NotFound, StoreError, SymlinkRefused
from storagev5.keys.anchors import Anchors
from storagev5.keys.folders import Folder
from storagev5.keys.shapes import CONFIG_HOME, PROJECT, Segments
from storagev5.keys.working import WORKING_HOME, decorations
from storagev5.volumes.protocol import Path, Stat


class Source(Protocol):
    def stat(self, path: Path) -> Stat | None: ...

    def scan(self, directory: Path) -> dict[str, Stat]: ...


class Leaf(NamedTuple):
    """A key, with whatever lies at its path but a directory."""

    path: Path
    stat: Stat


class Branch(NamedTuple):
    folder: Folder
    path: Path | None
    stat: Stat | None
    """Both are None if no directory on the volume stands for it."""


class Blocked(NamedTuple):
    """A symlink where a directory on the way should be."""

    path: Path
    stat: Stat


Found = Leaf | Branch | Blocked


class Survey:
    """One look at the volume. It remembers what it has read, so make a new one for each question."""

    def __init__(self, anchors: Anchors, source: Source) -> None:
        self._anchors = anchors
        self._source = source
        self._scans: dict[Path, dict[str, Stat]] = {}
        self._stats: dict[Path, Stat | None] = {}

    def path(self, segments: Segments) -> Path:
        if segments and segments[0] == PROJECT:
            self.stat(self._anchors.global_config)  # Tells the source what the answer depends on.
        return self._anchors.to_volume(segments)

    def stat(self, path: Path) -> Stat | None:
        if path and (scanned := self._scans.get(path[:-1])) is not None:
            return scanned.get(path[-1])
        if path not in self._stats:
            self._stats[path] = self._source.stat(path)
        return self._stats[path]

    def scan(self, directory: Path) -> dict[str, Stat]:
        if directory not in self._scans:
            try:
                found = self.stat(directory)
                self._scans[directory] = (
                    self._source.scan(directory) if not found or found.is_directory else {}
                )
            except (NotFound, SymlinkRefused):
                return {}
        return self._scans[directory]

    def probe(self, segments: Segments) -> Leaf | Blocked | None:
        """What lies at a disk path, be it a directory."""
        try:
            path = self.path(segments)
        except NotFound:
            return None
        for end in range(len(path), 0, -1):
            try:
                found = self.stat(path[:end])
            except SymlinkRefused:
                continue
            return found and (Leaf if end == len(path) else Blocked)(path[:end], found)
        return None

    def find(self, folder: Folder, name: str) -> Found | None:
        if key := folder.key(name):
            found = self.probe(key.disk)
            if found and not found.stat.is_directory:
                return found
        child = folder.child(name)
        return self.branch(child) if child else None

    def branch(self, folder: Folder) -> Branch | Blocked | None:
        if folder.is_implied:
            marker = self.stat(WORKING_HOME + folder.segments)
            if marker and marker.is_directory:
                return Branch(folder, WORKING_HOME + folder.segments, marker)
            return Branch(folder, None, None) if self.holds_anything(folder) else None
        found = self.probe(folder.backing) if folder.backing else None
        if found and found.stat.is_symlink:
            return Blocked(*found)
        if found and found.stat.is_directory:
            return Branch(folder, *found)
        return Branch(folder, None, None) if folder.is_fixed else None

    def contents(self, folder: Folder) -> dict[str, Found]:
        contents = {}
        for name in self.candidates(folder):
            try:
                if found := self.find(folder, name):
                    contents[name] = found
            except StoreError:
                continue  # One unreadable project must not hide the others; asking for it by name says why.
        return contents

    def candidates(self, folder: Folder) -> dict[str, None]:
        """Every name that the folder may hold now."""
        names: dict[str, None] = {}
        scanned = set()
        for cursor in folder.cursors:
            if not cursor.part.fields:
                names[cursor.part.text] = None
                continue
            home, below = cursor.divide()
            if (home, below[0].text, cursor.part.text) in scanned:
                continue
            scanned.add((home, below[0].text, cursor.part.text))
            for disk_name in self._names(home):
                if (name := cursor.mount_name(below[0], disk_name)) is not None:
                    names[name] = None
        if any(cursor.shape.folded for cursor in folder.branches):
            names |= dict.fromkeys(self.scan(WORKING_HOME + folder.segments))
        return names

    def _names(self, home: Segments) -> Iterator[str]:
        if home == (PROJECT,):
            self.stat(self._anchors.global_config)
            yield from self._anchors.projects.unambiguous().values()
        elif home != (CONFIG_HOME,):
            yield from self.scan(self.path(home))

    def holds_anything(self, folder: Folder) -> bool:
        if any(self.find(folder, name) for name in self.candidates(folder)):
            return True
        # An editor that renames the only file aside must not lose its directory.
        for cursor in folder.leaves:
            home, below = cursor.divide()
            if cursor.shape.folded and not cursor.part.fields:
                continue
            for disk_name in self._names(home):
                if any(cursor.mount_name(below[0], way.base) for way in decorations(disk_name)):
                    return True
        return False
