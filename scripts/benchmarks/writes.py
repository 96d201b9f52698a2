"""Ways of writing that the seven loads leave out. Each turn has a new root, which `find` has walked."""

import os
import random
import subprocess

from scripts.benchmarks.kit import check, trees
from scripts.benchmarks.kit.mounts import OURS, VIEWS
from scripts.benchmarks.kit.races import race_on_new_mounts
from scripts.benchmarks.kit.workloads import (
    Append,
    Load,
    Overwrite,
    populated_root,
    record,
    replace_durably,
    write,
)


class OverwriteOnce(Overwrite):
    def __init__(self, rng, count):
        super().__init__(rng, count, count)
        self.title = f"overwrite {count:,} files once each"


class Create(OverwriteOnce):
    def __init__(self, rng, count):
        super().__init__(rng, count)
        self.title, self.files = f"create {count:,} files", {"overwrite/there.json": b"{}\n"}


class Save(Overwrite):
    """As the client saves: statefs syncs at the rename, and on the others the writer has to."""

    def __init__(self, rng, count):
        super().__init__(rng, count)
        self.title = f"{count:,} saves by temporary file and rename"

    @staticmethod
    def run(site, items, mark):
        for number, (name, text) in enumerate(items):
            path = f"{site.shown.notes}/{name}"
            if site.name in OURS:
                write(temporary := f"{path}.tmp.{os.getpid()}.{number:012x}", os.O_EXCL, record(text, mark))
                os.rename(temporary, path)
            else:
                replace_durably(path, record(text, mark))
        return []


class Delete(Load):
    def __init__(self, files):
        self.title, self.files, self.items = f"delete {len(files):,} files", files, list(files)

    @staticmethod
    def run(site, names, mark):
        return [os.unlink(f"{site.shown.notes}/{name}") for name in names]

    def verify(self, site, results, mark):
        left = any((site.stored.notes / name).exists() for name in self.files)
        check(not left, f"files were left on {site.name}")


class HeldAppend(Append):
    def __init__(self, rng, count):
        super().__init__(rng, count)
        self.title = f"{count:,} appends to open files"

    def run(self, site, items, mark):
        held = {
            name: os.open(site.shown.transcripts / name, os.O_WRONLY | os.O_APPEND) for name in self.files
        }
        for name, text in items:
            os.write(held[name], record(text, mark))
        return [os.close(fd) for fd in held.values()]


class LargeValue(Overwrite):
    def __init__(self, rng, megabytes):
        super().__init__(rng, 1)
        self.title = f"overwrite one file with {megabytes:,} MB"
        self.items = [(name, "x" * megabytes * 10**6) for name in self.files]


def run(bench):
    rng, shrink = random.Random(bench.seed), bench.size(1, 25)
    loads = bench.chosen_loads(
        {
            "once": OverwriteOnce(rng, 200 // shrink),
            "save": Save(rng, 200 // shrink),
            "create": Create(rng, 200 // shrink),
            "delete": Delete(trees.notes(rng, "delete", 1000 // shrink)),
            "held": HeldAppend(rng, 2000 // shrink),
            "large": LargeValue(rng, 100 // shrink),
        }
    )
    contenders = bench.chosen_contenders("ext4", *VIEWS, "bindfs")

    def new_root():
        root = populated_root(bench, loads)
        os.sync()
        return root

    def walk(site):
        subprocess.run(["find", site.shown.notes, "-ls"], stdout=subprocess.DEVNULL, check=True)

    times = race_on_new_mounts(bench, loads, contenders, min(bench.rounds, 3), new_root, walk)
    yield times.table("Other writes", loads)
