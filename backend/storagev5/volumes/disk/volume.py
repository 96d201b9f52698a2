"""The disk volume: every step from a descriptor of the root, and none through a link."""

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Iterable

from storagev5.errors import Refused, StoreError, SymlinkRefused, Unavailable
from storagev5.volumes.disk import renames
from storagev5.volumes.disk.directories import READABLE, Borrowed, Directories, DirectoryLock
from storagev5.volumes.disk.files import DiskFile, DiskStagedFile, apply_attributes, discard
from storagev5.volumes.disk.handover import Handover
from storagev5.volumes.disk.hardening import SAFE, open_regular, open_sole
from storagev5.volumes.disk.links import HostPaths
from storagev5.volumes.disk.syscalls import (
    descriptor_path,
    names_argument,
    open_beneath,
    release,
    store_error,
    to_stat,
)
from storagev5.volumes.protocol import (
    ASIDE,
    PRIVATE,
    Attributes,
    OpenFile,
    Path,
    Rename,
    StagedFile,
    Stat,
    Usage,
    Volume,
    Watcher,
    is_outside,
    new_aside_name,
    signature,
    too_large,
)

_CREATE = os.O_RDWR | os.O_CREAT | os.O_EXCL | SAFE
_STAGING_GRACE_SECONDS = 1


def _is_aside(name: str) -> bool:
    return name.endswith(".aside") and ASIDE.fullmatch(name) is not None


class DiskVolume(Volume):
    """`via` reaches a root that a mount covers; `fence` is a mountpoint never to look into."""

    def __init__(
        self,
        root: str,
        follow_links: Iterable[str] = (),
        config_home: str | None = None,
        *,
        via: str | None = None,
        fence: str | None = None,
    ) -> None:
        self.name = root if via else os.path.realpath(root)
        try:
            self.root_fd = os.open(via or root, os.O_PATH | os.O_DIRECTORY)
        except OSError as error:
            remedy = "name the state directory with --root, or try `statefs mount --demo`"
            raise Unavailable(f"{root}: {error.strerror}; {remedy}") from error
        try:
            self._hosts = HostPaths(self.name, self.root_fd, follow_links, fence)
        except StoreError:
            release(self.root_fd)
            raise
        self._directories = Directories(self.root_fd, self._hosts)
        self.config_home = (self.outside(config_home) or ()) if config_home else ()
        # Files that root made in a user's directory would lock that user out.
        found = os.fstat(self.root_fd)
        self._owner = (found.st_uid, found.st_gid) if os.geteuid() == 0 and found.st_uid else None

    def resolve(self, path: Path) -> Path:
        return self._hosts.resolve(path)

    def outside(self, directory: str) -> Path | None:
        try:
            real = self._hosts.real(os.path.abspath(directory))
        except (Refused, ValueError):
            return None
        inside = self._hosts.inside(real)
        if inside is not None:
            return None if inside[:1] == PRIVATE else inside
        return (real,) if os.path.isdir(real) else None

    @names_argument
    def stat(self, path: Path) -> Stat | None:
        path = self.resolve(path)
        try:
            if not path or (len(path) == 1 and is_outside(path)):
                with self._directories.borrow(path) as fd:
                    return to_stat(os.fstat(fd))
            if is_outside(path):
                self._hosts.check_fence(self._hosts.host(path))
            with self._directories.parent(path) as fd:
                return to_stat(os.lstat(path[-1], dir_fd=fd))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _listing(self, directory: Path) -> Borrowed:
        return self._directories.borrow(self.resolve(directory), READABLE)

    @names_argument
    def names(self, directory: Path) -> list[str]:
        with self._listing(directory) as fd:
            return [name for name in os.listdir(fd) if not _is_aside(name)]

    @names_argument
    def scan(self, directory: Path) -> dict[str, Stat]:
        entries = {}
        with self._listing(directory) as fd:
            outside = is_outside(self.resolve(directory))
            for name in os.listdir(fd):
                if _is_aside(name):
                    continue
                try:
                    # Outside the root a name may be the mountpoint, which `stat` knows to avoid.
                    found = self.stat((*directory, name)) if outside else to_stat(os.lstat(name, dir_fd=fd))
                    if self._hosts.followed and found and found.is_symlink:
                        found = self.stat((*directory, name))
                except (FileNotFoundError, Refused, SymlinkRefused):
                    continue
                if found:
                    entries[name] = found
        return entries

    @names_argument
    def readlink(self, path: Path) -> str:
        path = self._resolve_parent(path)
        with self._directories.parent(path) as fd:
            return self._hosts.shown_target(path, os.readlink(path[-1], dir_fd=fd))

    @names_argument
    def open(self, path: Path, *, allow_shared: bool = False) -> OpenFile:
        path = self.resolve(path)
        with self._directories.parent(path) as parent:
            fd, opened = open_regular(parent, path) if allow_shared else open_sole(parent, path, os.O_RDONLY)
        return DiskFile(fd, path, opened, writable=False)

    def reopen(self, path: Path, known: int) -> OpenFile | None:
        fd = open_beneath(self.root_fd, path, os.O_RDONLY | SAFE)
        if fd < 0:
            return None
        try:
            file = DiskFile(fd, path, os.fstat(fd), False)
            if signature(file.opened) == known and file.opened.links == 1:
                return file
        except OSError:
            pass
        release(fd)
        return None

    def read(self, path: Path, limit: int, allow_shared: bool = False) -> tuple[bytes, Stat]:
        """`open` and `read_all` with fewer Python calls, which are most of a small value's cost."""
        if allow_shared or self._hosts.followed:
            return super().read(path, limit, allow_shared)
        try:
            with self._directories.parent(path) as parent:
                fd, opened = open_sole(parent, path, os.O_RDONLY)
            try:
                if opened.st_size > limit:
                    raise too_large(path, limit)
                return os.read(fd, opened.st_size), to_stat(opened)
            finally:
                release(fd)
        except OSError as error:
            raise store_error(error, path) from error

    @names_argument
    def open_in_place(
        self, path: Path, *, create: int | None = None, exclusive: bool = False, append: bool = False
    ) -> OpenFile:
        path = self.resolve(path)
        with self._directories.parent(path) as parent:
            while True:
                if not exclusive:
                    try:
                        fd, opened = open_sole(parent, path, os.O_RDONLY if append else os.O_RDWR)
                        return DiskFile(fd, path, opened, writable=not append)
                    except FileNotFoundError:
                        if create is None:
                            raise
                assert create is not None
                # A file that its owner may not write cannot be reopened for each append.
                writable = not append or not create & stat.S_IWUSR
                flags = (_CREATE if writable else _CREATE & ~os.O_RDWR) | (os.O_APPEND if append else 0)
                try:
                    fd, opened = self._create(parent, path[-1], flags, create)
                    return DiskFile(fd, path, opened, writable)
                except FileExistsError:
                    if exclusive:
                        raise

    @names_argument
    def stage(self, path: Path, mode: int) -> StagedFile:
        path, name = self.resolve(path), new_aside_name(path)
        with contextlib.ExitStack() as on_failure:
            parent = self._directories.open(path[:-1])
            on_failure.callback(release, parent)
            on_failure.callback(discard, parent, name)
            fd, opened = self._create(parent, name, _CREATE, mode)
            on_failure.callback(release, fd)
            staged = DiskStagedFile(fd, path, opened, (parent, name), self._move)
            on_failure.pop_all()
        return staged

    def _create(self, parent: int, name: str, flags: int, mode: int) -> tuple[int, os.stat_result]:
        mode &= 0o1777
        fd = os.open(name, flags, mode, dir_fd=parent)
        try:
            opened = os.fstat(fd)
            if self._owner or stat.S_IMODE(opened.st_mode) != mode:
                os.fchown(fd, *(self._owner or (-1, -1)))
                os.fchmod(fd, mode)
                opened = os.fstat(fd)
        except BaseException:
            release(fd)
            raise
        return fd, opened

    @names_argument
    def leftovers(self, directory: Path) -> list[str]:
        with self._listing(directory) as fd:
            return [name for name in os.listdir(fd) if _is_aside(name) and _is_abandoned(fd, name)]

    @names_argument
    def mkdir(self, path: Path, mode: int = 0o700) -> None:
        path = self.resolve(path)
        with self._directories.parent(path) as fd:
            os.mkdir(path[-1], mode & 0o1777, dir_fd=fd)
            if self._owner:
                with contextlib.suppress(OSError), self._directories.borrow(path, READABLE) as made:
                    os.fchown(made, *self._owner)

    @names_argument
    def rmdir(self, path: Path) -> None:
        link = self._resolve_parent(path)
        if self.resolve(link) != link and not self.names(link):
            return self.remove(link)
        path = self.resolve(link)
        with self._directories.parent(path) as fd:
            return os.rmdir(path[-1], dir_fd=fd)

    @names_argument
    def remove(self, path: Path) -> None:
        path = self._resolve_parent(path)
        with self._directories.parent(path) as fd:
            os.unlink(path[-1], dir_fd=fd)

    @names_argument
    def rename(
        self, source: Path, target: Path, how: Rename = Rename.REPLACE, keep_as: Path | None = None
    ) -> None:
        source = self._resolve_parent(source)
        with self._directories.parent(source) as fd:
            self._move((fd, source[-1]), target, how, keep_as, None)

    def _move(
        self, source: renames.Name, target: Path, how: Rename, keep_as: Path | None, handover: Handover | None
    ) -> None:
        target = self.resolve(target)
        with self._directories.parent(target) as fd:
            name = (fd, target[-1])
            if keep_as is None:
                return handover.move(source, name, None) if handover else renames.move(source, name, how)
            with self._directories.parent(keep_as) as kept_fd:
                move = handover.move if handover else renames.move_keeping
                return move(source, name, (kept_fd, keep_as[-1]))

    def _resolve_parent(self, path: Path) -> Path:
        return (*self.resolve(path[:-1]), path[-1])

    @names_argument
    def set_attributes(self, path: Path, attributes: Attributes) -> None:
        found, path = self.stat(path), self.resolve(path)
        if found and found.is_directory:
            fd = self._directories.open(path)
        else:
            with self._directories.parent(path) as parent:
                fd, _ = open_sole(parent, path, os.O_PATH)
        with Borrowed(fd, True):
            apply_attributes(descriptor_path(fd), attributes)

    @names_argument
    def sync_directory(self, directory: Path) -> None:
        with self._listing(directory) as fd:
            os.fsync(fd)

    def lock(self, *paths: Path) -> DirectoryLock:
        return DirectoryLock(self._directories, sorted([self.resolve(path)[:-1] for path in paths]))

    def watch(self) -> Watcher:
        from storagev5.volumes.disk.watcher import DiskWatcher

        return DiskWatcher(self._directories, self._hosts)

    def usage(self) -> Usage:
        found = os.fstatvfs(self.root_fd)
        return Usage(
            found.f_blocks * found.f_frsize, found.f_bavail * found.f_frsize, found.f_files, found.f_favail
        )

    def close(self) -> None:
        if self.root_fd >= 0:
            release(self.root_fd)
            # Were the number kept, a late call would act on whatever file gets it next.
            self.root_fd = self._directories.root_fd = -1


def _is_abandoned(directory_fd: int, name: str) -> bool:
    try:
        fd, opened = open_regular(directory_fd, (name,))
        with Borrowed(fd, True):
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (OSError, StoreError):
        return False
    # A writer takes its lock just after it creates the file, and before it writes.
    return opened.st_size > 0 or time.time() - opened.st_ctime > _STAGING_GRACE_SECONDS
