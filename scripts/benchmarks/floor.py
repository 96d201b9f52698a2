"""What a FUSE round trip costs, and how many of them each warm load makes."""

import os
import re
import signal
import struct
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial

from scripts.benchmarks.kit import Table, alternate, check, nothing, timed
from scripts.benchmarks.kit.mounts import LABELS, mounted, served
from scripts.benchmarks.kit.races import race
from scripts.benchmarks.kit.workloads import make_loads, measure, populated_root

# From linux/fuse.h.
_OPCODES = {
    1: "lookup", 2: "forget", 3: "getattr", 4: "setattr", 10: "unlink", 12: "rename", 14: "open", 15: "read",
    16: "write", 17: "statfs", 18: "release", 20: "fsync", 22: "getxattr", 25: "flush", 27: "opendir",
    28: "readdir", 29: "releasedir", 30: "fsyncdir", 34: "access", 35: "create", 42: "forget",
    44: "readdirplus",
}  # fmt: skip
_READ_HEAD = re.compile(r'"((?:\\x\w\w){8})"\.\.\., \d+\) += (\d+)')
_PLAIN = "A pyfuse3 filesystem that does nothing"
_NOTHING = "The same on statefs's request loop"


def run(bench):
    loads, view = make_loads(bench), bench.chosen_contenders("legacy")[0]
    root, plain, empty = populated_root(bench, loads), bench.scratch("plain"), bench.scratch("nothing")
    os.sync()
    with (
        served([sys.executable, "-P", nothing.__file__, plain], plain),
        served([sys.executable, "-P", nothing.__file__, empty, "--tuned"], empty),
        mounted(bench, "bindfs", root) as bindfs,
        mounted(bench, view, root) as site,
    ):
        tops = {"bindfs": bindfs.top, _PLAIN: plain, _NOTHING: empty, LABELS[view]: site.top}
        trips = {name: partial(round_trip_us, top, bench.size(3000, 100)) for name, top in tops.items()}
        trip_us = alternate(trips, bench.rounds)
        yield Table(
            "One round trip (`statfs`)", ["Filesystem", "µs"], [list(pair) for pair in trip_us.items()]
        )

        times, rows = race(bench, loads, [site]), []
        for name, load in loads.items():
            with counting_requests(bench, site.pid) as requests:
                measure(load, site)
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in requests.most_common()) or "none"
            floor_ms = requests.total() * trip_us[_NOTHING] / 1000
            rows.append([load.title, times[name, view], requests.total(), floor_ms, kinds])
    columns = ["Work", "ms", "Requests", "As many empty round trips, ms", "Kinds"]
    yield Table(f"Requests that reach {LABELS[view]}, warm", columns, rows)


def round_trip_us(top, count):
    """The kernel never caches statfs, so each call is one request."""
    return timed(lambda: [os.statvfs(top) for _ in range(count)]) * 1000 / count


@contextmanager
def counting_requests(bench, pid):
    """Counts from outside, by the request headers (length, opcode) that strace sees the daemon read."""
    time.sleep(0.2)  # Lets what the last load set off come to an end.
    log, requests = bench.scratch() / "trace", Counter()
    command = ["strace", "-f", "-e", "trace=read", "-xx", "-s", "8", "-o", log, "-p", str(pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
        try:
            greeting = strace.stderr.readline()
            check("attached" in greeting, f"counting requests needs the right to trace: {greeting}")
            yield requests
            time.sleep(0.05)  # The last release comes after close has returned.
        finally:
            strace.send_signal(signal.SIGINT)
            strace.communicate()
    for head, size in _READ_HEAD.findall(log.read_text()):
        length, opcode = struct.unpack("II", bytes.fromhex(head.replace(r"\x", "")))
        if length == int(size):
            requests[_OPCODES.get(opcode, f"opcode {opcode}")] += 1
