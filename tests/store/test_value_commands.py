import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fusefs.cli import build_app
from fusefs.cli.output import exit_status
from storagev5 import StoreError

STATEFS = str(Path(sys.executable).with_name("statefs"))
KEY = "settings/user.json"


@pytest.fixture
def statefs(root_location):
    """Runs a command in this process, and returns what it printed."""

    def run(*args, stdin=b"", status=0):
        result = CliRunner().invoke(build_app(args[0]), [*args, "--root", root_location], input=stdin)
        refused = isinstance(result.exception, StoreError)
        assert refused or isinstance(result.exception, SystemExit | None), result.exception
        assert (exit_status(result.exception) if refused else result.exit_code) == status, result.exception
        return json.loads(result.stdout) if "--json" in args and not status else result.stdout_bytes

    return run


def on_a_terminal(root, *args, typed=b""):
    ours, theirs = pty.openpty()
    with open(ours, "r+b", buffering=0) as terminal:
        terminal.write(typed)
        done = subprocess.run(
            [STATEFS, *args, "--root", root], stdin=theirs, stdout=theirs, stderr=theirs, check=False
        )
        os.write(theirs, b"the end")
        shown = b""
        while not shown.endswith(b"the end"):
            shown += terminal.read(4096)
    os.close(theirs)
    return done.returncode, shown


def test_put_get_stat_and_rm(statefs, store):
    data = b"\xff\0\x1b[2J\r\n"
    version = statefs("put", KEY, "--mode", "640", "--json", stdin=data)["version"]
    assert statefs("get", KEY) == data
    assert statefs("get", KEY, "--json") == {
        "key": KEY,
        "version": version,
        "size": 8,
        "base64": "/wAbWzJKDQo=",
    }
    facts = statefs("stat", KEY, "--json")
    assert (facts["version"], facts["size"], facts["mode"], facts["publish"]) == (
        version,
        8,
        "0640",
        "atomic",
    )
    assert facts["path"] == f"{store.volume.name}/settings.json"
    assert f"version: {version}\n".encode() in statefs("stat", KEY)
    assert statefs("rm", KEY, "--json") == {"removed": 1}
    for command in ("get", "stat", "rm"):
        statefs(command, KEY, status=4)


def test_conditions_exit_3(statefs):
    version = statefs("put", KEY, "--if-absent", "--json", stdin="1")["version"]
    statefs("put", KEY, "--if-absent", stdin="never", status=3)
    statefs("put", KEY, "--if-match", version, "--publish", "inPlace", stdin="2")
    for stale in (version, ""):
        statefs("put", KEY, "--if-match", stale, stdin="never", status=3)
        statefs("rm", KEY, "--if-match", stale, status=3)
    assert statefs("get", KEY, "--json")["text"] == "2"


@pytest.mark.parametrize(
    "args",
    [
        ("put", "settings/../x"),
        ("put", "plan"),
        ("put", KEY, "--publish", "fast"),
        ("put", KEY, "--mode", "rw"),
        ("put", KEY, "--if-absent", "--if-match", "1"),
        ("append", "history/history.jsonl"),
        ("append", KEY),
        ("ls", "nothing"),
        ("rm", "", "--yes"),
        ("watch", "plan/nul"),
    ],
)
def test_bad_usage_exits_2_and_writes_nothing(statefs, store, args):
    statefs(*args, stdin='{"fine": 1}\nbroken\n', status=2)
    assert store.volume.names(()) == []


def test_append_takes_lines_as_people_save_them(statefs):
    key = "history/history.jsonl"
    assert statefs("append", key, "--json", stdin=b'\xef\xbb\xbf{"n": 1}\r\n\r\n{"n": 2}')["records"] == 2
    assert statefs("get", key) == b'{"n": 1}\n{"n": 2}\n'
    assert statefs("stat", key, "--json")["tornTailBytes"] == 0


def test_ls_and_removing_a_scope(statefs, store):
    for key in ("memory/p/a.md", "memory/p/sub/\x1b.md"):
        store.write(key, "x")
    assert len({line.split(b"/")[0] for line in statefs("ls").splitlines()}) == 32
    assert statefs("ls", "memory/p") == b"memory/p/a.md\nmemory/p/sub/\n"
    assert statefs("ls", "memory/p/sub") == b"memory/p/sub/\\x1b.md\n"
    assert [entry["size"] for entry in statefs("ls", "memory", "-r", "--json")] == [1, 1]
    assert statefs("ls", "memory", "--json") == [{"scope": "memory/p"}]
    statefs("ls", "memory/q", status=4)
    statefs("rm", "memory/p", stdin="y\n", status=2)
    assert statefs("rm", "memory/p/sub", "--yes", "--json") == {"removed": 1}
    assert statefs("ls", "memory", "-r") == b"memory/p/a.md\n"


def test_on_a_terminal_rm_asks_and_get_shows_control_characters_as_text(disk_store, root):
    disk_store.write("plan/a.md", "\x1b]0;title\x07é\n")
    assert "\\x1b]0;title\\x07é\r\n".encode() in on_a_terminal(root, "get", "plan/a.md")[1]
    status, shown = on_a_terminal(root, "rm", "plan", typed=b"n\n")
    assert (status, b"Remove 1 key" in shown, disk_store.exists("plan/a.md")) == (1, True, True)
    assert on_a_terminal(root, "rm", "plan", typed=b"y\n")[0] == 0
    assert not disk_store.exists("plan/a.md")


def test_watch_prints_each_change(store, root_location):
    command = [STATEFS, "watch", "plan", "--json", "--count", "1", "--root", root_location]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watch:
        assert watch.stderr.readline() == b"watching plan\n"
        version = store.write("plan/a.md", "x")
        assert json.loads(watch.stdout.read()) == {"kind": "changed", "key": "plan/a.md", "version": version}
    assert watch.returncode == 0


def test_a_command_needs_neither_fuse_nor_the_models_and_fails_in_one_line(root):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(
        [STATEFS, "get", KEY, "--root", root], env=environment, capture_output=True, check=False
    )
    *imports, error = done.stderr.decode().splitlines()
    assert (done.returncode, error) == (4, f"statefs: {KEY}: nothing is stored there")
    assert not {"pyfuse3", "trio", "storagev5.keys.models", "rich"} & {line.split()[-1] for line in imports}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("pla", ["plan/a.md", "plan/b.md"]),
        ("plan/b", ["plan/b.md"]),
        ("cache/s", ["cache/store/id"]),
        ("nothing/", []),
    ],
)
def test_the_shell_completes_keys_but_no_name_that_it_would_run(disk_store, root, typed, offered):
    for key in ("plan/a.md", "plan/b.md", "plan/$(date).md", "cache/store/id"):
        disk_store.write(key, "x")
    assert completions("get", root, typed) == offered


def completions(command, root, typed):
    asking = {"_STATEFS_COMPLETE": "complete_bash", "COMP_WORDS": f"statefs {command} --root {root} {typed}"}
    return subprocess.check_output(
        [STATEFS], env=os.environ | asking | {"COMP_CWORD": "4"}, text=True
    ).split()


def test_undo_completes_what_is_kept_and_compact_what_is_stored(disk_store, root):
    for key in ("transcript/p/gone.jsonl", "transcript/p/here.jsonl"):
        disk_store.write(key, "{}")
    disk_store.delete("transcript/p/gone.jsonl")
    assert completions("restore", root, "tr") == ["transcript/p/gone.jsonl"]
    assert completions("compact", root, "tr") == ["transcript/p/here.jsonl"]


def test_ls_takes_every_directory_of_the_mount(statefs, store):
    for key in ("cache/store/id", "log/debug/runs/r/s.txt"):
        store.write(key, "x")
    assert b"cache/store/\n" in statefs("ls", "cache")
    assert statefs("ls", "cache/", "-r") == b"cache/store/id\n"
    assert statefs("ls", "log/debug/runs") == b"log/debug/runs/r/s.txt\n"
    statefs("rm", "cache", "--yes", status=2)


def test_an_earlier_version_cannot_drive_the_terminal(disk_store, root):
    for text in ("\x1b]0;title\x07", "new"):
        disk_store.write("plan/a.md", text)
    (version,) = disk_store.publisher.versions.all()
    assert on_a_terminal(root, "versions", "--show", version.id) == (0, b"\\x1b]0;title\\x07the end")


def test_a_dry_run_of_rm_names_the_keys_and_leaves_them(statefs, store):
    store.write("plan/a.md", "x")
    for target in ("plan", "plan/a.md"):
        assert statefs("rm", target, "--dry-run") == b"Would remove plan/a.md\n"
    statefs("rm", "plan/a.md", "--dry-run", "--if-match", "stale", status=3)
    assert statefs("rm", "plan", "--dry-run", "--yes", "--json") == {"removed": 1, "dryRun": True}
    assert store.exists("plan/a.md")
