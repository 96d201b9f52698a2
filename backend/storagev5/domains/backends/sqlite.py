"""The SQLite backend: many domains in one database file of the host."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from storagev5.domains.backends.protocol import (
    GLOBAL,
    Backend,
    Changes,
    Removal,
    Skipped,
    Slot,
    Stored,
    Unit,
    UnitWithBackups,
    backup_names,
)
from storagev5.domains.backends.sqlite_format import (
    APPLICATION_ID,
    FORMAT,
    OWN_TABLES,
    check_format,
    parse_row,
    sqlite_errors,
    table_names,
)
from storagev5.domains.errors import InvalidSpec, VersionMismatch
from storagev5.domains.spec import DomainSpec
from storagev5.errors import InvalidArgument, LockTimeout, from_errno
from storagev5.records import dump_json

JournalMode = Literal["wal", "delete", "truncate", "persist"]

_BUSY_SECONDS = 30


class SqliteBackend(Backend):
    """With the path `:memory:`, a domain lasts until it is closed."""

    read_only = False

    def __init__(self, path: str | os.PathLike[str], journal_mode: JournalMode = "wal") -> None:
        if journal_mode not in ("wal", "delete", "truncate", "persist"):
            raise InvalidArgument(f"journal mode {journal_mode!r}: use wal, delete, truncate or persist")
        self._path = os.fspath(path)
        self._journal_mode = journal_mode

    def open(self, spec: DomainSpec) -> Unit:
        if self._path != ":memory:":
            _create_private(Path(self._path))
        with sqlite_errors(self._path), contextlib.ExitStack() as on_failure:
            database = sqlite3.connect(
                self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            on_failure.callback(database.close)
            database.execute("PRAGMA foreign_keys = ON")
            database.execute("PRAGMA synchronous = FULL")
            unit = _SqliteUnit(database, self._path, spec)
            self._set_journal_mode(database)
            on_failure.pop_all()
        return unit

    def _set_journal_mode(self, database: sqlite3.Connection) -> None:
        # This one statement ignores the busy timeout. Every mode is safe, so a lost race is no error.
        for _ in range(10):
            with contextlib.suppress(LockTimeout), sqlite_errors(self._path):
                database.execute(f"PRAGMA journal_mode = {self._journal_mode}")
                return
            time.sleep(0.01)


def _create_private(path: Path) -> None:
    try:
        for directory in reversed([parent for parent in path.parents if not parent.exists()]):
            directory.mkdir(0o700, exist_ok=True)
        # Closing a descriptor of an existing database would drop this process's locks on it.
        with contextlib.suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
    except OSError as error:
        raise from_errno(error.errno or 0, f"{path}: {error.strerror}") from error


class _SqliteUnit(UnitWithBackups):
    def __init__(self, database: sqlite3.Connection, path: str, spec: DomainSpec) -> None:
        self._database = database
        self._path = path
        self._spec = spec
        self._stamp = spec.version
        self.skipped = []
        with self._transaction(write=True):
            check_format(database, path)
            for definition in OWN_TABLES:
                database.execute(f"CREATE TABLE IF NOT EXISTS {definition} STRICT")
            database.execute(f"PRAGMA user_version = {FORMAT}")
            database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            added = database.execute("INSERT OR IGNORE INTO units VALUES (?, ?)", (spec.name, spec.version))
            for table in spec.tables:
                self._claim(f"u_{spec.name}_{table}", is_new_unit=added.rowcount == 1)
            self._stamp = self._stored_stamp()
            if spec.skips_invalid and self._stamp < spec.version and not spec.accepts(self._stamp):
                self._start_afresh()
            self._check_stamp()

    def _claim(self, name: str, *, is_new_unit: bool) -> None:
        """Unit `a_b` with table `c` and unit `a` with table `b_c` would share one SQL table."""
        execute, unit = self._database.execute, self._spec.name
        taken = is_new_unit and name in table_names(self._database)
        execute("INSERT OR IGNORE INTO statefs_tables VALUES (?, ?)", (name, unit))
        if taken or execute("SELECT unit FROM statefs_tables WHERE name = ?", (name,)).fetchone() != (unit,):
            raise InvalidSpec(f"{self._path}: {name} belongs to another domain than {unit}; rename the table")
        execute(f"CREATE TABLE IF NOT EXISTS {name} (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT")

    def _start_afresh(self) -> None:
        slots = [GLOBAL, *(Slot(table, key) for table in self._spec.tables for key in self.keys(table))]
        for slot in filter(self.read, slots):
            self.back_up(slot)
        cause = f"version {self._stamp} is not among the compatible ones"
        self.skipped.append(Skipped("*", "*", cause, f"{self._path}: statefs_backups"))
        self.commit({})

    def _stored_stamp(self) -> int:
        row = self._database.execute(
            "SELECT version FROM units WHERE name = ?", (self._spec.name,)
        ).fetchone()
        return int(row[0]) if row else self._spec.version

    def _check_stamp(self) -> None:
        self._stamp = self._stored_stamp()
        if not self._spec.accepts(self._stamp):
            raise VersionMismatch(
                f"{self._path}: domain {self._spec.name} has version {self._stamp}, "
                f"not {self._spec.version}; use the release that wrote it"
            )

    @contextlib.contextmanager
    def _transaction(self, *, write: bool) -> Iterator[None]:
        with sqlite_errors(self._path), self._database:
            self._database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield

    @contextlib.contextmanager
    def locked(self, *, write: bool) -> Iterator[None]:
        with self._transaction(write=write):
            self._check_stamp()
            yield

    def _place(self, slot: Slot) -> tuple[str, str, str]:
        """The SQL table, its key column and the key. A spec's names are safe to put in a statement."""
        if slot == GLOBAL:
            return "unit_globals", "unit", self._spec.name
        return f"u_{self._spec.name}_{slot.table}", "key", slot.key

    def keys(self, table: str) -> list[str]:
        return [key for (key,) in self._database.execute(f"SELECT key FROM u_{self._spec.name}_{table}")]

    def read(self, slot: Slot) -> Stored | None:
        table, column, key = self._place(slot)
        query = f"SELECT CAST(value AS BLOB) FROM {table} WHERE {column} = ?"
        row = self._database.execute(query, (key,)).fetchone()
        return parse_row(self._stamp, row[0]) if row else None

    def commit(self, changes: Changes) -> None:
        execute = self._database.execute
        execute("UPDATE units SET version = ? WHERE name = ?", (self._spec.version, self._spec.name))
        for slot, value in changes.items():
            table, column, key = self._place(slot)
            if (stored := self.read(slot)) and (fault := self._spec.fault(slot, stored)):
                self.skipped.append(Skipped(*slot, fault, self.back_up(slot)))
            if value is Removal.DELETED:
                execute(f"DELETE FROM {table} WHERE {column} = ?", (key,))
            else:
                execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", (key, dump_json(value).decode()))

    def back_up(self, slot: Slot) -> str:
        table, column, key = self._place(slot)
        row = f"SELECT ?, ?, ?, ?, ?, value FROM {table} WHERE {column} = ?"
        copy = f"INSERT OR IGNORE INTO statefs_backups {row}"
        name = next(
            name
            for name in backup_names(slot.key or "global")
            if self._database.execute(
                copy, (self._spec.name, slot.table, name, slot.key, self._stamp, key)
            ).rowcount
        )
        self._database.execute(f"DELETE FROM {table} WHERE {column} = ?", (key,))
        return f"{self._path}: statefs_backups, {name}"

    def close(self) -> None:
        self._database.close()
