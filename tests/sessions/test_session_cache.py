"""The cache costs time at worst. Each edit here is far from both ends, where no digest sees it."""

import errno
import json
import os
import random
import re
import shutil

import pytest

from storagev5 import Discipline, open_store
from storagev5.consumers.transcript.compaction import compact
from storagev5.consumers.transcript.tombstones import remove_record
from storagev5.domains.sessions import Catalog, list_sessions
from storagev5.domains.sessions.transcripts import transcripts_of
from storagev5.errors import IoFailure, LockTimeout
from tests.domains.samples import snapshot
from tests.sessions.logs import (
    OTHER,
    SESSION,
    START,
    append_log,
    custom_title,
    lines,
    listed,
    padding,
    prompt,
    reply,
    write_log,
)
from tests.support.postgres import new_postgres_root
from tests.support.publishing import run_statefs

KEY = f"transcript/-work/{SESSION}.jsonl"
PATH = ("projects", "-work", f"{SESSION}.jsonl")
RECORD = f".statefs/domains/session_projcache/sessions/{SESSION}.json"


def titled(title):
    return [prompt("first"), padding(), custom_title(title), padding()]


def title(store, **options):
    return listed(store, **options)[0].summary.title


def test_an_unchanged_log_is_not_read_and_an_append_costs_its_tail(disk, log, reads):
    write_log(log, [prompt("first"), reply("a", tokens=5), padding(2_000_000)])
    listed(disk)
    reads.clear()
    assert title(disk) == "first" and not reads
    append_log(log, [reply("b", tokens=9), custom_title("renamed")])
    summary = listed(disk)[0].summary
    assert (summary.title, summary.tokens[1]) == ("renamed", 9)
    assert sum(reads) < 40_000


def test_a_rewrite_at_the_same_size_and_mtime(disk, log):
    before = write_log(log, titled("t000")).stat()
    for turn in range(1, 20):
        write_log(log, titled(f"t{turn:03}"))
        os.utime(log, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert title(disk) == f"t{turn:03}"


def test_a_log_cut_and_regrown(disk, log):
    write_log(log, [prompt("first"), padding(), custom_title("old")])
    assert title(disk) == "old"
    os.truncate(log, len(lines([prompt("first"), padding()])))
    append_log(log, [custom_title("new"), padding()])
    assert title(disk) == "new"


def test_a_replacement_that_gets_the_same_inode_number_and_then_grows(disk, log):
    write_log(log, titled("old"))
    assert title(disk) == "old"
    log.unlink()
    write_log(log, [*titled("new"), padding()])
    assert title(disk) == "new"


@pytest.mark.parametrize("volume", ["disk", "postgres"])
def test_an_edit_in_place_by_statefs_followed_by_an_append(root, volume):
    with open_store(root if volume == "disk" else new_postgres_root()) as store:
        store.write(KEY, lines(titled("one")))
        assert title(store) == "one"
        store.write(KEY, lines(titled("two")), publish=Discipline.IN_PLACE)
        store.append(KEY, padding(10))
        assert title(store) == "two"
        with store.publisher.open_in_place(PATH) as held:
            for new in ("six", "ten"):
                held.write(lines(titled("two")).index(b"two"), new.encode())
                store.append(KEY, padding(10))
                assert title(store) == new


def test_a_tombstone_and_a_compaction(disk, log):
    idle = padding(6 << 20) | {"uuid": "p", "parentUuid": "b", "gitBranch": "dropped"}
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "c", "parentUuid": None}
    write_log(log, [prompt("one", uuid="a"), prompt("two", uuid="b", gitBranch="kept"), idle, boundary])
    assert title(disk) == "one"
    assert remove_record(disk, KEY, "a")
    assert (title(disk), listed(disk)[0].summary.branch) == ("two", "dropped")
    compact(disk, KEY)
    assert listed(disk)[0].summary.branch == "kept"


def test_a_read_only_catalog_writes_nothing_and_still_reads_only_tails(disk, root, log, reads):
    write_log(log, [prompt("first"), padding(1_000_000)])
    catalog, before = Catalog(disk.publisher, read_only=True), snapshot(root)
    assert list_sessions(catalog)[0].summary.title == "first" and snapshot(root) == before
    append_log(log, [custom_title("new")])
    reads.clear()
    assert list_sessions(catalog)[0].summary.title == "new" and sum(reads) < 40_000


def test_a_stale_cache_on_a_read_only_filesystem(disk, root, log, monkeypatch):
    def refuse(*args, **options):
        raise IoFailure("Read-only file system", errno.EROFS)

    write_log(log, titled("old"))
    listed(disk)
    for method in ("stage", "mkdir", "rename", "remove"):
        monkeypatch.setattr(disk.volume, method, refuse)
    write_log(log, titled("new"))
    assert title(disk) == "new"
    (root / RECORD).write_text("{")
    assert title(disk) == "new"


@pytest.mark.parametrize(
    "name",
    [
        ".statefs",
        ".statefs/domains",
        ".statefs/sessions",
        RECORD,
        ".statefs/domains/session_projcache/journal",
    ],
)
@pytest.mark.parametrize(
    "make", [lambda path: path.write_text("x"), os.mkfifo, lambda path: path.symlink_to("no")]
)
def test_anything_in_the_cache_s_place(disk, root, log, name, make):
    write_log(log, titled("right"))
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    make(root / name)
    assert title(disk) == title(disk) == "right"


def test_a_stuck_lock_holder_is_waited_for_once(disk, log, monkeypatch):
    def time_out(*paths):
        waits.append(paths)
        raise LockTimeout("held")

    waits = []
    listed(disk, project=write_log(log, titled("old")).parent.name)
    for number in range(3):
        write_log(log.with_name(f"session-{number}.jsonl"), titled("new"))
    monkeypatch.setattr(disk.volume, "lock", time_out)
    assert (len(listed(disk)), len(waits)) == (4, 1)


def test_nothing_is_kept_of_a_deleted_session(disk, log, kept):
    write_log(log, [prompt("private one")])
    write_log(log.with_name(f"{OTHER}.jsonl"), [prompt("private two")])
    listed(disk)
    log.unlink()
    listed(disk, project="-work")
    assert b"private one" not in kept() and b"private two" in kept()
    shutil.rmtree(log.parent)
    assert listed(disk) == [] and b"private" not in kept()


@pytest.mark.parametrize("target", [["--yes"], ["transcript/-work"]])
@pytest.mark.parametrize("deletion", ["rm", "rewrite", "the whole project, directly"])
def test_a_purge_leaves_no_title_or_prompt(disk, root, log, kept, deletion, target):
    write_log(log, [prompt("private prompt"), custom_title("private title")])
    listed(disk)
    (record,) = root.glob(".statefs/domains/*/sessions/*.json")
    shutil.copy(record, f"{record}.bak.202601011200")
    if deletion == "rm":
        run_statefs(root, "rm", f"transcript/-work/{log.name}")
    elif deletion == "rewrite":
        write_log(log, [prompt("harmless")])
    else:
        shutil.rmtree(log.parent)
    run_statefs(root, "purge", *target, "--dry-run")
    assert record.exists()
    assert run_statefs(root, "purge", *target).returncode == 0 and b"private" not in kept()


def summary_by(catalog):
    """Of the only transcript, even if that has too little in it to be listed."""
    (summary,) = catalog.summaries({"-work": transcripts_of(catalog.volume, "-work")}).values()
    return summary


def random_events(rng):
    at, word = START + rng.randrange(10**6), f"w{rng.randrange(1000):03}"
    choices = [
        prompt(word, at, gitBranch=word),
        prompt(word, at, forkedFrom={"sessionId": word}),
        reply(word, f"m{rng.randrange(4)}", rng.randrange(100), at, model=word),
        custom_title(word),
        {"type": "ai-title", "aiTitle": word},
        padding(9000),
        b"\n",
        b"not json\n",
    ]
    return rng.choices(choices, k=rng.randrange(1, 5))


def change_log(rng, store, log):
    old, new = log.read_bytes(), lines(random_events(rng))
    same_size = re.sub(rb"w\d{3}", lambda found: rng.choice([found[0], b"w777"]), old)
    kind = rng.randrange(9)
    if kind < 3:
        append_log(log, [new])
    elif kind == 3:
        append_log(log, [new[: rng.choice([-1, rng.randrange(len(new))])]])
    elif kind == 4:
        log.write_bytes(same_size)
    elif kind == 5:
        os.truncate(log, rng.randrange(len(old) + 1))
        append_log(log, [lines([prompt(str(rng.random()))]) + new] * rng.randrange(4))
    elif kind == 6:
        for _ in range(2):
            os.replace(write_log(log.with_suffix(".tmp"), [same_size, new]), log)
    else:
        store.write(KEY, same_size, publish=Discipline.IN_PLACE if kind == 7 else Discipline.ATOMIC)
        append_log(log, [new])


def damage_cache(rng, root, earlier):
    for path in sorted(root.glob(".statefs/[ds]*/**/*.json")):
        text = path.read_bytes()
        earlier.setdefault(path, []).append(text)
        digits = [found.start() for found in re.finditer(rb"\d", text)] or [0]
        at = rng.choice(digits)
        outcomes = [
            text[:at],
            text[:at] + b"%d" % rng.randrange(10) + text[at + 1 :],
            re.sub(rb"w\d{3}", b"w999", text),
            text.replace(b'"version": 6', b'"version": %d' % rng.randrange(2, 6)),
            text.replace(b'"val": {', b'"val": null, "was": {', 1),
            rng.choice(earlier[path]),
            json.dumps([]).encode(),
        ]
        if rng.random() < 0.5:
            path.write_bytes(rng.choice(outcomes))


@pytest.mark.parametrize("seed", range(6))
def test_cached_always_equals_recomputed(disk, root, log, tmp_path, seed):
    rng, earlier = random.Random(seed), {}
    write_log(log, [prompt("start"), padding()])
    clean = write_log(tmp_path / "clean" / log.relative_to(root), [])
    long_lived = Catalog(disk.publisher, read_only=seed % 2 == 1)
    with open_store(tmp_path / "clean") as cacheless:
        for step in range(60):
            if rng.random() < 0.85:
                change_log(rng, disk, log)
            if rng.random() < 0.4:
                damage_cache(rng, root, earlier)
            clean.write_bytes(log.read_bytes())
            expected = summary_by(Catalog(cacheless.publisher, read_only=True))
            assert summary_by(Catalog(disk.publisher)) == summary_by(long_lived) == expected, step
