import contextlib
import errno
import json
import os
import threading
import time

import pytest

from storagev5 import VersionChanged
from storagev5.publish.streams import NotAtomic, StreamBusy
from storagev5.volumes.disk import handover
from tests.support.volumes import running

APPENDER = """
    import select
    path, name, pause = args
    count = 0
    print(flush=True)
    while not select.select([0], [], [], float(pause))[0]:
        fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(fd, b'{"writer":"%s","n":%d}\\n' % (name.encode(), count))
        os.close(fd)
        count += 1
    print(count)
"""


@pytest.fixture(params=["transcript/p/s.jsonl", "history/history.jsonl"])
def key(request, disk_store):
    """One stream whose earlier version is kept, and one whose is not."""
    disk_store.append(request.param, ['"drop"', '"keep"'])
    return request.param


@pytest.fixture
def file(root, disk_store, key):
    path = root.joinpath(*disk_store.stat(key).path)
    yield path
    assert [name for name in os.listdir(path.parent) if name != ".statefs"] == [path.name]


@pytest.fixture
def at_the_last_moment(monkeypatch):
    """Runs an action after the last check, just before the rename."""
    actions, real = [], handover.renameat2

    def renameat2(*args):
        while actions:
            actions.pop()()
        real(*args)

    monkeypatch.setattr(handover, "renameat2", renameat2)
    monkeypatch.setattr("storagev5.volumes.waiting._WRITER_SECONDS", 0.3)
    return actions.append


def append(file, word):
    with open(file, "a") as stream:
        stream.write(f'"{word}"\n')


def words(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_a_stream_that_is_held_open_is_left_alone(disk_store, key, file, at_the_last_moment):
    with open(file, "a") as held:
        with pytest.raises(StreamBusy):
            disk_store.replace_records(key, ['"keep"'])
        with pytest.raises(StreamBusy):
            disk_store.update(key, lambda old: b'"keep"\n')
        held.write('"later"\n')
    assert words(file) == ["drop", "keep", "later"]


def test_a_reader_does_not_stop_a_rewrite(disk_store, key, file):
    with open(file):
        disk_store.replace_records(key, ['"keep"'])
    assert words(file) == ["keep"]


def test_a_writer_that_opens_at_the_last_moment_keeps_its_records_in_order(
    disk_store, key, file, at_the_last_moment
):
    def write_twice(stream, first_id):
        while os.stat(file).st_ino == first_id:
            time.sleep(0.001)
        with stream:
            stream.write('"to the old file"\n')
        append(file, "to the new file")

    writers = []

    def start():
        writers.append(threading.Thread(target=write_twice, args=(file.open("a"), os.stat(file).st_ino)))
        writers[0].start()

    at_the_last_moment(start)
    disk_store.replace_records(key, ['"keep"'])
    writers[0].join()
    assert words(file) == ["keep", "to the old file", "to the new file"]


def test_a_writer_that_is_slow_to_open_an_idle_stream_keeps_its_record(
    disk_store, key, file, at_the_last_moment, monkeypatch
):
    # Like a process inside `open`, this descriptor has found the file, and no lease shows it.
    found = os.open(file, os.O_PATH)
    slow = threading.Timer(0.05, append, (f"/proc/self/fd/{found}", "slow"))
    at_the_last_moment(slow.start)
    an_hour_on = time.time_ns() + 3600 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: an_hour_on)
    monkeypatch.setattr(handover, "_STRAGGLER_SECONDS", 0.5)
    disk_store.replace_records(key, ['"keep"'])
    slow.join()
    os.close(found)
    assert words(file) == ["keep", "slow"]


def test_a_writer_that_opens_at_the_last_moment_and_stays_gets_its_file_back(
    disk_store, key, file, at_the_last_moment
):
    second = threading.Timer(0.1, append, (file, "waited"))
    with contextlib.ExitStack() as stack:
        held = []
        at_the_last_moment(lambda: (held.append(stack.enter_context(file.open("a"))), second.start()))
        with pytest.raises(StreamBusy):
            disk_store.replace_records(key, ['"keep"'])
        second.join()
        held[0].write('"later"\n')
    assert words(file) == ["drop", "keep", "waited", "later"]
    assert disk_store.publisher.versions.all() == []


@pytest.mark.parametrize("how", ["rename", "truncate"])
def test_a_rewrite_at_the_last_moment_wins(disk_store, key, file, at_the_last_moment, how):
    def rewrite():
        written = file.with_name("new") if how == "rename" else file
        written.write_text('"theirs"\n')
        written.rename(file)

    at_the_last_moment(rewrite)
    with pytest.raises(VersionChanged):
        disk_store.replace_records(key, ['"keep"'])
    assert words(file) == ["theirs"]


def test_a_filesystem_that_cannot_exchange_is_told_apart(disk_store, key, file, at_the_last_moment):
    def refuse():
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    at_the_last_moment(refuse)
    with pytest.raises(NotAtomic):
        disk_store.replace_records(key, ['"keep"'])
    assert words(file) == ["drop", "keep"]


def test_busy_appenders_and_a_reader_lose_nothing_to_rewrites(disk_store, key, file):
    file.write_text("")
    rounds, done, pages = int(os.environ.get("STATEFS_REWRITE_ROUNDS", "6")), threading.Event(), []

    def read():
        while not done.wait(0.005):
            pages.append(disk_store.read_page(key, backward=True, limit=1))

    reader = threading.Thread(target=read)
    with running(APPENDER, file, "fast", 0) as fast, running(APPENDER, file, "slow", 0.001) as slow:
        fast.stdout.readline(), slow.stdout.readline()
        reader.start()
        try:
            while rounds:
                with contextlib.suppress(StreamBusy):
                    disk_store.replace_records(key, [], 0)
                    rounds -= 1
        finally:
            done.set()
            reader.join()
        counts = {"fast": int(fast.communicate("")[0]), "slow": int(slow.communicate("")[0])}
    written = words(file)
    for name, count in counts.items():
        assert [record["n"] for record in written if record["writer"] == name] == list(range(count))
    assert pages
