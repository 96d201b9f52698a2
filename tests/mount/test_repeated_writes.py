"""A file that is rewritten again and again reuses its writers' inode, but only while nobody else has that."""

import os

import pytest
from inotify_simple import INotify, flags

from tests.support.mounts import eventually, patched, sh


@pytest.fixture
def hot(either):
    for text in (b"first", b"second", b"old value"):
        either.value.write_bytes(text)
    return either.value


def test_writers_in_a_row_are_not_moved_to_another_inode(mounted, root, tmp_path):
    moves = tmp_path / "moves"
    patch = f"""
from fusefs.kernel.retries import Retries
def counted(*arguments, request=Retries.request):
    with open({str(moves)!r}, "a") as file:
        file.write(".")
    return request(*arguments)
Retries.request = counted
"""
    value = mounted(root, command=patched(patch)) / "settings/user.json"
    for count in range(40):
        value.write_bytes(b"%d" % count)
    assert value.read_bytes() == b"39"
    # The event helper may cross a few of them.
    assert 0 < len(moves.read_text()) < 10


def test_a_writers_descriptor_and_its_path_are_the_same_file(hot):
    for _ in range(3):
        with hot.open("wb") as file:
            assert os.path.samestat(os.fstat(file.fileno()), hot.stat())
        for text in (b"one", b"two"):
            hot.write_bytes(text)


def test_a_file_keeps_its_number_when_the_kernel_forgets_it(mount, root):
    (root / "skills/a").mkdir(parents=True)
    path = mount / ".claude/skills/a/doc.md"
    for text in (b"one", b"two", b"three"):
        path.write_bytes(text)
    before = path.stat().st_ino
    (root / "skills/a").rename(root / "skills/b")
    eventually(lambda: not path.parent.exists())
    eventually(lambda: (mount / ".claude/skills/b/doc.md").stat().st_ino == before)


@pytest.mark.parametrize("before", ["nothing", "stat", "listing", "read", "two reads"])
def test_nobody_sees_the_next_draft(hot, before):
    {
        "nothing": lambda: None,
        "stat": hot.stat,
        "listing": lambda: os.listdir(hot.parent),
        "read": hot.read_bytes,
        "two reads": lambda: [hot.read_bytes() for _ in range(2)],
    }[before]()
    with hot.open("wb", buffering=0) as file:
        file.write(b"new")
        assert hot.stat().st_size == len("old value")
        assert sh('stat -c %s "$1"; cat "$1"', hot).split("\n") == ["9", "old value"]
        assert os.fstat(file.fileno()).st_size == file.seek(0, os.SEEK_END) == 3
    assert (hot.stat().st_size, hot.read_bytes()) == (3, b"new")


@pytest.mark.parametrize("how", [os.O_RDONLY, os.O_PATH])
def test_a_descriptor_from_between_two_writes_keeps_its_version(hot, how):
    fd = os.open(hot, how)
    try:
        hot.write_bytes(b"new")
        assert os.fstat(fd).st_size == len("old value")
        assert how == os.O_PATH or os.read(fd, 100) == b"old value"
    finally:
        os.close(fd)


def test_a_watch_from_between_two_writes_hears_that_the_file_is_replaced(hot):
    with INotify() as watch:
        watch.add_watch(hot, flags.DELETE_SELF)
        hot.write_bytes(b"new")
        eventually(lambda: any(event.mask & flags.DELETE_SELF for event in watch.read(50)))


def test_an_outside_change_between_two_writes_is_what_the_next_one_starts_from(hot, store):
    store.write("settings/user.json", b"from outside")
    fd = os.open(hot, os.O_WRONLY)
    os.write(fd, b"FROM")
    os.close(fd)
    assert hot.read_bytes() == b"FROM outside"


def test_an_open_that_writes_nothing_leaves_the_file_as_it_was(hot):
    fd = os.open(hot, os.O_WRONLY)
    during = os.fstat(fd)
    os.close(fd)
    assert hot.stat() == during
