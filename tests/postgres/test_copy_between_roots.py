import json
import os
import subprocess
import sys

import pytest

from storagev5.copying import copy_root
from storagev5.errors import InvalidArgument, Unavailable
from storagev5.volumes.postgres.staging import PostgresStagedFile
from tests.postgres.steps import get, put


def fill(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def snapshot(root):
    return {
        str(path.relative_to(root)): (
            path.stat().st_mode,
            path.stat().st_mtime_ns,
            path.is_file() and path.read_bytes(),
        )
        for path in root.rglob("*")
        if ".statefs" not in path.parts
    }


def paths(notes):
    return [note.path for note in notes]


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "fusefs", "copy", *map(str, arguments)],
        capture_output=True,
        text=True,
        check=False,
    )


def test_a_tree_comes_back_with_its_bytes_modes_and_times(root, url, tmp_path):
    files = {"settings.json": b"\xef\xbb\xbf{}\r\n", "hooks/run.sh": b"#!/bin/sh", "a/empty": b""}
    fill(root, files | {"a/b/\udcff\n %2F": os.urandom(5 << 20), ".claude.json": b"{ torn"})
    (root / "vacant").mkdir(0o751)
    (root / "hooks/run.sh").chmod(0o555)
    (root / "hooks").chmod(0o500)
    os.utime(root / "settings.json", ns=(1, -123456789))
    seen = []
    there = copy_root(root, url, progress=lambda *point: seen.append(point))
    back = copy_root(url, tmp_path / "back")
    assert there == back
    assert (back.copied, back.complete) == (5, True)
    assert snapshot(tmp_path / "back") == snapshot(root)
    assert seen == sorted(seen)
    assert seen[-1] == (there.copied_bytes, there.copied_bytes)


def test_real_transcripts_come_back_byte_for_byte(real_projects, root, url, tmp_path):
    subprocess.run(["cp", "-a", real_projects, root / "projects"], check=True)
    assert command(root, url).returncode == command(url, tmp_path / "back").returncode == 0
    assert snapshot(tmp_path / "back") == snapshot(root)
    assert len(snapshot(root)) > 99


def test_an_interrupted_copy_is_finished_by_the_next(root, url, tmp_path):
    fill(root, {f"d{n % 3}/f{n}": b"%d" % n * 100 for n in range(40)})

    def interrupt(done, total):
        if done > total // 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        copy_root(root, url, progress=interrupt)
    report = copy_root(root, url)
    assert report.complete and report.copied and report.identical == 40 - report.copied > 0
    copy_root(url, tmp_path / "back")
    assert snapshot(tmp_path / "back") == snapshot(root)


def test_what_differs_is_replaced_only_when_told_and_then_kept(root, url, here, cluster):
    fill(root, {"settings.json": b'{"a":1}', "other": b"x"})
    put(here, ("settings.json",), b'{"a":2}')
    refused = command(root, url, "--json")
    assert refused.returncode == 1
    assert [note["path"] for note in json.loads(refused.stdout)["conflicts"]] == ["settings.json"]
    assert (get(here, ("settings.json",)), get(here, ("other",))) == (b'{"a":2}', b"x")
    assert command(root, url, "--overwrite").returncode == 0
    assert get(here, ("settings.json",)) == b'{"a":1}'
    named = cluster.sql("SELECT data FROM chunks JOIN nodes ON id = node WHERE parent IS NOT NULL", url)
    assert (b'{"a":2}',) in named


def test_another_kind_of_entry_is_never_replaced(root, tmp_path):
    fill(root, {"a/inside": b"1", "b": b"2", "c": b"3"})
    fill(tmp_path / "to", {"a": b"file", "b/inside": b"kept"})
    (tmp_path / "to/c").symlink_to("a")
    before = snapshot(tmp_path / "to")
    assert paths(copy_root(root, tmp_path / "to", overwrite=True).conflicts) == ["a", "b", "c"]
    assert snapshot(tmp_path / "to") == before


def test_a_private_directory_of_the_destination_stays_private(root, url, here):
    (root / "plans").mkdir(0o755)
    here.mkdir(("plans",), 0o700)
    copy_root(root, url)
    assert here.stat(("plans",)).permissions == 0o700


def test_secrets_stay_behind_unless_asked_for(root, url, here, cluster):
    secrets = [".credentials.json", ".credentials.json.bak", "daemon/control.key", "ide/1234.lock"]
    fill(root, dict.fromkeys([*secrets, ".statefs/private"], b"token"))
    os.link(root / ".credentials.json", root / "linked")
    assert paths(copy_root(root, url).left_out) == [*secrets, "linked"]
    assert cluster.sql("SELECT count(*) FROM chunks", url) == [(0,)]
    assert copy_root(root, url, secrets=True).copied == 5
    assert get(here, (".credentials.json",)) == b"token"
    assert here.stat((".statefs", "private")) is None


def test_a_secret_is_one_wherever_it_lies(root, url):
    secrets = ["old/.credentials.json", "skills/deploy/.env"]
    fill(root, dict.fromkeys([*secrets, "skills/deploy/SKILL.md"], b"text"))
    report = copy_root(root, url)
    assert (paths(report.left_out), report.copied) == (secrets, 1)


def test_links_are_reported_or_followed(root, url, here, tmp_path):
    fill(tmp_path / "dotfiles", {"skills/one.md": b"1"})
    (tmp_path / "dotfiles/skills/loop").symlink_to(".")
    (root / "skills").symlink_to(tmp_path / "dotfiles/skills")
    os.mkfifo(root / "pipe\x1b[2J")
    done = command(root, url)
    assert done.returncode == 0
    assert "left out: skills: a symlink to" in done.stdout and "left out: pipe\\x1b" in done.stdout
    report = copy_root(root, url, follow_links=[str(tmp_path / "dotfiles")])
    assert paths(report.left_out) == ["pipe\x1b[2J", "skills/loop"]
    assert get(here, ("skills", "one.md")) == b"1"


def test_the_global_config_travels_from_beside_one_home_to_beside_another(url, tmp_path, monkeypatch):
    fill(tmp_path / "one", {".claude.json": b'{"real":1}', ".claude/.claude.json": b"{}"})
    monkeypatch.setenv("HOME", str(tmp_path / "one"))
    assert paths(copy_root("~/.claude", url).left_out) == [".claude.json"]
    (tmp_path / "two").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "two"))
    assert copy_root(url, "~/.claude").complete
    assert (tmp_path / "two/.claude.json").read_bytes() == b'{"real":1}'


def test_a_file_written_to_meanwhile_is_read_again(root, url, here):
    fill(root, {"f": b"old"})
    writes = [b"newer"]
    report = copy_root(root, url, progress=lambda *_: writes and (root / "f").write_bytes(writes.pop()))
    assert report.complete and get(here, ("f",)) == b"newer"


def test_damage_on_the_way_is_found(root, url, monkeypatch):
    fill(root, {"f": b"abc"})
    write = PostgresStagedFile.write
    monkeypatch.setattr(PostgresStagedFile, "write", lambda self, at, data: write(self, at, data.upper()))
    report = copy_root(root, url)
    assert (report.copied, paths(report.failures)) == (0, ["f"])


def test_bad_roots_are_refused_before_anything_is_made(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for destination in (root, root / "inner", tmp_path, "", "postgresq://me:hunter2@host/db"):
        with pytest.raises(InvalidArgument):
            copy_root(root, destination)
    with pytest.raises(Unavailable):
        copy_root(tmp_path / "absent", tmp_path / "new")
    assert list(tmp_path.rglob("*")) == [root]
