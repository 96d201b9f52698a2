"""What the suites share."""

from scripts.benchmarks.kit.bench import STATEFS, Bench, check
from scripts.benchmarks.kit.tables import Table, Target
from scripts.benchmarks.kit.timing import Child, alternate, median_ms, percentile, run_child, timed

__all__ = [
    "STATEFS",
    "Bench",
    "Child",
    "Table",
    "Target",
    "alternate",
    "check",
    "median_ms",
    "percentile",
    "run_child",
    "timed",
]
