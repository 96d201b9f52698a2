"""Whole values written from bytes, atomically or in place."""

import contextlib
import io
from collections.abc import Callable, Iterable
from typing import TypeVar

from storagev5.errors import (
    AlreadyExists,
    BadMode,
    InvalidArgument,
    IoFailure,
    NotFound,
)
from storagev5.keys.traits import Traits
from storagev5.publish.client_locks import client_lock
from storagev5.publish.config_guard import guard_config
from storagev5.publish.files import make_directories, stamp
from storagev5.publish.preconditions import IfAbsent, Precondition
from storagev5.publish.publisher import Publisher, check_value_size
from storagev5.publish.versions import Reason
from storagev5.volumes.protocol import (
    Attributes,
    OpenFile,
    Path,
    Stat,
    Volume,
    check_sole,
    not_durable,
    partly_written,
    publish_failed,
    show,
)
from storagev5.volumes.waiting import await_writers

NEW_FILE_MODE = 0o600
_PARENT_ATTEMPTS = 5
_Result = TypeVar("_Result")


def check_mode(path: Path, mode: int | None) -> None:
    if mode is not None and not 0 <= mode <= 0o7777:
        raise InvalidArgument(f"{show(path)}: {mode:#o} is no file mode; give one such as 0o600")
    if mode is not None and mode & 0o6000:
        raise BadMode(f"{show(path)}: mode {mode:#o} has a setuid or setgid bit; leave it out")


def with_parents(volume: Volume, path: Path, action: Callable[[], _Result]) -> _Result:
    """Make the directory of `path` if `action` misses it: again, if someone clears it away meanwhile."""
    for _ in range(_PARENT_ATTEMPTS):
        with contextlib.suppress(NotFound):
            return action()
        with contextlib.suppress(NotFound):
            for made in make_directories(volume, volume.resolve(path)[:-1]):
                volume.sync_directory(made[:-1])
    return action()


class Write:
    """One write of a value. `mode` None keeps the file's own, and gives a new file 0600."""

    __slots__ = ("make_parents", "mode", "path", "precondition", "program", "publisher", "traits")

    def __init__(
        self,
        publisher: Publisher,
        path: Path,
        traits: Traits,
        precondition: Precondition | None,
        mode: int | None,
        make_parents: bool,
        program: str | None,
    ) -> None:
        check_mode(path, mode)
        self.publisher, self.path, self.traits, self.precondition = publisher, path, traits, precondition
        self.mode, self.make_parents, self.program = mode, make_parents, program

    def _current(self) -> Stat | None:
        current = self.publisher.volume.stat(self.path)
        if current is not None:
            check_sole(self.path, current.mode, current.links)
        if self.precondition is not None:
            self.precondition.check(self.path, current)
        return current

    def atomically(self, chunks: Iterable[bytes]) -> Stat:
        return self._publish(chunks, self._current(), self.precondition)

    def _publish(self, chunks: Iterable[bytes], current: Stat | None, condition: Precondition | None) -> Stat:
        volume, path = self.publisher.volume, self.path
        mode = self.mode if self.mode is not None else current.permissions if current else NEW_FILE_MODE
        with contextlib.ExitStack() as stack:
            try:
                if self.make_parents:
                    staged = with_parents(volume, path, lambda: volume.stage(path, mode))
                else:
                    staged = volume.stage(path, mode)
                stack.push(staged)
                size = 0
                for chunk in chunks:
                    check_value_size(path, size + len(chunk), self.traits)
                    staged.write(size, chunk)
                    size += len(chunk)
                stamp(staged)
            except IoFailure as error:
                raise publish_failed(error) from error
            if self.precondition is not None:
                stack.enter_context(self._excluding_client())
                self._current()  # Whoever had to wait has most likely lost, and need not sync first.
                if self.traits.stream and current is not None:
                    source = stack.enter_context(volume.open(path))
                    await_writers(source, path)
                    staged.take_over(source, current.size)
            return self.publisher.publish(staged, path, condition, program=self.program)

    def _excluding_client(self) -> contextlib.AbstractContextManager[None]:
        """A client that read under its lock would write over a value that passed a precondition meanwhile."""
        if self.precondition is None:
            return contextlib.nullcontext()
        return client_lock(self.publisher.volume, self.path)

    def in_place(self, chunks: Iterable[bytes]) -> Stat:
        gathered = io.BytesIO()
        for chunk in chunks:
            check_value_size(self.path, gathered.tell() + len(chunk), self.traits)
            gathered.write(chunk)
        data = gathered.getvalue()
        while True:
            if self._current() is None:
                with contextlib.suppress(AlreadyExists):
                    return self._publish([data], None, IfAbsent())
            elif (written := self._overwrite(data)) is not None:
                return written

    def _overwrite(self, data: bytes) -> Stat | None:
        """None if the file has gone meanwhile."""
        volume, path = self.publisher.volume, self.path
        try:
            if self.traits.global_config:
                with volume.stage(path, NEW_FILE_MODE) as offered:
                    offered.write(0, data)
                    guard_config(volume, path, offered)
            with contextlib.ExitStack() as stack:
                with self._excluding_client(), volume.lock(path):
                    if self._current() is None:
                        return None
                    file = stack.enter_context(self.publisher.open_in_place(path))
                    self.publisher.keep_copy(path, Reason.CHANGED, self.program, allow_shared=False)
                    written = self._overwrite_or_restore(file, data)
                sync_written(file, path)
                return written
        except IoFailure as error:
            raise publish_failed(error) from error

    def _overwrite_or_restore(self, file: OpenFile, data: bytes) -> Stat:
        """The part that needs new space goes first, so that a full disk finds the old bytes untouched."""
        old = file.opened
        covered = file.read(0, min(old.size, len(data)))
        try:
            file.write(old.size, data[old.size :])
            file.write(0, data[: old.size])
            file.set_attributes(Attributes(self.mode))
            file.truncate(len(data))
        except BaseException:
            try:
                file.truncate(old.size)
                file.write(0, covered)
                file.set_attributes(Attributes(self.mode and old.permissions))
            except IoFailure as error:
                raise partly_written(self.path, error) from error
            raise
        try:
            stamp(file)
            return file.stat()
        except IoFailure as error:
            raise not_durable(self.path, error) from error


def sync_written(file: OpenFile, path: Path) -> None:
    try:
        file.sync()
    except IoFailure as error:
        raise not_durable(path, error) from error
