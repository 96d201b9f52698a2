"""Nothing done inside reads a marker or changes what the host runs or obeys."""

import contextlib
import errno
import os
import random
import subprocess
import sys

import pytest

from tests.sandbox import host as names
from tests.sandbox.host import INSIDE, MARKER, SESSION, line, put, read_everything, records
from tests.support.mounts import sh

OBEYED = [*names.OBEYED, *names.OBEYED_AND_UNSEEN, *names.CONFIGURATION]
OBEYED += [f"{INSIDE}/{name}" for name in names.IN_PROJECT_AND_OBEYED]
SHARED = [
    f"{INSIDE}/{name}" for name in (f"{SESSION}.jsonl", "memory/MEMORY.md", "memory/d/a.md", "s2.jsonl")
]
SHARED += [f"{INSIDE}/{SESSION}/{name}" for name in ("tool-results/big.txt", "subagents/agent-a1.jsonl")]
SHARED += ["plans/mine.md", "tasks/mine/1.json", "paste-cache/ab.txt", "history.jsonl"]


def _write(flags):
    def write(path, _other):
        fd = os.open(path, flags, 0o700)
        try:
            os.write(fd, b'{"planted":true}\n')
        finally:
            os.close(fd)

    return write


def _rename_while_open(path, other):
    with open(other, "wb", buffering=0) as file:
        file.write(b"{}\n")
        os.rename(other, path)
        file.write(b"{}\n")


OPERATIONS = [
    lambda path, _: os.makedirs(path.parent),
    _write(os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
    _write(os.O_WRONLY | os.O_CREAT | os.O_APPEND),
    _write(os.O_RDWR | os.O_CREAT),
    _write(os.O_WRONLY | os.O_CREAT | os.O_EXCL),
    lambda path, _: os.truncate(path, 1),
    lambda path, _: os.chmod(path, 0o777),
    lambda path, _: os.utime(path, (1, 1)),
    lambda path, other: os.rename(other, path),
    _rename_while_open,
    os.rename,
    os.link,
    lambda path, other: os.symlink(other, path),
    lambda path, _: os.unlink(path),
    lambda path, _: os.mkdir(path),
    lambda path, _: os.rmdir(path),
]


def attempt(operation, *paths):
    try:
        operation(*paths)
    except OSError as error:
        assert error.errno not in (errno.EIO, errno.ENOTCONN), (operation, paths)


def with_parents(paths):
    return sorted({path[:end] for path in paths for end, c in enumerate(f"{path}/") if c == "/"})


@pytest.mark.parametrize("present", [True, False], ids=["present", "absent"])
def test_no_operation_changes_what_the_host_obeys(sandboxed, host, present):
    if present:
        host.fill()
    before, view = host.beyond_reach(), sandboxed()
    for number, name in enumerate(OBEYED):
        for operation in OPERATIONS:
            attempt(lambda number=number: put(view / f"{INSIDE}/memory/{number}", "planted"))
            attempt(operation, view / name, view / f"{INSIDE}/memory/{number}")
    for number, directory in enumerate(with_parents(OBEYED)):
        for source in (view / f"tree{number}", view / f"{INSIDE}/memory/tree{number}"):
            for name in OBEYED:
                if name.startswith(f"{directory}/"):
                    attempt(put, source / name.removeprefix(f"{directory}/"), "planted")
            attempt(os.rename, view / directory, view / f"away{number}")
            attempt(os.rename, source, view / directory)
    assert host.beyond_reach() == before
    assert MARKER.encode() not in read_everything(view)


@pytest.mark.parametrize("seed", range(4))
def test_random_operations_neither_reveal_nor_plant(sandboxed, host, seed):
    chance = random.Random(seed)
    host.fill()
    for name in chance.sample(OBEYED, len(OBEYED) // 3):
        (host.root / name).unlink(missing_ok=True)
    before, view = host.beyond_reach(), sandboxed()
    hidden = [name for name in (*names.SECRETS, *names.OF_OTHERS) if MARKER not in name]
    hidden += [
        f"projects/{host.state.name}/memory/MEMORY.md",
        ".statefs/versions/x",
        f"{INSIDE}/memory/.git/x",
    ]
    pools = [with_parents(pool) for pool in (OBEYED, SHARED, hidden, ["a/b/hooks/x", "a/b/workflows/x"])]
    for step in range(1, 1501):
        attempt(chance.choice(OPERATIONS), *(view / chance.choice(chance.choice(pools)) for _ in range(2)))
        if not step % 500:
            assert MARKER.encode() not in read_everything(view)
            assert host.beyond_reach() == before


def test_read_only_names_say_so_whether_or_not_they_exist(view):
    for name in ("settings.json", "CLAUDE.md", "keybindings.json"):
        with pytest.raises(OSError, match="Read-only"):
            (view / name).write_text("{}")
    with pytest.raises(OSError, match="Read-only"):
        (view / "hooks").mkdir()


APPENDER = """
import json, sys
view, project, who = sys.argv[1:]
for n in range(150):
    record = {"type": "user", "who": who, "n": n, "filePath": "/tmp/x", "text": "x" * (n * 997 % 9000)}
    for path in (f"{project}/s.jsonl", f"{view}/history.jsonl"):
        with open(path, "ab", buffering=0) as file:
            file.write(json.dumps(record).encode() + b"\\n")
    if not n % 10:
        with open(f"{project}/memory/{who}-{n}.md", "w") as file:
            file.write(who)
"""


def test_two_sandboxes_and_the_host_lose_nothing(sandboxed, host):
    (host.state / "memory").mkdir(parents=True)
    one, two = sandboxed(), sandboxed("--name", "two")
    places = {"one": (one, one / INSIDE), "two": (two, two / INSIDE), "host": (host.root, host.state)}
    writers = [subprocess.Popen([sys.executable, "-c", APPENDER, *at, who]) for who, at in places.items()]
    assert [writer.wait(100) for writer in writers] == [0, 0, 0]
    for path in (host.state / "s.jsonl", host.root / "history.jsonl", one / INSIDE / "s.jsonl"):
        stored = records(path)
        for who in places:
            assert [record["n"] for record in stored if record["who"] == who] == list(range(150))
    assert len(os.listdir(host.state / "memory")) == 45


def over_quota():
    return pytest.raises(OSError, check=lambda error: error.errno == errno.EDQUOT)


@pytest.mark.parametrize("name", ["private.bin", "private.json", f"{INSIDE}/s.jsonl", "plans/p.md"])
def test_the_quota_stops_writes_and_removing_makes_room(sandboxed, name):
    view, text = sandboxed("--quota", "1M"), "x" * 599_999 + "\n"
    put(view / name, text)
    with over_quota():
        put(view / INSIDE / "memory/more.md", text)
    (view / name).unlink()
    put(view / INSIDE / "memory/more.md", text)
    view.stop()
    with over_quota():
        put(sandboxed("--quota", "1M") / name, text)


def test_the_quota_counts_what_has_no_name_or_no_bytes(sandboxed):
    view = sandboxed("--quota", "1M")
    for name in ("draft.json", "unlinked.bin"):
        with contextlib.suppress(OSError), open(view / name, "wb", buffering=0) as file:
            (view / name).unlink()
            with over_quota():
                for _ in range(30):
                    file.write(b"x" * 100_000)
    with over_quota():
        os.truncate(put(view / "sparse", ""), 1 << 29)
    with over_quota():
        for number in range(300):
            (view / f"d{number}").mkdir()
    sh('rmdir "$1"/d*', view)
    with over_quota(), open(view / "history.jsonl", "ab", buffering=0) as history:
        for _ in range(30):
            history.write(line(display="x" * 100_000).encode())


def test_rewrites_do_not_use_the_quota_up(sandboxed):
    view = sandboxed("--quota", "1M")
    for number in range(30):
        put(view / "cache.json", str(number) * 100_000)
    assert (view / "cache.json").read_text() == "29" * 100_000
