"""Loads against contenders, and the ratios between them."""

import os
import time
from contextlib import ExitStack
from functools import partial
from statistics import geometric_mean, median

from scripts.benchmarks.kit.mounts import LABELS, mounted
from scripts.benchmarks.kit.tables import Table
from scripts.benchmarks.kit.timing import alternate, in_turns
from scripts.benchmarks.kit.workloads import measure, populated_root

# Real use comes back to a file after more than the second for which libfuse caches by default.
_REST_SECONDS = 1.1
# A contender that has spent this long on a load gets no more turns at it.
_ENOUGH_MS = 2000


class Times(dict):
    """Milliseconds by (load, contender)."""

    @property
    def loads(self):
        return list(dict.fromkeys(load for load, _ in self))

    @property
    def contenders(self):
        return list(dict.fromkeys(contender for _, contender in self))

    def among(self, *names):
        return [name for name in names if name in self.contenders]

    def ratios(self, slow, fast):
        return [self[load, slow] / self[load, fast] for load in self.loads]

    def mean_ratio(self, slow, fast):
        return geometric_mean(self.ratios(slow, fast))

    def table(self, title, loads, targets=()):
        names = self.contenders
        rows = [[loads[load].title, *(self[load, name] for name in names)] for load in self.loads]
        if "bindfs" in names and len(rows) > 1:
            means = (self.mean_ratio("bindfs", name) for name in names)
            rows.append(["Speed against bindfs, geometric mean", *means])
        return Table(title, ["Work, ms", *(LABELS[name] for name in names)], rows, list(targets))


def race_on_own_roots(bench, loads, contenders, crew=None):
    """Each contender gets a root to itself, so that none is told of another's writes."""
    roots = {name: populated_root(bench, loads) for name in contenders}
    os.sync()
    with ExitStack() as stack:
        sites = [stack.enter_context(mounted(bench, name, root)) for name, root in roots.items()]
        return race(bench, loads, sites, crew)


def race_on_new_mounts(bench, loads, contenders, rounds, root_for_turn, prepare):
    """Each turn is a new mount of `root_for_turn()`, on which `prepare` and then each load run once."""
    figures = {(load, name): [] for load in loads for name in contenders}
    for name in in_turns(contenders, rounds):
        with mounted(bench, name, root_for_turn()) as site:
            prepare(site)
            for load in loads:
                figures[load, name].append(measure(loads[load], site))
    return Times({pair: median(values) for pair, values in figures.items()})


def race(bench, loads, sites, crew=None, warm=()):
    """Warm times: a load that is not `warm` already runs once on every site before it is timed."""
    finished = {}

    def rested(name, site):
        if (name, site) in finished and not bench.quick:
            time.sleep(max(0, finished[name, site] + _REST_SECONDS - time.monotonic()))
        figure = measure(loads[name], site, crew)
        finished[name, site] = time.monotonic()
        return figure

    times = Times()
    # One load at a time: a virtual machine's host may take back caches that lie unused for long.
    for name in loads:
        measures = {(name, site.name): partial(rested, name, site) for site in sites}
        for run_once in () if name in warm else measures.values():
            run_once()
        times.update(alternate(measures, bench.rounds, _ENOUGH_MS))
    return times
