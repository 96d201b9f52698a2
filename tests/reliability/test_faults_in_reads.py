"""A read that meets a fault fails or is right, and leaves no wrong answer in a cache."""

import contextlib
import errno
import json
import os
import stat
import time
from functools import partial

import pytest

from storagev5 import errors, open_store, undo
from storagev5.keys.projects import project_key
from tests.support.faults import FAILURES, Fault
from tests.support.mounts import eventually
from tests.support.publishing import plant
from tests.support.soak import report, sized

FAULTS = sized([Fault(errno.EMFILE)], [fault for fault in FAILURES if fault.number != errno.ENOSPC])
STREAM_KEY = "transcript/p/s.jsonl"
READS = {
    "read": lambda store, project: store.get("plan/a.md").data,
    "exists": lambda store, project: store.exists("plan/a.md"),
    "records": lambda store, project: list(store.records(STREAM_KEY)),
    "list": lambda store, project: [entry.key for entry in store.list("transcript").entries],
    "project": lambda store, project: [entry.key for entry in store.walk("settings")],
    "project-value": lambda store, project: store.get(f"settings/project/{project}.json").data,
    "versions": lambda store, project: [earlier.key for earlier in undo.list_versions(store.publisher)],
}


def add_project(root, directory):
    plant(directory, ".claude/settings.json", b"{}")
    plant(root, ".claude.json", json.dumps({"projects": {str(directory): {}}}).encode())
    return project_key(directory)


@pytest.mark.parametrize("fault", FAULTS, ids=str)
@pytest.mark.parametrize("name", READS)
def test_through_the_api(root, tmp_path, plan, name, fault):
    read = partial(READS[name], project=add_project(root, tmp_path / "app"))
    with open_store(root) as store:
        store.write("plan/a.md", "old"), store.write("plan/a.md", "new")
        store.append(STREAM_KEY, {}), store.append("transcript/p/s/subagents/agent-a.jsonl", {})
        expected = read(store)
    assert expected

    def check(step):
        with open_store(root) as store:
            with plan.armed(fault, step), contextlib.suppress(errors.IoFailure):
                assert read(store) == expected
            assert read(store) == expected

    with plan.installed():
        report(faults=plan.at_each_step(check))


def tree(top):
    return {
        name: tree(top / name) if stat.S_ISDIR(os.stat(top / name).st_mode) else (top / name).read_bytes()
        for name in os.listdir(top)
    }


@pytest.mark.parametrize("fault", FAULTS, ids=str)
@pytest.mark.parametrize("view", ["memory/{}", ".claude/projects/{}/memory"])
def test_through_the_mount(mounted, root, plan, view, fault):
    mount = mounted(root, command=plan.command)

    def check(step):
        top, file = mount / view.format(f"p{step}"), plant(root, f"projects/p{step}/memory/a/b.md", b"old")
        time.sleep(0.025)  # The daemon gathers changes for that long.
        with plan.armed(fault, step):
            try:
                assert tree(top) == {"a": {"b.md": b"old"}}
            except OSError as error:
                assert error.errno == fault.number
        assert tree(top) == {"a": {"b.md": b"old"}}
        plant(file.parent, "c.md", b"new")
        eventually(lambda: tree(top) == {"a": {"b.md": b"old", "c.md": b"new"}})

    report(faults=plan.at_each_step(check))
