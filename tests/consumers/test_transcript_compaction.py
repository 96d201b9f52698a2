import errno
import json
import os

import pytest

from storagev5.consumers.transcript.compaction import Outcome, compact, compact_all
from storagev5.errors import InvalidKey, NotFound, PublishFailed
from storagev5.publish.streams import NotAtomic
from storagev5.publish.witness import BadToken
from tests.consumers.transcripts import (
    MIB,
    ballast,
    boundary,
    compactable,
    line,
    lines,
    message,
    title,
    uuids,
)

KEY, FILE = "transcript/p/s.jsonl", "projects/p/s.jsonl"


def once(action):
    """A progress callback that acts when the reading has begun."""
    pending = [action]
    return lambda done, total: pending and pending.pop()()


def test_it_keeps_the_conversation_the_mtime_and_the_original(store, put, earlier_versions):
    path = put(FILE, compactable())
    os.utime(path, (1e9, 1e9))
    result = compact(store, KEY)
    assert uuids(path.read_bytes()) == ["first", "boundary", "summary"]
    assert result[1:] == (Outcome.COMPACTED, len(compactable()), path.stat().st_size, 81, None)
    assert (path.stat().st_mtime, path.stat().st_mode & 0o777) == (1e9, 0o600)
    assert earlier_versions() == [compactable()]


@pytest.mark.parametrize(("short", "outcome"), [(1, Outcome.BELOW_THRESHOLD), (0, Outcome.COMPACTED)])
def test_the_threshold_is_5_mib(store, put, short, outcome):
    head = lines([title("old"), title("new")])
    put(FILE, head + b"x" * (5 * MIB - len(head) - 1 - short) + b"\n")
    assert compact(store, KEY).outcome is outcome


def test_nothing_is_rewritten_for_no_gain(store, put):
    before = put(FILE, lines([title("only"), *ballast(None)])).stat()
    assert compact(store, KEY).outcome is Outcome.NOTHING_TO_DROP
    assert store.stat(KEY).stat.ctime_ns == before.st_ctime_ns


def test_a_file_as_people_save_it_compacts_like_a_clean_one(store, put):
    saved = b"\xef\xbb\xbf" + (compactable() + line(title("t"))).replace(b"\n", b"\r\n\r\n")
    path = put(FILE, saved + line(message("last", "summary")).rstrip())
    assert compact(store, KEY).dropped_records == 81
    kept = [json.loads(raw).get("uuid") for raw in path.read_bytes().splitlines() if raw]
    assert kept == ["first", "boundary", "summary", "last", None]
    assert path.read_bytes().startswith(saved.partition(b"\n")[0])


def test_a_title_given_meanwhile_wins(store, put):
    path = put(FILE, line(title("old")) + compactable())
    compact(store, KEY, progress=once(lambda: store.append(KEY, title("new"))))
    assert path.read_bytes().endswith(lines([title("old"), title("new")]))


def test_it_gives_up_at_half_a_record(store, put):
    path = put(FILE, compactable() + b'{"type":"us')
    assert compact(store, KEY).outcome is Outcome.SNAPSHOT_MID_LINE
    assert path.read_bytes() == compactable() + b'{"type":"us'


@pytest.mark.parametrize("change", ["replace", "shorten", "overwrite"])
def test_it_gives_up_when_the_source_changes(store, put, change):
    path = put(FILE, compactable())
    changed = (
        compactable()[: 3 * MIB] if change == "shorten" else compactable().replace(b"text of", b"TEXT OF")
    )
    act = (lambda: put("other", changed).replace(path)) if change == "replace" else lambda: put(FILE, changed)
    assert compact(store, KEY, progress=once(act)).outcome is Outcome.SOURCE_CHANGED
    assert path.read_bytes() == changed
    assert os.listdir(path.parent) == ["s.jsonl"]


def test_it_gives_up_at_a_second_hard_link(store, put, root):
    os.link(put(FILE, compactable()), root / "link")
    assert compact(store, KEY).outcome is Outcome.SHARED_INODE


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (BadToken("why"), Outcome.BAD_TOKEN),
        (NotAtomic("why"), Outcome.RENAME_NOT_ATOMIC),
        (PublishFailed("why", errno.ENOSPC), Outcome.IO_ERROR),
    ],
)
def test_the_stores_refusals_are_told_apart(store, put, monkeypatch, error, outcome):
    def refuse(*args, **options):
        raise error

    put(FILE, compactable())
    monkeypatch.setattr(store, "replace_records", refuse)
    result = compact(store, KEY)
    assert (result.outcome, result.problem) == (outcome, "why")


def test_only_transcripts_that_exist_are_compacted(store):
    with pytest.raises(InvalidKey, match="no transcript"):
        compact(store, "history/history.jsonl")
    for missing in (KEY, "transcript/p"):
        with pytest.raises(NotFound):
            compact_all(store, missing)


def test_the_command_goes_on_past_a_refusal_and_has_a_dry_run(put, command):
    put("projects/p/a.jsonl", compactable() + b"{")
    put("projects/p/small.jsonl", lines([title("a"), title("b"), boundary()]))
    path = put(FILE, compactable())
    torn, planned = command("compact", "transcript/p", "--dry-run", "--json", status=1)
    assert (torn["outcome"], planned["outcome"]) == ("snapshot_mid_line", "compacted")
    assert path.read_bytes() == compactable()
    done = command("compact", "transcript", status=1)
    assert path.stat().st_size == planned["sizeAfter"]
    assert "compacted" in done.stdout
    assert done.stderr.count("\n") == 1
    command("compact", "settings/user.json", status=2)
