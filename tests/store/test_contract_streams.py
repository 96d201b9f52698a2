import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from storagev5 import AlreadyExists, IfAbsent, IfMatch, IfUnchangedThrough, NotFound, VersionChanged, errors
from storagev5.publish.witness import BadToken

KEY = "transcript/p/s.jsonl"


def numbered(*numbers):
    return [{"n": number} for number in numbers]


def numbers(records):
    return [record.json()["n"] for record in records]


def pages(store, **options):
    page = store.read_page(KEY, **options)
    yield numbers(page.records)
    while page.more:
        page = store.read_page(KEY, page.cursor, **options)
        yield numbers(page.records)


def test_records_are_given_as_objects_text_or_bytes(store):
    store.append(KEY, {"n": 1})
    version = store.append(KEY, ['{"n":2}', b'{"n":3}\n'])
    assert store.read(KEY).data == b'{"n":1}\n{"n":2}\n{"n":3}\n'
    assert (store.stat(KEY).version, store.stat(KEY).stat.permissions) == (version, 0o600)


@pytest.mark.parametrize("bad", ['{"a":\n1}', "not json", "", 5])
def test_one_bad_record_appends_none(store, bad):
    with pytest.raises(errors.InvalidArgument):
        store.append(KEY, [{"n": 1}, bad])
    assert store.volume.names(()) == []


def test_a_json_document_takes_no_append(store):
    with pytest.raises(errors.InvalidArgument):
        store.append("settings/user.json", {"a": 1})


def test_a_record_past_the_limit_is_refused(store, monkeypatch):
    monkeypatch.setattr("storagev5.publish.appends.MAX_RECORD_BYTES", 10)
    with pytest.raises(errors.TooLarge):
        store.append(KEY, {"long": "record"})


@pytest.mark.parametrize("key", [KEY, "log/debug/s.txt"])
def test_a_record_is_never_glued_onto_a_torn_tail(store, key):
    store.write(key, b'{"n":1}\n{"n"')
    store.append(key, {"n": 2})
    assert store.read(key).data == b'{"n":1}\n{"n"\n{"n":2}\n'


def test_conditional_appends(store):
    first = store.append(KEY, {"n": 1}, precondition=IfAbsent())
    witness = store.witness(KEY)
    with pytest.raises(AlreadyExists):
        store.append(KEY, {"n": 0}, precondition=IfAbsent())
    store.append(KEY, {"n": 2}, precondition=IfMatch(witness.version))
    with pytest.raises(VersionChanged):
        store.append(KEY, {"n": 0}, precondition=IfMatch(first))
    store.append(KEY, {"n": 3}, precondition=witness.unchanged)
    assert numbers(store.records(KEY)) == [1, 2, 3]


def test_paging_both_ways_by_count_and_by_size(store):
    store.append(KEY, numbered(*range(5)))
    assert list(pages(store, limit=2)) == [[0, 1], [2, 3], [4]]
    assert list(pages(store, limit=2, backward=True)) == [[4, 3], [2, 1], [0]]
    assert list(pages(store, limit=5)) == [[0, 1, 2, 3, 4]]
    assert list(pages(store, max_bytes=24)) == [[0, 1, 2], [3, 4]]
    assert list(pages(store, max_bytes=1)) == [[0], [1], [2], [3], [4]]


def test_a_cursor_follows_a_growing_stream_and_waits_at_a_torn_tail(store):
    store.write(KEY, b'{"n":1}\n{"n"')
    page = store.read_page(KEY)
    assert (numbers(page.records), page.more) == ([1], False)
    assert numbers(store.read_page(KEY, backward=True).records) == [1]
    with store.volume.open_in_place(store.stat(KEY).path, append=True) as file:
        file.append(b":2}\n")
    assert numbers(store.read_page(KEY, page.cursor).records) == [2]


def test_a_cursor_does_not_outlive_a_rewrite(store):
    store.append(KEY, numbered(1, 2, 3))
    cursor = store.read_page(KEY, limit=1).cursor
    store.replace_records(KEY, numbered(2, 3))
    with pytest.raises(VersionChanged):
        store.read_page(KEY, cursor)
    with pytest.raises(BadToken):
        store.read_page(KEY, "page two")


def test_a_stream_as_people_save_it_reads_like_a_clean_one(store):
    store.write(KEY, b'\xef\xbb\xbf{"n":1}\r\n\r\n  \n{"n":2}')
    assert list(pages(store)) == [[1, 2]]
    assert list(pages(store, backward=True)) == [[2, 1]]
    assert store.witness(KEY).torn_tail_bytes == 0


def test_the_witness_sets_a_torn_tail_apart_and_a_rewrite_keeps_it(store):
    store.write(KEY, b'{"n":1}\n{"n"')
    witness = store.witness(KEY)
    assert (witness.size, witness.torn_tail_bytes) == (8, 4)
    store.replace_records(KEY, numbered(9), witness.size, witness.unchanged)
    assert store.read(KEY).data == b'{"n":9}\n{"n"'


@pytest.mark.parametrize("padding", [0, 600_000])
def test_a_rewrite_keeps_what_was_appended_before_and_during_it(store, other, padding):
    store.append(KEY, [{"n": n, "pad": "x" * padding} for n in (1, 2, 3)], mode=0o640)
    witness = store.witness(KEY)
    other.append(KEY, {"n": 4})

    def odd():
        yield from (record for record in store.records(KEY, end=witness.size) if record.json()["n"] % 2)
        other.append(KEY, {"n": 5})

    version = store.replace_records(KEY, odd(), witness.size, witness.unchanged)
    assert numbers(store.records(KEY)) == [1, 3, 4, 5]
    assert (store.stat(KEY).version, store.stat(KEY).stat.permissions) == (version, 0o640)


@pytest.mark.parametrize("publish", ["atomic", "inPlace"])
@pytest.mark.parametrize("theirs", [b'{"n":7}\n', b'{"n":1}\n{"n":7}\n', b'{"n":1}\n{"n":7}\n{"n":8}\n'])
@pytest.mark.parametrize("when", ["before", "during"])
def test_a_rewrite_yields_to_any_other_change(store, other, publish, theirs, when):
    store.append(KEY, numbered(1, 2))
    witness = store.witness(KEY)

    def records():
        yield {"n": 0}
        other.write(KEY, theirs, publish=publish)

    with pytest.raises(VersionChanged):
        if when == "before":
            store.replace_records(KEY, list(records()), witness.size, witness.unchanged)
        else:
            store.replace_records(KEY, records())
    assert store.read(KEY).data == theirs
    assert store.volume.names(("projects", "p")) == ["s.jsonl"]


def test_a_rewrite_yields_to_an_edit_that_no_sample_of_a_large_stream_sees(store, other):
    store.append(KEY, [{"n": "secret" * 100}] * 4000)
    witness = store.witness(KEY)
    with other.volume.open_in_place(other.layout.locate(KEY)) as file:
        file.write(witness.size // 4 + 6, b"hidden")
    other.append(KEY, numbered(1))
    with pytest.raises(VersionChanged):
        store.replace_records(KEY, numbered(0), witness.size, witness.unchanged)


def test_a_rewrite_refuses_bad_tokens_and_offsets(store):
    plain = store.append(KEY, numbered(1, 2))
    witness = store.witness(KEY)
    for bad in (IfUnchangedThrough(8, plain), IfUnchangedThrough(17, witness.version)):
        with pytest.raises(BadToken):
            store.replace_records(KEY, [], 8, bad)
    for offset in (-1, 3, 99):
        with pytest.raises(errors.InvalidArgument):
            store.replace_records(KEY, [], offset, witness.unchanged)
    store.replace_records(KEY, [], precondition=IfUnchangedThrough(8, witness.version))
    assert numbers(store.records(KEY)) == [2]


def test_a_rewrite_of_a_missing_stream(store):
    with pytest.raises(NotFound):
        store.replace_records(KEY, numbered(1))
    store.replace_records(KEY, numbered(1), make_parents=True)
    witness = store.witness(KEY)
    store.delete(KEY)
    with pytest.raises(VersionChanged):
        store.replace_records(KEY, numbered(2), witness.size, witness.unchanged)


def test_a_rewrite_can_keep_the_mtime(store):
    store.append(KEY, numbered(1, 2))
    before = store.stat(KEY)
    store.replace_records(KEY, numbered(2, 1), keep_mtime=True)
    assert store.stat(KEY).stat.mtime_ns == before.stat.mtime_ns
    assert store.stat(KEY).version != before.version


def test_rewrites_beside_appenders_lose_and_reorder_nothing(store, other):
    store.append(KEY, [])
    done = threading.Event()

    def append(writer):
        count = 0
        while not done.wait(0.001):
            other.append(KEY, {"writer": writer, "n": count}, sync=False)
            count += 1
        return count

    with ThreadPoolExecutor(2) as pool:
        counts = pool.map(append, range(2))
        try:
            for _ in range(5):
                witness = store.witness(KEY)
                store.replace_records(
                    KEY, store.records(KEY, end=witness.size), precondition=witness.unchanged
                )
        finally:
            done.set()
    for writer, count in enumerate(counts):
        assert numbers(r for r in store.records(KEY) if r.json()["writer"] == writer) == list(range(count))


def test_a_record_from_a_file_with_a_bom_is_appended_without_it(store):
    store.write(KEY, b'\xef\xbb\xbf{"n":1}\r\n')
    store.append(KEY, list(store.records(KEY)))
    assert store.read(KEY).data == b'\xef\xbb\xbf{"n":1}\r\n{"n":1}\r\n'
