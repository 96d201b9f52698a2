"""Many processes at once: nothing hangs, is lost or fails without a reason, and the daemon does not grow."""

import collections
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from tests.reliability.load_worker import COUNTERS, DOCUMENTS, STREAMS, sealed
from tests.support.mounts import resident_mib
from tests.support.soak import SOAKING, report, sized

PROCESSES = 32
SECONDS = sized(5, 600)
_SECONDS_TO_FINISH = 60


def fill(root):
    for directory in ("skills/own", "skills/colliding", "skills/followed", "projects/-p"):
        (root / directory).mkdir(parents=True)
    for name in DOCUMENTS:
        (root / "skills" / name).write_bytes(sealed(b"first"))
    for name in COUNTERS:
        (root / "skills" / name).write_text("0")
    for name in STREAMS:
        (root / "projects/-p" / name).touch()


def run_workers(mount, output):
    """Returns samples of the daemon's memory and descriptors."""
    arguments = map(str, (mount, mount.root, PROCESSES, SECONDS))
    command = [sys.executable, "-m", "tests.reliability.load_worker", *arguments]
    samples, deadline = [], time.monotonic() + SECONDS + _SECONDS_TO_FINISH
    with subprocess.Popen(command, stdout=output, cwd=Path(__file__).parents[2], process_group=0) as workers:
        while workers.poll() is None:
            if time.monotonic() > deadline:
                os.killpg(workers.pid, signal.SIGKILL)
                mount.kill()
                raise AssertionError("the workers hang")
            samples.append((resident_mib(mount.process), len(mount.open_files())))
            with contextlib.suppress(subprocess.TimeoutExpired):
                workers.wait(SECONDS / 200)
    return samples


def test_mixed_work(mounted, root, tmp_path):
    fill(root)
    mount = mounted(root)
    with open(tmp_path / "results", "a+") as output:
        samples = run_workers(mount, output)
        output.seek(0)
        results = [json.loads(line) for line in output]
    done, faults = (
        sum((collections.Counter(result[field]) for result in results), collections.Counter())
        for field in ("done", "faults")
    )
    quarter = len(samples) // 4
    (early_mib, early_files), (late_mib, late_files) = (
        map(median, zip(*part, strict=True)) for part in (samples[quarter : 2 * quarter], samples[-quarter:])
    )
    report(
        **done,
        slowest_job_seconds=round(max(result["slowest"] for result in results), 1),
        mib_in_second_and_last_quarter=(early_mib, late_mib),
        open_files_in_second_and_last_quarter=(early_files, late_files),
    )
    assert len(results) == PROCESSES
    assert not faults, "\n".join(f"{count} times: {fault}" for fault, count in faults.items())
    for name in COUNTERS:
        assert int((root / "skills" / name).read_text()) == done[name]
    for name in STREAMS:
        numbers = collections.defaultdict(list)
        for record in map(json.loads, (root / "projects/-p" / name).read_bytes().splitlines()):
            numbers[record["by"]].append(record["n"])
        for result in results:
            assert numbers[result["number"]] == list(range(result["done"].get(name, 0)))
    assert max(files for _, files in samples) < 8 * PROCESSES
    if SOAKING:
        assert late_mib < 1.15 * early_mib
