"""The seven loads. Each has files of its own, so that none warms a short cache for another."""

import multiprocessing
import os
import random
import signal
import subprocess
import time
from contextlib import contextmanager

from scripts.benchmarks.kit import trees
from scripts.benchmarks.kit.bench import check
from scripts.benchmarks.kit.mounts import OURS


class Load:
    """`items` is the work, shared out among the clients. `run` is timed and gives a result per item."""

    def populate(self, disk):
        trees.write_files(disk.notes, self.files.items())

    def verify(self, site, results, mark):
        check(results == self.expected, f"{self.title}: wrong results on {site.name}")


class Stat(Load):
    def __init__(self, files):
        self.title = f"stat {len(files):,} files"
        self.files, self.items, self.expected = files, list(files), [len(data) for data in files.values()]

    @staticmethod
    def run(site, names, mark):
        top = f"{site.shown.notes}/"
        return [os.stat(top + name).st_size for name in names]


class Miss(Load):
    def __init__(self, files):
        self.title = f"miss {len(files):,} names"
        self.files, self.expected = files, [True] * len(files)
        self.items = [name.replace(".md", "-absent.md") for name in files]

    @staticmethod
    def run(site, names, mark):
        top = f"{site.shown.notes}/"
        return [not os.path.exists(top + name) for name in names]


class Find(Load):
    def __init__(self, files):
        self.title = f"`find`, {len(files):,} files"
        self.files, self.items = files, sorted({os.path.dirname(name) for name in files})
        self.expected = sorted(f"{name} {len(data)}" for name, data in files.items())

    @staticmethod
    def run(site, folders, mark):
        command = ["find", *folders, "-type", "f", "-printf", r"%p %s\n"]
        return [subprocess.check_output(command, cwd=site.shown.notes, text=True)]

    def verify(self, site, results, mark):
        super().verify(site, sorted("".join(results).splitlines()), mark)


class Read(Load):
    def __init__(self, files):
        self.title = f"read {len(files):,} small files"
        self.files, self.items, self.expected = files, list(files), list(files.values())

    @staticmethod
    def run(site, names, mark):
        top = f"{site.shown.notes}/"
        return [b"".join(chunks(top + name)) for name in names]


class Scan(Load):
    def __init__(self, files):
        self.title = f"read {len(files):,} transcripts, {sum(map(len, files.values())) / 1e6:,.0f} MB"
        self.files, self.items = files, list(files)
        self.expected = [self.sample([data]) for data in files.values()]

    def populate(self, disk):
        trees.write_files(disk.transcripts, self.files.items())

    @staticmethod
    def sample(pieces):
        """The size and both ends: a checksum would cost more than the read."""
        return sum(map(len, pieces)), pieces[0][:200], pieces[-1][-200:]

    @classmethod
    def run(cls, site, names, mark):
        top = f"{site.shown.transcripts}/"
        return [cls.sample(chunks(top + name)) for name in names]


class Append(Load):
    def __init__(self, rng, count):
        self.title = f"{count:,} open-append-close"
        self.files = dict(trees.transcripts(rng, 8, 10_000))
        names, text = list(self.files), trees.prose(rng, 400)
        self.items = [(names[i % len(names)], f"{i} {text}") for i in range(count)]

    populate = Scan.populate

    @staticmethod
    def run(site, items, mark):
        top = f"{site.shown.transcripts}/"
        for name, text in items:
            write(top + name, os.O_APPEND, record(text, mark))
        return []

    def verify(self, site, results, mark):
        for name, head in self.files.items():
            tail = b"".join(record(text, mark) for target, text in self.items if target == name)
            data = (site.stored.transcripts / name).read_bytes()
            check(data.startswith(head) and data.endswith(tail), f"appends were lost on {site.name}")


class Overwrite(Load):
    """statefs makes a plain overwrite atomic and durable. On the others the writer has to."""

    def __init__(self, rng, count, files=40):
        self.title = f"{count:,} durable overwrites"
        self.files = {f"overwrite/{trees.new_id(rng)}.json": b"{}\n" for _ in range(min(count, files))}
        names, text = list(self.files), trees.prose(rng, 2000)
        self.items = [(names[i % len(names)], f"{i} {text}") for i in range(count)]

    @staticmethod
    def run(site, items, mark):
        top = f"{site.shown.notes}/"
        for name, text in items:
            if site.name in OURS:
                write(top + name, os.O_TRUNC, record(text, mark))
            else:
                replace_durably(top + name, record(text, mark))
        return []

    def verify(self, site, results, mark):
        for name, text in dict(self.items).items():
            stored = (site.stored.notes / name).read_bytes()
            check(stored == record(text, mark), f"an overwrite was lost on {site.name}")


def record(text, mark):
    return f'{{"type":"user","message":{{"role":"user","content":"{mark} {text}"}}}}\n'.encode()


def chunks(path):
    fd = os.open(path, os.O_RDONLY)
    pieces = []
    while piece := os.read(fd, 1 << 20):
        pieces.append(piece)
    os.close(fd)
    return pieces


def write(path, flags, data, sync=False):
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600)
    os.write(fd, data)
    if sync:
        os.fsync(fd)
    os.close(fd)


def replace_durably(path, data):
    write(f"{path}.tmp", os.O_EXCL, data, sync=True)
    os.rename(f"{path}.tmp", path)
    directory = os.open(os.path.dirname(path), os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)


LOADS = {
    "stat": lambda rng, shrink: Stat(trees.notes(rng, "stat", 3000 // shrink)),
    "miss": lambda rng, shrink: Miss(trees.notes(rng, "miss", 2000 // shrink)),
    "find": lambda rng, shrink: Find(trees.notes(rng, "find", 3000 // shrink)),
    "read": lambda rng, shrink: Read(trees.notes(rng, "read", 2000 // shrink)),
    "scan": lambda rng, shrink: Scan(dict(trees.transcripts(rng, 1000 // shrink, 316_000 // shrink))),
    "append": lambda rng, shrink: Append(rng, 1000 // shrink),
    "overwrite": lambda rng, shrink: Overwrite(rng, 200 // shrink),
}


def make_loads(bench, names=LOADS):
    """The named loads, as far as `--loads` leaves them."""
    rng, chosen = random.Random(bench.seed), bench.chosen_loads({name: LOADS[name] for name in names})
    return {name: make(rng, bench.size(1, 25)) for name, make in chosen.items()}


def populated_root(bench, loads):
    root = trees.Root.create(bench)
    for load in loads.values():
        load.populate(root.disk)
    return root


def measure(load, site, crew=None):
    """Run a load once, here or shared among a crew. Verifies it, and gives its milliseconds."""
    mark = time.monotonic_ns()
    if crew is None:
        spans = [_span(load.run, site, load.items, mark)]
    else:
        shares = [load.items[i::CREW] for i in range(CREW)]
        spans = crew.starmap(_span_together, [(load.run, site, share, mark) for share in shares], 1)
    starts, ends, results = zip(*spans, strict=True)
    in_order = [part[i] for i in range(len(results[0])) for part in results if i < len(part)]
    load.verify(site, in_order, mark)
    return (max(ends) - min(starts)) * 1000


CREW = 8
_starting_line = None


@contextmanager
def crew_of_clients():
    """Processes that start their shares of a load at the same moment."""
    context = multiprocessing.get_context("fork")
    with context.Pool(CREW, _join_crew, [context.Barrier(CREW)]) as pool:
        yield pool


def _join_crew(barrier):
    global _starting_line  # noqa: PLW0603
    _starting_line = barrier
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _span_together(*arguments):
    _starting_line.wait()
    return _span(*arguments)


def _span(run, site, items, mark):
    start = time.monotonic()
    results = run(site, items, mark) if items else []
    return start, time.monotonic(), results
