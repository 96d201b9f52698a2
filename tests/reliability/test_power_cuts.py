"""Writers work through a mount, the power goes, and all that they were promised must be on the disk."""

import contextlib
import itertools
import json
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from storagev5 import open_store
from tests.reliability.fault_checks import check_doctor_mends, content
from tests.reliability.loop_disk import (
    BTRFS,
    EXT4,
    XFS,
    attached,
    copy_at_one_instant,
    make_image,
    require_loop_devices,
)
from tests.support.mounts import STATEFS, Mounted, eventually
from tests.support.publishing import kept
from tests.support.soak import report, sized

CUTS_PER_BOOT = 5


def text(number):
    """From a few bytes to several blocks."""
    return json.dumps({"n": number, "pad": "x" * (number * 2741 % 20_000)}).encode() + b"\n"


class Writer:
    """Records, for each path on disk, what it may hold: the last promise, or the change under way."""

    def __init__(self, mount, seed, name):
        self.mount, self.name, self.random = mount / ".claude", name, random.Random(seed)
        self.promised, self.under_way, self.promises = {}, {}, 0
        self.replaced = []
        self._numbers = itertools.count(seed * 1000)

    @contextlib.contextmanager
    def _promising(self, path, data):
        (self.mount / path).parent.mkdir(parents=True, exist_ok=True)
        self.promised.setdefault(path, None)
        self.under_way = {path: data}
        yield self.mount / path
        if self.promised[path] and path.endswith(".md"):
            self.replaced.append((path, self.promised[path]))
        self.promised[path] = data
        self.promises += 1

    def _close(self, path):
        with self._promising(path, data := text(next(self._numbers))) as file:
            file.write_bytes(data)

    def overwrite(self):
        self._close(f"plans/{self.name}-{self.random.randrange(2)}.md")

    def overwrite_unkept(self):
        self._close(f"paste-cache/{self.name}.txt")

    def create_in_new_directories(self):
        self._close(f"skills/{self.name}-{next(self._numbers)}/docs/SKILL.md")

    def rename_onto(self):
        with self._promising(f"commands/{self.name}.md", data := text(next(self._numbers))) as file:
            staging = file.with_name(f"{file.name}.tmp.{os.getpid()}.{os.urandom(6).hex()}")
            staging.write_bytes(data)
            staging.rename(file)

    def _append(self, path):
        line = text(next(self._numbers))
        with (
            self._promising(path, (self.promised.get(path) or b"") + line) as file,
            file.open("ab", 0) as stream,
        ):
            stream.write(line)
            os.fsync(stream)

    def append(self):
        self._append(f"projects/p/{self.name}.jsonl")

    def append_to_new_stream(self):
        self._append(f"projects/{self.name}-{next(self._numbers)}/s.jsonl")

    def work_until(self, stop):
        while not stop.is_set():
            self.random.choice(CHANGES)(self)


CHANGES = [
    Writer.overwrite,
    Writer.overwrite_unkept,
    Writer.create_in_new_directories,
    Writer.rename_onto,
    Writer.append,
    Writer.append_to_new_stream,
]


class Machine:
    def __init__(self, filesystem, directory, device, mount):
        self._filesystem, self._directory, self._device, self.mount = filesystem, directory, device, mount

    def cut(self, *writers, then=lambda: None):
        """Returns the paths at which a promise is broken after the next boot. The writers may be at work."""
        daemon, copy, booted = self.mount.process, self._directory / "copy", self._directory / "booted"
        daemon.send_signal(signal.SIGSTOP)
        try:
            # Only its main thread answers. Another may wait in the kernel for that, and never stop.
            eventually(lambda: "\nState:\tT" in Path(f"/proc/{daemon.pid}/status").read_text())
            # What has been answered is promised, so the writers get the time to note it.
            time.sleep(0.01)
            expected = [(dict(writer.promised), writer.under_way) for writer in writers]
            replaced = [version for writer in writers for version in writer.replaced]
            copy_at_one_instant(self._device, self._directory / "image", copy)
        finally:
            then()
            daemon.send_signal(signal.SIGCONT)
        with attached(self._filesystem, copy, booted):
            root = booted / "root"
            lost = [
                path
                for promised, under_way in expected
                for path, data in promised.items()
                if not _holds(path, content(root / path), data, under_way.get(path))
            ]
            if not lost:
                self._check_recovery(root, replaced)
                for promised, under_way in expected:
                    for path, data in promised.items():
                        assert (content(root / path) or None) in (data, under_way.get(path, data)), path
        return lost

    def _check_recovery(self, root, replaced):
        for staging in root.rglob("*.tmp.*"):
            os.utime(staging, (0, 0))
        with open_store(root) as store:
            earlier = {(path, data) for path, why, data in kept(store.publisher) if why == "replaced"}
            assert [path for path, data in replaced if (path, data) not in earlier] == []
            check_doctor_mends(store, root)


def _holds(path, found, promised, under_way):
    if path.endswith(".jsonl") and under_way:
        # Of an append that was not yet synced, ext4 may have stored the length and not the bytes.
        stored = (found or b"").rstrip(b"\0")
        return stored.startswith(promised or b"") and under_way.startswith(stored)
    return found == promised or (under_way is not None and found == under_way)


@contextlib.contextmanager
def machine(directory, filesystem=EXT4, command=STATEFS):
    require_loop_devices(filesystem)
    make_image(filesystem, directory / "image")
    with attached(filesystem, directory / "image", directory / "disk") as device:
        (root := directory / "disk/root").mkdir(0o700)
        descriptor = os.open(root, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
        mount = Mounted(root, directory / "mount", command=command)
        try:
            yield Machine(filesystem, directory, device, mount)
        finally:
            mount.check_and_stop()


@pytest.mark.parametrize("filesystem", sized([EXT4], [EXT4, XFS, BTRFS]), ids=lambda kind: kind.name)
def test_each_kind_of_change_is_on_the_disk_when_its_call_returns(tmp_path, filesystem):
    """Alone, so that no later sync can carry it along."""
    with machine(tmp_path, filesystem) as running:
        writer = Writer(running.mount, 1, "a")
        for change in CHANGES * 3:
            change(writer)
            assert running.cut(writer) == [], change


BOOTS = sized([EXT4], [EXT4] * (200 // CUTS_PER_BOOT) + [XFS, BTRFS] * 4)


@pytest.mark.parametrize(
    ("boot", "filesystem"), list(enumerate(BOOTS)), ids=lambda value: getattr(value, "name", None)
)
def test_a_cut_at_any_moment_breaks_no_promise(tmp_path, boot, filesystem):
    with machine(tmp_path, filesystem) as running, ThreadPoolExecutor() as pool:
        writers = [Writer(running.mount, 2 * boot + number, name) for number, name in enumerate("ab")]
        for _ in range(CUTS_PER_BOOT):
            stop, enough = threading.Event(), sum(writer.promises for writer in writers) + 10
            working = [pool.submit(writer.work_until, stop) for writer in writers]
            try:
                eventually(lambda enough=enough: sum(writer.promises for writer in writers) >= enough, 60)
                assert running.cut(*writers, then=stop.set) == []
            finally:
                stop.set()
            for work in working:
                work.result()
    report(cuts=CUTS_PER_BOOT, promises=sum(writer.promises for writer in writers))


WITHOUT_FSYNC = """
import os
from fusefs.cli import main
fsync = os.fsync
os.fsync = lambda fd: os.path.isdir(fd) == {of_directories} or fsync(fd)
main()
"""


@pytest.mark.parametrize(
    ("of_directories", "changes"), [(True, CHANGES[:4]), (False, CHANGES)], ids=["directory", "file"]
)
def test_without_either_fsync_a_cut_is_seen_to_lose_data(tmp_path, of_directories, changes):
    with machine(
        tmp_path, EXT4, [sys.executable, "-c", WITHOUT_FSYNC.format(of_directories=of_directories)]
    ) as running:
        for number, change in enumerate(changes):
            change(writer := Writer(running.mount, number, f"w{number}"))
            assert running.cut(writer) == list(writer.promised), change
