import queue
import threading

import pytest

from storagev5 import Event, Scope, errors
from storagev5.volumes.protocol import Change, ChangeKind

KEY = "memory/p/deep/er/a.md"
WAIT = 10


class Interfering:
    """A watcher that can be made to fail, to lose events, or to be of no use."""

    def __init__(self, watcher, faults):
        self._watcher, self._faults = watcher, faults

    def __getattr__(self, name):
        return getattr(self._watcher, name)

    def add(self, directory):
        return "blind" not in self._faults and self._watcher.add(directory)

    def read(self):
        changes = self._watcher.read()
        if "down" in self._faults:
            raise errors.Unavailable("down")
        if "deaf" in self._faults:
            return []
        return [Change(ChangeKind.LOST, ())] if changes and "overflow" in self._faults else changes


@pytest.fixture
def faults(store, monkeypatch):
    present, watch = set(), store.volume.watch
    monkeypatch.setattr(store.volume, "watch", lambda: Interfering(watch(), present))
    return present


@pytest.mark.parametrize("target", [KEY, "memory", "memory/p/", Scope("memory/p/deep"), ""])
def test_each_change_is_heard_also_in_directories_made_later(store, other, target):
    with store.subscribe(target) as events:
        version = other.write(KEY, "1")
        assert events.get(WAIT) == Event("changed", KEY, version)
        version = other.write(KEY, "2")
        assert events.get(WAIT) == Event("changed", KEY, version)
        version = other.append(KEY, "3")
        assert events.get(WAIT) == Event("changed", KEY, version)
        other.delete_scope("memory/p")
        assert events.get(WAIT) == Event("deleted", KEY)
        version = other.write(KEY, "4")
        assert events.get(WAIT) == Event("changed", KEY, version)


def test_other_keys_locks_and_what_was_there_before_are_not_heard(store, other):
    other.write("transcript/p/old.jsonl", "{}\n")
    with store.subscribe("transcript/p") as events:
        for key in ("transcript/q/s.jsonl", "sidecar/p/s/a.txt", "memory/p/a.md", "transcript/p/s.jsonl"):
            other.update(key, lambda old: b"{}\n")
        assert events.get(WAIT).key == "transcript/p/s.jsonl"
        assert events.get(0.05) is None


def test_a_renamed_directory_moves_its_keys(store, other):
    other.write(KEY, "1")
    with store.subscribe("memory") as events:
        other.volume.rename(("projects", "p"), ("projects", "q"))
        moved = KEY.replace("/p/", "/q/")
        assert {events.get(WAIT)[:2], events.get(WAIT)[:2]} == {("deleted", KEY), ("changed", moved)}
        version = other.write(moved, "2")
        assert events.get(WAIT) == Event("changed", moved, version)


@pytest.mark.parametrize("key", [KEY, "globalConfig/config.json"])
def test_follow_atomic_tells_subscribers_before_it_returns(store, faults, key):
    faults.add("deaf")
    heard = []
    with store.subscribe(key, heard.append):
        first = store.write(key, "{}", publish="followAtomic")
        assert heard == [Event("changed", key, first)]
        second = store.update_text(key, lambda text: text + "\n", publish="followAtomic").version
        assert heard[1:] == [Event("changed", key, second)]


@pytest.mark.parametrize("fault", ["overflow", "down"])
def test_a_lost_subscription_says_so_and_resynchronises(store, other, faults, fault):
    for name in "abc":
        other.write(f"plan/{name}.md", "1")
    with store.subscribe("plan") as events:
        faults.add("deaf")
        other.delete("plan/a.md")
        faults.add(fault)
        faults.remove("deaf")
        version = other.write("plan/b.md", "2")
        heard = [events.get(WAIT)]
        faults.clear()
        assert heard == [Event("lost", "plan")]
        while {Event("deleted", "plan/a.md"), Event("changed", "plan/b.md", version)} - set(heard):
            heard.append(events.get(WAIT))
            assert heard[-1].key != "plan/c.md"


def test_without_a_working_watcher_changes_are_still_heard(store, other, faults):
    faults.add("blind")
    with store.subscribe("memory") as events:
        version = other.write(KEY, "1")
        assert events.get(WAIT) == Event("changed", KEY, version)


def test_a_callback_may_fail_write_and_close(store, other, caplog):
    heard = queue.SimpleQueue()

    def callback(event):
        store.write("globalConfig/config.json", "{}")
        if event.key == "plan/b.md":
            subscription.close()
        heard.put(event.key)
        raise RuntimeError("the subscriber's own fault")

    with store.subscribe("plan", callback) as subscription:
        for key in ("plan/a.md", "plan/b.md"):
            other.write(key, "1")
            assert heard.get(timeout=WAIT) == key
    assert "a subscriber failed" in caplog.text


def test_closing_the_store_ends_its_subscriptions(store):
    events = store.subscribe("plan")
    reader = threading.Thread(target=lambda: list(events))
    reader.start()
    store.close()
    reader.join(WAIT)
    assert not reader.is_alive()
