"""What the views of a volume share: entries for what is no directory, and lock directories."""

import stat as modes
import time
import weakref
import zlib
from collections import deque

from fusefs.views.tree import Access, Directory, Entry, File, Place, Reader, Symlink, Unusable
from storagev5.errors import NotRegularFile, Refused
from storagev5.keys.layout import Layout, link_refusal
from storagev5.keys.rules import check_segment, quote, segment_fault
from storagev5.volumes.protocol import Path, Stat, show

SOLE = Access()
SHARED = Access(allow_shared=True)

_STARTED_NS = time.time_ns()
_REMEMBERED_NAMES = 256
_made: "weakref.WeakKeyDictionary[Layout, deque[tuple[Path, str]]]" = weakref.WeakKeyDictionary()


def file_entry(path: Path, found: Stat, access: Access) -> File | Unusable:
    """For anything but a directory or a symlink."""
    if modes.S_ISREG(found.mode):
        return File(path, found, access)
    return Unusable(found, NotRegularFile(f"{quote(show(path))} is a FIFO, socket or device; remove it"))


def guarded_entry(name: str, path: Path, found: Stat, access: Access) -> Entry:
    """For anything but a directory, where links are listed and never followed."""
    if modes.S_ISLNK(found.mode):
        return Symlink(name, found, link_refusal(path))
    return file_entry(path, found, access)


def unbacked_stat(mount_path: str, owner: Stat) -> Stat:
    """For a directory that the volume does not have. It never changes."""
    number = 1 << 62 | zlib.crc32(mount_path.encode(errors="surrogateescape"))
    mode = modes.S_IFDIR | owner.permissions
    return Stat(number, mode, 0, 1, owner.uid, owner.gid, _STARTED_NS, _STARTED_NS, _STARTED_NS)


def remember_name(layout: Layout, directory: Path, name: str) -> None:
    """Have listings ask for a working file that lies where they do not scan, such as in $HOME."""
    _made.setdefault(layout, deque(maxlen=_REMEMBERED_NAMES)).append((directory, name))


def remembered_names(layout: Layout, directory: Path) -> list[str]:
    return [name for where, name in list(_made.get(layout, ())) if where == directory]


def lock_place(path: Path, *, make_parents: bool = False) -> Place:
    """A lock directory is a region of its own, so no rename brings other files into it."""
    return Place(path, SOLE, region=path, make_parents=make_parents)


class LockDirectory(Directory):
    """`X.lock/` beside a real file. It holds plain files, such as its owner's pid, but never a key."""

    def __init__(self, layout: Layout, path: Path, found: Stat) -> None:
        self._layout = layout
        self._path = self.mirror = path
        self.stat = found
        self.own = lock_place(path)

    def _allows(self, name: str) -> bool:
        return not segment_fault(name) and self._layout.mount_path_of((*self._path, name)) is None

    def _entry(self, name: str, found: Stat | None) -> Entry | None:
        if found is None or found.is_directory or not self._allows(name):
            return None
        return guarded_entry(name, (*self._path, name), found, SOLE)

    def lookup(self, name: str, reader: Reader) -> Entry | None:
        return self._entry(name, reader.stat((*self._path, name)))

    def entries(self, reader: Reader) -> dict[str, Entry]:
        scanned = reader.scan(self._path)
        return {name: entry for name, found in scanned.items() if (entry := self._entry(name, found))}

    def place_new(self, name: str, *, is_directory: bool) -> Place:
        check_segment(name)
        if is_directory or not self._allows(name):
            raise Refused(f"{quote(name)}: a lock directory holds only plain files that are no keys")
        return Place((*self._path, name), SOLE)
