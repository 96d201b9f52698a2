"""The `per-record` layout: `<name>/<table>/<key>.json`, each with a stamp of its own."""

import contextlib
import copy
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from storagev5.domains.backends.documents import Documents, names_in, read_bytes
from storagev5.domains.backends.protocol import (
    GLOBAL,
    NAME,
    Changes,
    Removal,
    Skipped,
    Slot,
    Stored,
    UnitWithBackups,
    as_integer,
)
from storagev5.domains.backends.single import parse_whole
from storagev5.domains.errors import InvalidRecord, MalformedMedium, VersionMismatch, describe
from storagev5.domains.spec import DomainSpec
from storagev5.errors import InvalidKey, IoFailure, Malformed, NotDurable
from storagev5.keys.rules import segment_fault
from storagev5.records import parse_json
from storagev5.volumes.protocol import Path, show

JOURNAL = "journal"
"""Changes to several records, which count as made from the moment this file exists."""
MARKER = "bootstrapped"
"""The single file of an earlier release has had its turn."""

_KEY = re.compile(r"[a-zA-Z0-9_-]+")
_LONGEST_KEY = 225  # Leaves room for a backup's suffix in a name of 255 bytes.


def key_fault(key: str) -> str | None:
    if not _KEY.fullmatch(key):
        return "the key may hold only ASCII letters, digits, _ and -"
    if len(key) > _LONGEST_KEY:
        return f"the key is longer than {_LONGEST_KEY} characters"
    return (fault := segment_fault(key)) and f"the key {fault}"


def parse_document(text: bytes) -> Stored:
    try:
        document = parse_json(text)
    except Malformed as error:
        return Stored(None, None, str(error))
    stamp = as_integer(document.get("version")) if isinstance(document, dict) else None
    if stamp is None:
        return Stored(None, None, "the document has no version")
    return Stored(stamp, document.get("record"), None if "record" in document else "it has no `record`")


class PerRecordUnit(UnitWithBackups):
    def __init__(self, documents: Documents, spec: DomainSpec) -> None:
        self._documents = documents
        self._volume = documents.volume
        self._spec = spec
        self._home = (*documents.directory, spec.name)
        self._legacy = (*documents.directory, f"{spec.name}.json")
        self._unwritten: dict[Slot, Stored | None] = {}
        """What a journal or a bootstrap would write, if the medium were not read-only."""
        self.skipped = []
        with self.locked(write=False):
            self._bootstrap()

    @contextlib.contextmanager
    def locked(self, *, write: bool) -> Iterator[None]:
        with self._documents.lock(self._spec.name, write=write):
            journal = read_bytes(self._volume, (*self._home, JOURNAL))
            if journal is not None:
                self._finish(*self._parse_journal(journal))
            elif self._unwritten and self._volume.stat(self._home) and self._has_documents():
                self._unwritten.clear()
            yield

    def _path(self, slot: Slot) -> Path:
        return (
            (*self._home, "global.json") if slot == GLOBAL else (*self._home, slot.table, f"{slot.key}.json")
        )

    def _stems(self, table: str) -> list[str]:
        return [name[:-5] for name in names_in(self._volume, (*self._home, table)) if name.endswith(".json")]

    def keys(self, table: str) -> list[str]:
        unwritten = (slot.key for slot in self._unwritten if slot.table == table)
        return sorted({*filter(_KEY.fullmatch, self._stems(table)), *unwritten})

    def read(self, slot: Slot) -> Stored | None:
        if slot in self._unwritten:
            return copy.deepcopy(self._unwritten[slot])
        if slot != GLOBAL and (not _KEY.fullmatch(slot.key) or len(slot.key) > 250):
            return None
        text = read_bytes(self._volume, self._path(slot))
        return None if text is None else parse_document(text)

    def commit(self, changes: Changes) -> None:
        found = {slot: self.read(slot) for slot in changes}
        for slot, fault in self._key_faults([slot for slot, stored in found.items() if not stored]).items():
            raise InvalidKey(f"{describe(self._spec.name, *slot)}: {fault}; choose another")
        for slot, stored in found.items():
            if stored and stored.stamp is not None and stored.stamp > self._spec.version:
                raise VersionMismatch(
                    f"{show(self._path(slot))}: has version {stored.stamp}, newer than "
                    f"{self._spec.version}; use the release that wrote it, or move it away"
                )
        for slot, stored in found.items():
            if stored and (not self._spec.accepts(stored.stamp) or self._spec.fault(slot, stored)):
                self.skipped.append(Skipped(*slot, "unreadable, and now replaced", self.back_up(slot)))
        if len(changes) > 1 and self._documents.durable:
            self._commit_by_journal(changes)
        else:
            self._apply(self._spec.version, changes)

    def _key_faults(self, new: list[Slot]) -> dict[Slot, str]:
        faults = {}
        for table in {slot.table for slot in new} - {GLOBAL.table}:
            keys = [slot.key for slot in new if slot.table == table]
            spellings = Counter(key.lower() for key in {*self._stems(table), *keys})
            for key in keys:
                twin = spellings[key.lower()] > 1 and "the key differs from another only by case"
                if fault := key_fault(key) or twin:
                    faults[Slot(table, key)] = fault
        return faults

    def _apply(self, stamp: int, changes: Changes) -> None:
        for slot, value in changes.items():
            if value is Removal.DELETED:
                self._documents.remove(self._path(slot))
            else:
                self._documents.write(self._path(slot), {"version": stamp, "record": value})

    def _commit_by_journal(self, changes: Changes) -> None:
        entries = [[*slot] if value is Removal.DELETED else [*slot, value] for slot, value in changes.items()]
        journal = {"version": self._spec.version, "record": entries}
        self._documents.write((*self._home, JOURNAL), journal, indent=False, durable=True)
        try:
            self._finish(self._spec.version, changes)
        except IoFailure as error:
            raise NotDurable(f"{error}; the next use completes the change", error.errno) from error

    def _parse_journal(self, text: bytes) -> tuple[int, Changes]:
        stamp, entries, _ = parse_document(text)
        with contextlib.suppress(TypeError, ValueError):
            changes = {
                Slot(table, key): rest[0] if rest else Removal.DELETED for table, key, *rest in entries
            }
            if stamp is not None and all(
                slot == GLOBAL or (NAME.fullmatch(slot.table) and _KEY.fullmatch(slot.key))
                for slot in changes
            ):
                return stamp, changes
        raise MalformedMedium(f"{show((*self._home, JOURNAL))}: is no journal of changes; move it away")

    def _finish(self, stamp: int, changes: Changes) -> None:
        if self._documents.read_only:
            self._unwritten = {
                slot: None if value is Removal.DELETED else Stored(stamp, value)
                for slot, value in changes.items()
            }
            return
        self._apply(stamp, changes)
        self._documents.remove((*self._home, JOURNAL))

    def _has_documents(self) -> bool:
        has_global = self._spec.global_value is not None and self._volume.stat(self._path(GLOBAL))
        return bool(has_global) or any(map(self._stems, self._spec.tables))

    def _bootstrap(self) -> None:
        """Take over the single file of an earlier release, which is never changed."""
        if self._volume.stat(self._legacy) is None or self._volume.stat((*self._home, MARKER)):
            return None
        if not self._unwritten and not self._has_documents():
            changes = self._read_legacy()
            if not changes:
                return None
            if self._documents.read_only:
                return self._finish(self._spec.version, changes)
            self._commit_by_journal(changes)
        # After a crash here, the next open finds the documents and marks before anything can be deleted.
        if not self._documents.read_only:
            self._documents.write((*self._home, MARKER), {"from": self._legacy[-1]})

    def _read_legacy(self) -> dict[Slot, Any]:
        spec, source = self._spec, show(self._legacy)
        try:
            whole = parse_whole(read_bytes(self._volume, self._legacy) or b"", self._legacy)
        except MalformedMedium as error:
            self.skipped.append(Skipped("*", "*", str(error).partition(";")[0], source))
            return {}
        if not spec.accepts(whole.stamp):
            return {}
        records = {slot: stored for slot, stored in whole.records() if spec.declares(slot.table)}
        faults = self._key_faults(list(records))
        for slot, stored in records.items():
            if fault := spec.fault(slot, stored):
                if not spec.skips_invalid or slot == GLOBAL:
                    raise InvalidRecord(spec.name, *slot, fault, f"repair it in {source}")
                faults[slot] = fault
        self.skipped += (Skipped(*slot, fault, source) for slot, fault in faults.items())
        return {slot: stored.value for slot, stored in records.items() if slot not in faults}

    def back_up(self, slot: Slot) -> str:
        return show(self._documents.back_up(self._path(slot)))

    def close(self) -> None:
        self._unwritten.clear()
