"""Copies one file or directory."""

import contextlib
import hashlib
from collections.abc import Callable

from storagev5.copying.survey import Item
from storagev5.errors import AlreadyExists, IoFailure, NotFound, PreconditionFailed
from storagev5.publish.files import same_bytes
from storagev5.publish.keeper import Keep
from storagev5.publish.preconditions import IfAbsent, IfMatch
from storagev5.publish.publisher import Publisher, check_value_size
from storagev5.volumes.protocol import Attributes, OpenFile, Stat, Volume

_ATTEMPTS = 3
_PROGRAM = "statefs copy"


class Conflict(PreconditionFailed):
    """The destination has something else at this path."""


def _attributes(stat: Stat) -> Attributes:
    return Attributes(stat.permissions, stat.atime_ns, stat.mtime_ns)


class EntryCopier:
    def __init__(self, source: Volume, publisher: Publisher, overwrite: bool) -> None:
        self._source = source
        self._publisher = publisher
        self._destination = publisher.volume
        self._overwrite = overwrite

    def open_directory(self, item: Item) -> None:
        """Its owner may write to it until `close_directory`, whatever its mode."""
        current = self._destination.stat(item.target)
        if current is None:
            with contextlib.suppress(AlreadyExists):
                self._destination.mkdir(item.target)
                self._destination.set_attributes(item.target, Attributes(item.stat.permissions | 0o700))
        elif not current.is_directory:
            raise Conflict("is no directory in the destination; move it away there")
        else:
            self._publisher.clear_leftovers(item.target)

    def close_directory(self, item: Item) -> None:
        """One that has a mode of its own in the destination keeps it."""
        current, wanted = self._destination.stat(item.target), item.stat
        if current is None or (current.mode, current.mtime_ns) == (wanted.mode, wanted.mtime_ns):
            return
        if self._overwrite or current.permissions == wanted.permissions | 0o700:
            self._destination.set_attributes(item.target, _attributes(wanted))

    def copy_file(self, item: Item, advance: Callable[[int], None]) -> int | None:
        """Returns the bytes written, or None if they were there. `advance` hears of the position."""
        for _ in range(_ATTEMPTS):
            current = self._destination.stat(item.target)
            if current is not None and not current.is_file:
                raise Conflict("is no regular file in the destination; move it away there")
            with self._source.open(item.source, allow_shared=True) as file:
                if current is not None and self._holds_already(file, item, current):
                    return None
                if self._transfer(file, item, current, advance):
                    return file.opened.size
        raise IoFailure("kept changing while it was read; stop its writer and copy again")

    def _holds_already(self, file: OpenFile, item: Item, current: Stat) -> bool:
        with self._destination.open(item.target, allow_shared=True) as present:
            same = same_bytes(file, present)
        if not self._overwrite and not same:
            raise Conflict("differs in the destination; --overwrite replaces it")
        wanted = (file.opened.mode, file.opened.mtime_ns)
        if self._overwrite and same and (current.mode, current.mtime_ns) != wanted:
            if current.links > 1:
                return False
            self._destination.set_attributes(item.target, _attributes(file.opened))
        return same

    def _transfer(
        self, file: OpenFile, item: Item, current: Stat | None, advance: Callable[[int], None]
    ) -> bool:
        """False if the source was written to meanwhile, and nothing was published."""
        before, digest, offset = file.opened, hashlib.sha256(), 0
        check_value_size(item.target, before.size, self._publisher.layout.traits(item.target))
        with self._destination.stage(item.target, 0o600) as staged:
            for chunk in file.chunks(0, before.size):
                staged.write(offset, chunk)
                digest.update(chunk)
                offset += len(chunk)
                advance(offset)
            after = file.stat()
            if (after.size, after.mtime_ns) != (offset, before.mtime_ns):
                return False
            staged.set_attributes(_attributes(before))
            self._publisher.publish(
                staged,
                item.target,
                IfMatch(current.version) if current else IfAbsent(),
                program=_PROGRAM,
                allow_shared=True,
                keep=Keep.ANY_KIND,
            )
        self._verify(item, digest.digest())
        return True

    def _verify(self, item: Item, expected: bytes) -> None:
        digest = hashlib.sha256()
        with contextlib.suppress(NotFound), self._destination.open(item.target) as stored:
            for chunk in stored.chunks(0, stored.opened.size):
                digest.update(chunk)
            if digest.digest() == expected:
                return
        raise IoFailure("read back differently from the destination; stop its writers and copy again")
