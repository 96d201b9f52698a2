"""The 32 namespaces as directories of keys, scopes and working files."""

import contextlib
import errno
from collections.abc import Hashable, Iterable

from fusefs.views.entries import (
    SHARED,
    SOLE,
    LockDirectory,
    guarded_entry,
    lock_place,
    remember_name,
    remembered_names,
    unbacked_stat,
)
from fusefs.views.namespaces_working import lock_directory, working_candidates, working_file, working_names
from fusefs.views.tree import Directory, Entry, Place, Reader
from storagev5.errors import InvalidKey, IoFailure, NotFound, Refused, StoreError, raise_if_outage
from storagev5.keys.folders import Folder, folder_at
from storagev5.keys.layout import Layout
from storagev5.keys.rules import check_segment, quote
from storagev5.keys.shapes import CONFIG_HOME, PROJECT, Segments
from storagev5.keys.survey import Branch, Found, Leaf, Survey
from storagev5.keys.working import WORKING_HOME
from storagev5.publish.files import make_directories
from storagev5.volumes.protocol import Path, Stat


def namespace_entry(layout: Layout, name: str, root: Stat, reader: Reader) -> Entry:
    folder = folder_at(name)
    try:
        found = Survey(layout.anchors, reader).branch(folder)
    except IoFailure:
        found = None
    if found is None or isinstance(found, Branch):
        return NamespaceDirectory(layout, found or Branch(folder, None, None), root)
    return guarded_entry(name, found.path, found.stat, SOLE)


class NamespaceDirectory(Directory):
    def __init__(self, layout: Layout, branch: Branch, root: Stat) -> None:
        self._layout = layout
        self._folder = folder = branch.folder
        self._root = root
        self._access = SHARED if folder.cursors[0].shape.checkpoint else SOLE
        self.stat = branch.stat or unbacked_stat(folder.mount_path, root)
        if branch.path is not None:
            self.own = Place(branch.path, SOLE)
        home = folder.homes[0]
        if branch.path is not None and not folder.is_implied:
            self.mirror = branch.path
        elif home[:1] not in ((CONFIG_HOME,), (PROJECT,)) and (folder.leaves or folder.backing):
            self.mirror = home

    def lookup(self, name: str, reader: Reader) -> Entry | None:
        survey = Survey(self._layout.anchors, reader)
        found = survey.find(self._folder, name)
        return self._entry(name, found) if found else self._working_entry(name, survey)

    def entries(self, reader: Reader) -> dict[str, Entry]:
        folder, survey = self._folder, Survey(self._layout.anchors, reader)
        try:
            contents = survey.contents(folder)
        except NotFound:
            return {}
        entries = {name: self._entry(name, found) for name, found in contents.items()}
        if folder.leaves:
            listed = {
                name for name, found in contents.items() if type(found) is Leaf and found.path[-1] == name
            }
            names = working_candidates(folder, survey, listed)
            for name in names.union(remembered_names(self._layout, folder.segments)) - entries.keys():
                try:
                    if entry := self._working_entry(name, survey):
                        entries[name] = entry
                except StoreError as error:
                    raise_if_outage(error)
        return entries

    def _entry(self, name: str, found: Found) -> Entry:
        if isinstance(found, Branch):
            return NamespaceDirectory(self._layout, found, self._root)
        return guarded_entry(name, found.path, found.stat, self._access)

    def _working_entry(self, name: str, survey: Survey) -> Entry | None:
        folder = self._folder
        if (lock := lock_directory(folder, name)) and not folder.child(name):
            found = survey.probe(lock, lock)
            if isinstance(found, Leaf) and found.stat.is_directory:
                return LockDirectory(self._layout, found.path, found.stat)
        if not folder.key(name) and (file := working_file(folder, name)):
            found = survey.probe(file, file)
            if isinstance(found, Leaf) and not found.stat.is_directory:
                return guarded_entry(name, found.path, found.stat, self._access)
        return None

    def names_for(self, mirrored_name: str) -> Iterable[str]:
        names: set[str | None] = set()
        for cursor, home, below in self._folder.routes:
            if cursor.part.text == mirrored_name:
                names.add(mirrored_name)
            if home == self._folder.homes[0]:
                names.add(cursor.mount_name(below[0], mirrored_name))
                if cursor.at_leaf and len(below) == 1:
                    names.update(working_names(cursor, below[0], mirrored_name))
        return [name for name in names if name]

    def place_new(self, name: str, *, is_directory: bool) -> Place:
        check_segment(name)
        folder = self._folder
        if child := folder.child(name):
            if child.is_fixed:
                raise Refused(f"{quote(child.mount_path)} is always there, and cannot be removed or renamed")
            if is_directory:
                return self._scope_place(child)
        if not is_directory and (key := folder.key(name)):
            return self._place(key.disk)
        if working := (lock_directory if is_directory else working_file)(folder, name):
            place = self._place(working)
            if place.path[:-1] != self.mirror:
                remember_name(self._layout, folder.segments, name)
            return lock_place(place.path, make_parents=place.make_parents) if is_directory else place
        fault = folder.why_not(name, is_directory=is_directory)
        kind = "scope" if is_directory else "key"
        raise InvalidKey(f"{quote(f'{folder.mount_path}/{name}')} is no {kind}: {fault}")

    def place_existing(self, name: str, *, is_directory: bool) -> Place:
        place = self.place_new(name, is_directory=is_directory)
        child = self._folder.child(name) if is_directory else None
        if child is None:
            return place._replace(done=self._outlast_keys) if self._folder.is_implied else place
        # No directory on the volume holds its keys, so none would refuse to go.
        if child.is_implied and Survey(self._layout.anchors, self._layout.volume).holds_anything(child):
            raise IoFailure(f"{quote(child.mount_path)} still holds keys; move those", errno.ENOTEMPTY)
        home, shared = child.homes[0], len(self._folder.homes[0])
        if home[0] == PROJECT:
            return place
        between = (home[:end] for end in range(len(home), shared, -1))
        return place._replace(husks=tuple(path for path in between if path != place.path))

    def _outlast_keys(self) -> None:
        """A directory that only its keys implied must stay until it is removed, or `rm -r` fails."""
        with contextlib.suppress(StoreError):
            make_directories(self._layout.volume, WORKING_HOME + self._folder.segments)

    def _place(self, segments: Segments, region: Hashable | None = None) -> Place:
        path: Path = self._layout.anchors.to_volume(segments)
        parent_is_there = self.own is not None and self.own.path == path[:-1] and not self._folder.is_fixed
        return Place(path, self._access, region, make_parents=not parent_is_there)

    def _scope_place(self, child: Folder) -> Place:
        if child.backing is None:
            return self._place(WORKING_HOME + child.segments, child.segments)
        if not child.is_exclusive:
            return self._place(child.backing, child.segments)
        # Between two directories that take the same names, no rename can hide a key.
        takes = frozenset(cursor.remainder for cursor in child.cursors)
        return self._place(child.backing, (child.segments[0], takes))
