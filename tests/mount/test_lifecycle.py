"""Mounting, unmounting, and everything that can go wrong around them."""

import json
import os
import signal
import subprocess
import threading

import pytest

from storagev5.volumes.mount_table import mounted_at
from tests.support.mounts import STATEFS, eventually, patched, require_fuse, sh, statefs

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs other users and mount namespaces")


@pytest.fixture
def background(tmp_path):
    """A mountpoint for `statefs mount`, which is unmounted whatever happens."""
    require_fuse()
    path = tmp_path / "with space"
    yield path
    subprocess.run(["fusermount3", "-uz", path], capture_output=True, check=False)


def status_of(mountpoint, *options):
    report = json.loads(statefs("status", "--json", *options).stdout)
    return next(mount for mount in report["mounts"] if mount["mountpoint"] == str(mountpoint)), report[
        "roots"
    ]


def one_line_error(done):
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    return line


def test_mount_status_unmount(root, background):
    assert statefs("mount", background, "--root", root).returncode == 0
    (background / "plan/a.md").write_text("text")
    with pytest.raises(OSError, match="Invalid argument"):
        (background / "plan/no-key").touch()
    mount, (described,) = status_of(background, "--root", background)
    assert (mount["root"], described["namespaces"]["plan"]) == (str(root), {"files": 1, "bytes": 4})
    assert "no-key" in mount["refusals"][0]["reason"]
    assert "no-key" in statefs("status", "--root", root).stdout
    assert "already a mountpoint" in one_line_error(statefs("mount", background, "--root", root))
    with (background / "plan/a.md").open():
        assert "--lazy" in one_line_error(statefs("unmount", background))
    assert statefs("unmount", background).returncode == 0
    assert mounted_at(str(background)) is None
    assert statefs("unmount", background).returncode == 4


def test_a_dead_mount_is_cleared_by_the_next(root, background):
    statefs("mount", background, "--root", root)
    os.kill(status_of(background, "--root", root)[0]["pid"], signal.SIGKILL)
    eventually(lambda: not status_of(background, "--root", root)[0]["answers"])
    assert statefs("mount", background, "--root", root).returncode == 0
    assert (background / "plan").is_dir()


def test_sigterm_unmounts(mount):
    mount.process.terminate()
    assert mount.process.wait(30) == 0
    assert mounted_at(str(mount)) is None


def test_the_demo_has_something_in_every_namespace_and_leaves_nothing(background, tmp_path):
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    assert statefs("mount", background, "--demo", env=os.environ | {"TMPDIR": str(scratch)}).returncode == 0
    filled = [top for top in background.iterdir() if any(path.is_file() for path in top.rglob("*"))]
    assert len(filled) == 32 + len([".claude", ".sessions"])
    statefs("unmount", background)
    eventually(lambda: not os.listdir(scratch))


def test_over_the_root_itself(mounted, tmp_path):
    home = tmp_path / "home"
    root, env = home / ".claude", os.environ | {"HOME": str(home)}
    root.mkdir(parents=True)
    (home / ".claude.json").write_text("{}")
    mount = mounted(root, "--view", "legacy", at=root, env=env)
    (root / "CLAUDE.md").write_text("by the mount")
    assert statefs("put", "plan/a.md", input="by a command", env=env).returncode == 0
    eventually((root / "plans/a.md").exists)
    assert sorted(os.listdir(root)) == [".claude.json", "CLAUDE.md", "plans"]
    mount.kill()
    eventually(lambda: mounted_at(str(root)) is None)
    assert (root / "CLAUDE.md").read_text() == "by the mount"
    assert (root / "plans/a.md").read_text() == "by a command"


def test_each_mistake_gets_one_line_with_its_remedy(root, background, tmp_path):
    (tmp_path / "full/x").mkdir(parents=True)
    (tmp_path / "file").touch()
    for arguments, expected in [
        ([background, "--root", tmp_path / "missing"], "--demo"),
        ([tmp_path / "full", "--root", root], "choose an empty directory"),
        ([tmp_path / "file", "--root", root], "choose an empty directory"),
        ([root / "inside", "--root", root], "keep them apart"),
        ([tmp_path, "--root", root], "keep them apart"),
        ([root, "--root", root], "--view legacy"),
        ([background, "--root", root, "--follow-links", background / "plan"], "leads back into the mount"),
    ]:
        assert expected in one_line_error(statefs("mount", *arguments))
    without_tools = os.environ | {"PATH": str(tmp_path)}
    assert "install fuse3" in one_line_error(statefs("mount", background, "--root", root, env=without_tools))
    assert os.listdir(root) == []


@needs_root
def test_a_missing_device_gets_one_line(root, background):
    script = 'mount -t tmpfs none /dev; exec "$@"'
    command = ["unshare", "-m", "sh", "-c", script, "-", *STATEFS, "mount", background, "--root", root]
    assert "modprobe fuse" in one_line_error(
        subprocess.run(command, capture_output=True, text=True, check=False)
    )


def test_a_project_or_link_that_leads_back_into_the_mount_does_not_hang(mounted, root, tmp_path):
    mount = mounted(root, "--follow-links", tmp_path)
    (root / ".claude.json").write_text(json.dumps({"projects": {str(mount / "plan"): {}, str(tmp_path): {}}}))
    (root / "settings.json").symlink_to(mount / "state/user-memory.md")
    (tmp_path / ".claude").symlink_to(mount / ".claude")
    assert sh('find "$1" -type f -name "*.json" -size +0 -path "*settings*" || true', mount) == ""


@needs_root
@pytest.mark.parametrize("options", [(), ("--allow-other",)])
def test_other_users(mounted, root, options):
    for name, mode in (("public.md", 0o644), ("private.md", 0o600)):
        (root / name).write_text(name)
        (root / name).chmod(mode)
    root.chmod(0o755)
    mount = mounted(root, "--view", "legacy", *options)
    script = "cat public.md; cat private.md; echo x > public.md; echo x > new.md; true"
    done = subprocess.run(
        ["sh", "-c", script], cwd=mount, user=12345, capture_output=True, text=True, check=False
    )
    assert done.stdout == ("public.md" if options else "")
    assert {path.name: path.read_text() for path in root.iterdir()} == {
        n: n for n in ("public.md", "private.md")
    }


def test_a_bug_in_a_handler_does_not_end_the_mount(mounted, root):
    patch = "from storagev5.volumes.disk.volume import DiskVolume; DiskVolume.mkdir = lambda *_: 1 / 0"
    mount = mounted(root, command=patched(patch))
    mount.expect_warning("mkdir failed|Traceback")
    with pytest.raises(OSError, match="Input/output error"):
        (mount / ".claude/new").mkdir()
    assert os.listdir(mount / ".claude") == []


def test_a_slow_fsync_stalls_no_other_request(mounted, root, tmp_path):
    gate, waiting = tmp_path / "gate", tmp_path / "waiting"
    patch = f"""
import os, time
def fsync(fd):
    open({str(waiting)!r}, "w").close()
    while not os.path.exists({str(gate)!r}):
        time.sleep(0.01)
os.fsync = fsync
"""
    (root / "settings.json").write_text("old")
    legacy = mounted(root, command=patched(patch)) / ".claude"
    writer = threading.Thread(target=sh, args=('echo new > "$1"', legacy / "settings.json"))
    writer.start()
    try:
        eventually(waiting.exists)
        script = 'cd "$1"; echo line >> history.jsonl; mkdir x; cat settings.json history.jsonl; ls'
        assert sh(script, legacy).split() == ["oldline", "history.jsonl", "settings.json", "x"]
    finally:
        gate.touch()
        writer.join()
    assert (root / "settings.json").read_text() == "new\n"


def test_many_requests_wait_at_once_and_leave_one_loop_behind(mounted, root, tmp_path):
    waiting, loops = tmp_path / "waiting", tmp_path / "loops"
    waiting.mkdir()
    loops.mkdir()
    patch = f"""
import os, tempfile, time, pyfuse3
def fsync(fd):
    if os.path.exists({str(waiting)!r}):
        tempfile.mkdtemp(dir={str(waiting)!r})
    while os.path.exists({str(waiting)!r}):
        time.sleep(0.01)
async def counted(main=pyfuse3.main, **limits):
    with tempfile.TemporaryDirectory(dir={str(loops)!r}):
        await main(**limits)
os.fsync, pyfuse3.main = fsync, counted
"""
    legacy = mounted(root, command=patched(patch)) / ".claude"
    script = 'for n in {1..40}; do mkdir -p "$1/skills/$n"; echo $n > "$1/skills/$n/a.md" & done; wait'
    writers = threading.Thread(target=sh, args=(script, legacy))
    writers.start()
    try:
        eventually(lambda: len(os.listdir(waiting)) == 40)
        assert len(sh('ls "$1"', legacy / "skills").split()) == 40
    finally:
        waiting.rename(tmp_path / "waited")
        writers.join()
    assert [(legacy / f"skills/{n}/a.md").read_text() for n in range(1, 41)] == [
        f"{n}\n" for n in range(1, 41)
    ]
    eventually(lambda: os.statvfs(legacy) and len(os.listdir(loops)) == 1)
