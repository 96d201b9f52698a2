import time

import pytest

from storagev5.errors import Malformed
from storagev5.publish.versions import Versions
from storagev5.undo import Retention
from tests.support.publishing import at, kept, plant, put

KIB = 1024


def delete(publisher, root, path, size):
    plant(root, path, b"x" * size)
    publisher.remove(at(path))


def paths(publisher):
    return [path for path, _, _ in kept(publisher)]


def days_later(monkeypatch, days):
    real = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real() + days * 86_400 * 10**9)


def test_a_busy_key_pushes_out_only_its_own_history(publisher, root):
    publisher.versions.set_retention(Retention(max_bytes=400 * KIB))
    delete(publisher, root, "projects/p/s.jsonl", 200 * KIB)
    for data in (b"hooks", b"stripped", b"again"):
        put(publisher, "settings.json", data)
    for n in range(60):
        put(publisher, "CLAUDE.md", b"%08d" % n * KIB)
        delete(publisher, root, "projects/p/busy.jsonl", 8 * KIB)
        delete(publisher, root, f"plans/{n % 3}.md", 8 * KIB)
        assert publisher.versions.summary().used_bytes <= 408 * KIB
    assert paths(publisher)[:3] == ["projects/p/s.jsonl", "settings.json", "settings.json"]
    assert [data for path, _, data in kept(publisher) if path == "CLAUDE.md"][-1] == b"00000058" * KIB


def test_deleted_transcripts_give_way_only_to_newer_ones(publisher, root):
    publisher.versions.set_retention(Retention(max_bytes=100 * KIB))
    for n in range(8):
        delete(publisher, root, f"projects/p/{n}.jsonl", 20 * KIB)
    before = paths(publisher)
    assert before[-1] == "projects/p/7.jsonl"
    assert "projects/p/0.jsonl" not in before
    delete(publisher, root, "skills/big", 90 * KIB)
    delete(publisher, root, "projects/p/larger-than-the-bound.jsonl", 200 * KIB)
    assert paths(publisher) == before


def test_short_lived_processes_keep_the_size_bound(open_publisher):
    open_publisher().versions.set_retention(Retention(max_bytes=64 * KIB))
    for n in range(50):
        publisher = open_publisher()
        put(publisher, "CLAUDE.md", b"%d" % n)
        assert publisher.versions.summary().used_bytes <= 64 * KIB
    assert publisher.versions.summary().versions > 10


@pytest.mark.parametrize("idle", [True, False])
def test_old_versions_expire(publisher, root, monkeypatch, idle):
    delete(publisher, root, "plans/old.md", 1)
    days_later(monkeypatch, 29)
    delete(publisher, root, "plans/young.md", 1)
    publisher.versions.prune_if_due()
    assert paths(publisher) == ["plans/old.md", "plans/young.md"]
    days_later(monkeypatch, 2)
    if idle:
        publisher.versions.prune_if_due()
    else:
        delete(publisher, root, "plans/young.md", 1)
    assert set(paths(publisher)) == {"plans/young.md"}


def test_removing_many_files_lists_them_rarely(publisher, root, monkeypatch):
    publisher.versions.set_retention(Retention(max_bytes=4096 * KIB))
    prunes, prune = [], Versions.prune
    monkeypatch.setattr(Versions, "prune", lambda self: prunes.append(prune(self)))
    for n in range(2000):
        delete(publisher, root, f"skills/a/{n}.md", 1)
    assert 1 <= len(prunes) <= 20
    assert 900 <= publisher.versions.summary().versions <= 1040


def test_a_damaged_tally_heals(publisher, root, open_publisher):
    delete(publisher, root, "plans/a.md", 1)
    (root / ".statefs/tally").write_bytes(b"\0" * 30)
    delete(open_publisher(), root, "plans/b.md", 1)
    assert (root / ".statefs/tally").read_bytes().startswith(b"8192 ")


def test_unreadable_bounds_keep_everything(publisher, root, monkeypatch):
    plant(root, ".statefs/retention.json", b'{"maxDays": "ninety"}')
    delete(publisher, root, "plans/a.md", 1)
    days_later(monkeypatch, 40)
    delete(publisher, root, "plans/b.md", 1)
    with pytest.raises(Malformed, match="--reset"):
        publisher.versions.prune()
    assert len(kept(publisher)) == 2


@pytest.mark.parametrize("flood", ["projects/p/{}.jsonl", "projects/p/memory/{}.md"])
def test_a_flood_of_deletions_in_one_project_spares_the_last_copies_of_others(publisher, root, flood):
    publisher.versions.set_retention(Retention(max_bytes=400 * KIB))
    delete(publisher, root, "projects/q/s.jsonl", 40 * KIB)
    delete(publisher, root, "plans/a.md", KIB)
    for data in (b"hooks", b"stripped"):
        put(publisher, "settings.json", data)
    for n in range(150):
        delete(publisher, root, flood.format(n), 4 * KIB)
    assert paths(publisher)[:3] == ["projects/q/s.jsonl", "plans/a.md", "settings.json"]
    assert paths(publisher)[-1] == flood.format(149)
    assert publisher.versions.summary().used_bytes <= 408 * KIB
