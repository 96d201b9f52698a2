"""What the owner of a domain declares, checked before any medium is touched."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Literal

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from storagev5.domains.backends.protocol import GLOBAL, NAME, Slot, Stored
from storagev5.domains.errors import InvalidRecord, InvalidSpec
from storagev5.records import dump_json, parse_json
from storagev5.text import printable

_REPAIR = "repair or remove the record"
_UNWRITTEN = "nothing was written"


@dataclass(frozen=True)
class GlobalSpec:
    schema: Any
    initial: Any
    """The value until one is set."""


@dataclass(frozen=True, eq=False)
class DomainSpec:
    """A schema is anything that pydantic validates: a model, a TypedDict, an annotated type."""

    name: str
    version: int
    tables: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    layout: Literal["single", "per-record"] = "single"
    compatible_versions: Sequence[int] = ()
    """Older versions whose records the owner vouches for under the current schemas."""
    invalid_records: Literal["fail-loud", "backup-and-skip"] = "fail-loud"
    global_value: GlobalSpec | None = None
    _adapters: dict[str, TypeAdapter[Any]] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        for name in (self.name, *self.tables):
            self._require(
                isinstance(name, str) and NAME.fullmatch(name), f"the name {name!r} must match {NAME.pattern}"
            )
        self._require(type(self.version) is int and self.version >= 0, "version must be an integer from 0")
        self._require(
            all(type(old) is int and 0 <= old < self.version for old in self.compatible_versions),
            f"each of compatible_versions must be an integer from 0, below {self.version}",
        )
        self._require(self.layout in ("single", "per-record"), "layout must be single or per-record")
        self._require(
            self.invalid_records in ("fail-loud", "backup-and-skip"),
            "invalid_records must be fail-loud or backup-and-skip",
        )
        for table, schema in self.tables.items():
            self._adapt(table, schema)
        if self.global_value is not None:
            self._adapt(GLOBAL.table, self.global_value.schema)
            self._require(self.fault(GLOBAL, Stored(self.version, None)), "the global must reject null")
            try:
                self.dump(GLOBAL, self.global_value.initial)
            except InvalidRecord as error:
                self._require(False, f"the initial global is invalid: {error.cause}")

    def _require(self, holds: object, rule: str) -> None:
        if not holds:
            raise InvalidSpec(f"domain {self.name!r}: {rule}")

    def _adapt(self, table: str, schema: Any) -> None:
        try:
            self._adapters[table] = TypeAdapter(schema)
        except PydanticUserError:
            self._require(False, f"the schema of {table or 'the global'} is no type that pydantic knows")

    @property
    def skips_invalid(self) -> bool:
        return self.invalid_records == "backup-and-skip"

    def accepts(self, stamp: int | None) -> bool:
        return stamp == self.version or stamp in self.compatible_versions

    def declares(self, table: str) -> bool:
        return table in self._adapters

    def parse(self, slot: Slot, stored: Stored) -> Any:
        """The value as its schema gives it. Raises `InvalidRecord`."""
        if stored.fault:
            raise InvalidRecord(self.name, *slot, stored.fault, _REPAIR)
        try:
            return self._adapters[slot.table].validate_python(stored.value)
        except ValidationError as error:
            raise InvalidRecord(self.name, *slot, _cause(error), _REPAIR) from None

    def fault(self, slot: Slot, stored: Stored) -> str | None:
        try:
            self.parse(slot, stored)
        except InvalidRecord as error:
            return error.cause
        return None

    def dump(self, slot: Slot, value: object) -> Any:
        """Plain JSON that is known to read back, even from a model that was changed after it was made."""
        adapter = self._adapters[slot.table]
        unfold = partial(adapter.dump_python, by_alias=True, round_trip=True, warnings=False)
        try:
            valid = adapter.validate_python(value)
            plain = unfold(valid, mode="json")
            if parse_json(dump_json(plain)) != plain:
                raise ValueError("NaN and infinity are no JSON values")
            reread = adapter.validate_python(plain)
            if reread != valid and not _is_same(unfold(reread), unfold(valid)):
                raise ValueError("JSON cannot hold it as it is, so it would read back changed")
        except ValueError as error:
            raise InvalidRecord(self.name, *slot, _cause(error), _UNWRITTEN) from None
        return plain


def _is_same(one: object, other: object) -> bool:
    """Equal, but for a tuple that has become a list."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_is_same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_is_same, one, other))
    return one == other


def _cause(error: ValueError) -> str:
    """Names the fields and never their values, which may be private."""
    if not isinstance(error, ValidationError):
        return printable(str(error))
    faults = error.errors(include_input=False, include_url=False)[:3]
    return printable(", ".join(f"{'.'.join(map(str, f['loc'])) or 'value'}: {f['msg']}" for f in faults))
