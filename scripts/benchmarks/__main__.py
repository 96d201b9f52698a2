"""Runs the chosen suites and prints their tables as Markdown."""

import argparse
import dataclasses
import importlib
import json
import os
import pkgutil
import platform
import random
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from scripts.benchmarks.kit import Bench
from scripts.benchmarks.kit.mounts import LABELS
from scripts.benchmarks.kit.workloads import LOADS

SUITES = [
    module.name
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if not module.ispkg and module.name != "__main__"
]


def names(text):
    return tuple(text.split(","))


def parse_arguments():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"all, or any of: {', '.join(SUITES)} (default: loads)")
    add("--json", action="store_true", help="print one JSON document instead")
    add("--quick", action="store_true", help="tiny sizes, to try the benchmark itself")
    add("--rounds", type=int, help="turns for each contender; a slow one gets fewer (default: 5)")
    add("--loads", type=names, default=(), metavar="A,B", help=f"only these of: {', '.join(LOADS)}")
    add("--contenders", type=names, default=(), metavar="A,B", help=f"only these of: {', '.join(LABELS)}")
    add("--seed", type=int, default=random.randrange(10**6), help="of the generated trees (default: random)")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the loads suite's result")
    add("--dir", type=Path, help="where to work (default: the temporary directory)")
    arguments = parser.parse_args()
    for kind, known in {"suites": ["all", *SUITES], "contenders": LABELS}.items():
        if unknown := set(getattr(arguments, kind)) - set(known):
            parser.error(f"no such {kind}: {', '.join(unknown)}; there are: {', '.join(known)}")
    arguments.suites = SUITES if "all" in arguments.suites else arguments.suites or ["loads"]
    return arguments


def hardware():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{os.cpu_count()} cores ({next(models, platform.machine())}), {memory:.0f} GB, "
        f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}"
    )


def run_suite(name, arguments):
    with tempfile.TemporaryDirectory(prefix="statefs-bench-", dir=arguments.dir) as directory:
        # ext4 then gives each root block groups of its own. Without a journal, making a file is slow for
        # minutes wherever many were deleted, which would strike whichever contender landed there.
        subprocess.run(["chattr", "+T", directory], stderr=subprocess.DEVNULL, check=False)
        bench = Bench(
            Path(directory).resolve(),
            arguments.seed,
            arguments.quick,
            arguments.rounds or (1 if arguments.quick else 5),
            arguments.loads,
            arguments.contenders,
            arguments.chart,
        )
        # The default root is the real ~/.claude, so nothing here may see the real HOME.
        os.environ["HOME"] = str(bench.scratch("home"))
        for variable in list(os.environ):
            if variable.startswith(("CLAUDE", "ANTHROPIC", "XDG_", "STATEFS_ROOT")):
                del os.environ[variable]
        yield from importlib.import_module(f"scripts.benchmarks.{name}").run(bench)


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that mounts are taken down
    report = {"hardware": hardware(), "seed": arguments.seed, "tables": [], "failed": []}
    if not arguments.json:
        print(f"`{' '.join(['scripts/bench', *sys.argv[1:]])}`, seed {arguments.seed}, on {hardware()}.\n")
    for name in arguments.suites:
        start = time.monotonic()
        try:
            for table in run_suite(name, arguments):
                targets = [dataclasses.asdict(target) | {"met": target.met} for target in table.targets]
                report["tables"].append({"suite": name, **dataclasses.asdict(table), "targets": targets})
                if not arguments.json:
                    print(table.markdown(), flush=True)
        except Exception:  # One broken suite must not cost the others their run.
            traceback.print_exc()
            report["failed"].append(name)
        print(f"{name}: {time.monotonic() - start:.0f} s", file=sys.stderr)
    if arguments.json:
        print(json.dumps(report, indent=2))
    return f"failed: {', '.join(report['failed'])}" if report["failed"] else 0


sys.exit(main())
