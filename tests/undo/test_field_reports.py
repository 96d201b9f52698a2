"""The ways in which users have lost this state, each played through a real mount."""

import contextlib
import errno
import json
import os
import subprocess
import sys
import time

import pytest

from tests.support.mounts import eventually, sh
from tests.support.publishing import plant, private_bytes, run_statefs

TRANSCRIPT = "projects/p/s.jsonl"


@contextlib.contextmanager
def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def versions(root, *target):
    return json.loads(run_statefs(root, "versions", *target, "--json").stdout)


HALTING_WRITER = """
import json, os, sys, time
for n in range(40):
    text = json.dumps({"oauthAccount": "me", "n": n, "pad": "x" * 50 * n}).encode()
    fd = os.open(sys.argv[1], os.O_WRONLY | os.O_TRUNC)
    os.write(fd, text[: len(text) // 2]); time.sleep(0.001); os.write(fd, text[len(text) // 2 :])
    os.close(fd)
"""


def test_a_global_config_is_never_torn_and_a_reset_is_undone(mount, root):
    config = mount / ".claude/.claude.json"
    config.write_text('{"oauthAccount": "me"}')
    with contextlib.ExitStack() as stack:
        writers, reads = [stack.enter_context(python(HALTING_WRITER, config)) for _ in range(4)], 0
        while any(writer.poll() is None for writer in writers):
            assert json.loads(config.read_bytes())["oauthAccount"] == "me"
            reads += 1
    assert reads and [writer.returncode for writer in writers] == [0] * 4
    mount.expect_warning("no JSON object")
    good = config.read_bytes()
    with pytest.raises(OSError):
        config.write_text('{"oauthAcc')
    assert config.read_bytes() == good
    config.write_text('{"numStartups": 1}')
    assert "oauthAccount" in versions(root, "globalConfig/config.json")[0]["vanished"]
    run_statefs(root, "restore", "globalConfig/config.json")
    assert config.read_bytes() == good


DYING_APPENDER = """
import os, sys, time
os.write(os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND), b'{"sessionId":"s","half')
print(flush=True); time.sleep(60)
"""
LARGE_APPENDER = """
import json, os, sys
for n in range(3):
    fd = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
    os.write(fd, json.dumps({"id": sys.argv[2] + str(n), "pad": sys.argv[2] * (2 << 20)}).encode() + b"\\n")
    os.close(fd)
"""


@pytest.mark.parametrize("bypassing", [False, True])
def test_no_record_is_lost_to_a_killed_appender_or_a_stub(mount, root, bypassing):
    plant(root, TRANSCRIPT, b'{"id":"first"}\n')
    transcript = mount / ".claude" / TRANSCRIPT
    eventually(transcript.exists)
    mount.expect_warning("killed|unfinished")
    with python(DYING_APPENDER, root / TRANSCRIPT if bypassing else transcript) as writer:
        writer.stdout.readline()
    with python(LARGE_APPENDER, transcript, "a") as one, python(LARGE_APPENDER, transcript, "b") as other:
        assert (one.wait(60), other.wait(60)) == (0, 0)
    run_statefs(root, "doctor", "--fix")
    whole = transcript.read_bytes()
    ids = sorted(json.loads(line)["id"] for line in whole.splitlines())
    assert ids == ["a0", "a1", "a2", "b0", "b1", "b2", "first"]
    assert b'"half' in private_bytes(root)
    transcript.write_text('{"type":"ai-title"}\n')
    run_statefs(root, "restore", "transcript/p/s.jsonl")
    assert transcript.read_bytes() == whole


def test_the_thirty_day_sweep_is_undone(mounted, root):
    files = [f"projects/p/{n}{tail}" for n in range(20) for tail in (".jsonl", f"/tool-results/{n}.txt")]
    for path in files:
        os.utime(plant(root, path, json.dumps({"path": path}).encode()), (0, time.time() - 31 * 86_400))
    projects = mounted(root) / ".claude/projects"
    sweep = 'find "$1" -type f -mtime +30 -delete; find "$1" -mindepth 1 -type d -empty -delete'
    sh(sweep, projects)
    assert os.listdir(root / "projects") == []
    assert {(version["reason"], version["program"]) for version in versions(root)} == {("deleted", "find")}
    run_statefs(root, "restore", "transcript/p")
    eventually(lambda: all((projects.parent / path).exists() for path in files))
    sh(sweep, projects)
    assert [json.loads((projects.parent / path).read_bytes())["path"] for path in files] == files


SAVES = {
    "truncating": 'printf %s "$2" > "$1"',
    "renaming over": 'printf %s "$2" > "$1.tmp"; mv "$1.tmp" "$1"',
    "renaming away": 'mv "$1" "$1~"; printf %s "$2" > "$1"; rm "$1~"',
    "in place": 'printf %-99s "$2" 1<> "$1"',
    "deleting first": 'rm "$1"; printf %s "$2" > "$1"',
}


@pytest.mark.parametrize("save", SAVES)
def test_hooks_lost_to_a_stale_rewrite_come_back(mount, root, save):
    settings = mount / "settings/user.json"
    settings.write_text('{"model": "a"}')
    stale = json.loads(settings.read_text())
    settings.write_text('{"model": "a", "hooks": {"Stop": []}}')
    sh(SAVES[save], settings, json.dumps(stale | {"model": "b"}))
    latest = versions(root, "settings/user.json")[0]
    assert latest["vanished"] == ["hooks"]
    assert latest["program"] in ("bash", "mv", "rm")
    run_statefs(root, "restore", "settings/user.json")
    assert json.loads(settings.read_text())["hooks"] == {"Stop": []}


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=2m,nr_inodes=200,mode=700", "statefs-test", disk]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        pytest.skip("mounting a tmpfs needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_destroys_nothing_and_can_be_cleared(small_disk, mounted):
    values = {"settings.json": b'{"hooks": {}}', ".claude.json": b'{"oauthAccount": "me"}'}
    for path, data in {**values, "debug/s.txt": b"", TRANSCRIPT: b"{}\n", "plans/a.md": b"plan"}.items():
        plant(small_disk, path, data)
    mount = mounted(small_disk, "--view", "legacy")
    mount.expect_warning("No space left|too full")
    with pytest.raises(OSError) as full, (mount / "debug/s.txt").open("ab", buffering=0) as log:
        while True:
            log.write(b"x" * 4095 + b"\n")
    assert full.value.errno == errno.ENOSPC
    for path, data in values.items():
        with pytest.raises(OSError) as refused:
            (mount / path).write_text('{"new": 1}')
        assert (refused.value.errno, (mount / path).read_bytes()) == (errno.ENOSPC, data)
    report = json.loads(run_statefs(small_disk, "doctor", "--json", status=1).stdout)
    assert ([finding["check"] for finding in report["findings"]], next(iter(report["sizes"]))) == (
        ["disk-full"],
        "log",
    )
    (mount / TRANSCRIPT).unlink()
    (mount / "debug/s.txt").unlink()
    eventually(lambda: os.statvfs(small_disk).f_bavail > 100)
    (mount / "settings.json").write_text('{"new": 1}')
    run_statefs(small_disk, "restore", "transcript/p")
    assert (small_disk / TRANSCRIPT).read_bytes() == b"{}\n"


def test_with_no_room_even_for_a_name_deleting_still_works(small_disk, open_publisher, caplog):
    plan = plant(small_disk, "plans/a.md")
    with pytest.raises(OSError):
        for n in range(200):
            plant(small_disk, str(n), b"")
    open_publisher(small_disk).remove(("plans", "a.md"))
    assert not plan.exists()
    assert "deleted for good" in caplog.text


def test_a_directory_moved_aside_and_removed_comes_back(mount, root):
    sh(
        'cd "$1"; mkdir -p skills/a; echo text > skills/a/SKILL.md; mv skills old; rm -r old',
        mount / ".claude",
    )
    run_statefs(root, "restore", "userConfigDir/skills")
    assert (root / "skills/a/SKILL.md").read_text() == "text\n"


def test_hook_scripts_and_what_lies_beside_the_settings_come_back(mount, root):
    written = ["hooks/guard.sh", "statusline.py", "keybindings.json"]
    for name in (*written, "stats-cache.json", "token.txt"):
        plant(root, name, name.encode())
    sh('rm -r "$1"/*', mount / ".claude")
    run_statefs(root, "restore", ".claude")
    assert [(root / name).read_text() for name in written] == written
    assert len(versions(root)) == len(written)


def test_hooks_that_were_moved_aside_and_then_deleted_come_back(mount, root):
    plant(root, "hooks/guard.sh", b"guard")
    sh('cd "$1"; mv hooks hooks.old; rm -r hooks.old', mount / ".claude")
    run_statefs(root, "restore", ".claude/hooks")
    assert (root / "hooks/guard.sh").read_bytes() == b"guard"
