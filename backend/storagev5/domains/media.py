"""Reads whatever domains a directory holds, without their specs and without changing anything."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from storagev5.domains.backends.documents import DOMAINS, read_bytes
from storagev5.domains.backends.per_record import JOURNAL, parse_document
from storagev5.domains.backends.protocol import BACKUP, GLOBAL, NAME, Slot, Stored
from storagev5.domains.backends.single import parse_whole
from storagev5.domains.backends.sqlite_format import read_all_units
from storagev5.errors import LockTimeout, StoreError
from storagev5.volumes.protocol import Path, Volume, show, walk

_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_SIGNS_OF_A_ROOT = frozenset([".claude.json", "history.jsonl", "projects", "settings.json", DOMAINS[0]])
_SIGNS_OF_STORAGES = frozenset(["session_projcache", "session_projcache.json"])
_COPY_ATTEMPTS = 5


class Medium(NamedTuple):
    """One domain in one place. After an upgrade a domain has two: its old file and its tree."""

    name: str
    layout: str
    location: str
    records: dict[Slot, Stored]
    backups: int = 0
    fault: str | None = None
    """What is wrong with it as a whole."""
    stamp: int | None = None
    """Where the whole has one."""


def domains_directory(volume: Volume) -> Path:
    """Anything that is not Claude Code's directory is taken for a deepseek-harness `storages`."""
    names = set(volume.names(()))
    return DOMAINS if names & _SIGNS_OF_A_ROOT and not names & _SIGNS_OF_STORAGES else ()


def read_media(volume: Volume, only: str | None = None) -> Iterator[Medium]:
    top = domains_directory(volume)
    for name, found in sorted(volume.scan(top).items()) if volume.stat(top) else ():
        stem = name.removesuffix(".json")
        if name.endswith(_DATABASE_SUFFIXES) and found.is_file:
            yield from (m for m in _database(volume, (*top, name)) if only in (None, m.name))
        elif NAME.fullmatch(stem) and only in (None, stem):
            if found.is_directory and stem == name:
                yield from _tree(volume, (*top, name))
            elif stem != name:
                yield from _single(volume, (*top, name))


def _cause(error: StoreError, path: Path) -> str:
    return str(error).removeprefix(f"{show(path)}: ")


def _single(volume: Volume, path: Path) -> Iterator[Medium]:
    medium = Medium(path[-1].removesuffix(".json"), "single", show(path), {})
    try:
        whole = parse_whole(read_bytes(volume, path) or b"", path)
    except StoreError as error:
        yield medium._replace(fault=_cause(error, path))
        return
    bad = next((table for table, records in whole.tables.items() if not isinstance(records, dict)), None)
    fault = None if bad is None else f"table {bad} is no object"
    yield medium._replace(records=dict(whole.records()), stamp=whole.stamp, fault=fault)


def _tree(volume: Volume, home: Path) -> Iterator[Medium]:
    records, backups, fault = {}, 0, None
    try:
        for path, _ in walk(volume, home):
            below = path[len(home) :]
            if BACKUP.fullmatch(path[-1]):
                backups += 1
            elif below == (JOURNAL,):
                fault = "a transaction is half applied; the domain's next use completes it"
            elif below == ("global.json",):
                records[GLOBAL] = _document(volume, path)
            elif len(below) == 2 and below[1].endswith(".json"):
                records[Slot(below[0], below[1][:-5])] = _document(volume, path)
    except StoreError as error:
        fault = _cause(error, home)
    if records or backups or fault:
        yield Medium(home[-1], "per-record", show(home), records, backups, fault)


def _document(volume: Volume, path: Path) -> Stored:
    try:
        return parse_document(read_bytes(volume, path) or b"")
    except StoreError as error:
        return Stored(None, None, _cause(error, path))


def _database(volume: Volume, path: Path) -> Iterator[Medium]:
    try:
        with _private_copy(volume, path) as copy:
            units = read_all_units(copy, show(path))
    except StoreError as error:
        yield Medium(path[-1], "sqlite", show(path), {}, fault=_cause(error, path))
        return
    for name, stamp, records, backups in units:
        yield Medium(name, "sqlite", show(path), records, backups, stamp=stamp)


@contextlib.contextmanager
def _private_copy(volume: Volume, path: Path) -> Iterator[str]:
    """Even to read a database, SQLite writes files beside it."""
    parts = {suffix: (*path[:-1], path[-1] + suffix) for suffix in ("", "-wal", "-journal")}

    def versions() -> dict[str, str]:
        return {suffix: found.version for suffix, part in parts.items() if (found := volume.stat(part))}

    for _ in range(_COPY_ATTEMPTS):
        with tempfile.TemporaryDirectory() as scratch:
            before, copy = versions(), os.path.join(scratch, "copy")
            for suffix in before:
                with open(copy + suffix, "wb") as target:
                    target.write(read_bytes(volume, parts[suffix]) or b"")
            if versions() == before:
                yield copy
                return
    raise LockTimeout(f"{show(path)}: another process keeps changing it; try again later")
