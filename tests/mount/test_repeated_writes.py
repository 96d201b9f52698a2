"""A file that is rewritten again and again reuses its writers' inode, but only while nobody else has that."""

import os

import pytest
from inotify_simple import INotify, flags

from tests.support.mounts import eventually, sh


def rewrite(path, text):
    """Returns the number that the writer's descriptor showed."""
    with path.open("wb", buffering=0) as file:
        file.write(text)
        return os.fstat(file.fileno()).st_ino


@pytest.fixture
def hot(either):
    for text in (b"first", b"second", b"old value"):
        rewrite(either.value, text)
    return either.value


@pytest.mark.parametrize("reads", [False, True])
def test_writers_in_a_row_share_one_inode(hot, reads):
    numbers = set()
    for count in range(40):
        numbers.add(rewrite(hot, b"%d" % count))
        assert not reads or hot.read_bytes() == b"%d" % count
    # The event helper may cross a few of them.
    assert len(numbers) < 10
    assert hot.read_bytes() == b"39"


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
        rewrite(hot, b"new")
        assert os.fstat(fd).st_size == len("old value")
        assert how == os.O_PATH or os.read(fd, 100) == b"old value"
    finally:
        os.close(fd)


def test_a_watch_from_between_two_writes_hears_that_the_file_is_replaced(hot):
    with INotify() as watch:
        watch.add_watch(hot, flags.DELETE_SELF)
        rewrite(hot, b"new")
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
