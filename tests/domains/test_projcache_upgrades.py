"""The upgrade matrix of `session_projcache`, on made-up media and on those of real releases."""

import json
import re
import shutil

import pytest

from storagev5.domains import JsonBackend
from storagev5.domains.projcache.cache import ProjectionCache
from tests.domains.samples import plant, single
from tests.sessions.logs import START, custom_title, prompt, write_log

OLD = {"createdAt": START, "cwd": "/work"}
LINEAGE = {"isSeeded": False, "inheritedEventCount": 0}
LEGACY = "session_projcache.json"
RECORDS = "session_projcache/sessions"


def record(identity, title="stored"):
    rows = {"title": {"ver": 1, "seq": 0, "val": title}, "todos": {"ver": 2, "seq": 0, "val": None}}
    return {"identity": identity, "rows": rows}


def legacy(title="stored"):
    return single(3, {"s": record(OLD, title)}, name="session_projcache", table="sessions")


HOMES = {
    "v3 single file": {LEGACY: legacy()},
    "v3 with a poisoned tree": {
        LEGACY: legacy("superseded"),
        f"{RECORDS}/s.json": {"version": 5, "record": record(OLD)},
    },
    "v4": {f"{RECORDS}/s.json": {"version": 4, "record": record(OLD)}},
    "v5": {f"{RECORDS}/s.json": {"version": 5, "record": record(OLD | LINEAGE)}},
    "v6": {f"{RECORDS}/s.json": {"version": 6, "record": record(OLD | LINEAGE)}},
}


@pytest.fixture
def cache(disk):
    cache = ProjectionCache(JsonBackend(disk.publisher, (), durable=False))
    yield cache
    cache.close()


def cold_read(cache, disk, root, key, events):
    write_log(root / "log.jsonl", events)
    with disk.volume.open(("log.jsonl",)) as file:
        summary = cache.read(key, file)
    cache.flush()
    return summary, json.loads((root / RECORDS / f"{key}.json").read_text())


@pytest.mark.parametrize("home", HOMES)
def test_every_home_serves_its_title_and_moves_on_to_version_6(cache, disk, root, home):
    for name, document in HOMES[home].items():
        plant(root / name, document)
    assert cache.title("s", OLD) == "stored"
    assert cache.title("s", OLD | {"cwd": "/other"}) is cache.title("s", {"createdAt": START}) is None
    summary, written = cold_read(cache, disk, root, "s", [prompt("from the log")])
    assert (summary.title, written["version"], written["record"]["identity"]) == (
        "from the log",
        6,
        OLD | LINEAGE,
    )
    assert "todos" in written["record"]["rows"]
    assert not list(root.rglob("*.bak.*"))


@pytest.mark.parametrize("home", HOMES)
def test_a_seeded_fork_discards_an_old_record_and_is_rebuilt(cache, disk, root, home):
    for name, document in HOMES[home].items():
        plant(root / name, document)
    seeded = OLD | {"isSeeded": True, "inheritedEventCount": 1}
    assert cache.title("s", seeded) is None
    events = [prompt("copied", forkedFrom={"sessionId": "parent"}), custom_title("the fork")]
    summary, written = cold_read(cache, disk, root, "s", events)
    assert (summary.forked_from, written["record"]["identity"]) == ("parent", seeded)
    assert "todos" not in written["record"]["rows"]
    assert (cache.title("s", seeded), cache.title("s", OLD)) == ("the fork", None)


@pytest.mark.parametrize(
    "identity", [OLD | {"cwd": None}, OLD | {"createdAt": True}, OLD | {"createdAt": -1}]
)
def test_an_invalid_record_is_backed_up_and_spares_its_neighbour(cache, root, caplog, identity):
    plant(root / RECORDS / "bad.json", {"version": 5, "record": record(identity)})
    plant(root / RECORDS / "good.json", {"version": 5.0, "record": record(OLD | {"createdAt": float(START)})})
    assert (cache.title("bad", OLD), cache.title("good", OLD)) == (None, "stored")
    assert len(list((root / RECORDS).glob("bad.json.bak.*"))) == 1
    assert re.search(
        r"session_projcache, table sessions, key 'bad'.*bad\.json\.bak\.\d{12}: identity", caplog.text
    )


def test_a_version_7_record_is_left_alone(cache, disk, root):
    document = {"version": 7, "record": record(OLD | LINEAGE)}
    plant(root / RECORDS / "s.json", document)
    assert cache.title("s", OLD) is None
    summary, written = cold_read(cache, disk, root, "s", [prompt("from the log")])
    assert (summary.title, written) == ("from the log", document)


@pytest.mark.parametrize(
    ("name", "key", "created", "title"),
    [
        ("v3-single-unit", "session-1374fa81-15da-44ca-be12-b4c6fe8076a3", 1788286864454, "验收标题-rc2"),
        ("v4-session-doc", "fixture-session", 1788286912530, "验收标题-alpha3"),
        ("v5-session-doc", "fixture-session", 1788286864454, "验收标题-rc2"),
        ("v5-lineageless-doc", "fixture-session", 1788286864454, "验收标题-rc2"),
    ],
)
def test_media_of_real_releases(cache, disk, root, shared, name, key, created, title):
    (root / RECORDS).mkdir(parents=True)
    target = LEGACY if name.startswith("v3") else f"{RECORDS}/{key}.json"
    shutil.copyfile(shared / "data/projcache" / f"{name}.json", root / target)
    identity = {"createdAt": created, "cwd": "/tmp"}
    assert cache.title(key, identity) == title
    _, written = cold_read(
        cache, disk, root, key, [prompt("hello", at=created, cwd="/tmp"), custom_title("new")]
    )
    assert (written["version"], written["record"]["identity"]) == (6, identity | LINEAGE)
    assert cache.title(key, identity) == "new"
