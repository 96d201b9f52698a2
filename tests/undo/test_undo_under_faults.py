"""Fails, or dies at, each system call of a change in turn."""

import errno
import itertools
import os

import pytest

from storagev5 import open_store, undo
from storagev5.consumers.doctor import examine
from storagev5.errors import StoreError
from storagev5.volumes.disk import renames
from tests.support.publishing import at, kept, plant, put

PATH = "plans/a.md"
CALLS = [(os, name) for name in ("open", "lstat", "listdir", "mkdir", "rename", "unlink", "pwrite", "fsync")]
DONE, FAILED, KILLED, PAST_THE_END = range(10, 14)


def rename_over(source):
    return lambda publisher: publisher.rename(at(source), at(PATH))


CHANGES = {
    "publish": (lambda publisher: put(publisher, PATH, b"new"), b"new"),
    "exchange": (rename_over("plans/a.md.tmp"), b"new"),
    "copy": (rename_over("plans/b.md"), b"new"),
    "remove": (lambda publisher: publisher.remove(at(PATH)), None),
    "restore": (lambda publisher: undo.restore(publisher, "plan/a.md"), b"new"),
}


def run_with_fault(publisher, change, step, kill):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    calls, outcome = itertools.count(), 1

    def faulty(real):
        def call(*args, **kwargs):
            if next(calls) == step:
                if kill:
                    os._exit(KILLED)
                raise OSError(errno.EIO, "injected")
            return real(*args, **kwargs)

        return call

    try:
        for module, name in [*CALLS, (renames, "renameat2")]:
            setattr(module, name, faulty(getattr(module, name)))
        change(publisher)
        outcome = DONE if next(calls) > step else PAST_THE_END
    except StoreError:
        outcome = FAILED
    finally:
        os._exit(outcome)


@pytest.mark.parametrize("kill", [False, True], ids=["fail", "kill"])
@pytest.mark.parametrize("name", CHANGES)
def test_the_value_is_old_or_new_and_the_old_one_is_never_lost(tmp_path, name, kill):
    change, new = CHANGES[name]
    for step in itertools.count():
        root = tmp_path / str(step)
        for path in (PATH, "plans/a.md.tmp", "plans/b.md"):
            plant(root, path, b"new")
        with open_store(root) as store:
            if name == "restore":
                put(store.publisher, PATH, b"old")
            plant(root, PATH, b"old")
            outcome = run_with_fault(store.publisher, change, step, kill)
            value = (root / PATH).read_bytes() if (root / PATH).exists() else None
            values = [
                data for path, why, data in kept(store.publisher) if path == PATH and why != "unfinished"
            ]
            values = values[name == "restore" :]
            assert outcome in (DONE, FAILED, KILLED, PAST_THE_END), step
            assert value == new or (value == b"old" and outcome in (FAILED, KILLED)), step
            assert values == [b"old"] or (values, value) == ([], b"old"), step
            assert examine(store, fix=True).remaining == [], step
        if outcome == PAST_THE_END:
            break
    assert step > 10
