"""Changes on disk, from inotify."""

import contextlib
import errno
import os

from inotify_simple import INotify, flags

from storagev5.errors import NotFound, StoreError
from storagev5.volumes.disk.directories import READABLE, Directories
from storagev5.volumes.disk.links import HostPaths
from storagev5.volumes.disk.syscalls import descriptor_path, filesystem_type
from storagev5.volumes.protocol import ASIDE, Change, ChangeKind, Path, Watcher, is_outside, show

_CREATED = int(flags.CREATE | flags.MOVED_TO)
_REMOVED = int(flags.DELETE | flags.MOVED_FROM)
# CLOSE_WRITE is the only trace that a write through mmap leaves.
_MODIFIED = int(flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE)
_MASK = _CREATED | _REMOVED | _MODIFIED | int(flags.ONLYDIR | flags.EXCL_UNLINK)
_WAY_MASK = _CREATED | _REMOVED | int(flags.ONLYDIR | flags.MASK_ADD)
_LOST = int(flags.Q_OVERFLOW | flags.UNMOUNT)
_IGNORED = int(flags.IGNORED)

# Another host, or a daemon, changes these without an event here.
_NETWORK_FILESYSTEMS = {
    0x6969: "nfs",
    0x517B: "smb",
    0xFF534D42: "cifs",
    0xFE534D42: "smb2",
    0x65735546: "fuse, virtiofs",
    0x01021997: "9p",
    0x00C36400: "ceph",
    0x5346414F: "afs",
    0x6B414653: "kafs",
    0x0BD00BD0: "lustre",
    0x01161970: "gfs2",
    0x7461636F: "ocfs2",
    0x786F4256: "vboxsf",
}


class DiskWatcher(Watcher):
    def __init__(self, directories: Directories, hosts: HostPaths) -> None:
        self._directories = directories
        self._hosts = hosts
        self._watch_of: dict[Path, int] = {}
        self._directories_of: dict[int, set[Path]] = {}
        # A followed link changes when its target does, and that lies in another directory.
        self._links_to: dict[tuple[int, str], set[Path]] = {}
        # For each directory above one that lies outside the root, the names that lead there.
        self._ways: dict[int, set[str]] = {}
        self._inotify: INotify | None = None
        with contextlib.suppress(OSError):
            self._inotify = INotify(nonblocking=True)
        self._fd: int = self._inotify.fileno() if self._inotify else os.eventfd(0)

    def fileno(self) -> int:
        return self._fd

    def add(self, directory: Path) -> bool:
        try:
            watch = self._watch(self._hosts.resolve(directory))
        except NotFound:
            self.remove(directory)
            raise
        if self._watch_of.get(directory) != watch:
            self.remove(directory)
        if watch is None:
            return False
        self._watch_of[directory] = watch
        self._directories_of.setdefault(watch, set()).add(directory)
        return not self._hosts.followed or self._watch_links(directory)

    def _watch(self, directory: Path) -> int | None:
        if is_outside(directory) and not self._watch_way_to(directory[0]):
            return None
        try:
            with self._directories.borrow(directory) as fd:
                if self._inotify is None or filesystem_type(fd) in _NETWORK_FILESYSTEMS:
                    return None
                return int(self._inotify.add_watch(descriptor_path(fd), _MASK))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                return None
        except StoreError:
            pass
        raise NotFound(f"{show(directory)}: no such directory")

    def _watch_way_to(self, host: str) -> bool:
        """No parent of it is watched for its own sake, yet it or any directory above may come and go."""
        above = "/"
        for name in filter(None, host.split("/")):
            try:
                with self._directories.borrow((above,)) as fd:
                    if self._inotify is None:
                        return False
                    watch = self._inotify.add_watch(descriptor_path(fd), _WAY_MASK)
                self._ways.setdefault(watch, set()).add(name)
            except PermissionError:
                pass  # Such as a /home that cannot be listed, where this user renames nothing either.
            except (FileNotFoundError, NotADirectoryError, StoreError):
                break
            except OSError:
                return False
            above = os.path.join(above, name)
        return True

    def _watch_links(self, directory: Path) -> bool:
        try:
            with (
                self._directories.borrow(self._hosts.resolve(directory), READABLE) as fd,
                os.scandir(fd) as entries,
            ):
                links = [(*directory, entry.name) for entry in entries if entry.is_symlink()]
        except (OSError, StoreError):
            return False
        watched = [self._watch_target(link) for link in links]
        return all(watched)

    def _watch_target(self, link: Path) -> bool:
        try:
            target = self._hosts.resolve(link)
            if target == (*self._hosts.resolve(link[:-1]), link[-1]):
                return True
            watch = self._watch(target[:-1])
        except StoreError:
            return False
        if watch is not None:
            self._links_to.setdefault((watch, target[-1]), set()).add(link)
        return watch is not None

    def remove(self, directory: Path) -> None:
        watch = self._watch_of.pop(directory, None)
        if watch is None or self._inotify is None:
            return
        self._directories_of[watch].discard(directory)
        if not self._directories_of[watch]:
            del self._directories_of[watch]
            if watch not in self._ways and all(watch != linked for linked, _ in self._links_to):
                with contextlib.suppress(OSError):
                    self._inotify.rm_watch(watch)

    def read(self) -> list[Change]:
        changes = []
        events = self._inotify.read(timeout=0) if self._inotify else []
        # A busy file repeats its events. The last of each keeps the order that tells how things ended.
        for watch, mask, _, name in reversed(dict.fromkeys(reversed(events))):
            if mask & _LOST:
                changes.append(Change(ChangeKind.LOST, ()))
            elif mask & _IGNORED:
                self._ways.pop(watch, None)
                for directory in self._directories_of.pop(watch, ()):
                    del self._watch_of[directory]
            elif not ASIDE.fullmatch(name):
                changes += self._changes(watch, mask, name)
                if mask & (_CREATED | _REMOVED) and name in self._ways.get(watch, ()):
                    changes.append(Change(ChangeKind.LOST, ()))
        return changes

    def _changes(self, watch: int, mask: int, name: str) -> list[Change]:
        kind = (
            ChangeKind.CREATED
            if mask & _CREATED
            else ChangeKind.REMOVED
            if mask & _REMOVED
            else ChangeKind.MODIFIED
        )
        paths = [
            (*directory, name) if name else directory for directory in self._directories_of.get(watch, ())
        ]
        if self._hosts.followed:
            paths += self._links_to.get((watch, name), ())
            if kind is ChangeKind.CREATED:
                for path in paths:
                    self._watch_target(path)
        return [Change(kind, path) for path in paths]

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
        else:
            os.close(self._fd)
