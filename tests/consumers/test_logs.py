import json

import pytest

from storagev5.consumers.log import Log
from storagev5.consumers.telemetry import FailedEvents
from storagev5.errors import InvalidKey
from tests.consumers.transcripts import lines

RUN = "telemetry/1p_failed_events.s.old.json"


def events(start, stop):
    return [{"n": number} for number in range(start, stop)]


def test_each_of_the_three_channels_has_its_stream(store, root):
    debug = Log(store, "s")
    assert debug.tail() == []
    for text in ("one", "two\nlines", "three"):
        debug.debug(text)
    assert [text.partition(" ")[2] for text in debug.tail(2)] == [r"[DEBUG] two\nlines", "[DEBUG] three"]
    Log(store, "s", "apiDump", agent_id="a").append({"request": 1})
    assert (root / "dump-prompts/agents/a/s.jsonl").read_bytes() == b'{"request":1}\n'
    with pytest.raises(InvalidKey):
        Log(store, "s", "other")


def test_this_sessions_events_go_out_in_batches_of_200(store, put, root):
    put(RUN, lines(events(0, 450)))
    other = put("telemetry/1p_failed_events.other.run.json", lines(events(0, 1)))
    batches, pauses = [], []
    assert FailedEvents(store, "s", "new", batches.append, sleep=pauses.append).retry() == (450, 0)
    assert (batches, pauses) == ([events(0, 200), events(200, 400), events(400, 450)], [0.1, 0.1])
    assert list((root / "telemetry").iterdir()) == [other]


def test_after_a_partial_failure_only_the_rest_is_stored_and_sent(store, put, root):
    path, delivered, stored = root / RUN, [], []

    def send(batch):
        if len(delivered) == 200 and not stored:
            failed.add(events(300, 301))
            raise OSError("offline")
        delivered.extend(batch)

    def sleep(seconds):
        if seconds == 0.5:
            stored.append(path.read_bytes())

    failed = FailedEvents(store, "s", "old", send, sleep=sleep)
    failed.add(events(0, 300))
    assert failed.retry() == (301, 0)
    assert (stored, delivered) == ([lines(events(200, 301))], events(0, 301))


def test_events_are_dropped_after_eight_attempts(store, put):
    path, pauses = put(RUN, lines(events(0, 3))), []
    assert FailedEvents(store, "s", "new", lambda batch: 1 / 0, sleep=pauses.append).retry() == (0, 3)
    assert pauses == [0.5, 1, 2, 4, 8, 16, 30]
    assert not path.exists()


def test_flat_batches_are_migrated_and_malformed_lines_kept(store, put, root, earlier_versions):
    put("telemetry/s.json", json.dumps(events(0, 2), indent=2))
    broken = b"\xef\xbb\xbf" + lines([{"n": 2}, b"junk\r\n\r\n", {"n": 3}, b'{"n":'])
    put(RUN, broken)
    delivered = []
    assert FailedEvents(store, "s", "new", delivered.extend).retry() == (4, 0)
    assert (delivered, earlier_versions()) == (events(0, 4), [broken])
    assert list((root / "telemetry").iterdir()) == []
