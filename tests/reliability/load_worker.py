"""Mixed work on one mount: `python -m tests.reliability.load_worker MOUNT ROOT PROCESSES SECONDS`.

Each process checks all that it reads, and ends by printing one JSON line of what it did and what went wrong.
"""

import collections
import contextlib
import errno
import fcntl
import itertools
import json
import os
import random
import shutil
import sys
import time
import traceback
import zlib
from pathlib import Path

from storagev5 import open_store
from tests.support.mounts import eventually

DOCUMENTS = [f"doc{number}.md" for number in range(4)]
STREAMS = ["one.jsonl", "two.jsonl"]
COUNTERS = ["by-mkdir.json", "by-flock.json"]
_COLLIDING = ["a.md", "b.jsonl", "c", "d", "c/a.md", "d/a.md", "c/b.jsonl", "c/d"]
# What POSIX lets a call give when others change the same names.
_LOST_A_RACE = {errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR, errno.EISDIR}


def sealed(body):
    return b"%08x" % zlib.crc32(body) + body


def read_whole(path):
    with open(path, "rb") as file:
        size, data = os.fstat(file.fileno()).st_size, file.read()
    assert size == len(data), f"fstat gives {size} for {len(data)} bytes"
    assert data == sealed(data[8:]), f"a torn value of {size} bytes"
    return data


def size_or_none(path):
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_size


class Worker:
    def __init__(self, number, mount, root):
        self.number = number
        self.random = random.Random(number)
        self.store = open_store(root)
        self.views = [
            (Path(mount, "userConfigDir/skills"), Path(mount, "transcript/-p")),
            (Path(mount, ".claude/skills"), Path(mount, ".claude/projects/-p")),
        ]
        self.disk = Path(root, "skills")
        self.done = collections.Counter()
        self.serial = itertools.count()

    def tree(self):
        return self.random.choice(self.views)[0]

    def value(self):
        return sealed(self.random.randbytes(self.random.choice((10, 3000, 70_000))))

    def write_in_parts(self, path, data):
        with open(path, "wb", buffering=0) as file:
            for start in range(0, len(data), 30_000):
                file.write(data[start : start + 30_000])

    def read_document(self):
        read_whole(self.tree() / self.random.choice(DOCUMENTS))

    def rewrite_document(self):
        self.write_in_parts(self.tree() / self.random.choice(DOCUMENTS), self.value())

    def rename_onto_document(self):
        target = self.random.choice((self.tree(), self.tree(), self.disk)) / self.random.choice(DOCUMENTS)
        temporary = Path(f"{target}.tmp.{self.number}.{next(self.serial):012x}")
        self.write_in_parts(temporary, self.value())
        temporary.rename(target)

    def store_document(self):
        self.store.write(f"userConfigDir/skills/{self.random.choice(DOCUMENTS)}", self.value())

    def list_documents(self):
        tree = self.tree()
        assert set(DOCUMENTS) <= set(os.listdir(tree)), "a listing lacks a name that never went"
        assert (tree / self.random.choice(DOCUMENTS)).stat().st_size > 8, "stat shows no whole value"

    def append_record(self):
        name = self.random.choice(STREAMS)
        padding = "." * (1_200_000 if self.random.random() < 0.005 else 100)
        record = {"by": self.number, "n": self.done[name], "padding": padding}
        if self.random.random() < 0.2:
            self.store.append(f"transcript/-p/{name}", record, sync=False)
        else:
            with open(self.random.choice(self.views)[1] / name, "a") as file:
                file.write(json.dumps(record) + "\n")
        self.done[name] += 1

    def compact_stream(self):
        key = f"transcript/-p/{self.random.choice(STREAMS)}"
        with self.store.lock(key):
            witness = self.store.witness(key)
            records = self.store.records(key, end=witness.size)
            kept = (record.data.replace(b".", b"") for record in records)
            self.store.replace_records(key, kept, witness.size, witness.unchanged)

    def count_under_mkdir(self):
        counter = self.tree() / COUNTERS[0]
        try:
            os.mkdir(f"{counter}.lock")
        except FileExistsError:
            return
        try:
            self.increment(counter)
        finally:
            os.rmdir(f"{counter}.lock")

    def count_under_flock(self):
        counter = self.tree() / COUNTERS[1]
        with open(counter) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.increment(counter)

    def increment(self, counter):
        counter.write_text(str(int(counter.read_text()) + 1))
        self.done[counter.name] += 1

    def use_own_directory(self):
        """Nobody else comes here, so every change must be seen at once."""
        first = self.tree() / f"own/{self.number}-{next(self.serial)}"
        second, data = Path(f"{first}-moved"), self.value()
        first.mkdir()
        for name in ("a.md", "b.bin"):
            self.write_in_parts(first / name, data)
            assert (first / name).stat().st_size == len(data), "a stale size"
        first.rename(second)
        assert sorted(os.listdir(second)) == ["a.md", "b.bin"], "a stale listing"
        assert read_whole(second / "a.md") == read_whole(second / "b.bin") == data, "stale bytes"
        shutil.rmtree(second)
        assert not first.exists() and not second.exists(), "a stale name"

    def rotate_log(self):
        """Its directory never goes, so no open that may create can fail."""
        log = self.tree() / "own" / self.random.choice(("log.jsonl", "log.bin", "log.md"))
        if self.random.random() < 0.5:
            with contextlib.suppress(FileNotFoundError):
                self.random.choice((log, self.disk / "own" / log.name)).unlink()
        else:
            with open(log, self.random.choice("aw")) as file:
                file.write("{}\n")

    def look_at_others(self):
        listed = list((self.tree() / "followed").iterdir())
        for path in self.random.sample(listed, min(4, len(listed))):
            with contextlib.suppress(FileNotFoundError):
                path.read_bytes()
        (self.tree() / f"followed/{self.random.randrange(32)}.md").exists()

    def change_and_follow(self):
        """While others make the kernel cache it, a name changes. Both views must come to show that."""
        name, size = f"followed/{self.number}.md", self.random.randrange(-20, 100)
        path = self.random.choice((self.tree(), self.disk)) / name
        if size < 0:
            path.unlink(missing_ok=True)
        else:
            path.write_bytes(bytes(size))
        for tree, _ in self.views:
            eventually(lambda tree=tree: size_or_none(tree / name) == (None if size < 0 else size), 30)
            eventually(lambda tree=tree: (path.name in os.listdir(tree / "followed")) == (size >= 0), 30)

    def collide(self):
        place = self.random.choice((self.tree(), self.tree(), self.tree(), self.disk)) / "colliding"
        path, other = (place / name for name in self.random.sample(_COLLIDING, 2))

        def write(mode):
            with open(path, mode) as file:
                file.write("{}\n")
                file.flush()
                os.fstat(file.fileno())

        def rename():
            # EINVAL: a directory into itself.
            try:
                path.rename(other)
            except OSError as error:
                if error.errno != errno.EINVAL or other.parent == place:
                    raise

        calls = [
            *(lambda mode=mode: write(mode) for mode in ("w", "a", "x", "r+")),
            lambda: os.truncate(path, 1),
            lambda: path.chmod(0o700),
            lambda: os.listdir(path.parent),
            rename,
            lambda: path.suffix or path.mkdir(),
            lambda: [child.unlink() for child in path.iterdir()] and path.rmdir(),
            path.rmdir,
            path.read_bytes,
            path.stat,
            path.unlink,
        ]
        try:
            self.random.choice(calls)()
        except OSError as error:
            if error.errno not in _LOST_A_RACE:
                raise

    def run(self, seconds):
        weights = {
            self.read_document: 200,
            self.rewrite_document: 60,
            self.rename_onto_document: 40,
            self.store_document: 10,
            self.list_documents: 50,
            self.append_record: 150,
            self.compact_stream: 1,
            self.count_under_mkdir: 20,
            self.count_under_flock: 10,
            self.use_own_directory: 15,
            self.rotate_log: 100,
            self.look_at_others: 40,
            self.change_and_follow: 20,
            self.collide: 400,
        }
        faults, slowest, deadline = collections.Counter(), 0, time.monotonic() + seconds
        while (started := time.monotonic()) < deadline:
            (job,) = self.random.choices(list(weights), list(weights.values()))
            try:
                job()
            except Exception as error:
                frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == __file__]
                reason = getattr(error, "strerror", None) or repr(error)[:200]
                faults[f"{job.__name__}: {frames[-1].line}: {reason}"] += 1
            self.done["jobs"] += 1
            slowest = max(slowest, time.monotonic() - started)
        return {"number": self.number, "done": self.done, "faults": faults, "slowest": slowest}


def main(mount, root, processes, seconds):
    for number in range(int(processes)):
        if not os.fork():
            os.write(1, json.dumps(Worker(number, mount, root).run(float(seconds))).encode() + b"\n")
            os._exit(0)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
