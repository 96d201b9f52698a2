import json
import sqlite3
from contextlib import closing

import pytest

from tests.domains.samples import HARNESS_DATABASE, plant, single, snapshot
from tests.sessions.logs import prompt, write_log
from tests.support.publishing import run_statefs

RECORD = {"identity": {"createdAt": 1}, "rows": {"title": {"ver": 1, "seq": 3, "val": "a \x1b[2J title"}}}


def report(root, *args, status=0):
    return json.loads(run_statefs(root, "domain", *args, "--json", status=status).stdout)


@pytest.fixture
def storages(root):
    plant(
        root / "session_projcache.json",
        single(3, {"old": RECORD}, name="session_projcache", table="sessions"),
    )
    plant(root / "session_projcache/sessions/bad.json", {"version": 5, "record": {"rows": {}}})
    plant(root / "session_projcache/sessions/later.json", {"version": 7, "record": []})
    plant(root / "torn.json", "{")
    (root / "projects").mkdir()
    with closing(sqlite3.connect(root / "all.db")) as live:
        live.executescript("PRAGMA journal_mode = wal;" + HARNESS_DATABASE)
        before = snapshot(root)
        yield root
        assert snapshot(root) == before


def test_list_finds_every_medium_and_changes_nothing(storages):
    assert [
        (row["name"], row["layout"], row["versions"], row["records"]) for row in report(storages, "list")
    ] == [
        ("notes", "sqlite", [2], 2),
        ("session_projcache", "per-record", [5, 7], 2),
        ("session_projcache", "single", [3], 1),
        ("torn", "single", [], 0),
    ]


def test_show_judges_each_record(storages):
    states = {row["key"]: row["state"] for row in report(storages, "show", "session_projcache")}
    assert states == {"old": "compatible", "bad": "invalid", "later": "newer"}
    assert r"a \x1b[2J title" in run_statefs(storages, "domain", "show", "session_projcache").stdout
    assert "no domain is called 'none'" in run_statefs(storages, "domain", "show", "none", status=4).stderr


def test_check_reports_damage(storages):
    found = [(row["domain"], row["key"]) for row in report(storages, "check", status=1)]
    assert found == [("session_projcache", "bad"), ("torn", None)]
    assert report(storages, "check", "notes") == []


def test_a_root_shows_only_its_own_domains(root):
    plant(root / "settings.json", {})
    write_log(root / "projects/p/session.jsonl", [prompt("hello")])
    assert report(root, "list") == []
    run_statefs(root, "sessions")
    assert [row["title"] for row in report(root, "show", "session_projcache")] == ["hello"]
    backup = plant(root / ".statefs/domains/session_projcache/sessions/session.json.bak.202001020304", "")
    assert report(root, "prune") == [str(backup.relative_to(root))] and not backup.exists()
