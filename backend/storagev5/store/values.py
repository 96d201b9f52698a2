"""Whole values: read, stat, write, delete, and read-modify-write."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from storagev5.errors import InvalidArgument, NotFound, PreconditionFailed, StoreError
from storagev5.keys.folders import folder_at
from storagev5.keys.scopes import Scope
from storagev5.keys.survey import Survey
from storagev5.keys.traits import Discipline
from storagev5.limits import MAX_VALUE_BYTES
from storagev5.publish.client_locks import WAIT_SECONDS, client_lock
from storagev5.publish.files import sync_name
from storagev5.publish.preconditions import IfAbsent, IfMatch
from storagev5.publish.writes import Write
from storagev5.store.base import KeyLike, StoreBase, about_key, await_next_tick, not_found
from storagev5.store.results import Entry, Value
from storagev5.volumes.protocol import OpenFile, Path, Stat, StreamBusy, check_sole, not_regular

Publish = Discipline | Literal["atomic", "inPlace", "followAtomic"]


def to_bytes(data: object) -> bytes:
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    if not isinstance(data, str):
        raise InvalidArgument(f"a {type(data).__name__} cannot be stored; give bytes or text")
    try:
        return data.encode()
    except UnicodeEncodeError as error:
        raise InvalidArgument(f"character {error.start} is a lone surrogate, which UTF-8 lacks") from None


def _chunks(data: bytes | str | Iterable[bytes]) -> Iterable[bytes]:
    # A dict or a list of lines would otherwise be run together without a word.
    return map(to_bytes, data) if isinstance(data, Iterator) else (to_bytes(data),)


def plain_precondition(precondition: object) -> IfAbsent | IfMatch | None:
    if isinstance(precondition, IfMatch):
        # A witness's version has more after a plus.
        return IfMatch(str(precondition.version).partition("+")[0])
    if precondition is None or isinstance(precondition, IfAbsent):
        return precondition
    raise InvalidArgument(
        "give IfAbsent() or IfMatch(version); IfUnchangedThrough is for append and replace_records"
    )


def _discipline(publish: Publish) -> Discipline:
    try:
        return Discipline(publish)
    except ValueError:
        raise InvalidArgument(f"{publish!r} is no discipline; use one of {', '.join(Discipline)}") from None


class Values(StoreBase):
    def read(self, key: KeyLike) -> Value:
        """One whole version, or `NotFound`."""
        name, path, traits = self._place(key)
        try:
            data, found = self.volume.read(path, MAX_VALUE_BYTES, traits.checkpoint)
            if await_next_tick(found):
                data, later = self.volume.read(path, MAX_VALUE_BYTES, traits.checkpoint)
                found = later if not await_next_tick(later) else found
        except StoreError as error:
            raise about_key(name, error) from None
        return Value(name, data, found)

    def get(self, key: KeyLike) -> Value | None:
        """As `read`, with None for a key that has no value."""
        try:
            return self.read(key)
        except NotFound:
            return None

    def read_many(self, keys: Iterable[KeyLike]) -> list[Value | None]:
        """`get` for each key, in order. It is no snapshot across keys."""
        return [self.get(key) for key in keys]

    def open(self, key: KeyLike) -> OpenFile:
        """The present version, to read in pieces. It stays readable when the key is replaced."""
        name, path, traits = self._place(key)
        try:
            return self.volume.open(path, allow_shared=traits.checkpoint)
        except StoreError as error:
            raise about_key(name, error) from None

    def stat(self, key: KeyLike) -> Entry:
        name, path, traits = self._place(key)
        found = self.volume.stat(path)
        if found is None:
            raise not_found(name)
        check_sole(path, found.mode, 1 if traits.checkpoint else found.links)
        await_next_tick(found)
        return Entry(name, path, found)

    def exists(self, key: "KeyLike | Scope") -> bool:
        if isinstance(key, Scope):
            survey = Survey(self.layout.anchors, self.volume)
            return not key.mount_path or survey.branch(folder_at(key.mount_path)) is not None
        try:
            self.stat(key)
        except NotFound:
            return False
        return True

    def write(
        self,
        key: KeyLike,
        data: bytes | str | Iterator[bytes],
        *,
        precondition: IfAbsent | IfMatch | None = None,
        publish: Publish | None = None,
        mode: int | None = None,
        make_parents: bool = True,
    ) -> str:
        """Store a value and return its version. `publish` defaults to the key's own discipline."""
        _, path, traits = self._place(key)
        discipline = traits.discipline if publish is None else _discipline(publish)
        condition = plain_precondition(precondition)
        write = Write(self.publisher, path, traits, condition, mode, make_parents, self.program)
        written = _perform(write, discipline, _chunks(data))
        self._announce(path, discipline)
        return written.version

    def _announce(self, path: Path, discipline: Discipline) -> None:
        if discipline is Discipline.FOLLOW_ATOMIC:
            for subscription in self._subscriptions.copy():
                subscription.tell(path)

    def delete(self, key: KeyLike, *, precondition: IfMatch | None = None, missing_ok: bool = False) -> bool:
        """Whether there was something to remove. Of a symlink, only the link goes."""
        name, path, _ = self._place(key)
        condition = plain_precondition(precondition)
        found = self.volume.stat(path)
        if found is not None and found.is_directory:
            raise not_regular(path)
        try:
            with client_lock(self.volume, path) if condition else contextlib.nullcontext():
                self.publisher.remove(path, condition, program=self.program, allow_shared=False)
        except NotFound:
            if condition is not None:
                condition.check(path, None)
            if missing_ok:
                return False
            raise not_found(name) from None
        sync_name(self.volume, path)
        return True

    def update(
        self,
        key: KeyLike,
        change: Callable[[bytes | None], bytes | None],
        *,
        publish: Publish | None = None,
        mode: int | None = None,
        make_parents: bool = True,
    ) -> Value | None:
        """Read, change and write as one step, and return the value that then stands.

        `change` gets None for a missing value, and returns None to leave things as they are. It runs
        again if a writer that takes no lock came between, so it should have no other effect.
        """
        return self._update(key, lambda value: change(value and value.data), publish, mode, make_parents)

    def update_text(
        self,
        key: KeyLike,
        change: Callable[[str | None], str | None],
        *,
        publish: Publish | None = None,
        mode: int | None = None,
        make_parents: bool = True,
    ) -> Value | None:
        """`update` for UTF-8 text."""

        def change_text(value: Value | None) -> str | None:
            old = value.text if value else None
            new = change(old)
            return None if new == old else new

        return self._update(key, change_text, publish, mode, make_parents)

    def _update(
        self,
        key: KeyLike,
        change: Callable[[Value | None], bytes | str | None],
        publish: Publish | None,
        mode: int | None,
        make_parents: bool,
    ) -> Value | None:
        name, path, traits = self._place(key)
        discipline = traits.discipline if publish is None else _discipline(publish)
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            # Without its directory there is no value and no lock, and `change` may yet want neither.
            with contextlib.ExitStack() as held:
                with contextlib.suppress(NotFound):
                    held.enter_context(client_lock(self.volume, path))
                old = self.get(key)
                new = change(old)
                if new is None or (data := to_bytes(new), mode) == (old and old.data, None):
                    return old
                condition = IfMatch(old.version) if old else IfAbsent()
                write = Write(self.publisher, path, traits, condition, mode, make_parents, self.program)
                try:
                    written = _perform(write, discipline, (data,))
                except PreconditionFailed as error:
                    if isinstance(error, StreamBusy) or time.monotonic() > deadline:
                        raise
                    continue
            self._announce(path, discipline)
            return Value(name, data, written)


def _perform(write: Write, discipline: Discipline, chunks: Iterable[bytes]) -> Stat:
    return write.in_place(chunks) if discipline is Discipline.IN_PLACE else write.atomically(chunks)
