"""Consumers have no file access of their own, so they work on a database as on the disk."""

from storagev5 import open_store
from storagev5.consumers.doctor import examine
from storagev5.consumers.global_config import GlobalConfig
from storagev5.consumers.history import History
from storagev5.consumers.mailbox import Mailbox, new_message
from storagev5.consumers.sweep import Action, sweep
from storagev5.consumers.tasks import TaskList
from storagev5.consumers.transcript.compaction import compact_all
from storagev5.volumes.protocol import Attributes
from tests.consumers.transcripts import compactable, uuids
from tests.support.postgres import new_postgres_root


def test_each_works_on_a_database():
    with open_store(new_postgres_root()) as store:
        store.write("transcript/p/s.jsonl", compactable())
        compact_all(store, "transcript")
        assert uuids(store.read("transcript/p/s.jsonl").data) == ["first", "boundary", "summary"]

        store.write("mailbox/t/bob.json", "broken")
        Mailbox(store, "t", "bob").send(message := new_message("alice", "hello"))
        assert Mailbox(store, "t", "bob").read() == [message]

        assert [TaskList(store, "work").add(subject)["id"] for subject in "ab"] == ["1", "2"]

        History(store).add("typed", project="/p", session_id="s", pastes=["x" * 2000])
        assert next(History(store).entries())["pastedContents"]["1"]["content"] == "x" * 2000

        GlobalConfig(store).merge({"a": 1})
        assert GlobalConfig(store).merge({"b": 2}) == {"a": 1, "b": 2}

        store.write("pluginRegistry/installed.json", '{"plugins": {}}')
        store.write("pluginCache/m/p/1/a.md", "old")
        store.write("pluginCache/m/p/1/.orphaned_at", "1700000000000")
        assert [step.action for step in sweep(store)] == [Action.REMOVE]
        assert list(store.walk("pluginCache")) == []


def test_a_marker_that_may_be_another_hosts_is_judged_by_its_age():
    markers = ["pluginCache/m/p/1/.in_use/99999999", "state/daemon-lock"]
    with open_store(new_postgres_root()) as store:
        store.write("pluginRegistry/installed.json", '{"plugins": {}}')
        store.write("pluginCache/m/p/1/.orphaned_at", "1700000000000")
        for key in markers:
            store.write(key, '{"pid": 99999999}')
        assert (sweep(store), examine(store).findings) == ([], [])
        for key in markers:
            store.volume.set_attributes(store.layout.locate(key), Attributes(mtime_ns=1))
        assert {finding.check for finding in examine(store).findings} == {"stale-lock", "stale-lease"}
