"""Promise 6, and ordinary POSIX for the rest."""

import ctypes
import errno
import json
import mmap
import os
import socket
import stat

import pytest

from tests.support.mounts import sh, statefs

libc = ctypes.CDLL(None, use_errno=True)
NOREPLACE, EXCHANGE = 1, 2


def renameat2(source, target, flags):
    return libc.renameat2(-100, bytes(source), -100, bytes(target), flags) and ctypes.get_errno()


def errno_of(call):
    with pytest.raises(OSError) as raised:
        call()
    return raised.value.errno


@pytest.fixture
def tree(either):
    return either.tree


def test_links_and_special_files_are_refused_with_a_reason(tree, anywhere):
    (tree / "file").write_text("text")
    with socket.socket(socket.AF_UNIX) as unix:
        parent = os.open(tree, os.O_PATH)
        assert errno_of(lambda: unix.bind(f"/proc/self/fd/{parent}/socket")) == errno.EPERM
        os.close(parent)
    for call in (lambda: os.symlink("file", tree / "x"), lambda: os.link(tree / "file", tree / "x")):
        assert errno_of(call) == errno.EPERM
    assert errno_of(lambda: os.mkfifo(tree / "x")) == errno.EPERM
    assert os.listdir(tree) == ["file"]
    mounts = json.loads(statefs("status", "--json", "--root", anywhere).stdout)["mounts"]
    (ours,) = [mount for mount in mounts if mount["mountpoint"] == str(anywhere)]
    assert "skills/x: statefs makes no symlinks" in ours["refusals"][1]["reason"]


@pytest.mark.parametrize("name", ["con", "a\\b", "...", "LPT1. ", ".0123456789abcdef.aside"])
def test_a_name_that_breaks_a_rule(there, name):
    (there.tree / "file").write_text("text")
    bad = there.tree / name
    for call in (bad.touch, bad.mkdir, lambda: (there.tree / "file").rename(bad)):
        assert errno_of(call) == errno.EINVAL
    assert os.listdir(there.tree) == ["file"]


def test_setuid_and_setgid_are_never_stored(tree):
    os.close(os.open(tree / "a.sh", os.O_WRONLY | os.O_CREAT, 0o6700))
    (tree / "b").touch()
    (tree / "b").chmod(0o6700)
    (tree / "c").mkdir()
    (tree / "c").chmod(0o2700)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tree.iterdir()} == {0o700}


def test_rename_flags(tree):
    a, b, c = (tree / name for name in ("a.md", "b.md", "c.md"))
    a.write_text("a")
    b.write_text("b")
    assert renameat2(a, b, NOREPLACE) == errno.EEXIST
    assert renameat2(a, b, EXCHANGE) == errno.EINVAL
    assert renameat2(a, c, NOREPLACE) == 0
    assert {path.name: path.read_text() for path in tree.iterdir()} == {"b.md": "b", "c.md": "a"}


def test_a_renamed_directory_takes_its_users_along(tree):
    (tree / "a/deep").mkdir(parents=True)
    (tree / "a/deep/doc.md").write_text("text")
    (tree / "full/x").mkdir(parents=True)
    assert errno_of(lambda: (tree / "a").rename(tree / "full")) == errno.ENOTEMPTY
    printed = sh('cd "$1/a/deep"; mv "$1/a" "$1/b"; sleep 0.1; cat doc.md; echo new > new.md; pwd -P', tree)
    assert printed == f"text{tree}/b/deep\n"
    assert sorted(os.listdir(tree / "b/deep")) == ["doc.md", "new.md"]


def test_an_unlinked_open_file_lives_on(tree):
    with (tree / "data.bin").open("w+b", buffering=0) as file:
        (tree / "data.bin").unlink()
        file.write(b"bytes")
        os.fchmod(file.fileno(), 0o400)
        found = os.fstat(file.fileno())
        assert (found.st_size, found.st_nlink, found.st_mode & 0o777) == (5, 0, 0o400)
        assert os.pread(file.fileno(), 9, 0) == b"bytes"
    assert os.listdir(tree) == []


def test_deleting_while_listing_skips_nothing_and_a_rewind_starts_afresh(there):
    names = {f"file{number}" for number in range(700)}
    for name in names:
        (there.tree / name).touch()
    fd = os.open(there.tree, os.O_RDONLY)
    assert set(os.listdir(fd)) == names
    deleted = []
    with os.scandir(fd) as entries:
        for entry in entries:
            (there.tree / entry.name).unlink()
            deleted.append(entry.name)
    (there.tree / "last").touch()
    assert (sorted(deleted), os.listdir(fd)) == (sorted(names), ["last"])
    os.fsync(fd)
    os.close(fd)


def test_times_are_exact(tree):
    (tree / "doc.md").write_text("text")
    (tree / "x.lock").mkdir()
    for path in tree.iterdir():
        os.utime(path, ns=(1_000_000_001, 4_000_000_000_005_000_000))
        assert (path.stat().st_atime_ns, path.stat().st_mtime_ns) == (
            1_000_000_001,
            4_000_000_000_005_000_000,
        )


def test_a_shared_mapping_is_one_in_both_views(here, there):
    (here.tree / "data.bin").write_bytes(bytes(8192))
    with (here.tree / "data.bin").open("r+b") as one, (there.tree / "data.bin").open("r+b") as other:
        with mmap.mmap(one.fileno(), 0) as first, mmap.mmap(other.fileno(), 0) as second:
            first[5000:5004] = b"seen"
            assert second[5000:5004] == b"seen"
        assert os.path.sameopenfile(one.fileno(), other.fileno())
    assert b"seen" in (here.tree / "data.bin").read_bytes()


def test_a_script_runs_as_soon_as_it_is_written(tree):
    script = 'for i in $(seq 20); do echo "echo $i" > "$1"; chmod +x "$1"; "$1"; done'
    assert sh(script, tree / "hook.sh").split() == [str(number) for number in range(1, 21)]


def test_names_need_not_be_text(there):
    path = os.path.join(bytes(there.tree), b"caf\xe9\n")
    with open(path, "w") as file:
        file.write("text")
    assert os.listdir(bytes(there.tree)) == [b"caf\xe9\n"]


def test_statfs_describes_the_disk(mount, root):
    ours, disk = os.statvfs(mount), os.statvfs(root)
    assert (ours.f_blocks * ours.f_frsize, ours.f_namemax) == (disk.f_blocks * disk.f_frsize, 255)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to drop the kernel's caches")
def test_inode_numbers_outlast_the_kernels_cache(mount):
    (mount / "plan/a.md").write_text("text")
    before = [(mount / name).stat().st_ino for name in ("plan", "plan/a.md")]
    sh('mount -i -o remount "$1"', mount)
    assert [(mount / name).stat().st_ino for name in ("plan", "plan/a.md")] == before


def test_a_read_only_mount_refuses_every_change(mounted, root):
    (root / "plans").mkdir()
    (root / "plans/a.md").write_text("text")
    plans = mounted(root, "--read-only") / "plan"
    old, new = plans / "a.md", plans / "b.md"
    calls = [new.touch, new.mkdir, old.unlink, old.touch, lambda: old.rename(new), lambda: old.chmod(0o600)]
    calls += [lambda mode=mode: old.open(mode) for mode in ("w", "a", "r+")]
    calls += [lambda: os.truncate(old, 0), lambda: plans.chmod(0o777)]
    assert {errno_of(call) for call in calls} == {errno.EROFS}
    assert (old.read_text(), os.access(old, os.W_OK), os.listdir(root)) == ("text", False, ["plans"])
