"""The PostgreSQL volume, on a private server that syncs every commit, beside the disk volume."""

import multiprocessing
import os
import random
import statistics
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from scripts.benchmarks.kit import STATEFS, Table, Target, alternate, check, percentile, timed, trees
from scripts.benchmarks.kit.mounts import served
from scripts.benchmarks.kit.workloads import record, write
from storagev5 import open_store
from storagev5.copying import copy_root
from storagev5.volumes.postgres import open_postgres
from tests.support.postgres import Cluster

CLIENTS = (1, 4, 16)
LINE = record("x" * 400, 0)


def run(bench):
    with Cluster(durable=True) as cluster:
        yield visibility(bench, cluster)
        yield warm_lookups(bench, cluster)
        yield throughput(bench, cluster)
        yield long_streams(bench, cluster)


@contextmanager
def mount(bench, root):
    top = bench.scratch("mount")
    with served([STATEFS, "mount", top, "--root", root, "--foreground", "--view", "legacy"], top):
        yield top


def visibility(bench, cluster):
    """From before the writer's open, so the time includes the commit. The reader has the old state cached."""
    url = cluster.new_root()
    with mount(bench, url) as writer, mount(bench, url) as reader:

        def size(name):
            return (reader / name).stat().st_size if (reader / name).exists() else 0

        def delay(name, flags, data):
            expected = len(data) + (size(name) if flags == os.O_APPEND else 0)
            check(size(name) != expected, "the change would not show")
            start = time.perf_counter()
            write(writer / name, flags, data)
            while size(name) != expected:
                check(time.perf_counter() - start < 10, "a change never showed on the other mount")
                time.sleep(0.0002)
            return (time.perf_counter() - start) * 1000

        turns = range(1, bench.size(200, 10))
        delays = {
            "new file": [delay(f"{n}.json", os.O_TRUNC, LINE) for n in turns],
            "overwrite": [delay("settings.json", os.O_TRUNC, b"{}" + b" " * n) for n in turns],
            "append": [delay("history.jsonl", os.O_APPEND, LINE) for _ in turns],
        }
    rows = [[name, statistics.median(ms), percentile(ms, 99), max(ms)] for name, ms in delays.items()]
    return Table(
        "PostgreSQL: until another mount shows a change, ms",
        ["Change", "Median", "99th percentile", "Worst"],
        rows,
        [Target("A change shows on another mount", max(row[-1] for row in rows), "ms", at_most=100)],
    )


def warm_lookups(bench, cluster):
    disk, url = bench.scratch("root"), cluster.new_root()
    files = trees.notes(random.Random(bench.seed), "projects/-p/memory", bench.size(2000, 100))
    trees.write_files(disk, files.items())
    check(copy_root(disk, url).copied == len(files), "the copy is incomplete")

    def look(top, suffix):
        paths = [f"{top}/{name}{suffix}" for name in files]
        return lambda: check(all(os.path.exists(path) != bool(suffix) for path in paths), "a wrong answer")

    rows = []
    with mount(bench, disk) as on_disk, mount(bench, url) as on_postgres:
        for title, suffix in {"stat": "", "miss": ".absent"}.items():
            loads = {"disk": look(on_disk, suffix), "postgres": look(on_postgres, suffix)}
            first = [timed(load) for load in loads.values()]
            warm = alternate({name: partial(timed, load) for name, load in loads.items()}, bench.rounds * 3)
            rows.append([f"{title} {len(files):,} names", *first, *warm.values()])
    return Table(
        "PostgreSQL: lookups through a mount, ms",
        ["Work", "Disk, first", "PostgreSQL, first", "Disk, warm", "PostgreSQL, warm"],
        rows,
        [Target(f"Warm {row[0]}, against the disk volume", row[4] / row[3], at_most=1.5) for row in rows],
    )


def long_streams(bench, cluster):
    url, sizes = cluster.new_root(), {"short.jsonl": 1 << 10, "long.jsonl": bench.size(1 << 30, 8 << 20)}
    with closing(open_postgres(url)) as volume:
        for name, size in sizes.items():
            block = b"x" * (min(size, 8 << 20) - 1) + b"\n"
            with volume.open_in_place((name,), create=0o600, append=True) as file:
                for _ in range(size // len(block)):
                    file.append(block)
    cluster.sql("CHECKPOINT")
    turns = bench.size(300, 10)
    with mount(bench, url) as top:
        appends = {name: partial(timed, write, top / name, os.O_APPEND, LINE) for name in sizes}
        ms = alternate(appends, turns)
        for name, size in sizes.items():
            check((top / name).stat().st_size == size + turns * len(LINE), "appends were lost")
    return Table(
        "PostgreSQL: one open-append-close through a mount, ms",
        ["Stream, KiB", "Median"],
        [[size >> 10, ms[name]] for name, size in sizes.items()],
        [
            Target(
                "Append to the long stream, against the short",
                ms["long.jsonl"] / ms["short.jsonl"],
                at_most=1.2,
            )
        ],
    )


def _stream(client):
    return f"transcript/-p/00000000-0000-4000-8000-{client:012}.jsonl"


def _increment(old):
    return b"%d" % (int(old or 0) + 1)


# For each load: one operation, and how many of them the store then shows to have been done.
LOADS = {
    "read": (lambda store, client: store.read("settings/user.json"), None),
    "append, a stream each": (
        lambda store, client: store.append(_stream(client), [LINE.rstrip()]),
        lambda store, clients: sum(store.stat(_stream(n)).size for n in range(clients)) // len(LINE),
    ),
    "append, one stream": (
        lambda store, client: store.append(_stream(0), [LINE.rstrip()]),
        lambda store, clients: store.stat(_stream(0)).size // len(LINE),
    ),
    "update, a value each": (
        lambda store, client: store.update(f"plan/{client}.md", _increment),
        lambda store, clients: sum(int(store.read(f"plan/{n}.md").data) for n in range(clients)),
    ),
    "update, one value": (
        lambda store, client: store.update("plan/0.md", _increment),
        lambda store, clients: int(store.read("plan/0.md").data),
    ),
}


def _client(url, load, client, seconds, starting_line, results):
    """It listens for changes, as a mount does."""
    operation = partial(LOADS[load][0], client=client)
    with open_store(url) as store, closing(store.volume.watch()):
        operation(store)
        starting_line.wait()
        start, count = time.monotonic(), 0
        while time.monotonic() - start < seconds:
            operation(store)
            count += 1
        results.put((start, time.monotonic(), count))


def per_second(url, load, clients, seconds):
    context = multiprocessing.get_context("fork")
    starting_line, results = context.Barrier(clients), context.Queue()
    with open_store(url) as store:
        store.write("settings/user.json", LINE)
    with ExitStack() as running:
        for client in range(clients):
            process = context.Process(
                target=_client, args=(url, load, client, seconds, starting_line, results)
            )
            process.start()
            running.callback(process.join)
            running.callback(process.kill)
        starts, ends, counts = zip(*(results.get(timeout=60) for _ in range(clients)), strict=True)
    if stored := LOADS[load][1]:
        with open_store(url) as store:
            check(stored(store, clients) == sum(counts) + clients, f"{load}: writes were lost or repeated")
    return sum(counts) / (max(ends) - min(starts))


def throughput(bench, cluster):
    seconds = bench.size(1.0, 0.05)
    return Table(
        "PostgreSQL: operations per second, all client processes together",
        ["Work", *(f"{clients} client{'s' * (clients > 1)}" for clients in CLIENTS)],
        [[load, *(per_second(cluster.new_root(), load, n, seconds) for n in CLIENTS)] for load in LOADS],
    )
