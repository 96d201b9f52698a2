import io
import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagev5 import errors, records
from storagev5.records import dump_json, lines_backward, lines_forward, parse_json


def file_of(data):
    return SimpleNamespace(
        stat=lambda: SimpleNamespace(size=len(data)), read=lambda offset, size: data[offset : offset + size]
    )


@pytest.mark.parametrize(
    "value",
    [2**64, -(2**63) - 1, 10**400, "\ud83d", {"\udc00": ["é\\\ud800", 1.5]}, "1234567890123456789012"],
)
def test_what_javascript_and_people_write_survives_a_round_trip(value):
    parsed = parse_json(b"\xef\xbb\xbf" + json.dumps([value]).encode() + b"\r\n")
    assert repr(parsed) == repr([value])
    for indent in (False, True):
        assert repr(json.loads(dump_json(parsed, indent).decode())) == repr([value])


@pytest.mark.parametrize("text", [b"", b"{", b"NaN", b'"\xff"', b"{} {}", b"\0", b"[" * 100_000])
def test_what_is_no_json_is_malformed(text):
    with pytest.raises(errors.Malformed):
        parse_json(text)


def test_an_integer_of_any_length_is_read_appended_and_written_back(store):
    text = b'{"n":-' + b"9" * 1_000_000 + b',"s":"\\ud800"}'
    assert dump_json(parse_json(text)) == text
    store.append("history/history.jsonl", text)
    assert parse_json(b"1" + b"0" * 5000) == 10**5000


def test_both_encoders_indent_alike():
    assert dump_json({"a": [1], "b": 2**70}, True) == dump_json({"a": [1], "b": 7}, True).replace(
        b"7", str(2**70).encode()
    )
    with pytest.raises(errors.InvalidArgument):
        dump_json({"a": {1}})


@given(st.lists(st.sampled_from([b"a", b"bcdefgh", b"\n", b"\r", b" "])).map(b"".join), st.integers(1, 9))
def test_lines_are_the_same_both_ways_however_the_reads_fall(data, read_size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_FIRST_READ_BYTES", read_size)
        patch.setattr(records, "_LARGEST_READ_BYTES", read_size)
        every = list(lines_forward(file_of(data), keep_blank=True))
        assert [line.raw for line in every] == io.BytesIO(data).readlines()
        assert all(data[line.offset : line.end] == line.raw for line in every)
        for start, end in [(0, None), (0, len(data) + 5), *((line.offset, None) for line in every[1:2])]:
            expected = [line for line in every if line.raw.strip() and line.offset >= start]
            assert list(lines_forward(file_of(data), start, end)) == expected
            assert list(lines_backward(file_of(data), start, end)) == expected[::-1]


@pytest.mark.parametrize("lines", [lines_forward, lines_backward])
def test_an_endless_line_is_refused_before_it_fills_the_memory(lines, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 1 << 20)
    endless = SimpleNamespace(
        stat=lambda: SimpleNamespace(size=1 << 40), read=lambda offset, size: b"x" * size
    )
    with pytest.raises(errors.TooLarge):
        next(lines(endless))
