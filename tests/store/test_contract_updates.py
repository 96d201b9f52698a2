import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from storagev5 import IfMatch, Scope, errors
from storagev5.publish.client_locks import client_lock
from storagev5.volumes.protocol import Attributes
from tests.support.counters import count_together

KEY = "plan/count.md"
PATH, LOCK = ("plans", "count.md"), ("plans", "count.md.lock")


def add_one(text):
    return str(int(text or 0) + 1)


def age_lock(store, directory, seconds):
    moment = time.time_ns() - int(seconds * 1e9)
    store.volume.set_attributes(directory, Attributes(None, moment, moment))


def test_update_makes_changes_and_leaves(store):
    assert store.update(KEY, lambda old: None) is None
    assert store.volume.names(()) == []
    assert store.update(KEY, lambda old: b"" if old is None else None).data == b""
    value = store.update(KEY, lambda old: old + b"1")
    assert store.update(KEY, lambda old: old).version == value.version
    assert store.update(KEY, lambda old: None).version == value.version
    assert store.read(KEY).data == b"1"


def test_a_callback_that_raises_changes_nothing(store):
    version = store.write(KEY, "1")
    for key in (KEY, "memory/p/new.md"):
        with pytest.raises(ZeroDivisionError):
            store.update(key, lambda old: 1 / 0)
    assert store.stat(KEY).version == version
    assert (store.volume.names(()), store.volume.names(("plans",))) == (["plans"], ["count.md"])


def test_update_starts_again_when_a_writer_without_the_lock_comes_between(store, other):
    store.write(KEY, "1")

    def change(text):
        if text == "1":
            other.write(KEY, "10")
        return add_one(text)

    assert store.update_text(KEY, change).text == "11"


@pytest.mark.parametrize("key", [KEY, "task/list/.highwatermark"])
def test_threads_lose_no_update(store, key):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: store.update_text(key, add_one), range(60)))
    assert store.read(key).text == "60"


def test_processes_lose_no_update(store, root_location):
    store.write(KEY, "0")
    count_together([(way, root_location) for way in ("update", "ifMatch") * 2], KEY, 25)
    assert store.read(KEY).text == "100"


@pytest.mark.parametrize("way", ["update", "ifMatch", "inPlace", "delete"])
def test_a_client_that_holds_the_lock_is_waited_for(store, way):
    version = store.write(KEY, "1")
    change = {
        "update": lambda: store.update_text(KEY, add_one),
        "ifMatch": lambda: store.write(KEY, "2", precondition=IfMatch(version)),
        "inPlace": lambda: store.write(KEY, "2", precondition=IfMatch(version), publish="inPlace"),
        "delete": lambda: store.delete(KEY, precondition=IfMatch(version)),
    }[way]
    store.volume.mkdir(LOCK)
    with ThreadPoolExecutor(1) as pool:
        changed = pool.submit(change)
        time.sleep(0.1)
        assert store.stat(KEY).version == version
        store.volume.rmdir(LOCK)
        assert changed.result()


@pytest.mark.parametrize(
    ("key", "age", "taken"),
    [(KEY, 6, False), (KEY, 11, True), (KEY, -1, False), (KEY, -3600, True), ("jobsRoot/pins.json", 6, True)],
)
def test_only_a_stale_lock_is_taken_over(store, key, age, taken):
    store.write(key, "1")
    *directory, name = store.stat(key).path
    store.volume.mkdir(lock := (*directory, name + ".lock"))
    age_lock(store, lock, age)
    with contextlib.nullcontext() if taken else pytest.raises(errors.LockTimeout), store.lock(key, retries=1):
        pass
    assert (store.volume.stat(lock) is None) == taken


def test_of_many_who_find_a_stale_lock_one_holds_it_at_a_time(store):
    store.write(KEY, "1")
    inside = threading.Lock()

    def hold(_):
        with store.lock(KEY):
            assert inside.acquire(blocking=False)
            time.sleep(0.005)
            inside.release()

    with ThreadPoolExecutor(6) as pool:
        for _ in range(3):
            store.volume.mkdir(LOCK)
            age_lock(store, LOCK, 60)
            list(pool.map(hold, range(6)))


def test_a_held_lock_is_kept_fresh(store):
    store.write(KEY, "1")
    with client_lock(store.volume, PATH, stale=0.2):
        first, deadline = store.volume.stat(LOCK).mtime_ns, time.monotonic() + 10
        while store.volume.stat(LOCK).mtime_ns == first:
            assert time.monotonic() < deadline
            time.sleep(0.02)
    assert store.volume.stat(LOCK) is None


def test_a_lock_that_was_taken_over_is_left_to_its_new_holder(store):
    with store.lock(KEY):
        store.volume.rmdir(LOCK)
        store.volume.mkdir(LOCK)
        age_lock(store, LOCK, -1)
    assert store.volume.stat(LOCK) is not None


def test_the_lock_is_reentrant_and_a_task_list_has_one(store):
    with store.lock(KEY), store.lock(Scope("task/list")):
        assert store.update_text(KEY, add_one).text == "1"
        assert store.volume.stat(LOCK).is_directory
        assert store.volume.names(("tasks", "list")) == [".lock.lock"]


@pytest.mark.parametrize("name", ["yarn", "n" * 255])
def test_a_value_whose_lock_name_cannot_be_used_is_still_updated(store, name):
    store.write("memory/p/yarn.lock", "mine")
    assert store.update_text(f"memory/p/{name}", add_one).text == "1"
    assert sorted(store.volume.names(("projects", "p", "memory"))) == [name, "yarn.lock"]
    assert store.read("memory/p/yarn.lock").text == "mine"
