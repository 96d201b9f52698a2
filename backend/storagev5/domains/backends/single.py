"""The `single` layout: a whole domain in `<name>.json`."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

from storagev5.domains.backends.documents import Documents, read_bytes
from storagev5.domains.backends.protocol import (
    GLOBAL,
    Changes,
    Removal,
    Skipped,
    Slot,
    Stored,
    Unit,
    as_integer,
)
from storagev5.domains.errors import MalformedMedium, VersionMismatch
from storagev5.domains.spec import DomainSpec
from storagev5.errors import Malformed
from storagev5.records import parse_json
from storagev5.volumes.protocol import Path, show


class Whole(NamedTuple):
    stamp: int
    global_value: Any
    tables: dict[str, Any]

    def records(self) -> Iterator[tuple[Slot, Stored]]:
        if self.global_value is not None:
            yield GLOBAL, Stored(self.stamp, self.global_value)
        for table, records in self.tables.items():
            if isinstance(records, dict):
                yield from ((Slot(table, key), Stored(self.stamp, value)) for key, value in records.items())


def parse_whole(text: bytes, path: Path, spec: DomainSpec | None = None) -> Whole:
    """With a spec, the stamp must be the current one and its tables must be objects."""

    def malformed(cause: object) -> MalformedMedium:
        return MalformedMedium(f"{show(path)}: {cause}; repair the file or move it away")

    try:
        document = parse_json(text)
    except Malformed as error:
        raise malformed(error) from None
    header = document.get("unit") if isinstance(document, dict) else None
    if not isinstance(header, dict) or header.get("name") != path[-1].removesuffix(".json"):
        raise malformed("has no `unit` header with the file's name")
    stamp = as_integer(header.get("version"))
    if stamp is None:
        raise malformed("its version is no integer")
    if spec and stamp != spec.version:
        raise VersionMismatch(
            f"{show(path)}: has version {stamp}, not {spec.version}; use the release that wrote it"
        )
    tables = document.get("tables")
    if not isinstance(tables, dict):
        raise malformed("`tables` is no object")
    for table in spec.tables if spec else ():
        if not isinstance(tables.setdefault(table, {}), dict):
            raise malformed(f"table {table} is no object")
    return Whole(stamp, document.get("global"), tables)


class SingleUnit(Unit):
    def __init__(self, documents: Documents, spec: DomainSpec) -> None:
        self._documents = documents
        self._spec = spec
        self._path = (*documents.directory, f"{spec.name}.json")
        self._empty = self._whole = Whole(spec.version, None, {table: {} for table in spec.tables})
        self._version: str | None = None
        self.skipped = []

    @contextlib.contextmanager
    def locked(self, *, write: bool) -> Iterator[None]:
        with self._documents.lock(self._spec.name, write=write):
            found = self._documents.volume.stat(self._path)
            version = found.version if found else None
            if version != self._version:
                self._whole, self._version = self._load(), version
            yield

    def _load(self) -> Whole:
        text = read_bytes(self._documents.volume, self._path)
        try:
            return self._empty if text is None else parse_whole(text, self._path, self._spec)
        except MalformedMedium as error:
            if not self._spec.skips_invalid:
                raise
            kept_at = self._path if self._documents.read_only else self._documents.back_up(self._path)
            self.skipped.append(Skipped("*", "*", str(error).partition(";")[0], show(kept_at)))
            return self._empty

    def keys(self, table: str) -> list[str]:
        return list(self._whole.tables[table])

    def read(self, slot: Slot) -> Stored | None:
        stamp, global_value, tables = self._whole
        if slot == GLOBAL:
            return None if global_value is None else Stored(stamp, copy.deepcopy(global_value))
        records = tables[slot.table]
        return Stored(stamp, copy.deepcopy(records[slot.key])) if slot.key in records else None

    def commit(self, changes: Changes) -> None:
        tables = {table: copy.copy(records) for table, records in self._whole.tables.items()}
        for slot, value in changes.items():
            if value is Removal.DELETED:
                tables[slot.table].pop(slot.key, None)
            elif slot != GLOBAL:
                tables[slot.table][slot.key] = value
        header = {"name": self._spec.name, "version": self._spec.version}
        global_value = changes.get(GLOBAL, self._whole.global_value)
        self._documents.write(self._path, {"unit": header, "global": global_value, "tables": tables})

    def close(self) -> None:
        self._whole, self._version = self._empty, None
