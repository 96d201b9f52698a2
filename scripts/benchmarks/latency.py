"""How long one append takes, alone and beside a cold scan and a compaction."""

import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from scripts.benchmarks.kit import STATEFS, Table, Target, check, percentile, run_child, timed, trees
from scripts.benchmarks.kit.mounts import LABELS, OURS, mounted
from scripts.benchmarks.kit.timing import drop_caches
from scripts.benchmarks.kit.workloads import LOADS, populated_root, record, write

_PAUSE_SECONDS = 0.001


def run(bench):
    rng = random.Random(bench.seed)
    loads = {name: LOADS[name](rng, bench.size(1, 25)) for name in ("find", "scan")}
    root = populated_root(bench, loads)
    bloated = trees.compactable_transcript(rng, bench.size(100, 6) * 10**6)
    bloated_name = f"{trees.new_id(rng)}.jsonl"
    bloated_path = root.disk.transcripts / bloated_name

    def scan(site):
        top = site.shown
        found = subprocess.check_output(
            ["rg", "-uu", "--files-without-match", "absent", top.notes, top.transcripts]
        )
        check(found.count(b"\n") >= sum(len(load.files) for load in loads.values()), "the scan missed files")

    def compact(_site):
        run_child([STATEFS, "compact", f"transcript/{root.key}/{bloated_name}", "--root", root.path])
        check(bloated_path.stat().st_size < len(bloated) * 0.9, "the transcript was not compacted")

    neighbours = {
        "nothing": [lambda _site: time.sleep(bench.size(1, 0.1))],
        "a cold scan": [scan],
        f"a cold scan and a {len(bloated) / 1e6:.0f} MB compaction": [scan, compact],
    }
    table = Table(
        "One open-append-close, ms", ["Through", "Beside", "Appends", "Median", "99th percentile", "Longest"]
    )
    for name in bench.chosen_contenders("ext4", "legacy", "bindfs"):
        worst = 0
        for beside, jobs in neighbours.items():
            bloated_path.write_bytes(bloated)
            with mounted(bench, name, root) as site:
                if scan in jobs and not bench.quick:
                    drop_caches()
                times = append_while(site, f"{trees.new_id(rng)}.jsonl", jobs)
            table.rows.append(
                [LABELS[name], beside, len(times), *(percentile(times, p) for p in (50, 99, 100))]
            )
            worst = max(worst, percentile(times, 99))
        if name in OURS:
            table.targets.append(Target(f"Worst 99th percentile, {LABELS[name]}", worst, "ms", at_most=5))
    yield table


def append_while(site, name, jobs):
    """The time of each append to a new transcript, for as long as the jobs run."""
    path, times = site.shown.transcripts / name, []
    write(path, os.O_APPEND, b"")
    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(job, site) for job in jobs]
        while not times or not all(job.done() for job in running):
            times.append(timed(write, path, os.O_APPEND, record("appended", len(times))))
            time.sleep(_PAUSE_SECONDS)
    for job in running:
        job.result()
    expected = b"".join(record("appended", number) for number in range(len(times)))
    check((site.stored.transcripts / name).read_bytes() == expected, f"appends were lost on {site.name}")
    return times
