"""Finds on a volume what a directory of the namespaces holds."""

import errno
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple, Protocol

from storagev5.errors import IoFailure, NotFound, StoreError, SymlinkRefused, raise_if_outage
from storagev5.keys.anchors import Anchors
from storagev5.keys.folders import Cursor, Folder
from storagev5.keys.shapes import PROJECT, Part, Segments, Shape, Values
from storagev5.keys.working import WORKING_HOME, decorations
from storagev5.volumes.protocol import Path, Stat, is_outside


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
        self._groups: dict[tuple[Shape, Segments], dict[Segments, list[str]]] = {}

    def path(self, segments: Segments) -> Path:
        if segments and segments[0] == PROJECT:
            self.stat(self._anchors.global_config)  # Tells the source what the answer depends on.
            if directory := self._anchors.projects.absent().get(segments[1]):
                self._has_appeared(directory)
        return self._anchors.to_volume(segments)

    def _has_appeared(self, project: str) -> bool:
        try:
            return self.stat((project, ".claude")) is not None
        except StoreError as error:
            raise_if_outage(error)
            return False

    def stat(self, path: Path) -> Stat | None:
        if path and (scanned := self._scans.get(path[:-1])) is not None:
            return scanned.get(path[-1])
        if path not in self._stats:
            self._stats[path] = self._source.stat(path)
        return self._stats[path]

    def scan(self, directory: Path) -> dict[str, Stat]:
        if directory not in self._scans:
            try:
                self._scans[directory] = self._source.scan(directory)
            except (NotFound, SymlinkRefused):
                return {}
            except IoFailure as error:
                if error.errno != errno.ENOTDIR:
                    raise
                return {}
        return self._scans[directory]

    def probe(self, segments: Segments, known: Segments | None = None) -> Leaf | Blocked | None:
        """What lies at a disk path, be it a directory. No link is looked for in or above `known`."""
        try:
            path = self.path(segments)
        except NotFound:
            return None
        steps = len(segments) - len(known or ())
        for end in range(len(path), max(len(path) - max(steps, 1), is_outside(path[:-1])), -1):
            try:
                found = self.stat(path[:end])
            except SymlinkRefused:
                continue
            if found and end == len(path):
                return Leaf(path, found)
            if found:
                return Blocked(path[:end], found) if found.is_symlink else None
        return None

    def find(self, folder: Folder, name: str) -> Found | None:
        if key := folder.key(name):
            found = self.probe(key.disk, folder.backing)
            if found and not found.stat.is_directory:
                return found
        child = folder.child(name)
        return self.branch(child, folder.backing) if child else None

    def branch(self, folder: Folder, known: Segments | None = None) -> Branch | Blocked | None:
        if folder.is_implied:
            marker = self.stat(WORKING_HOME + folder.segments)
            if marker and marker.is_directory:
                return Branch(folder, WORKING_HOME + folder.segments, marker)
            return Branch(folder, None, None) if self.holds_anything(folder) else None
        found = self.probe(folder.backing, known) if folder.backing else None
        if found and found.stat.is_symlink:
            return Blocked(*found)
        if found and found.stat.is_directory:
            return Branch(folder, *found)
        return Branch(folder, None, None) if folder.is_fixed else None

    def contents(self, folder: Folder) -> dict[str, Found]:
        contents: dict[str, Found] = {}
        for cursor, home, below in folder.routes:
            if _lies_in_home(cursor, below):
                directory = self.path(home)
                for disk_name, found in self.scan(directory).items():
                    if not S_ISDIR(found.mode) and (name := cursor.key_name(below[0], disk_name)):
                        contents[name] = Leaf((*directory, disk_name), found)
        for name in self.candidates(folder) - contents.keys():
            try:
                if entry := self.find(folder, name):
                    contents[name] = entry
            except StoreError as error:
                # One closed project must not hide the others; asking for it by name says why.
                raise_if_outage(error)
        return contents

    def candidates(self, folder: Folder) -> set[str]:
        """Every name that the folder may hold now, but for keys that a scan of its home finds."""
        names: set[str | None] = set()
        for cursor, home, below in folder.routes:
            if not cursor.part.fields:
                names.add(cursor.part.text)
            elif home == (PROJECT,):
                self.stat(self._anchors.global_config)
                projects = self._anchors.projects
                keys = [*projects.unambiguous().values()]
                keys += [key for key, directory in projects.absent().items() if self._has_appeared(directory)]
                names.update(cursor.mount_name(below[0], key) for key in keys)
            elif cursor.shape.folded:
                names.update(cursor.mount_name(below[0], name) for name in self._folded(cursor, home))
                if not cursor.at_leaf:
                    names.update(self.scan(WORKING_HOME + folder.segments))
            elif cursor.part.repeats or not _lies_in_home(cursor, below):
                scanned = self.scan(self.path(home)).items()
                names.update(
                    cursor.mount_name(below[0], n) for n, found in scanned if not S_ISREG(found.mode)
                )
        return {name for name in names if name}

    def _folded(self, cursor: Cursor, home: Path) -> list[str]:
        """The files that belong to one of many directories folded into `home`, from an index of them all."""
        fields = tuple(cursor.values)
        if (cursor.shape, fields) not in self._groups:
            groups = self._groups[cursor.shape, fields] = {}
            for name in self.scan(home):
                values: Values = {}
                if cursor.shape.disk.parts[-1].bind(name, values):
                    groups.setdefault(tuple(values[field] for field in fields), []).append(name)
        return self._groups[cursor.shape, fields].get(tuple(cursor.values.values()), [])

    def holds_anything(self, folder: Folder) -> bool:
        if any(self.find(folder, name) for name in self.candidates(folder)):
            return True
        # An editor that renames the only file aside must not lose its directory.
        return any(
            cursor.mount_name(below[0], way.base)
            for cursor, home, below in folder.routes
            if cursor.part.fields or not cursor.shape.folded or not cursor.at_leaf
            for disk_name in self.scan(home)
            for way in decorations(disk_name)
        )


def _lies_in_home(cursor: Cursor, below: tuple[Part, ...]) -> bool:
    return len(below) == 1 and cursor.at_leaf and bool(cursor.part.fields) and not cursor.shape.folded
