import sqlite3
from contextlib import closing

import pytest

from storagev5.domains import Domains, DomainSpec, SqliteBackend, errors
from tests.domains.samples import HARNESS_DATABASE, Note, notes_spec

SKIPPING = notes_spec(compatible_versions=[2], invalid_records="backup-and-skip")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "domains.db"


def sql(path, query=None, script=""):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
        return database.execute(query).fetchall() if query else None


def open_sqlite(path, spec):
    return Domains({"db": SqliteBackend(path)}, "db").open(spec)


def test_a_harness_database_is_read_and_stays_one(path):
    sql(path, script=HARNESS_DATABASE)
    with open_sqlite(path, notes_spec(compatible_versions=[2])) as domain:
        assert (domain.table("notes").get("a"), domain.get_global()) == (Note(text="one"), {"count": 1})
        assert sql(path, "SELECT * FROM units") == [("notes", 2)]
        domain.table("notes").put("a", Note(text="two"))
    assert sql(path, "SELECT * FROM units") == [("notes", 3)]
    assert sql(path, "SELECT * FROM u_notes_notes") == [("a", '{"text":"two","stars":0,"tags":[]}')]
    assert sql(path, "PRAGMA user_version") + sql(path, "PRAGMA journal_mode") == [(1,), ("wal",)]


def test_invalid_rows_fail_loudly_or_are_each_backed_up(path, caplog):
    sql(path, script=HARNESS_DATABASE)
    for value in ("{", "{}"):
        sql(path, script=f"INSERT INTO u_notes_notes VALUES ('bad', '{value}')")
        with pytest.raises(errors.InvalidRecord):
            open_sqlite(path, notes_spec(compatible_versions=[2]))
        with open_sqlite(path, SKIPPING) as domain:
            assert domain.table("notes").keys() == ["a"]
    assert sql(path, "SELECT key, value FROM statefs_backups ORDER BY rowid") == [("bad", "{"), ("bad", "{}")]
    assert "statefs_backups, bad.json.bak." in caplog.text


def test_an_incompatible_version_fails_or_starts_afresh(path):
    sql(path, script=HARNESS_DATABASE)
    for spec in (notes_spec(3), notes_spec(1, invalid_records="backup-and-skip")):
        with pytest.raises(errors.VersionMismatch):
            open_sqlite(path, spec)
    with open_sqlite(path, notes_spec(3, invalid_records="backup-and-skip")) as domain:
        assert (domain.table("notes").keys(), domain.get_global()) == ([], {"count": 0})
    assert sql(path, "SELECT key, version FROM statefs_backups ORDER BY key") == [("", 2), ("a", 2)]


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("CREATE TABLE photos (name)", errors.MalformedMedium),
        ("PRAGMA application_id = 7", errors.MalformedMedium),
        (HARNESS_DATABASE + "PRAGMA user_version = 2", errors.VersionMismatch),
    ],
    ids=["other tables", "other application", "newer format"],
)
def test_a_foreign_database_is_left_untouched(path, script, error):
    sql(path, script=script)
    before = path.read_bytes()
    with pytest.raises(error):
        open_sqlite(path, SKIPPING)
    assert path.read_bytes() == before


def test_a_file_that_is_no_database_is_malformed(path):
    path.write_text("not a database, but long enough to hold a header" * 10)
    with pytest.raises(errors.MalformedMedium):
        open_sqlite(path, SKIPPING)


def test_names_that_would_share_a_table_are_refused(path):
    open_sqlite(path, DomainSpec("a_b", 1, {"c": int})).close()
    with pytest.raises(errors.InvalidSpec, match="u_a_b_c"):
        open_sqlite(path, DomainSpec("a", 1, {"b_c": int}))


def test_a_new_database_is_private(tmp_path):
    open_sqlite(tmp_path / "a/b/c.db", SKIPPING).close()
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("a", "a/b", "a/b/c.db")] == [
        0o700,
        0o700,
        0o600,
    ]
