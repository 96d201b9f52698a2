"""An open domain. Reads go to the medium, so they see other processes and share no object."""

import contextlib
import copy
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, Self

from storagev5.domains.backends.protocol import GLOBAL, Removal, Skipped, Slot, Stored, Unit
from storagev5.domains.errors import Closed, InvalidRecord, MissingKey, describe
from storagev5.domains.spec import DomainSpec
from storagev5.errors import InvalidArgument, InvalidKey, NotDurable, ReadOnly, StoreError
from storagev5.text import printable

log = logging.getLogger("storagev5.domains")

_ABSENT: Any = object()


class Changed(NamedTuple):
    """One write. For the global, `table` and `key` are empty."""

    domain: str
    table: str
    key: str
    operation: Literal["put", "deleted"]
    value: Any = None


class Domain:
    """Thread-safe. Get one from `Domains.open`."""

    def __init__(self, spec: DomainSpec, unit: Unit, *, read_only: bool) -> None:
        self.spec = spec
        self.closed = False
        self.skipped: deque[Skipped] = deque(maxlen=10_000)
        """The records that were left out, and why."""
        self._unit = unit
        self._read_only = read_only
        self._lock = threading.RLock()
        self._pending: dict[Slot, Any] | None = None
        self._listeners: list[Callable[[Changed], object]] = []
        self._unannounced: deque[tuple[Slot, Any]] = deque()
        self._announcing = False
        self._log_skipped()

    def table(self, name: str) -> "Table":
        if name not in self.spec.tables:
            raise InvalidArgument(f"domain {self.spec.name} declares no table {name!r}")
        return Table(self, name)

    def get_global(self) -> Any:
        initial = self._initial_global()
        value = self._read([GLOBAL]).get(GLOBAL, _ABSENT)
        return self._parse(GLOBAL, self.spec.dump(GLOBAL, initial)) if value is _ABSENT else value

    def set_global(self, value: object) -> None:
        self._initial_global()
        self._write(GLOBAL, self.spec.dump(GLOBAL, value))

    def _initial_global(self) -> object:
        if self.spec.global_value is None:
            raise InvalidArgument(f"domain {self.spec.name} declares no global")
        return self.spec.global_value.initial

    def subscribe(self, listener: Callable[[Changed], object]) -> Callable[[], None]:
        """Hear of each write made through this object, in order. Returns the way to unsubscribe."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener) if listener in self._listeners else None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Writes inside land together or not at all, and no other thread or process comes between."""
        with self._lock:
            if self._pending is not None:
                before = dict(self._pending)
                try:
                    yield
                except BaseException:
                    self._pending = before
                    raise
                return
            if self._read_only:
                raise ReadOnly(f"domain {self.spec.name} was opened for reading only")
            changes: dict[Slot, Any] = {}
            try:
                with self._locked(write=True):
                    self._pending = {}
                    yield
                    if changes := self._pending:
                        self._unit.commit(changes)
            except NotDurable:
                self._unannounced += changes.items()
                raise
            else:
                self._unannounced += changes.items()
            finally:
                self._pending = None
                self._announce()

    def close(self) -> None:
        with self._lock:
            if not self.closed:
                self.closed = True
                self._unit.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _locked(self, *, write: bool) -> Iterator[None]:
        with self._lock:
            if self.closed:
                raise Closed(f"domain {self.spec.name} is closed; open it again")
            with self._unit.locked(write=write) if self._pending is None else contextlib.nullcontext():
                yield
            self._log_skipped()

    def _stored(self, slot: Slot) -> Stored | None:
        if not self._pending or slot not in self._pending:
            return self._unit.read(slot)
        value = self._pending[slot]
        return None if value is Removal.DELETED else Stored(self.spec.version, copy.deepcopy(value))

    def _slots(self, table: str) -> list[Slot]:
        stored = (Slot(table, key) for key in self._unit.keys(table))
        return list(dict.fromkeys([*stored, *(slot for slot in self._pending or () if slot.table == table)]))

    def _read(self, wanted: list[Slot] | str) -> dict[Slot, Any]:
        """The valid records of some slots, or of a whole table."""
        values, invalid = {}, []
        with self._locked(write=False):
            for slot in self._slots(wanted) if isinstance(wanted, str) else wanted:
                stored = self._stored(slot)
                if stored is None or (stored.stamp is not None and not self.spec.accepts(stored.stamp)):
                    continue
                try:
                    values[slot] = self.spec.parse(slot, stored)
                except InvalidRecord as error:
                    if slot == GLOBAL or not self.spec.skips_invalid or not hasattr(self._unit, "back_up"):
                        raise
                    invalid.append((slot, stored, error.cause))
        for slot, stored, cause in invalid:
            self._back_up(slot, stored, cause)
        return values

    def _back_up(self, slot: Slot, stored: Stored, cause: str) -> None:
        with self._lock:
            kept_at = "its place, which is read-only"
            try:
                if not self._read_only:
                    with self._locked(write=True):
                        if self._unit.read(slot) != stored:
                            return  # Another process has dealt with it.
                        kept_at = self._unit.back_up(slot)  # type: ignore[attr-defined]
            except StoreError as error:
                kept_at = f"its place ({error})"
            self._unit.skipped.append(Skipped(*slot, cause, kept_at))
            self._log_skipped()

    def _log_skipped(self) -> None:
        for table, key, cause, kept_at in self._unit.skipped:
            subject = f"domain {self.spec.name}" if table == "*" else describe(self.spec.name, table, key)
            log.error("%s", printable(f"{subject}: skipped, and kept in {kept_at}: {cause}"))
        self.skipped += self._unit.skipped
        self._unit.skipped.clear()

    def _write(self, slot: Slot, plain: object) -> None:
        with self._lock, self.transaction() if self._pending is None else contextlib.nullcontext():
            assert self._pending is not None
            self._pending[slot] = plain

    def _parse(self, slot: Slot, plain: object) -> Any:
        return self.spec.parse(slot, Stored(self.spec.version, copy.deepcopy(plain)))

    def _announce(self) -> None:
        """A listener may write, and its event then waits for the others to hear the present one."""
        if self._announcing:
            return
        self._announcing = True
        try:
            while self._unannounced:
                slot, plain = self._unannounced.popleft()
                for listener in list(self._listeners):
                    try:
                        if plain is Removal.DELETED:
                            listener(Changed(self.spec.name, *slot, "deleted"))
                        else:
                            listener(Changed(self.spec.name, *slot, "put", self._parse(slot, plain)))
                    except Exception as error:
                        log.warning("%s: a listener failed: %r", describe(self.spec.name, *slot), error)
        finally:
            self._announcing = False


class Table:
    def __init__(self, domain: Domain, name: str) -> None:
        self._domain = domain
        self.name = name

    def _slot(self, key: str) -> Slot:
        if not isinstance(key, str):
            raise InvalidKey(f"{describe(self._domain.spec.name, self.name, key)}: a key must be a string")
        return Slot(self.name, key)

    def get(self, key: str, default: Any = None) -> Any:
        slot = self._slot(key)
        return self._domain._read([slot]).get(slot, default)

    def entries(self) -> dict[str, Any]:
        return {slot.key: value for slot, value in self._domain._read(self.name).items()}

    def keys(self) -> list[str]:
        return list(self.entries())

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries())

    def __len__(self) -> int:
        return len(self.entries())

    def __contains__(self, key: str) -> bool:
        return self.get(key, _ABSENT) is not _ABSENT

    def stamp(self, key: str) -> int | None:
        """The version that the record was written with, even one that this domain does not read."""
        with self._domain._locked(write=False):
            stored = self._domain._stored(self._slot(key))
        return stored.stamp if stored else None

    def put(self, key: str, value: object) -> None:
        slot = self._slot(key)
        self._domain._write(slot, self._domain.spec.dump(slot, value))

    def update(self, key: str, change: Callable[[Any], object]) -> Any:
        """Replace a value by what `change` makes of it, with no other writer in between."""
        with self._domain.transaction():
            value = self.get(key, _ABSENT)
            if value is _ABSENT:
                raise MissingKey(
                    f"{describe(self._domain.spec.name, self.name, key)}: is absent; put it first"
                )
            self.put(key, change(value))
            return self.get(key)

    def delete(self, key: str) -> bool:
        """Whether there was a record."""
        with self._domain.transaction():
            if existed := key in self:
                self._domain._write(self._slot(key), Removal.DELETED)
            return existed
