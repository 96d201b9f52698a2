"""The daemon's start, idle CPU and memory."""

import os
import random
import time
from pathlib import Path

from scripts.benchmarks.kit import STATEFS, Table, Target, alternate, run_child, trees
from scripts.benchmarks.kit.mounts import mounted
from scripts.benchmarks.kit.timing import drop_caches
from scripts.benchmarks.kit.workloads import Find, measure, populated_root


def run(bench):
    count = bench.size(100_000, 500)
    walk = Find(trees.notes(random.Random(bench.seed), "tree", count))
    empty, large = trees.Root.create(bench), populated_root(bench, {"find": walk})
    os.sync()
    starts = {"empty": lambda: mount_ms(bench, empty), "large": lambda: mount_ms(bench, large)}
    start = alternate(starts, bench.rounds)
    with mounted(bench, "namespaces", large) as site:
        time.sleep(bench.size(1, 0.2))
        at_rest = memory_mb(site.pid)
        measure(walk, site)
        cached = memory_mb(site.pid)
        targets = [
            Target("`statefs mount` returns, empty root", start["empty"], "ms", at_most=500),
            Target(f"`statefs mount` returns, {count:,} files", start["large"], "ms", at_most=1000),
            Target(f"Memory at rest, {count:,} files", at_rest, "MB", at_most=60),
            Target("Memory per cached inode", (cached - at_rest) * 2**20 / count, "bytes", at_most=1024),
            Target("CPU when idle", idle_percent(site.pid, bench.size(3, 0.3)), "%", at_most=0.1),
        ]
        rows = [["At rest", at_rest], [f"With {count:,} inodes cached", cached]]
        if not bench.quick and drop_caches(2):
            time.sleep(4)
            forgotten = memory_mb(site.pid)
            rows.append(["After the kernel forgot them", forgotten])
            given_back = 100 * (cached - forgotten) / (cached - at_rest)
            targets.append(Target("Memory given back on forget", given_back, "%", at_least=80))
    yield Table("The daemon", ["Memory, with its helpers", "MB"], rows, targets)


def mount_ms(bench, root):
    top = bench.scratch("mount")
    ms = run_child([STATEFS, "mount", top, "--root", root.path]).ms
    try:
        os.stat(top / "settings" / "user.json")
    finally:
        run_child([STATEFS, "unmount", top])
    return ms


def threads(pid):
    return list(Path(f"/proc/{pid}/task").iterdir())


def helpers(pid):
    return [child for thread in threads(pid) for child in (thread / "children").read_text().split()]


def memory_mb(pid):
    """The daemon's resident memory, and what its helpers hold that it does not share."""

    def kilobytes(process, prefix):
        lines = Path(f"/proc/{process}/smaps_rollup").read_text().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith(prefix))

    return (kilobytes(pid, "Rss:") + sum(kilobytes(helper, "Private_") for helper in helpers(pid))) / 1024


def idle_percent(pid, seconds):
    def nanoseconds():
        everyone = [thread for process in (pid, *helpers(pid)) for thread in threads(process)]
        return {thread: int((thread / "schedstat").read_text().split()[0]) for thread in everyone}

    time.sleep(seconds / 3)
    before = nanoseconds()
    time.sleep(seconds)
    return sum(used - before.get(thread, 0) for thread, used in nanoseconds().items()) / seconds / 1e7
