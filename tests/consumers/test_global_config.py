import json
import queue
from concurrent.futures import ThreadPoolExecutor

import pytest

from storagev5.consumers.global_config import GlobalConfig
from storagev5.errors import Malformed


@pytest.fixture
def config(store):
    return GlobalConfig(store)


def copies(root, kind):
    return [path.read_bytes() for path in sorted(root.glob(f"backups/.claude.json.{kind}.*"))]


def test_the_snapshot_follows_outside_changes(config, put, root):
    assert config.snapshot() == {}
    heard = queue.Queue()
    with config.subscribe(heard.put):
        put("new", {"a": 1}).replace(root / ".claude.json")
        assert heard.get(timeout=10) == {"a": 1}
    config.snapshot()["a"] = "only the caller's"
    assert config.snapshot() == {"a": 1}
    put(".claude.json", {"a": 2})
    assert config.snapshot() == {"a": 2}


def test_an_update_merges_into_what_is_stored_now(config, put):
    config.merge({"projects": {"/a": {"trusted": True}}})
    put(
        ".claude.json",
        b'\xef\xbb\xbf{"projects":{"/b":{}},"big":123456789012345678901234567890,"s":"\\ud83d"}',
    )
    merged = config.merge({"projects": {"/c": {}}})
    assert merged == {"projects": {"/b": {}, "/c": {}}, "big": 123456789012345678901234567890, "s": "\ud83d"}


def test_no_update_is_lost_and_five_backups_stay(config, root):
    def count(_):
        config.update(lambda stored: stored.update(count=stored.get("count", 0) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(20)))
    config.update(lambda stored: None)
    assert config.snapshot() == {"count": 20}
    assert [json.loads(text)["count"] for text in copies(root, "backup")] == [15, 16, 17, 18, 19]
    assert {path.stat().st_mode & 0o777 for path in root.glob("backups/.c*")} == {0o600}


@pytest.mark.parametrize("broken", [b'{"login":', b"", b"[]"])
def test_a_broken_file_is_set_aside_and_the_newest_good_backup_served(store, put, root, broken):
    put("backups/.claude.json.backup.9", {"login": "old"})
    put("backups/.claude.json.backup.10", {"login": "me"})
    put("backups/.claude.json.backup.11", b"{")
    path = put(".claude.json", broken)
    assert GlobalConfig(store).snapshot() == GlobalConfig(store).snapshot() == {"login": "me"}
    GlobalConfig(store).merge({"theme": "dark"})
    assert json.loads(path.read_bytes()) == {"login": "me", "theme": "dark"}
    assert copies(root, "corrupted") == [broken]


def test_without_a_backup_a_broken_file_is_not_written_over(config, put):
    path = put(".claude.json", b'{"login":')
    with pytest.raises(Malformed, match="no good backup"):
        config.merge({"theme": "dark"})
    assert path.read_bytes() == b'{"login":'
