"""A tree of 300,000 files: the first walk, then the reading loads on a sample of it."""

import os
import random
from contextlib import ExitStack

from scripts.benchmarks.kit import trees
from scripts.benchmarks.kit.mounts import VIEWS, mounted
from scripts.benchmarks.kit.races import Times, race
from scripts.benchmarks.kit.workloads import Find, Miss, Read, Stat, measure, populated_root


def run(bench):
    rng = random.Random(bench.seed)
    files = trees.notes(rng, "tree", bench.size(300_000, 600))
    walk = {"find": Find(files)}
    root = populated_root(bench, walk)
    os.sync()

    def sample(count):
        return {name: files[name] for name in rng.sample(list(files), bench.size(count, 100))}

    loads = bench.chosen_loads(
        {"stat": Stat(sample(3000)), "miss": Miss(sample(2000)), "read": Read(sample(2000))} | walk
    )
    contenders = bench.chosen_contenders("ext4", *VIEWS, "bindfs")
    with ExitStack() as stack:
        sites = [stack.enter_context(mounted(bench, name, root)) for name in contenders]
        first = Times({("find", site.name): measure(walk["find"], site) for site in sites})
        yield first.table(f"A tree of {len(files):,} files: the first walk", walk)
        yield race(bench, loads, sites, warm=walk).table(f"A tree of {len(files):,} files, warm", loads)
