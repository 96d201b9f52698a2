import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from storagev5 import errors
from storagev5.volumes.protocol import Attributes, Change, ChangeKind
from storagev5.volumes.roots import ROOT_XATTR, Root, find_root
from storagev5.volumes.waiting import WouldWait, forbid_waiting
from tests.support.volumes import running

A = ("a",)


@pytest.fixture
def elsewhere(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/a").write_text("theirs")
    return tmp_path / "elsewhere"


def test_no_call_goes_through_a_link(disk, root, elsewhere):
    (root / "link").symlink_to(elsewhere)
    (root / "a").symlink_to(elsewhere / "a")
    below = ("link", "a")
    for call in (
        lambda: disk.stat(below),
        lambda: disk.scan(("link",)),
        lambda: disk.remove(below),
        lambda: disk.mkdir(("link", "new")),
        lambda: disk.rename(A, below),
        lambda: disk.lock(below).__enter__(),
        lambda: disk.open(A, allow_shared=True),
        lambda: disk.open_in_place(A, create=0o600),
        lambda: disk.set_attributes(A, Attributes(0o777)),
    ):
        with pytest.raises(errors.SymlinkRefused):
            call()
    assert disk.stat(A).is_symlink


def test_only_links_into_an_allowed_directory_are_followed(open_disk, root, elsewhere, tmp_path):
    (root / "good").symlink_to("../elsewhere")
    (tmp_path / "elsewhere-not").write_text("secret")
    (elsewhere / "onward").symlink_to("../elsewhere-not")
    (elsewhere / "loop").symlink_to("loop")
    disk = open_disk(follow_links=[str(elsewhere)])
    assert disk.read(("good", "a"), 100)[0] == b"theirs"
    assert disk.scan(())["good"].is_directory
    for name in ("onward", "loop"):
        with pytest.raises(errors.SymlinkRefused):
            disk.open(("good", name))
    disk.remove(("good",))
    assert (elsewhere / "a").exists()


def test_a_relative_link_that_leaves_the_root_is_shown_absolute(disk, root, elsewhere):
    (root / "out").symlink_to("../elsewhere/a")
    (root / "in").symlink_to("a")
    assert (disk.readlink(("out",)), disk.readlink(("in",))) == (str(elsewhere / "a"), "a")


def test_host_directories_stop_at_the_fence_and_the_private_directory(open_disk, root, elsewhere, tmp_path):
    disk = open_disk(fence=str(elsewhere))
    places = (root, root / "sub", tmp_path, tmp_path / "absent", root / ".statefs", elsewhere)
    assert [disk.outside(str(place)) for place in places] == [
        (),
        ("sub",),
        (str(tmp_path),),
        None,
        None,
        None,
    ]
    assert "elsewhere" not in disk.scan((str(tmp_path),))


def test_a_rename_keeps_no_hard_link_and_displaces_no_directory(disk, root, elsewhere):
    (root / "a").write_text("new")
    (root / "directory").mkdir()
    (root / "shared").hardlink_to(elsewhere / "a")
    with pytest.raises(errors.IoFailure):
        disk.rename(A, ("directory",), keep_as=("kept",))
    disk.rename(A, ("shared",), keep_as=("kept",))
    assert (sorted(os.listdir(root)), (root / "shared").read_text()) == (["directory", "shared"], "new")
    assert (root / "directory").is_dir()


def test_only_a_dead_writers_staging_file_is_a_leftover(disk, root):
    script = """
        from storagev5.volumes.disk.volume import DiskVolume
        staged = DiskVolume(args[0]).stage(("a",), 0o600)
        staged.write(0, b"half")
        print(flush=True)
        sys.stdin.read()
    """
    with running(script, root) as writer:
        writer.stdout.readline()
        assert disk.leftovers(()) == []
    assert (disk.leftovers(()), disk.names(())) == (os.listdir(root), [])
    assert len(os.listdir(root)) == 1


def test_a_lock_times_out_and_dies_with_its_process(disk, root, monkeypatch):
    monkeypatch.setattr("storagev5.volumes.disk.directories._LOCK_WAIT_SECONDS", 0.05)
    script = """
        from storagev5.volumes.disk.volume import DiskVolume
        with DiskVolume(args[0]).lock(("a",)):
            print(flush=True)
            sys.stdin.read()
    """
    with running(script, root) as holder, ThreadPoolExecutor(1, initializer=forbid_waiting) as loop:
        holder.stdout.readline()
        with pytest.raises(errors.LockTimeout):
            disk.lock(A).__enter__()
        with pytest.raises(WouldWait):
            loop.submit(disk.lock(A).__enter__).result()
    with disk.lock(A):
        pass


def test_only_an_open_writer_counts_as_bypassing(disk, root):
    (root / "a").touch()
    with disk.open(A) as file, disk.open_in_place(A, append=True) as appender:
        appender.append(b"x")
        assert not file.has_bypassing_writer()
        with open(root / "a", "a"):
            assert file.has_bypassing_writer()


def test_modes_ignore_the_umask(disk):
    before = os.umask(0o077)
    try:
        with disk.stage(A, 0o664) as staged:
            assert staged.stat().permissions == 0o664
    finally:
        os.umask(before)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_what_root_makes_in_a_users_root_is_the_users(open_disk, root):
    os.chown(root, 1234, 1234)
    disk = open_disk()
    disk.mkdir(("d",))
    disk.open_in_place(A, create=0o600).close()
    assert [found.uid for found in disk.scan(()).values()] == [1234, 1234]


def test_a_closed_volume_refuses(disk):
    disk.close()
    with pytest.raises(errors.StoreError):
        disk.mkdir(("d",))


def test_a_watcher_owns_up_to_an_overflow(disk, root):
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if limit > 100_000:
        pytest.skip("the inotify queue is too long to fill quickly")
    files = [root / "a", root / "b"]
    for file in files:
        file.touch()
    with contextlib.closing(disk.watch()) as watcher:
        watcher.add(())
        for turn in range(limit + 1):
            os.utime(files[turn % 2])
        assert watcher.read()[-1] == Change(ChangeKind.LOST, ())


def test_which_root_is_meant(tmp_path, root, monkeypatch):
    home = tmp_path / ".claude"
    monkeypatch.setenv("HOME", str(tmp_path))
    assert find_root() == find_root("~/.claude/") == Root(str(home), str(tmp_path))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home))
    assert find_root() == Root(str(home))
    monkeypatch.setenv("STATEFS_ROOT", str(root))
    assert find_root() == Root(str(root))


def test_a_plain_directory_cannot_pose_as_a_mount(root, elsewhere):
    try:
        os.setxattr(root, ROOT_XATTR, f'["{elsewhere}"]'.encode())
    except OSError:
        pytest.skip("this filesystem has no user xattrs")
    assert find_root(root).location == str(root)
