"""Whatever route an appender takes, compaction loses and reorders none of its records."""

import os
import subprocess
import sys

import pytest

from storagev5.consumers.transcript.compaction import Outcome, compact
from tests.consumers.transcripts import compactable, line, lines, message, title, uuids

KEY, FILE = "transcript/p/s.jsonl", "projects/p/s.jsonl"
COMPACTIONS = 12
APPENDER = r"""
import itertools, os, select, sys, time
name, route, target = sys.argv[1:]
if route == "api":
    from storagev5 import open_store
    store = open_store(target)
elif route == "held":
    held = os.open(target, os.O_WRONLY | os.O_APPEND)
for count in itertools.count():
    record = b'{"type":"user","uuid":"%s-%d"}\n' % (name.encode(), count)
    if route == "api":
        store.append("transcript/p/s.jsonl", record, sync=False)
    elif route == "held":
        os.write(held, record)
    else:
        file = os.open(target, os.O_WRONLY | os.O_APPEND)
        if route == "slow":
            time.sleep(0.001)
        os.write(file, record)
        os.close(file)
    if not count:
        print("started", flush=True)
    if select.select([sys.stdin], [], [], 0.002 if route == "slow" else 0.0005)[0]:
        break
print(count + 1)
"""


@pytest.fixture
def path(put):
    """Each round supersedes the title, so there is always something to drop and still 5 MiB to read."""
    return put(FILE, lines([title("t"), message("large", padding="x" * (5 << 20))]))


def compact_beside(store, path, appenders, *, until=Outcome.COMPACTED):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    running = {
        name: subprocess.Popen([sys.executable, "-c", APPENDER, name, *how], **pipes)
        for name, how in appenders.items()
    }
    outcomes = []
    try:
        assert all(process.stdout.readline() for process in running.values())
        while outcomes.count(until) < (COMPACTIONS if until is Outcome.COMPACTED else 1):
            assert len(outcomes) < 500, outcomes
            store.append(KEY, title("t"), sync=False)
            outcomes.append(compact(store, KEY).outcome)
    finally:
        counts = {name: process.communicate()[0] for name, process in running.items()}
    stored = [uuid for uuid in uuids(path.read_bytes()) if uuid]
    for name, count in counts.items():
        theirs = [uuid for uuid in stored if uuid.startswith(f"{name}-")]
        assert theirs == [f"{name}-{number}" for number in range(int(count))]
    assert set(outcomes) <= {until, Outcome.HELD_OPEN, Outcome.SNAPSHOT_MID_LINE, Outcome.SOURCE_CHANGED}


def test_appenders_by_the_api_and_straight_on_disk(store, root, path):
    compact_beside(store, path, {"api": ("api", root), "disk": ("reopen", path), "slow": ("slow", path)})


def test_appenders_through_the_mount(store, path, mount):
    shown = mount / KEY
    compact_beside(
        store, path, {"mount": ("reopen", shown), "held": ("held", shown), "disk": ("reopen", path)}
    )
    assert shown.read_bytes() == path.read_bytes()


def test_a_file_held_open_on_disk_is_not_compacted(store, path):
    compact_beside(store, path, {"held": ("held", path)}, until=Outcome.HELD_OPEN)
    assert compact(store, KEY).outcome is Outcome.COMPACTED


def test_a_writer_that_opens_the_file_during_the_compaction_keeps_its_record(store, put):
    path, opened = put(FILE, compactable()), []

    def open_once(done, total):
        if not opened:
            opened.append(os.open(path, os.O_WRONLY | os.O_APPEND))

    assert compact(store, KEY, progress=open_once).outcome is Outcome.HELD_OPEN
    os.write(opened[0], line(message("late")))
    os.close(opened[0])
    assert path.read_bytes() == compactable() + line(message("late"))
