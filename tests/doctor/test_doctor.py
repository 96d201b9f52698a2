import json
import os
import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagev5 import open_store
from storagev5.consumers.doctor import examine, probe
from storagev5.consumers.doctor.salvage import salvage
from storagev5.errors import IoFailure
from storagev5.undo import Retention
from tests.support.publishing import kept, plant, private_bytes, put, run_statefs

ENDED = 2**22 + 1
TRANSCRIPT = "projects/p/s.jsonl"
A, B = (
    b'{"type":"user", "sessionId":"s","n":1.50}',
    '{"type":"é","sessionId":"s","m":{"a":[{"b":1}]}}'.encode(),
)


@pytest.fixture
def store(root):
    with open_store(root) as opened:
        yield opened


def found(store, fix=False):
    return sorted((f.check, "/".join(f.path)) for f in examine(store, fix=fix).remaining)


def registry(root, *versions):
    entries = [{"installPath": f"/home/u/.claude/plugins/cache/m/p/{v}", "version": v} for v in versions]
    plant(
        root,
        "plugins/installed_plugins.json",
        json.dumps({"version": 2, "plugins": {"p@m": entries}}).encode(),
    )


def test_files_as_people_save_them_are_healthy(store, root):
    plant(root, "settings.json", b'\xef\xbb\xbf{\r\n"a": "\\ud800"}\r\n\r\n', 0o644)
    plant(root, TRANSCRIPT, b"\xef\xbb\xbf" + A + b'\r\n\r\n{"a":"\xff"}\n{"a":' + b"9" * 5000 + b"}\n" + B)
    plant(root, "skills/a/tsconfig.json", b"// a comment")
    plant(root, "backups/.claude.json.corrupted.1", b"{")
    plant(root, "tasks/l/1.json", b"{}")
    plant(root, "tasks/l/.lock", b"")
    (root / "settings.json.lock").mkdir()
    plant(root, f"settings.json.tmp.{ENDED}.abcdef012345")
    plant(root, "daemon.lock", b'{"pid": %d}' % os.getpid())
    with store.volume.stage(("CLAUDE.md",), 0o600) as staged:
        staged.write(0, b"in progress")
        assert found(store) == []


def test_what_only_the_user_can_decide_is_reported_and_left(store, root):
    plant(root, "settings.json", b"[]")
    plant(root, "teams/t/inboxes/a.json", b"[{")
    plant(root, "history.jsonl", b'{\n  "a": 1\n}\n{"a":1,}\n')
    plant(root, "plans/NUL")
    plant(root, "file-history/s/notes")
    os.utime(plant(root, f".credentials.json.tmp.{ENDED}.abcdef012345", b"TOKEN"), (1000, 1000))
    os.mkfifo(root / "plans/pipe.md")
    (root / "skills").symlink_to("/nowhere")
    os.link(plant(root, "CLAUDE.md"), root.parent / "other")
    registry(root, "1")
    plant(root, "plugins/cache/m/p/2/f")
    plant(root, "plugins/cache/m/p/3/.orphaned_at", b"1700000000000")
    before = {file: file.read_bytes() for file in root.rglob("*") if file.is_file()}
    assert found(store, fix=True) == [
        ("bad-name", "file-history/s/notes"),
        ("bad-name", "plans/NUL"),
        ("hard-link", "CLAUDE.md"),
        ("leftover", f".credentials.json.tmp.{ENDED}.abcdef012345"),
        ("not-json", "history.jsonl"),
        ("registry", "plugins/cache/m/p/2"),
        ("registry", "plugins/installed_plugins.json"),
        ("special-file", "plans/pipe.md"),
        ("symlink", "skills"),
        ("unparsable", "settings.json"),
        ("unparsable", "teams/t/inboxes/a.json"),
    ]
    assert {file: file.read_bytes() for file in root.rglob("*") if file.is_file()} == before


@pytest.mark.parametrize("undo_on", [True, False])
def test_fix_mends_the_rest_and_keeps_the_originals(store, root, undo_on):
    store.publisher.versions.set_retention(Retention(enabled=undo_on))
    damaged = A[:20] + B + b"\n" + A + B + b"\r\n" + b"\0" * 99 + A + b"\n" + B[:30]
    for path in (TRANSCRIPT, "history.jsonl"):
        os.utime(plant(root, path, damaged), (1000, 1000))
    plant(root, ".credentials.json", b'{"a": "TOKEN"}', 0o644)
    plant(root, "settings.json", b'{"env": {"ANTHROPIC_API_KEY": "k"}}', 0o644)
    plant(root, "plans/.0123456789abcdef.aside", b"ours")
    os.utime(plant(root, f"CLAUDE.md.tmp.{ENDED}.abcdef012345", b"theirs"), (1000, 1000))
    plant(root, "daemon.lock", b'{"pid": %d}' % ENDED)
    (root / ".claude.json.lock").mkdir()
    os.utime(root / ".claude.json.lock", (1000, 1000))
    plant(root, "tasks/l/7.json", b"{}")
    plant(root, "tasks/l/.highwatermark", b"3")
    registry(root, "1")
    plant(root, f"plugins/cache/m/p/1/.in_use/{ENDED}", b"{}")
    plant(root, f"plugins/cache/m/p/1/.in_use/{os.getpid()}", b"{}")
    assert [check for check, _ in found(store)] == [
        *["damaged-records"] * 2,
        *["exposed-secret"] * 2,
        "high-water-mark",
        *["leftover"] * 2,
        "stale-lease",
        *["stale-lock"] * 2,
    ]
    assert (found(store, fix=True), found(store)) == ([], [])
    for path in (TRANSCRIPT, "history.jsonl"):
        assert (root / path).read_bytes() == B + b"\n" + A + b"\r\n" + B + b"\r\n" + A + b"\n"
        assert (root / path).stat().st_mtime == 1000
    originals = {path: data for path, _, data in kept(store.publisher)}
    assert (originals[TRANSCRIPT], originals["history.jsonl"]) == (damaged, damaged)
    assert (originals["CLAUDE.md"], originals["plans/.0123456789abcdef.aside"]) == (b"theirs", b"ours")
    assert b"TOKEN" not in private_bytes(root)
    assert (root / "tasks/l/.highwatermark").read_bytes() == b"7"
    assert os.listdir(root / "plugins/cache/m/p/1/.in_use") == [str(os.getpid())]


@pytest.mark.parametrize("obstacle", ["held open", "no room"])
@pytest.mark.parametrize("ending", [b"", b"\n"])
def test_a_mend_that_could_lose_something_is_not_made(store, root, obstacle, ending):
    damaged = A * 200 + ending
    file = plant(root, TRANSCRIPT, damaged)
    if obstacle == "no room":
        store.publisher.versions.set_retention(Retention(max_bytes=4096))
    with file.open("ab" if obstacle == "held open" else "rb"):
        (finding,) = examine(store, fix=True).remaining
    assert finding.remedy.startswith("could not be mended")
    assert file.read_bytes() == damaged


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | st.text('a{}[]":,\\ é\n'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab{"), inner, max_size=3),
    max_leaves=8,
)


@given(values, values, st.booleans())
def test_a_record_glued_onto_any_cut_is_saved_and_nothing_is_invented(first, second, ascii_only):
    torn, whole = (
        json.dumps({"sessionId": "s", "message": value}, ensure_ascii=ascii_only).encode()
        for value in (first, second)
    )
    for cut in range(1, len(torn)):
        assert salvage(torn[:cut] + whole) == ([whole], ["torn", "glued"])
        assert salvage(torn[:cut]).records == []
        assert cut == 1 or salvage(torn[:cut]).problems == ["torn"]


@pytest.mark.parametrize("source", ["version", "backup"])
def test_the_remedy_for_a_broken_config_works(store, root, source):
    if source == "version":
        put(store.publisher, ".claude.json", b'{"login": 1}')
        put(store.publisher, ".claude.json", b"{}")
    else:
        plant(root, "backups/.claude.json.backup.1", b'{"login": 1}')
    plant(root, ".claude.json", b'{"log')
    (finding,) = examine(store).findings
    command = finding.remedy.split("`")[1].replace("statefs ", f"{shlex.quote(sys.executable)} -m fusefs ")
    subprocess.run(command, shell=True, check=True, env=os.environ | {"STATEFS_ROOT": str(root)})
    assert (root / ".claude.json").read_bytes() == b'{"login": 1}'


def test_of_a_home_and_a_project_only_the_clients_files_are_examined(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".claude").mkdir()
    config = plant(tmp_path, ".claude.json", json.dumps({"projects": {f"{tmp_path}/p": {}}}).encode(), 0o644)
    settings = plant(tmp_path, "p/.claude/settings.json", b"{")
    for unrelated in ("p/.claude/other.json", "p/package.json", "settings.json", "NUL"):
        plant(tmp_path, unrelated, b"{")
    with open_store(tmp_path / ".claude") as store:
        assert found(store) == [("exposed-secret", str(config)), ("unparsable", str(settings))]


def test_a_followed_link_is_no_finding_but_one_that_leads_in_a_circle_is(root, tmp_path):
    plant(tmp_path, "dots/skills/a.md")
    (tmp_path / "dots/skills/again").symlink_to(".")
    (root / "skills").symlink_to(tmp_path / "dots/skills")
    with open_store(root, follow_links=[tmp_path / "dots"]) as store:
        report = examine(store)
    assert [(finding.check, finding.path) for finding in report.findings] == [
        ("symlink", ("skills", "again"))
    ]
    assert report.sizes == {"userConfigDir": (1, 1)}


def test_the_probe_notices_a_store_that_fails(root):
    def failing():
        def refuse(*args, **kwargs):
            raise IoFailure("no space")

        store = open_store(root)
        store.update = refuse
        return store

    assert [(step.name, step.passed) for step in probe(failing)][-2:] == [
        ("conflict", True),
        ("update", False),
    ]
    assert os.listdir(root) == []


def test_the_command(root):
    report = json.loads(run_statefs(root, "doctor", "--probe", "--json").stdout)
    assert [step["passed"] for step in report["probe"]] == [True] * 7
    assert os.listdir(root) == []
    plant(root, "projects/p/\x1b[2J.jsonl", A + B)
    text = run_statefs(root, "doctor", status=1).stdout
    assert "glued" in text and "transcript" in text and "\x1b" not in text
    run_statefs(root, "doctor", "--fix")
    assert "No problems found" in run_statefs(root, "doctor").stdout
