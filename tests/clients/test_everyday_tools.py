"""Editors, copiers, git, SQLite and flock work in both views, and what they save is on disk."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import product

import pytest

from tests.support.mounts import sh

# Each place, as the namespaces show it and as it lies on disk.
SETTINGS = ("settings/user.json", "settings.json")
PLAN = ("plan/today.md", "plans/today.md")
TREE = ("memory/-work", "projects/-work/memory")
NOTE = tuple(f"{top}/note.md" for top in TREE)
OLD, NEW = '{"model": "old"}\n', '{"model": "newer"}\n'
MTIME_NS = 1_600_000_000 * 10**9


def run(*command):
    return sh('"$@" </dev/null', *command)


def both_views(mount, place):
    return mount / place[0], mount / ".claude" / place[1]


@pytest.fixture
def root(root):
    for _, name in (SETTINGS, PLAN, NOTE):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(OLD)
        (root / name).chmod(0o640)
    return root


@pytest.fixture(params=["namespaces", "legacy"])
def shown(request, mount):
    return lambda place: both_views(mount, place)[request.param == "legacy"]


@pytest.fixture(params=[SETTINGS, PLAN, NOTE], ids=["settings", "plan", "note"])
def place(request):
    return request.param


def assert_saved(root, mount, place):
    """Every route shows the new text with the old mode, and no working file is left."""
    for path in (root / place[1], *both_views(mount, place)):
        assert path.read_text() == NEW
        assert path.stat().st_mode & 0o777 == 0o640
    files = {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}
    assert {name for name in files if not name.startswith(".statefs/")} == {SETTINGS[1], PLAN[1], NOTE[1]}


@pytest.mark.parametrize(
    "setting", ["writebackup backupcopy=auto", "writebackup backupcopy=yes", "nowritebackup"]
)
def test_vim_saves_twice(setting, place, shown, root, mount):
    # By default vim makes no backup of a file under /tmp, and in silent mode no swap file.
    vim = [
        "vim",
        "-u",
        "NONE",
        "-i",
        "NONE",
        "-Nes",
        "-V1",
        "--cmd",
        f"set backupskip= updatecount=200 {setting}",
    ]
    run(*vim, "-c", "s/old/new/ | write", "-c", "s/new/newer/ | write", "-c", "quit", shown(place))
    assert_saved(root, mount, place)


def test_sed_edits_in_place(place, shown, root, mount):
    run("sed", "-i", "s/old/newer/", shown(place))
    assert_saved(root, mount, place)


COPIERS = {
    "rsync": 'rsync -a "$1/$3" "$2"',
    "cp": 'cp -a "$1/$3" "$2"',
    "tar": 'tar -C "$1" -c "$3" | tar -C "$2" -x',
}


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copier_replaces_a_file_and_keeps_its_time(copier, place, shown, root, mount, tmp_path):
    target = shown(place)
    source = tmp_path / target.name
    source.write_text(NEW)
    source.chmod(0o640)
    os.utime(source, ns=(MTIME_NS, MTIME_NS))
    sh(COPIERS[copier], tmp_path, target.parent, target.name)
    assert_saved(root, mount, place)
    assert target.stat().st_mtime_ns == (root / place[1]).stat().st_mtime_ns == MTIME_NS


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copier_brings_a_tree_with_its_modes_and_times(copier, shown, root, tmp_path):
    source = tmp_path / "skill"
    (source / "bin" / "empty").mkdir(parents=True)
    files = {"SKILL.md": (b"# Skill\n", 0o444), "bin/run.sh": (b"true\n", 0o755), "none.txt": (b"", 0o600)}
    for name, (data, mode) in (files | {"bin/blob": (bytes(range(256)) * 5000, 0o644)}).items():
        (source / name).write_bytes(data)
        (source / name).chmod(mode)
    for path in source.rglob("*"):
        os.utime(path, ns=(MTIME_NS, MTIME_NS))

    def described(top):
        return {
            path.relative_to(top): (
                path.stat().st_mode,
                path.stat().st_mtime_ns,
                path.is_file() and path.read_bytes(),
            )
            for path in top.rglob("*")
        }

    sh(COPIERS[copier], tmp_path, shown(TREE), source.name)
    assert described(root / TREE[1] / source.name) == described(source)
    assert described(shown(TREE) / source.name) == described(source)


def test_git_clones_commits_collects_and_checks(shown, root, tmp_path):
    def git(directory, *arguments):
        return run(
            "git", "-C", directory, "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments
        )

    def commit(directory, text):
        (directory / "docs").mkdir(exist_ok=True)
        for number in range(10):
            (directory / "docs" / f"{number}.md").write_text(f"{text} {number}\n")
        git(directory, "add", ".")
        git(directory, "commit", "-m", text)

    git(tmp_path, "init", "origin")
    commit(tmp_path / "origin", "first")
    git(shown(TREE), "clone", tmp_path / "origin", "clone")
    clone = shown(TREE) / "clone"
    commit(clone, "second")
    git(clone, "gc", "--prune=now")
    commit(clone, "third")
    for copy in (clone, root / TREE[1] / "clone"):
        git(copy, "fsck", "--strict", "--full")
        assert git(copy, "log", "--format=%s").split() == ["third", "second", "first"]
        assert git(copy, "status", "--porcelain") == ""


def run_together(commands):
    processes = [subprocess.Popen(command) for command in commands]
    try:
        assert [process.wait(90) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
            process.wait()


# Each waits for the other's first row, so that the two connections are open together.
INSERTER = """
import sqlite3, sys, time
database = sqlite3.connect(sys.argv[1], timeout=60, isolation_level=None)
for number in range(100):
    database.execute("insert into entries values (?, ?)", (sys.argv[1], number))
    while database.execute("select count(distinct writer) from entries").fetchall() != [(2,)]:
        time.sleep(0.01)
database.close()
"""


def test_two_sqlite_connections_in_different_views_lose_nothing(root, mount):
    paths = [str(top / "cache.db") for top in both_views(mount, TREE)]
    assert (
        run("sqlite3", paths[0], "pragma journal_mode=wal; create table entries (writer, number)") == "wal\n"
    )
    run_together([sys.executable, "-c", INSERTER, path] for path in paths)
    with closing(sqlite3.connect(root / TREE[1] / "cache.db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert sorted(database.execute("select * from entries")) == sorted(product(paths, range(100)))


def test_flock_around_a_rewrite_excludes(place, root, mount):
    (root / place[1]).write_text("0\n")
    increment = 'n=$(cat "$0"); echo $((n + 1)) > "$0"'
    loop = f"""for i in $(seq 15); do flock "$1" sh -c '{increment}' "$1" || exit; done"""
    run_together(["sh", "-c", loop, "sh", path] for path in both_views(mount, place) * 2)
    assert (root / place[1]).read_text() == "60\n"
