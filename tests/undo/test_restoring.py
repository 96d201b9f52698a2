import json
import os
import shutil
import time

import pytest

from storagev5 import errors, undo
from storagev5.volumes.disk import renames
from tests.support.publishing import at, kept, plant, private_bytes, put, run_statefs

SESSION = ["projects/p/s.jsonl", "projects/p/s/subagents/agent-1.jsonl", "projects/p/s/tool-results/t.txt"]


def test_a_restore_can_be_undone(publisher, root):
    file = plant(root, "settings.json", b"good", 0o644)
    os.utime(file, (1000, 1000))
    for _ in range(2):
        put(publisher, "settings.json", b"bad")
    undo.restore(publisher, "settings/user.json")
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"good", 0o644)
    assert time.time() - file.stat().st_mtime < 60
    publisher.versions.set_retention(undo.Retention(enabled=False))
    for expected in (b"bad", b"good"):
        undo.restore(publisher, "settings/user.json")
        assert file.read_bytes() == expected


@pytest.mark.parametrize(
    "target", ["transcript/p/s.jsonl", "transcript/p", "transcript", ".claude/projects/p/"]
)
def test_a_session_comes_back_whole(publisher, root, target):
    for path in [*SESSION, "projects/q/memory/m.md"]:
        plant(root, path, path.encode())
        publisher.remove(at(path))
    shutil.rmtree(root / "projects")
    assert len(undo.restore(publisher, target, dry_run=True).restored) == 3
    assert not (root / "projects").exists()
    undo.restore(publisher, target)
    assert [(root / path).read_text() for path in SESSION] == SESSION
    assert not (root / "projects/q").exists()


@pytest.mark.parametrize("target", ["transcript/p/s.jsonl", "transcript/p", "transcript"])
def test_purging_a_deleted_session_leaves_none_of_its_files(publisher, root, target):
    for path in [*SESSION, "projects/p/memory/m.md", "projects/p/live/tool-results/t.txt"]:
        plant(root, path, path.encode())
        publisher.remove(at(path))
    put(publisher, "projects/p/live.jsonl", b"1")
    put(publisher, "projects/p/live.jsonl", b"2")
    undo.purge(publisher, target)
    left = {path for path, _, _ in kept(publisher)} - {"projects/p/live.jsonl"}
    assert left == {"projects/p/memory/m.md", "projects/p/live/tool-results/t.txt"}


def test_a_scope_restores_what_is_missing_and_goes_on_past_a_failure(publisher, root):
    for name, data in {"__init__.py": b"", "back.md": b"old", "blocked/f": b"f", "run": b"#!"}.items():
        plant(root, f"skills/a/{name}", data, 0o755)
        publisher.remove(at(f"skills/a/{name}"))
    put(publisher, "skills/a/renamed.md", b"1")
    put(publisher, "skills/a/renamed.md", b"2")
    publisher.rename(at("skills/a/renamed.md"), at("skills/a/back.md"))
    (root / "skills/a/blocked").rmdir()
    plant(root, "skills/a/blocked")
    outcome = undo.restore(publisher, "userConfigDir/skills/a")
    assert sorted(os.listdir(root / "skills/a")) == ["__init__.py", "back.md", "blocked", "run"]
    assert (root / "skills/a/back.md").read_bytes() == b"2"
    assert os.access(root / "skills/a/run", os.X_OK)
    assert outcome.present == ["userConfigDir/skills/a/back.md"]
    assert [key for key, _ in outcome.failed] == ["userConfigDir/skills/a/blocked/f"]


@pytest.mark.parametrize("name", ["n" * 255, "é" * 127, os.fsdecode(b"\xff\xfe" * 127), "a,b+c%41\n.md"])
def test_odd_names_come_back_and_purge_leaves_no_trace(publisher, root, name):
    put(publisher, ("skills", name, name), b"1")
    put(publisher, ("skills", name, name), b"2")
    publisher.remove(("skills", name, name))
    undo.restore(publisher, "userConfigDir")
    assert (root / "skills" / name / name).read_bytes() == b"2"
    assert len(undo.purge(publisher)) == 2
    assert os.listdir(root / ".statefs/versions") == []


def test_a_file_can_be_named_by_its_path_on_the_disk(open_publisher, root, tmp_path):
    publisher = open_publisher(config_home=str(tmp_path))
    files = [plant(root, SESSION[0]), plant(root, "plans/a.md"), plant(tmp_path, ".claude.json", b"{}")]
    for path in (at(SESSION[0]), at("plans/a.md"), publisher.layout.global_config):
        publisher.remove(path)
    (tmp_path / "link").symlink_to(root)
    for target, file in zip((files[0], f"{tmp_path}/link/plans/", files[2]), files, strict=True):
        undo.restore(publisher, target)
        assert file.exists()
    assert len(undo.purge(publisher, root / "projects")) == 1
    with pytest.raises(errors.InvalidKey, match=r"its key is 'transcript/p/s\.jsonl'"):
        undo.restore(publisher, SESSION[0])


def test_files_outside_the_root(open_publisher, root, tmp_path):
    project = tmp_path / "project"
    settings = plant(project, ".claude/settings.json", b"{}")
    config = plant(tmp_path, ".claude.json", json.dumps({"projects": {str(project): {}}}).encode())
    publisher = open_publisher(config_home=str(tmp_path))
    publisher.remove((str(project), ".claude", "settings.json"))
    put(publisher, publisher.layout.global_config, b"{}")
    assert [earlier.key for earlier in undo.list_versions(publisher)] == [
        "globalConfig/config.json",
        str(settings),
    ]
    with pytest.raises(errors.Refused):
        undo.restore(publisher, settings)
    undo.restore(publisher, "globalConfig/config.json")
    undo.restore(publisher, "settings/project")
    assert (settings.read_bytes(), b"projects" in config.read_bytes()) == (b"{}", True)


@pytest.mark.parametrize("exchanged", [False, True])
@pytest.mark.parametrize("by_rename", [False, True])
def test_a_crash_around_the_exchange_never_restores_what_was_no_value(publisher, root, exchanged, by_rename):
    put(publisher, "CLAUDE.md", b"first")
    put(publisher, "CLAUDE.md", b"second")
    if (child := os.fork()) == 0:
        real = renames.renameat2

        def dying(*args):
            if args[-1] != renames.RENAME_EXCHANGE or exchanged:
                real(*args)
            if args[-1] == renames.RENAME_EXCHANGE:
                os._exit(0)

        try:
            renames.renameat2 = dying
            if by_rename:
                plant(root, "CLAUDE.md.tmp", b"third")
                publisher.rename(("CLAUDE.md.tmp",), ("CLAUDE.md",))
            put(publisher, "CLAUDE.md", b"third")
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert kept(publisher)[-1][1:] == (("replaced", b"second") if exchanged else ("unfinished", b"third"))
    undo.restore(publisher, "state/user-memory.md")
    assert (root / "CLAUDE.md").read_bytes() == (b"second" if exchanged else b"first")


def test_unfinished_text_comes_back_only_by_its_id(publisher, root):
    publisher.keep_unfinished(at("plans/a.md"), b"half")
    plant(root, "plans/.0123456789abcdef.aside", b"left")
    publisher.clear_leftovers(("plans",))
    with pytest.raises(errors.NotFound, match="--version"):
        undo.restore(publisher, "plan/a.md")
    for version, data in zip(publisher.versions.all(), (b"left", b"half"), strict=True):
        undo.restore(publisher, "plan/a.md", version.id)
        assert (root / "plans/a.md").read_bytes() == data


def test_vanished_keys_are_those_that_each_change_took(publisher):
    texts = [
        b'\xef\xbb\xbf{"hooks":{},\r\n"a":"\\ud800"}',
        b'{"a":1,"b":' + b"9" * 40 + b"}",
        b'{"b":1}',
        b'{"b',
    ]
    for text in texts:
        put(publisher, "settings.json", text)
    assert [earlier.vanished for earlier in undo.list_versions(publisher, "settings")] == [
        ["b"],
        ["a"],
        ["hooks"],
    ]


def test_the_commands(publisher, root):
    put(publisher, "settings.json", b'{"hooks": "PRIVATE", "\\u001b[2J": 1}')
    put(publisher, "settings.json", b"{}", program="code\x1b")
    put(publisher, "plans/a.md", b"plan")
    publisher.remove(at("plans/a.md"))
    table = run_statefs(root, "versions").stdout
    assert "hooks" in table and "plan/a.md" in table and "\x1b" not in table
    (listed,) = json.loads(run_statefs(root, "versions", "settings/user.json", "--json").stdout)
    assert "PRIVATE" in run_statefs(root, "versions", "--show", listed["id"]).stdout
    run_statefs(root, "restore", "plan/a.md", "--version", listed["id"], status=4)
    run_statefs(root, "restore", "plan/b.md", status=4)
    run_statefs(root, "restore", "nonsense", status=2)
    run_statefs(root, "purge", "", status=2)
    run_statefs(root, "restore", "plan")
    assert (root / "plans/a.md").read_bytes() == b"plan"
    run_statefs(root, "purge", "settings", "--dry-run")
    assert b"PRIVATE" in private_bytes(root)
    run_statefs(root, "purge", "settings")
    assert kept(publisher) == [("plans/a.md", "deleted", b"plan")]
    run_statefs(root, "retention", "--days", "nan", status=2)
    run_statefs(root, "retention", "--off", "--size", "2GiB")
    assert publisher.versions.summary() == (False, 30, 2 << 30, 1, 4096)


def test_purging_everything_needs_a_yes_where_nobody_can_be_asked(publisher, root):
    put(publisher, "plans/a.md", b"plan")
    publisher.remove(at("plans/a.md"))
    assert "add --yes" in run_statefs(root, "purge", status=2).stderr
    run_statefs(root, "purge", "--dry-run")
    assert kept(publisher) == [("plans/a.md", "deleted", b"plan")]
    run_statefs(root, "purge", "--yes")
    assert kept(publisher) == []
