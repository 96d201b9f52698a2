import errno
import os
import subprocess
import sys
import time

import pytest

from storagev5 import IfMatch, VersionChanged, errors
from storagev5.store import base

KEY = "paste/a.txt"

FULL_DISK = """
import os, subprocess, sys
from storagev5 import errors, open_store
root = sys.argv[1]
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", root], check=True)
big, stream = b"x" * 300_000, "transcript/p/s.jsonl"
with open_store(root) as store:
    store.write("plan/a.md", "old")
    store.append(stream, {"n": 1})
    for call in (
        lambda: store.write("plan/a.md", big),
        lambda: store.write("plan/a.md", big, publish="inPlace"),
        lambda: store.write("plan/new.md", big, publish="inPlace"),
        lambda: store.update("plan/a.md", lambda old: big),
        lambda: store.append(stream, [{"n": 2}, {"big": big.decode()}]),
        lambda: store.replace_records(stream, [big]),
    ):
        try:
            call()
        except errors.IoFailure as error:
            print(error.code, error.errno)
        assert (store.read("plan/a.md").data, store.read(stream).data) == (b"old", b'{"n":1}\\n')
        assert os.listdir(f"{root}/plans") + os.listdir(f"{root}/projects/p") == ["a.md", "s.jsonl"]
"""


def test_a_full_disk_leaves_the_old_value_and_no_staging_file(root):
    private = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if subprocess.run([*private, "true"], capture_output=True, check=False).returncode:
        pytest.skip("no mount namespace for a small filesystem")
    printed = subprocess.check_output([*private, sys.executable, "-c", FULL_DISK, root], text=True)
    assert printed.splitlines() == [f"publish-failed {errno.ENOSPC}"] * 6


def test_an_atomic_write_syncs_the_file_then_renames_then_syncs_the_directory(disk_store, root, monkeypatch):
    disk_store.write(KEY, "old")
    seen = []

    def fsync(fd):
        seen.append((os.path.isdir(fd), (root / "paste-cache/a.txt").read_text()))

    monkeypatch.setattr(os, "fsync", fsync)
    disk_store.write(KEY, "new")
    assert seen == [(False, "old"), (True, "new")]


def test_a_failed_sync_says_which_value_stands(disk_store, root, monkeypatch):
    disk_store.write(KEY, "old")
    for failing, kind, stands in [(False, errors.PublishFailed, "old"), (True, errors.NotDurable, "new")]:

        def fsync(fd, failing=failing):
            if os.path.isdir(fd) == failing:
                raise OSError(errno.EIO, os.strerror(errno.EIO))

        monkeypatch.setattr(os, "fsync", fsync)
        with pytest.raises(kind):
            disk_store.write(KEY, "new")
        assert (disk_store.read(KEY).text, os.listdir(root / "paste-cache")) == (stands, ["a.txt"])


def test_a_source_that_fails_leaves_no_staging_file_and_no_descriptor(disk_store, root):
    def failing():
        yield b"half"
        raise KeyboardInterrupt

    disk_store.write(KEY, "old")
    descriptors = len(os.listdir("/proc/self/fd"))
    with pytest.raises(KeyboardInterrupt):
        disk_store.write(KEY, failing())
    assert (disk_store.read(KEY).text, os.listdir(root / "paste-cache")) == ("old", ["a.txt"])
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_plain_writes_of_one_size_never_share_a_version(disk_store, root):
    disk_store.write(KEY, "0")
    for number in range(50):
        version = disk_store.read(KEY).version
        (root / "paste-cache/a.txt").write_text(str(number % 10))
        with pytest.raises(VersionChanged):
            disk_store.write(KEY, "lost update", precondition=IfMatch(version))


def test_a_read_waits_out_the_clock_tick_in_which_a_second_write_would_not_show(
    disk_store, root, monkeypatch
):
    """As before Linux 6.13: the second write of the tick leaves `stat` as it was."""
    disk_store.write(KEY, "")
    file = root / "paste-cache/a.txt"
    file.write_text("1")
    found, real_read = disk_store.stat(KEY).stat, disk_store.volume.read
    clock = [found.ctime_ns]

    def sleep(seconds):
        file.write_text("2")
        clock[0] += 4_000_000

    monkeypatch.setattr(disk_store.volume, "read", lambda *args: (real_read(*args)[0], found))
    monkeypatch.setattr(time, "clock_gettime_ns", lambda which: clock[0])
    monkeypatch.setattr(base.time, "sleep", sleep)
    assert disk_store.read(KEY).text == "2"
