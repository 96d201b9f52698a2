"""The root under its old paths, with `.claude.json` inside. Only the segment rules apply."""

import stat as modes

from fusefs.views.entries import (
    SHARED,
    LockDirectory,
    file_entry,
    lock_place,
    remember_name,
    remembered_names,
)
from fusefs.views.tree import Access, Directory, Entry, Place, Reader, Symlink
from storagev5.errors import InvalidKey, NotFound, Refused
from storagev5.keys.anchors import GLOBAL_CONFIG_NAME
from storagev5.keys.layout import Layout
from storagev5.keys.rules import check_segment, quote
from storagev5.keys.shapes import path_fault
from storagev5.keys.working import LOCK, decorations
from storagev5.volumes.protocol import ASIDE, PRIVATE, Path, Stat

_CONFIG_LOCK = GLOBAL_CONFIG_NAME + LOCK
_REGION = "legacy"


class LegacyDirectory(Directory):
    """One volume directory, as it is."""

    def __init__(self, path: Path, found: Stat, access: Access = SHARED) -> None:
        self.path = self.mirror = path
        self.stat = found
        self.access = access
        self.own = Place(path, access, _REGION)

    def entry(self, path: Path, found: Stat, reader: Reader) -> Entry | None:
        if modes.S_ISDIR(found.mode):
            return LegacyDirectory(path, found, self.access)
        if modes.S_ISLNK(found.mode):
            try:
                return Symlink(reader.readlink(path), found)
            except NotFound:
                return None
        return file_entry(path, found, self.access)

    def lookup(self, name: str, reader: Reader) -> Entry | None:
        path = (*self.path, name)
        found = reader.stat(path)
        return self.entry(path, found, reader) if found and not ASIDE.fullmatch(name) else None

    def entries(self, reader: Reader) -> dict[str, Entry]:
        path, entry_of = self.path, self.entry
        return {
            name: entry
            for name, found in reader.scan(path).items()
            if (entry := entry_of((*path, name), found, reader)) is not None
        }

    def place_new(self, name: str, *, is_directory: bool) -> Place:
        check_segment(name)
        if fault := path_fault((*self.path, name)):
            raise InvalidKey(f"{quote(name)}: {fault}; use a shallower directory")
        return self.place_existing(name, is_directory=is_directory)

    def place_existing(self, name: str, *, is_directory: bool) -> Place:
        return Place((*self.path, name), self.access, _REGION)


class LegacyRoot(LegacyDirectory):
    """Hides `.statefs`, and finds `.claude.json` and its working files in the config's own directory."""

    def __init__(self, layout: Layout, found: Stat) -> None:
        super().__init__((), found)
        self._layout = layout
        self._config_home = layout.global_config[:-1]

    def _lies_apart(self, name: str) -> bool:
        if not self._config_home or GLOBAL_CONFIG_NAME not in name:
            return False
        return name == GLOBAL_CONFIG_NAME or any(way.base == GLOBAL_CONFIG_NAME for way in decorations(name))

    def lookup(self, name: str, reader: Reader) -> Entry | None:
        if (name,) == PRIVATE:
            return None
        if not self._lies_apart(name):
            return super().lookup(name, reader)
        path = (*self._config_home, name)
        found = reader.stat(path)
        if found and found.is_directory:
            return LockDirectory(self._layout, path, found) if name == _CONFIG_LOCK else None
        return found and self.entry(path, found, reader)

    def entries(self, reader: Reader) -> dict[str, Entry]:
        entries = {
            name: entry for name, entry in super().entries(reader).items() if not self._lies_apart(name)
        }
        entries.pop(PRIVATE[0], None)
        if self._config_home:
            for name in (GLOBAL_CONFIG_NAME, _CONFIG_LOCK, *remembered_names(self._layout, ())):
                if entry := self.lookup(name, reader):
                    entries[name] = entry
        return entries

    def place_existing(self, name: str, *, is_directory: bool) -> Place:
        if (name,) == PRIVATE:
            raise Refused(f"{quote(name)} is kept for statefs itself; choose another name")
        if not self._lies_apart(name):
            return super().place_existing(name, is_directory=is_directory)
        path = (*self._config_home, name)
        if is_directory and name != _CONFIG_LOCK:
            raise Refused(f"{quote(name)} is the name of a file; choose another for a directory")
        remember_name(self._layout, (), name)
        return lock_place(path) if is_directory else Place(path, self.access)
