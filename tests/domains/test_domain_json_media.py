"""The two JSON layouts, byte for byte, and what happens to damage in them."""

import errno
import json
import os
import re

import pytest

from storagev5.domains import JsonBackend, errors
from storagev5.domains.backends.documents import Documents
from storagev5.errors import InvalidKey, IoFailure, NotDurable, SymlinkRefused
from tests.domains.samples import Note, harness_text, notes_spec, open_json, plant, single, snapshot

NOTE = {"text": "验收", "stars": 0, "tags": []}
LOUD = notes_spec(layout="per-record", compatible_versions=[2])
SKIPPING = notes_spec(layout="per-record", compatible_versions=[2], invalid_records="backup-and-skip")


def test_both_layouts_are_written_as_the_harness_writes_them(disk, root):
    for spec in (LOUD, notes_spec()):
        open_json(disk, spec).table("notes").put("a", NOTE)
    assert (root / "notes.json").read_text() == harness_text(single(3, {"a": NOTE}))
    assert (root / "notes/notes/a.json").read_text() == harness_text({"version": 3, "record": NOTE})
    assert {path.stat().st_mode & 0o777 for path in root.rglob("*")} == {0o600, 0o700}


def test_single_keeps_a_table_that_it_does_not_know(disk, root):
    plant(root / "notes.json", "\ufeff" + harness_text(single(3.0, {"x": 1}, table="later")))
    open_json(disk, notes_spec()).table("notes").put("../any key", NOTE)
    tables = json.loads((root / "notes.json").read_text())["tables"]
    assert tables == {"later": {"x": 1}, "notes": {"../any key": NOTE}}


@pytest.mark.parametrize(
    "document", ["{", "null", single(3, {}, name="other"), single(True, {}), single(3, None), single(3, [])]
)
def test_a_malformed_single_file_fails_or_is_backed_up(disk, root, document):
    text = plant(root / "notes.json", document).read_text()
    with pytest.raises(errors.MalformedMedium):
        open_json(disk, notes_spec())
    assert open_json(disk, notes_spec(invalid_records="backup-and-skip")).table("notes").keys() == []
    assert [path.read_text() for path in root.glob("notes.json.bak.*")] == [text]


def test_single_cannot_back_up_one_record_so_it_fails_loudly(disk, root):
    plant(root / "notes.json", single(3, {"bad": {}}))
    with pytest.raises(errors.InvalidRecord) as caught:
        open_json(disk, notes_spec(invalid_records="backup-and-skip"))
    assert (caught.value.table, caught.value.key) == ("notes", "bad")


@pytest.mark.parametrize(
    "bad", [{"version": 3, "record": {}}, {"version": 2}, {"record": NOTE}, '{"ver', "[]"]
)
def test_an_invalid_record_fails_loudly_or_is_backed_up(disk, root, caplog, bad):
    text = plant(root / "notes/notes/bad.json", bad).read_text()
    plant(root / "notes/notes/good.json", {"version": 3, "record": NOTE})
    with pytest.raises(errors.InvalidRecord, match="key 'bad'"):
        open_json(disk, LOUD)
    before = snapshot(root)
    assert open_json(disk, SKIPPING, read_only=True).table("notes").keys() == ["good"]
    assert snapshot(root) == before
    domain = open_json(disk, SKIPPING)
    (backup,) = root.glob("notes/notes/bad*")
    assert re.fullmatch(r"bad\.json\.bak\.\d{12}", backup.name) and backup.read_text() == text
    assert (domain.table("notes").keys(), [skipped.key for skipped in domain.skipped]) == (["good"], ["bad"])
    line = caplog.records[-1]
    assert line.levelname == "ERROR" and domain.skipped[0].cause in line.message
    assert (
        f"domain notes, table notes, key 'bad': skipped, and kept in notes/notes/{backup.name}"
        in line.message
    )


def test_no_backup_overwrites_another(disk, root, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda _: "202601020304")
    for text in "xyz":
        plant(root / "notes/notes/a.json", text)
        open_json(disk, SKIPPING)
    found = {path.name.removeprefix("a.json.bak."): path.read_text() for path in root.glob("notes/notes/*")}
    assert found == {"202601020304": "x", "202601020304.1": "y", "202601020304.2": "z"}


def test_an_invalid_global_always_fails(disk, root):
    plant(root / "notes/global.json", {"version": 3, "record": "many"})
    with pytest.raises(errors.InvalidRecord, match="global"):
        open_json(disk, SKIPPING)


def test_a_read_error_is_no_absence(disk, root):
    plant(root / "notes/notes/a.json", "").unlink()
    (root / "notes/notes/a.json").symlink_to("elsewhere")
    with pytest.raises(SymlinkRefused):
        open_json(disk, LOUD)


def test_a_version_that_nobody_vouches_for_is_absent_and_kept(disk, root):
    text = plant(root / "notes/notes/a.json", {"version": 1, "record": NOTE}).read_text()
    notes = open_json(disk, LOUD).table("notes")
    assert notes.get("a") is None
    notes.put("a", Note(text="new"))
    assert [path.read_text() for path in root.glob("notes/notes/a.json.bak.*")] == [text]


@pytest.mark.parametrize("key", ["../x", "", "a b", "a\n", "NUL", "x" * 226, "TAKEN", 7])
def test_an_unsafe_key_is_refused(disk, root, key):
    notes = open_json(disk, LOUD).table("notes")
    notes.put("taken", NOTE)
    with pytest.raises(InvalidKey):
        notes.put(key, NOTE)
    assert [path.name for path in root.rglob("*.json")] == ["taken.json"]


def test_the_bootstrap_carries_records_and_the_global_once(disk, root):
    legacy = plant(root / "notes.json", single(2, {"a": NOTE, "../x": NOTE}, {"count": 4}))
    text = legacy.read_text()
    domain = open_json(disk, LOUD)
    assert (domain.get_global(), [skipped.key for skipped in domain.skipped]) == ({"count": 4}, ["../x"])
    assert json.loads((root / "notes/notes/a.json").read_text()) == {"version": 3, "record": NOTE}
    domain.table("notes").delete("a")
    (root / "notes/global.json").unlink()
    assert open_json(disk, LOUD).table("notes").keys() == []
    assert legacy.read_text() == text


def test_deleting_from_a_tree_that_the_harness_migrated_brings_nothing_back(disk, root):
    plant(root / "notes.json", single(2, {"a": NOTE, "b": NOTE}))
    plant(root / "notes/notes/a.json", {"version": 3, "record": NOTE})
    open_json(disk, LOUD).table("notes").delete("a")
    assert open_json(disk, LOUD).table("notes").keys() == []


@pytest.mark.parametrize("legacy", [single(1, {"a": NOTE}), single(4, {"a": NOTE}), single(2, None), "null"])
def test_the_bootstrap_takes_only_what_the_owner_vouches_for(disk, root, legacy):
    plant(root / "notes.json", legacy)
    before = snapshot(root)
    assert open_json(disk, LOUD).table("notes").keys() == []
    assert snapshot(root) == before


def test_the_bootstrap_validates_before_it_writes(disk, root):
    plant(root / "notes.json", single(2, {"a": NOTE, "bad": {}}))
    before = snapshot(root)
    with pytest.raises(errors.InvalidRecord, match=r"repair it in notes\.json"):
        open_json(disk, LOUD)
    assert open_json(disk, SKIPPING, read_only=True).table("notes").keys() == ["a"]
    assert snapshot(root) == before
    assert open_json(disk, SKIPPING).table("notes").keys() == ["a"]


def fail_at_write(monkeypatch, number, failure):
    real, calls = Documents.write, iter(range(100))

    def write(*args, **options):
        return failure() if next(calls) == number else real(*args, **options)

    monkeypatch.setattr(Documents, "write", write)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("writes_made", range(5))
def test_the_bootstrap_survives_a_crash_at_any_write(disk, root, monkeypatch, writes_made):
    plant(root / "notes.json", single(2, dict.fromkeys("abc", NOTE)))
    if not (child := os.fork()):
        try:
            fail_at_write(monkeypatch, writes_made, lambda: os._exit(9))
            open_json(disk, LOUD)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert open_json(disk, LOUD, read_only=True).table("notes").keys() == list("abc")
    assert open_json(disk, LOUD).table("notes").keys() == list("abc")
    assert sorted(path.name for path in (root / "notes").iterdir()) == ["bootstrapped", "notes"]


def test_a_transaction_that_a_full_disk_cuts_short_is_completed(disk, monkeypatch):
    def full():
        raise IoFailure("no space", errno.ENOSPC)

    domain = open_json(disk, LOUD)
    fail_at_write(monkeypatch, 2, full)
    with pytest.raises(NotDurable), domain.transaction():
        for key in "ab":
            domain.table("notes").put(key, NOTE)
    assert open_json(disk, LOUD).table("notes").keys() == ["a", "b"]


def test_pruning_removes_only_old_backups_and_leftovers(disk, root):
    stale = ["notes/notes/.0123456789abcdef.aside", "notes/notes/a.json.bak.202001020304.1"]
    kept = ["notes/notes/a.json", "notes/notes/a.json.bak.299901020304"]
    for name in stale + kept:
        plant(root / name, "x")
    assert sorted(map("/".join, JsonBackend(disk.publisher, ()).prune(30))) == stale
    assert sorted(str(path.relative_to(root)) for path in root.glob("notes/notes/*")) == kept
