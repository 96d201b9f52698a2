"""The first walk and the first reads after mounting, with the disk's cache full and empty."""

import os

from scripts.benchmarks.kit import Target
from scripts.benchmarks.kit.mounts import OURS, VIEWS
from scripts.benchmarks.kit.races import race_on_new_mounts
from scripts.benchmarks.kit.timing import drop_caches
from scripts.benchmarks.kit.workloads import make_loads, populated_root


def run(bench):
    loads = make_loads(bench, ["find", "read", "scan"])
    root = populated_root(bench, loads)
    contenders = bench.chosen_contenders("ext4", *OURS, "bindfs", "overlay")
    os.sync()

    def first_times(rounds, empty_caches):
        return race_on_new_mounts(
            bench, loads, contenders, rounds, lambda: root, lambda _: empty_caches and drop_caches()
        )

    times = first_times(min(bench.rounds, 3), empty_caches=False)
    yield times.table("First use after mounting; the disk's cache is full", loads, targets(times))
    if not bench.quick and drop_caches():
        times = first_times(1, empty_caches=True)
        yield times.table("First use after mounting; every cache is empty (one run)", loads, targets(times))


def targets(times):
    if times.among("bindfs") and (views := times.among(*VIEWS)):
        for load in times.loads:
            ratio = max(times[load, view] for view in views) / times[load, "bindfs"]
            yield Target(f"Time against bindfs: first {load}", ratio, at_most=1.5)
