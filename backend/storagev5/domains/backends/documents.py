"""JSON documents under one directory of a volume."""

import contextlib
from contextlib import AbstractContextManager

from storagev5.domains.backends.protocol import backup_names
from storagev5.errors import AlreadyExists, NotFound
from storagev5.limits import MAX_VALUE_BYTES
from storagev5.publish.files import make_directories, stamp
from storagev5.publish.publisher import Publisher
from storagev5.records import dump_json
from storagev5.volumes.protocol import PRIVATE, Path, Rename, Volume

DOMAINS: Path = (*PRIVATE, "domains")
"""Where a root's own domains lie."""


def read_bytes(volume: Volume, path: Path) -> bytes | None:
    try:
        return volume.read(path, MAX_VALUE_BYTES, True)[0]
    except NotFound:
        return None


def names_in(volume: Volume, directory: Path) -> list[str]:
    try:
        return volume.names(directory)
    except NotFound:
        return []


class Documents:
    """Without `durable` nothing is synced, so a power cut may lose or damage what was written."""

    def __init__(self, publisher: Publisher, directory: Path, *, read_only: bool, durable: bool) -> None:
        self._publisher = publisher
        self.volume = publisher.volume
        self.directory = directory
        self.read_only = read_only
        self.durable = durable

    def lock(self, name: str, *, write: bool) -> AbstractContextManager[object]:
        if write:
            self._make(self.directory)
        elif self.volume.stat(self.directory) is None:
            return contextlib.nullcontext()
        return self.volume.lock((*self.directory, name))

    def write(self, path: Path, value: object, *, indent: bool = True, durable: bool = False) -> None:
        try:
            staged = self.volume.stage(path, 0o600)
        except NotFound:
            self._make(path[:-1])
            staged = self.volume.stage(path, 0o600)
        with staged:
            staged.write(0, dump_json(value, indent) + b"\n")
            stamp(staged)
            if durable or self.durable:
                self._publisher.publish(staged, path, allow_shared=True)
            else:
                staged.publish(path)

    def remove(self, path: Path) -> None:
        with contextlib.suppress(NotFound):
            self._publisher.remove(path)
            self._sync(path[:-1])

    def back_up(self, path: Path) -> Path:
        names = backup_names(path[-1].removesuffix(".json"))
        while True:
            backup = (*path[:-1], next(names))
            with contextlib.suppress(AlreadyExists):
                self.volume.rename(path, backup, Rename.NO_REPLACE)
                self._sync(path[:-1])
                return backup

    def _make(self, directory: Path) -> None:
        for made in make_directories(self.volume, directory):
            self._sync(made[:-1])

    def _sync(self, directory: Path) -> None:
        if self.durable:
            self.volume.sync_directory(directory)
