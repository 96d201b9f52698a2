import pytest

from storagev5 import Scope, errors

SESSION = [
    "memory/p/MEMORY.md",
    "recording/p/s/1.cast",
    "sidecar/p/s/subagents/agent-1.meta.json",
    "transcript/p/s.jsonl",
    "transcript/p/s/agent-1.jsonl",
    "transcript/q/t.jsonl",
]


def keys(entries):
    return [entry.key for entry in entries]


@pytest.fixture
def filled(store):
    for key in SESSION:
        store.write(key, "{}\n")
    return store


def test_listing(filled):
    assert sorted(keys(filled.walk())) == SESSION
    assert keys(filled.list("transcript/q/").entries) == ["transcript/q/t.jsonl"]
    scope, entry = filled.list_subkeys("transcript/p")
    assert (scope, entry.key, entry.size) == (Scope("transcript/p/s"), "transcript/p/s.jsonl", 3)
    assert entry.version == filled.stat(entry.key).version
    assert filled.list("transcript/none") == ([], None)
    assert filled.exists(Scope("transcript/p")) and not filled.exists(Scope("transcript/none"))


def test_pages_are_stable_under_change(store):
    for name in "bdfhj":
        store.write(f"plan/{name}.md", name)
    first = store.list("plan", limit=2)
    store.delete("plan/b.md")
    store.delete("plan/d.md")
    store.write("plan/a.md", "a")
    second = store.list("plan", first.after, limit=3)
    assert keys(first.entries + second.entries) == [f"plan/{name}.md" for name in "bdfhj"]
    assert second.after is None


def test_deleting_a_scope_spares_other_namespaces_in_its_directory(filled):
    assert filled.delete_scope("transcript/p") == 2
    assert sorted(keys(filled.walk())) == [key for key in SESSION if not key.startswith("transcript/p")]
    assert len(filled.publisher.versions.all()) == 2


def test_deleting_a_scope_takes_its_empty_directories_but_no_lock(store):
    for key in ("pluginCache/m/p/1/a/b/c.md", "pluginCache/m/p/2/c.md"):
        store.write(key, "x")
    assert store.delete_scope("pluginCache/m/p/1") == 1
    assert store.list_subkeys("pluginCache/m/p") == [Scope("pluginCache/m/p/2")]
    with store.lock("pluginCache/m/p/2/c.md"):
        store.delete_scope("pluginCache/m/p/2")
        assert store.volume.names(("plugins", "cache", "m", "p", "2")) == ["c.md.lock"]


@pytest.mark.parametrize("scope", ["", "cache", "task/list/1.json", "transcript/.."])
def test_what_is_no_scope_is_not_deleted(filled, scope):
    with pytest.raises((errors.InvalidKey, errors.InvalidArgument)):
        filled.delete_scope(scope)
    assert len(filled.list().entries) == len(SESSION)
