"""The tables of a domain database, and how to tell one from any other file."""

import contextlib
import sqlite3
from collections import Counter
from collections.abc import Iterator

from storagev5.domains.backends.protocol import (
    GLOBAL,
    NAME,
    Slot,
    Stored,
)
from storagev5.domains.errors import MalformedMedium, VersionMismatch
from storagev5.errors import InvalidKey, IoFailure, LockTimeout, Malformed
from storagev5.records import parse_json

APPLICATION_ID = int.from_bytes(b"stfs")
FORMAT = 1
OWN_TABLES = (
    "units (name TEXT PRIMARY KEY, version INTEGER NOT NULL)",
    "unit_globals (unit TEXT PRIMARY KEY REFERENCES units(name), value TEXT NOT NULL)",
    "statefs_tables (name TEXT PRIMARY KEY, unit TEXT NOT NULL)",
    "statefs_backups (unit TEXT, tbl TEXT, name TEXT, key TEXT, version INTEGER, value ANY,"
    " PRIMARY KEY (unit, tbl, name))",
)


@contextlib.contextmanager
def sqlite_errors(name: object) -> Iterator[None]:
    try:
        yield
    except UnicodeEncodeError:
        raise InvalidKey(f"{name}: a key holds a lone surrogate, which SQLite cannot store") from None
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            raise LockTimeout(f"{name}: another process keeps it locked; try again later") from error
        if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
            raise MalformedMedium(f"{name}: {error}; restore the database or move it away") from error
        raise IoFailure(f"{name}: {error}") from error


def table_names(database: sqlite3.Connection) -> set[str]:
    return {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def check_format(database: sqlite3.Connection, name: object) -> None:
    (stamp,) = database.execute("PRAGMA user_version").fetchone()
    (application,) = database.execute("PRAGMA application_id").fetchone()
    tables = table_names(database)
    # deepseek-harness sets no application id, and stamps a new file after it has made these two tables.
    ours = "units" in tables if stamp else tables <= {"units", "unit_globals"}
    if application not in (0, APPLICATION_ID) or (stamp <= FORMAT and not ours):
        raise MalformedMedium(f"{name}: is another program's database; choose another file")
    if stamp not in (0, FORMAT):
        raise VersionMismatch(f"{name}: has format {stamp}, not {FORMAT}; use the release that wrote it")


def parse_row(stamp: int, text: bytes) -> Stored:
    try:
        return Stored(stamp, parse_json(text))
    except Malformed as error:
        return Stored(stamp, None, str(error))


def read_all_units(path: str, name: str) -> list[tuple[str, int, dict[Slot, Stored], int]]:
    """Each unit's name, stamp, records and number of backups. `name` is what errors call the file."""
    with sqlite_errors(name), contextlib.closing(sqlite3.connect(path)) as database:
        check_format(database, name)
        execute, tables = database.execute, table_names(database)
        stamps = dict(execute("SELECT name, version FROM units")) if "units" in tables else {}
        claims = dict(execute("SELECT name, unit FROM statefs_tables")) if "statefs_tables" in tables else {}
        backups = Counter(execute("SELECT unit FROM statefs_backups") if "statefs_backups" in tables else ())
        records: dict[str, dict[Slot, Stored]] = {unit: {} for unit in stamps}
        for unit, text in execute("SELECT unit, CAST(value AS BLOB) FROM unit_globals") if stamps else ():
            if unit in stamps:
                records[unit][GLOBAL] = parse_row(stamps[unit], text)
        for table in filter(NAME.fullmatch, sorted(tables)):
            fitting = [unit for unit in stamps if table.startswith(f"u_{unit}_")]
            if fitting:
                unit = claims[table] if claims.get(table) in fitting else max(fitting, key=len)
                for key, text in execute(f"SELECT key, CAST(value AS BLOB) FROM {table}"):
                    records[unit][Slot(table[len(unit) + 3 :], key)] = parse_row(stamps[unit], text)
    return [(unit, stamps[unit], records[unit], backups[unit,]) for unit in sorted(stamps)]
