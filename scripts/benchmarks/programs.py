"""Real programs: the client's scripted session, and ccusage and rg over 1 GB of transcripts."""

import os
import random
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

from scripts.benchmarks.kit import Table, Target, alternate, check, timed, trees
from scripts.benchmarks.kit.mounts import LABELS, mounted
from tests.support import client, npm

_REPLY = b'"type":"assistant"'


def run(bench):
    programs = bench.chosen_loads({"session": session, "ccusage": ccusage, "rg": ripgrep})
    # These programs know only the old paths.
    contenders = [n for n in bench.chosen_contenders("ext4", "legacy", "bindfs") if n != "namespaces"]
    if "session" in programs and (reason := client.why_unavailable()):
        print(f"The client's session is left out: {reason}", file=sys.stderr)
        del programs["session"]
    archive = Archive(bench) if programs.keys() - {"session"} else None
    table = Table("Real programs, warm", ["Work, ms", *(LABELS[name] for name in contenders)])
    for name, program in programs.items():
        title, bound, work = program(archive)
        with ExitStack() as stack:
            measures = {}
            for contender in contenders:
                root = trees.Root.create(bench) if name == "session" else archive.root
                site = stack.enter_context(mounted(bench, contender, root))
                work(site)
                measures[contender] = partial(timed, work, site)
            times = alternate(measures, bench.rounds, enough=6000)
        table.rows.append([title, *times.values()])
        if {"ext4", "legacy"} <= times.keys():
            table.targets.append(
                Target(f"Time against ext4: {name}", times["legacy"] / times["ext4"], at_most=bound)
            )
    yield table


class Archive:
    """A root with 1 GB of transcripts."""

    def __init__(self, bench):
        self.root, self.replies, size = trees.Root.create(bench), 0, 0
        for name, data in trees.transcripts(
            random.Random(bench.seed), bench.size(1000, 10), bench.size(10**6, 10**5)
        ):
            (self.root.disk.transcripts / name).write_bytes(data)
            self.replies, size = self.replies + data.count(_REPLY), size + len(data)
        self.size = f"{size / 1e6:,.0f} MB"
        os.sync()


def session(_archive):
    binary = npm.new_client()

    def work(site):
        done = client.run_session(binary, site.top)
        check(done.returncode == 0, f"the session failed on {site.name}: {done.stdout}{done.stderr}")

    return "The client's scripted session", 1.1, work


def ccusage(archive):
    binary = npm.ccusage()

    def work(site):
        tokens = client.ccusage_report(binary, site.top)["totals"]["outputTokens"]
        check(tokens == archive.replies * trees.OUTPUT_TOKENS, f"ccusage miscounted on {site.name}")

    return f"ccusage over {archive.size}", 1.25, work


def ripgrep(archive):
    def work(site):
        counts = subprocess.check_output(
            ["rg", "--count", "--no-filename", "-F", _REPLY, site.top / "projects"]
        )
        check(sum(map(int, counts.split())) == archive.replies, f"rg miscounted on {site.name}")

    return f"`rg` over {archive.size}", 2, work
