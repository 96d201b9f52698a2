import os

from storagev5 import undo
from storagev5.consumers.doctor import examine, probe
from storagev5.store import open_store
from tests.support.publishing import at, kept, put


def test_undo_from_the_first_write_to_the_purge(store, other):
    key = "userConfigDir/skills/" + os.fsdecode(b"\xff" * 252) + ".md"
    for data in (b"1", b"2"):
        store.write(key, data, mode=0o755)
    store.delete(key)
    assert [earlier.version.reason for earlier in undo.list_versions(other.publisher, key)] == [
        "deleted",
        "replaced",
    ]
    undo.restore(other.publisher, "userConfigDir")
    assert (store.read(key).data, store.stat(key).stat.permissions) == (b"2", 0o755)
    store.publisher.rename(("skills",), ("old",))
    store.publisher.remove(("old", key.rpartition("/")[2]))
    assert len(undo.list_versions(other.publisher, key)) == 3
    assert len(other.publisher.versions.set_retention(undo.Retention(max_bytes=4096))) == 2
    undo.purge(other.publisher)
    assert store.volume.names(at(".statefs/versions")) == []


def test_the_doctor_mends_and_probes(store, root_location):
    put(store.publisher, "history.jsonl", b'{"a":1}{"b":2}\n{"c')
    assert [finding.fixed for finding in examine(store, fix=True).findings] == [True]
    assert store.read("history/history.jsonl").data == b'{"a":1}\n{"b":2}\n'
    assert kept(store.publisher) == [("history.jsonl", "repaired", b'{"a":1}{"b":2}\n{"c')]
    assert [step.passed for step in probe(lambda: open_store(root_location))] == [True] * 7
