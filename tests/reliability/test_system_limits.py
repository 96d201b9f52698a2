"""What the system takes away: descriptors, inotify, the root. Slower or an error, never stale or hung."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.mounts import STATEFS, eventually, resident_mib, sh, statefs
from tests.support.soak import report, sized

VIEWS = ("userConfigDir/skills", ".claude/skills")


@pytest.fixture
def confined(mounted, root):
    """Mounts in a user namespace, whose limits and mounts are its own. Gives the mount and a way in."""
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True, check=False).returncode:
        pytest.skip("user namespaces are not allowed here")

    def mount(preparation):
        script = f'{preparation} && exec "$@"'
        started = mounted(root, command=["unshare", "-Urm", "sh", "-c", script, str(root), *STATEFS])
        return started, Path(f"/proc/{started.process.pid}/root{started.path}")

    return mount


@contextlib.contextmanager
def stopped(mount):
    mount.process.send_signal(signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, mount.process.pid, os.WSTOPPED)
        yield
    finally:
        mount.process.send_signal(signal.SIGCONT)


def fill(skills):
    for name in ("grows.md", "goes.md", "replaced.md", "mode.md", "moves/in/a.md", "swapped/in/a.md"):
        (skills / name).parent.mkdir(parents=True, exist_ok=True)
        (skills / name).write_text(name)


def change_everything(skills):
    with open(skills / "grows.md", "a") as file:
        file.write("more")
    (skills / "goes.md").unlink()
    (skills / "comes.md").write_text("new")
    (skills / "next").write_text("another version")
    (skills / "next").rename(skills / "replaced.md")
    (skills / "mode.md").chmod(0o700)
    (skills / "moves").rename(skills / "moved")
    shutil.rmtree(skills / "swapped")
    (skills / "swapped/in").mkdir(parents=True)
    (skills / "swapped/in/b.md").write_text("b")


def appearance(tree):
    """By `stat`, listings and misses alone: an open would put things right."""
    try:
        found = {str(path.relative_to(tree)): path.stat() for path in tree.rglob("*")}
    except FileNotFoundError:
        return None
    known = [
        (tree / name).exists() for name in ("comes.md", "goes.md", "moves/in", "moved", "swapped/in/b.md")
    ]
    return known, {name: (it.st_mode, it.st_size, it.st_mtime_ns) for name, it in found.items()}


def await_agreement(top, skills):
    eventually(lambda: all(appearance(top / view) == appearance(skills) for view in VIEWS))


def test_many_files_with_few_descriptors(mounted, root):
    directories, each = sized(20, 1000), sized(200, 1000)
    for directory in range(directories):
        (root / f"skills/{directory}").mkdir(parents=True)
        for number in range(each):
            (root / f"skills/{directory}/{number}.md").write_text(f"{directory}/{number}")
    mount = mounted(root, command=["prlimit", "--nofile=256:256", *STATEFS])
    started, read = time.monotonic(), 0
    for directory in range(directories):
        listed, other = (mount / view / str(directory) for view in VIEWS[:: 1 if directory % 2 else -1])
        for name in os.listdir(listed):
            text = f"{directory}/{name.removesuffix('.md')}"
            assert ((listed / name).read_text(), (other / name).stat().st_size) == (text, len(text))
            read += 1
    assert read == directories * each
    (mount / VIEWS[0] / "0/0.md").write_text("still writable")
    report(files=read, seconds=round(time.monotonic() - started), daemon_mib=resident_mib(mount.process))
    shutil.rmtree(root / "skills")
    eventually(lambda: not (mount / VIEWS[1]).exists(), 600)


def test_running_out_of_descriptors_is_an_error_that_passes(mounted, root):
    fill(root / "skills")
    tree = mounted(root, command=["prlimit", "--nofile=64:64", *STATEFS]) / VIEWS[0]
    before = appearance(tree)
    with contextlib.ExitStack() as held:
        with pytest.raises(OSError, match="Too many open files"):
            for _ in range(64):
                held.enter_context(open(tree / "grows.md"))
        change_everything(root / "skills")
        time.sleep(0.2)
    assert appearance(root / "skills") != before
    await_agreement(tree.parents[1], root / "skills")


def test_changes_lost_in_an_inotify_overflow_are_found(mount, root):
    skills = root / "skills"
    fill(skills)
    await_agreement(mount, skills)
    with stopped(mount):
        for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 1):
            os.utime(skills / ("grows.md", "goes.md")[number % 2])
        change_everything(skills)
    await_agreement(mount, skills)
    assert "changes were missed" in mount.log()
    (skills / "swapped/in/b.md").write_text("watched again")
    await_agreement(mount, skills)


@pytest.mark.parametrize(("limit", "left"), [("watches", 0), ("watches", 3), ("instances", 0)])
def test_without_inotify_nothing_is_stale(confined, root, limit, left):
    skills = root / "skills"
    fill(skills)
    mount, top = confined(f"echo {left} > /proc/sys/user/max_inotify_{limit}")
    await_agreement(top, skills)
    described = "".join(path.read_text() for path in Path(f"/proc/{mount.process.pid}/fdinfo").iterdir())
    assert described.count("inotify wd:") == left
    change_everything(skills)
    await_agreement(top, skills)
    for name in ("swapped/in/b.md", "moved/in/a.md"):
        (skills / name).write_text("once more")
        await_agreement(top, skills)


def changes(top):
    """The outcome of each kind of change, in each view. A hang ends in the timeout of `sh`."""
    script = """
        for tree; do for change in 'echo x > grows.md' 'echo x >> grows.md' 'echo x > new.md' 'mkdir new' \\
                'chmod 600 mode.md' 'mv new.md other.md' 'rm other.md' 'rmdir new'; do
            (cd "$tree" && eval "$change") 2>&1 && echo done
        done; done; true"""
    return {line.rpartition(": ")[2] for line in sh(script, *(top / view for view in VIEWS)).splitlines()}


def test_a_renamed_root_is_followed(mount, root):
    fill(root / "skills")
    await_agreement(mount, root / "skills")
    moved = root.rename(root.with_name("moved"))
    assert changes(mount) == {"done"}
    change_everything(moved / "skills")
    await_agreement(mount, moved / "skills")
    assert not root.exists()


def test_a_removed_root_gives_errors(mount, root):
    fill(root / "skills")
    await_agreement(mount, root / "skills")
    with pytest.raises(FileNotFoundError), open(mount / VIEWS[0] / "mode.md", "w") as writer:
        writer.write("never stored")
        shutil.rmtree(root)
    assert changes(mount) == {"No such file or directory"}
    eventually(lambda: os.listdir(mount / ".claude") == os.listdir(mount / VIEWS[0]) == [])
    assert not root.exists()


def test_a_root_made_read_only_gives_errors_and_stays_readable(confined, root):
    fill(root / "skills")
    mount, top = confined('mount --bind "$0" "$0"')
    before = appearance(root / "skills")
    remount = 'nsenter --preserve-credentials -t "$1" -U -m mount -o "remount,bind,$3" "$2"'
    sh(remount, mount.process.pid, root, "ro")
    assert changes(top) == {"Read-only file system", "No such file or directory"}
    assert appearance(root / "skills") == appearance(top / VIEWS[0]) == before
    assert (top / VIEWS[1] / "grows.md").read_text() == "grows.md"
    sh(remount, mount.process.pid, root, "rw")
    assert changes(top) == {"done"}


def test_mounting_needs_no_user_namespace(confined, root):
    _, top = confined("echo 0 > /proc/sys/user/max_user_namespaces && ! unshare -U true 2> /dev/null")
    (top / "settings/user.json").write_text("{}")
    assert (top / "settings/user.json").read_text() == "{}"
    assert (root / "settings.json").read_text() == "{}"


def test_status_does_not_wait_for_a_stopped_daemon(mount):
    with stopped(mount):
        described = json.loads(statefs("status", "--json", "--root", mount.root).stdout)["mounts"]
    assert [it["answers"] for it in described if it["mountpoint"] == str(mount)] == [False]
