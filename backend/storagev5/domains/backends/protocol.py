"""What a backend offers a domain. It stores plain JSON, and is called by one thread at a time."""

import enum
import itertools
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from storagev5.domains.spec import DomainSpec

NAME = re.compile(r"[a-z][a-z0-9_]*")
BACKUP = re.compile(r"(.+)\.json\.bak\.([0-9]{12})(\.[0-9]+)?")
BACKUP_TIME = "%Y%m%d%H%M"


class Slot(NamedTuple):
    table: str
    key: str


GLOBAL = Slot("", "")


class Stored(NamedTuple):
    stamp: int | None
    value: Any
    fault: str | None = None
    """Why the bytes are no record at all."""


class Skipped(NamedTuple):
    """A record that was left out, and where its bytes are now."""

    table: str
    key: str
    cause: str
    kept_at: str


class Removal(enum.Enum):
    DELETED = enum.auto()


Changes = Mapping[Slot, Any]
"""Each slot's new plain value, or `Removal.DELETED`."""


class Unit(Protocol):
    """One domain on one medium. Every call but `close` is made inside `locked`."""

    skipped: list[Skipped]

    def locked(self, *, write: bool) -> AbstractContextManager[object]:
        """No other process changes the domain meanwhile. Not re-entrant."""

    def keys(self, table: str) -> list[str]: ...

    def read(self, slot: Slot) -> Stored | None: ...

    def commit(self, changes: Changes) -> None:
        """All or nothing, with the current stamp."""

    def close(self) -> None: ...


class UnitWithBackups(Unit, Protocol):
    def back_up(self, slot: Slot) -> str:
        """Move a record's bytes to a name that was free, and say where."""


class Backend(Protocol):
    read_only: bool

    def open(self, spec: "DomainSpec") -> Unit: ...


def as_integer(number: object) -> int | None:
    """JavaScript has one kind of number, so 6.0 is 6. `true` is none."""
    if type(number) is float and number.is_integer():
        return int(number)
    return number if type(number) is int else None


def backup_names(key: str) -> Iterator[str]:
    first = f"{key}.json.bak.{time.strftime(BACKUP_TIME)}"
    return itertools.chain([first], (f"{first}.{number}" for number in itertools.count(1)))
