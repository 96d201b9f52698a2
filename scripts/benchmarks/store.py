"""The store's API and its commands, beside the plain calls that they replace."""

import os
import statistics
import sys
import time

from scripts.benchmarks.kit import (
    STATEFS,
    Table,
    Target,
    alternate,
    check,
    median_ms,
    percentile,
    run_child,
    timed,
)
from scripts.benchmarks.kit.mounts import served
from storagev5 import open_store
from tests.support.counters import count_together

VALUE = b'{"model": "opus", "padding": "%s"}\n' % (b"x" * 400)
SHALLOW, DEEP, STREAM = "settings/user.json", "task/list/1.json", "transcript/p/s.jsonl"

PAGE_THROUGH = """
import sys
from storagev5 import open_store
with open_store(sys.argv[1]) as store:
    page = store.read_page(sys.argv[2])
    count = len(page.records)
    while page.more:
        page = store.read_page(sys.argv[2], page.cursor)
        count += len(page.records)
print(count)
"""


def run(bench):
    root = bench.scratch("root")
    with open_store(root) as store:
        for key in (SHALLOW, DEEP):
            store.write(key, VALUE)
        yield writes(bench, store, root)
        yield reads(bench, store, root)
        yield commands(bench, root)
        top = bench.scratch("mount")
        with served([STATEFS, "mount", top, "--root", root, "--foreground"], top):
            yield subscriptions(bench, store, root, top)
            yield contention(bench, store, root, top)
        yield streams(bench, store, root)


def microseconds(work, times):
    def measure():
        start = time.perf_counter()
        for _ in range(times):
            work()
        return (time.perf_counter() - start) / times * 1e6

    return measure


def reads(bench, store, root):
    table = Table("Reading a small value, µs", ["Key", "open()", "os.open()", "Store.read"])
    for key in (SHALLOW, DEEP):
        path, times = str(root.joinpath(*store.stat(key).path)), bench.size(1000, 20)

        def by_open(path=path):
            with open(path, "rb") as file:
                return file.read()

        def by_descriptor(path=path):
            fd = os.open(path, os.O_RDONLY)
            os.read(fd, 65536)
            os.close(fd)

        check(store.read(key).data == by_open() == VALUE, f"{key} reads wrong")
        ways = {"open": by_open, "os": by_descriptor, "store": lambda key=key: store.read(key)}
        took = alternate({name: microseconds(way, times) for name, way in ways.items()}, bench.rounds * 5)
        table.rows.append([key, *took.values()])
        table.targets.append(
            Target(f"Hardened read of {key}, over open()", took["store"] / took["open"], at_most=4)
        )
    return table


def replace_durably(path):
    fd = os.open(f"{path}.tmp", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    os.write(fd, VALUE)
    os.fsync(fd)
    os.close(fd)
    os.rename(f"{path}.tmp", path)
    fd = os.open(os.path.dirname(path), os.O_RDONLY)
    os.fsync(fd)
    os.close(fd)


def writes(bench, store, root):
    table = Table("Writing a small value durably, µs", ["Key", "By hand", "Store.write", "Store.update"])
    for key, note in ((SHALLOW, "old value kept for undo"), (DEEP, "old value not kept")):
        path, times = str(root.joinpath(*store.stat(key).path)), bench.size(20, 2)
        ways = {
            "hand": lambda path=path: replace_durably(path),
            "write": lambda key=key: store.write(key, VALUE),
            "update": lambda key=key: store.update(key, bytes.swapcase),
        }
        took = alternate({name: microseconds(way, times) for name, way in ways.items()}, bench.rounds * 8)
        store.write(key, VALUE)
        table.rows.append([f"{key} ({note})", *took.values()])
        table.targets.append(
            Target(f"Atomic write of {key}, over by hand", took["write"] / took["hand"], at_most=1.3)
        )
    return table


def commands(bench, root):
    table = Table("Commands, from start to exit", ["Command", "ms"])
    for words in (["get", SHALLOW], ["put", SHALLOW], ["ls", "task/list"]):
        runs = [run_child([STATEFS, *words, "--root", root], input=VALUE) for _ in range(bench.rounds)]
        took = statistics.median(child.ms for child in runs)
        table.rows.append([f"statefs {words[0]}", took])
        if words[0] == "get":
            check(runs[0].stdout == VALUE, "statefs get printed something else")
            table.targets.append(Target("statefs get", took, "ms", at_most=250))
    return table


def contention(bench, store, root, top):
    ways, times = [("update", root)] * 3 + [("ifMatch", root)] * 3 + [("mount", top)] * 2, bench.size(500, 3)
    store.write(DEEP, "0")
    seconds = timed(count_together, ways, DEEP, times) / 1000
    total = int(store.read(DEEP).text)
    check(total == len(ways) * times, f"updates were lost: the count is {total}")
    title = f"Eight processes add 1 to one value {times} times, by update, by IfMatch and through the mount"
    return Table(title, ["Total", "Seconds"], [[total, seconds]])


def subscriptions(bench, store, root, top):
    table = Table("From the start of a write to its event, ms", ["Written", "Median", "Worst"])
    with store.subscribe("settings") as events:
        ways = {
            "by the API": lambda: store.write(SHALLOW, VALUE),
            "through the mount": lambda: (top / SHALLOW).write_bytes(VALUE),
            "straight on disk": lambda: (root / "settings.json").write_bytes(VALUE),
        }
        for name, write in ways.items():
            delays = [delay(store, events, write) for _ in range(bench.size(100, 3))]
            table.rows.append([name, percentile(delays, 50), max(delays)])
            table.targets.append(
                Target(f"A subscriber hears a change {name}", max(delays), "ms", at_most=100)
            )
    return table


def delay(store, events, write):
    start = time.perf_counter()
    write()
    version = store.stat(SHALLOW).version
    while (event := events.get(10)) and event.version != version:
        pass
    check(event, "a change was never heard")
    return (time.perf_counter() - start) * 1000


def streams(bench, store, root):
    line, blocks = b'{"type":"user","text":"%s"}\n' % (b"x" * 998), bench.size(1024, 4)
    store.write(STREAM, (line * 1024 for _ in range(blocks)))
    last = median_ms(lambda: store.read_page(STREAM, backward=True), bench.rounds * 5)
    check(len(store.read_page(STREAM, backward=True).records) == 1000, "the last page is short")
    paging = run_child([sys.executable, "-c", PAGE_THROUGH, root, STREAM])
    check(int(paging.stdout) == blocks * 1024, "paging missed records")
    megabytes = store.stat(STREAM).size / 1e6
    return Table(
        f"A stream of {megabytes:,.0f} MB, in pages of 1,000 records",
        ["Last page, ms", "All pages, MB/s", "Peak memory, MB"],
        [[last, megabytes / paging.ms * 1000, paging.peak_mb]],
        [
            Target("The last page", last, "ms", at_most=10),
            Target("Paging through", paging.peak_mb, "MB", at_most=64),
        ],
    )
