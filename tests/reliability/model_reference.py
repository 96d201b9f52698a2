"""What statefs promises, as plain Python with no caches and no kernel. A path is a tuple, as on disk."""

import errno
import os
from dataclasses import dataclass

NEW_MODE = 0o600


class Refusal(Exception):
    """Holds the errno that the real call must give."""


@dataclass(eq=False)
class Version:
    data: bytes = b""
    mode: int = NEW_MODE
    moved_on_disk: bool = False
    """The daemon may or may not know that its new name and an open descriptor are one file."""

    def write(self, offset, data):
        self.data = self.data[:offset].ljust(offset, b"\0") + data + self.data[offset + len(data) :]

    def truncate(self, size):
        self.data = self.data[:size].ljust(size, b"\0")

    def append(self, line, is_stream):
        torn = is_stream and self.data and not self.data.endswith(b"\n")
        self.data += b"\n" + line if torn else line


def is_document(path):
    return path[-1].endswith((".md", ".json", ".jsonl"))


def is_under(path, top):
    return path[: len(top)] == top


@dataclass(eq=False)
class Descriptor:
    """Reads, and perhaps writes in place, the version that it opened."""

    files: "Files"
    path: tuple | None
    version: Version
    flags: int

    def write(self, offset, data):
        self.version.write(offset, data)

    def truncate(self, size):
        self.version.truncate(size)

    def sync(self):
        pass

    def close(self):
        pass

    def abandon(self):
        """Its process is killed, or the daemon is stopped."""


class Appender(Descriptor):
    def __init__(self, files, path, version, flags):
        super().__init__(files, path, version, flags)
        self.is_stream = path[-1].endswith(".jsonl")
        self.has_followed = False

    def write(self, offset, data):
        if self.path and isinstance(named := self.files.find(self.path), Version):
            self.has_followed |= named is not self.version
            self.version = named
        self.version.append(data, self.is_stream)


class Draft(Descriptor):
    def __init__(self, files, path, current, flags):
        super().__init__(files, path, current, flags)
        self.is_new = current is None
        self.only_touched = self.is_new and not flags & (os.O_TRUNC | os.O_EXCL)
        self.staged_in = None
        if self.is_new or flags & os.O_TRUNC:
            self._stage(Version(mode=current.mode if current else NEW_MODE))

    def _stage(self, version):
        self.version, self.staged_in = version, self.files.parent(self.path) if self.path else {}

    @property
    def is_staged(self):
        return self.staged_in is not None

    @property
    def is_hidden(self):
        return self.is_new and self.is_staged and self.files.find(self.path) is None

    def _own_copy(self):
        if not self.is_staged:
            self._stage(Version(self.version.data, self.version.mode))
        self.only_touched = False
        return self.version

    def write(self, offset, data):
        self._own_copy().write(offset, data)

    def truncate(self, size):
        if self.is_staged or size != len(self.version.data):
            self._own_copy().truncate(size)

    def sync(self):
        if self.is_staged and self.path:
            if self.only_touched and (came := self.files.find(self.path)):
                self.version = came
            self.files.parent(self.path)[self.path[-1]] = self.version
            self.staged_in, self.only_touched = None, False

    close = sync

    def abandon(self):
        current = self.path and self.files.find(self.path)
        if not current or (self.is_new and not current.data):
            self.sync()


class Files:
    """A directory is a dict. `by_mount` says that the daemon makes a change, and so knows of it."""

    def __init__(self, top):
        self.top = top
        self.descriptors = []

    def parent(self, path):
        found = self.top
        for name in path[:-1]:
            if name not in found:
                raise Refusal(errno.ENOENT)
            found = found[name]
            if not isinstance(found, dict):
                raise Refusal(errno.ENOTDIR)
        return found

    def find(self, path):
        try:
            return self.parent(path).get(path[-1])
        except Refusal:
            return None

    def can_hold_a_file(self, path):
        return (len(path) == 1 or isinstance(self.find(path[:-1]), dict)) and not isinstance(
            self.find(path), dict
        )

    def existing(self, path, kind=object):
        found = self.parent(path).get(path[-1])
        if found is None:
            raise Refusal(errno.ENOENT)
        if not isinstance(found, kind):
            raise Refusal(errno.EISDIR if kind is Version else errno.ENOTDIR)
        return found

    def walk(self, directory=None, above=()):
        for name, found in (self.top if directory is None else directory).items():
            yield (*above, name), found
            if isinstance(found, dict):
                yield from self.walk(found, (*above, name))

    def drafts(self, top=()):
        return [d for d in self.descriptors if type(d) is Draft and d.path and is_under(d.path, top)]

    def open(self, path, flags, by_mount=True):
        directory = self.parent(path)
        if flags & os.O_EXCL and path[-1] in directory:
            raise Refusal(errno.EEXIST)
        current = None if flags & os.O_CREAT and path[-1] not in directory else self.existing(path, Version)
        rewrites = flags & os.O_TRUNC or flags & os.O_ACCMODE == os.O_WRONLY
        if by_mount and rewrites and is_document(path) and not flags & os.O_APPEND:
            if flags & os.O_EXCL:
                directory[path[-1]] = Version()
            opened = Draft(self, path, current, flags)
        else:
            version = directory[path[-1]] = current or Version()
            if flags & os.O_TRUNC:
                version.truncate(0)
            opened = (Appender if flags & os.O_APPEND else Descriptor)(self, path, version, flags)
        self.descriptors.append(opened)
        return opened

    def close(self, descriptor):
        self.descriptors.remove(descriptor)
        descriptor.close()

    def put(self, path, flags, data, by_mount):
        opened = self.open(path, flags, by_mount)
        if type(opened) is Appender:
            opened.is_stream &= by_mount
        if data:
            opened.write(0, data)
        self.close(opened)

    def replace(self, path, data):
        current = self.existing(path, Version) if self.find(path) is not None else Version()
        self.parent(path)[path[-1]] = Version(data, current.mode)

    def is_open_in_place(self, version):
        return any(type(d) is Descriptor and d.version is version and d.flags for d in self.descriptors)

    def truncate(self, path, size, by_mount):
        current = self.existing(path, Version)
        shared = self.is_open_in_place(current)
        if by_mount and is_document(path) and not shared and size != len(current.data):
            self.replace(path, current.data)
        self.existing(path).truncate(size)

    def chmod(self, path, mode, by_mount):
        self.existing(path).mode = mode
        for draft in self.drafts(path) if by_mount else ():
            draft.version.mode = mode

    def mkdir(self, path):
        if path[-1] in self.parent(path):
            raise Refusal(errno.EEXIST)
        self.parent(path)[path[-1]] = {}

    def rmdir(self, path):
        if self.existing(path, dict):
            raise Refusal(errno.ENOTEMPTY)
        del self.parent(path)[path[-1]]

    def unlink(self, path, by_mount):
        self.existing(path, Version)
        del self.parent(path)[path[-1]]
        for descriptor in self.descriptors:
            if by_mount and descriptor.path == path:
                descriptor.path = None

    def rename(self, source, target, by_mount):
        self.parent(source)
        replaced = self.parent(target).get(target[-1])
        moved = self.existing(source)
        if source == target:
            return
        if is_under(target, source):
            raise Refusal(errno.EINVAL)
        if is_under(source, target):
            raise Refusal(errno.ENOTEMPTY)
        if replaced is not None and self.existing(target, type(moved)) and isinstance(moved, dict):
            raise Refusal(errno.ENOTEMPTY)
        self.parent(target)[target[-1]] = self.parent(source).pop(source[-1])
        for path, found in self.walk():
            if not by_mount and is_under(path, target) and isinstance(found, Version):
                found.moved_on_disk = True
        for descriptor in self.descriptors:
            if by_mount and descriptor.path and is_under(descriptor.path, source):
                descriptor.path = target + descriptor.path[len(source) :]
