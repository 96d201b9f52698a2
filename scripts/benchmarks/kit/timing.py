"""Clocks. Times are in milliseconds."""

import math
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from scripts.benchmarks.kit.bench import check


def timed(work, *args):
    start = time.perf_counter()
    work(*args)
    return (time.perf_counter() - start) * 1000


def median_ms(work, rounds=5):
    return statistics.median(timed(work) for _ in range(rounds))


def in_turns(names, rounds):
    """Each name once a round, in an order that rotates, so that drift and the scheduler treat them alike."""
    names = list(names)
    for turn in range(rounds):
        first = turn % len(names)
        yield from names[first:] + names[:first]


def alternate(measures, rounds, enough=math.inf):
    """The median of each named measure, a function that returns a figure.

    One whose figures add up to `enough` takes no more turns, once it has the three that outvote an outlier.
    """
    figures = {name: [] for name in measures}
    for name in in_turns(measures, rounds):
        if sum(figures[name]) < (enough if len(figures[name]) > 2 else 5 * enough):
            figures[name].append(measures[name]())
    return {name: statistics.median(values) for name, values in figures.items()}


def percentile(values, percent):
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


@dataclass(frozen=True)
class Child:
    ms: float
    peak_mb: float
    stdout: bytes


def run_child(command, input=b"", statuses=(0,), **options):
    """Run a command to its end, for its time, peak memory and output."""
    # A child of this process would inherit its peak; one of GNU time starts from nothing.
    with tempfile.NamedTemporaryFile("r") as usage:
        measured = ["/usr/bin/time", "--quiet", "--format=%M", f"--output={usage.name}", *map(str, command)]
        start = time.perf_counter()
        done = subprocess.run(measured, input=input, capture_output=True, check=False, **options)
        ms = (time.perf_counter() - start) * 1000
        check(
            done.returncode in statuses,
            f"{measured[4:]} exited {done.returncode}: {(done.stderr or done.stdout)[-500:]}",
        )
        return Child(ms, int(usage.read()) / 1024, done.stdout)


def drop_caches(what=3):
    """Empty the kernel's caches (2: names and inodes; 3: pages too). False where that is not allowed."""
    os.sync()
    try:
        Path("/proc/sys/vm/drop_caches").write_text(str(what))
    except OSError:
        return False
    return True
