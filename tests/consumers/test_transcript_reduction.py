import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storagev5.consumers.transcript.reduction import reduce
from storagev5.records import Record
from tests.consumers.transcripts import boundary, line, lines, message, progress, title, uuids


def reduced(*entries):
    records, offset = [], 0
    for raw in io.BytesIO(lines(entries)):
        records.append(Record(offset, raw))
        offset += len(raw)
    return b"".join(reduce(records).apply(records))


def delta(name):
    return {"type": "file-history-delta", "trackingPath": name}


def prompt(text):
    return {"type": "last-prompt", "lastPrompt": text}


def test_progress_goes_only_before_the_last_boundary():
    entries = [message("a"), progress("p1", "a"), boundary("b1"), progress("p2", "b1"), boundary("b2")]
    assert uuids(reduced(*entries, progress("p3", "b2"))) == ["a", "b1", "b2", "p3"]


def test_progress_that_a_message_descends_from_stays():
    entries = [message("a"), progress("p1", "a"), progress("p2", "p1"), progress("idle", "p2")]
    assert uuids(reduced(*entries, message("b", "p2"), boundary())) == ["a", "p1", "p2", "b", "boundary"]


def test_progress_written_after_its_child_stays():
    entries = [message("a"), message("b", "p1"), progress("p1", "p2"), progress("p2", "a"), boundary()]
    assert reduced(*entries) == lines(entries)


@pytest.mark.parametrize(
    "referrer",
    [{"type": "summary", "leafUuid": "p"}, boundary("b", logicalParentUuid="p"), b'{"parentUuid":"p","ty\n'],
)
def test_progress_that_another_record_names_stays(referrer):
    entries = [message("a"), progress("p", "a"), referrer, boundary()]
    assert reduced(*entries) == lines(entries)


def test_progress_with_token_usage_stays():
    reply = {"type": "assistant", "message": {"id": "m", "usage": {"output_tokens": 7}}}
    entries = [
        message("a"),
        progress("p", "a", data={"type": "agent_progress", "message": reply}),
        boundary(),
    ]
    assert reduced(*entries) == lines(entries)


def test_the_last_metadata_moves_to_the_end():
    mode = {"type": "mode", "mode": "plan"}
    assert reduced(title("old"), mode, title("new"), message("a")) == lines(
        [message("a"), mode, title("new")]
    )


def test_metadata_is_superseded_only_by_its_like():
    kept = [title("mine", sessionId="s"), title("other", sessionId="t"), title(None, sessionId="s")]
    assert reduced(*kept) == lines(kept)


def test_the_newest_prompt_outlives_a_boundary():
    entries = [prompt("old"), prompt("new"), {"type": "last-prompt", "leafUuid": "a"}, boundary()]
    assert reduced(*entries) == lines(entries[1:])


def test_checkpoints_stay_while_they_can_be_rewound_to():
    snapshot = {"type": "file-history-snapshot", "messageId": "a"}
    carried = boundary(compactMetadata={"preservedSegment": {"headUuid": "b"}})
    entries = [
        message("a"),
        snapshot,
        delta("gone"),
        message("b", "a"),
        delta("carried"),
        carried,
        delta("new"),
    ]
    assert reduced(*entries) == lines(entry for entry in entries if entry != delta("gone"))
    went_back = [*entries, message("c", "a")]
    assert reduced(*went_back) == lines(went_back)


def test_whatever_is_not_understood_is_kept_byte_for_byte():
    odd = [
        b'\xef\xbb\xbf{ "type": "user", "uuid": "a", "n": 1234567890123456789012345, "s": "\\ud83d" }\r\n',
        b"\r\n",
        b'{"type":"from-the-future","uuid":"f"}\n',
        b'{"type":"from-the-future","uuid":"f"}\n',
        b'{"type":"user","uu{"type":"progress","uuid":"glued"}\n',
        b"\0\0\0\n",
        b'[1]\n{"type":[]}\n{"type":"progress","uuid":7}\n{"type":"user","uuid":"b","parentUuid":{}}\n',
    ]
    crlf_progress = line(progress("p")).replace(b"\n", b"\r\n")
    assert reduced(*odd, crlf_progress, boundary()) == lines([*odd, boundary()])


def test_a_moved_record_leaves_its_bom_behind():
    assert reduced(b"\xef\xbb\xbf" + line(title("t")), message("a")) == lines([message("a"), title("t")])


MAKERS = [
    message,
    progress,
    progress,
    lambda uuid, parent: message(uuid, parent, "assistant"),
    lambda uuid, parent: message(uuid, parent, isMeta=True),
    lambda uuid, parent: message(uuid, parent, isSidechain=True),
    lambda uuid, parent: message(uuid, parent, "attachment"),
    lambda uuid, parent: boundary(uuid),
]


@settings(max_examples=600)
@given(st.lists(st.tuples(st.sampled_from(MAKERS), st.integers(1, 4)), max_size=12))
def test_the_sdk_reads_the_same_messages_from_any_tree(steps):
    sessions = pytest.importorskip("claude_agent_sdk._internal.sessions")
    entries = [make(f"u{row}", f"u{row - back}") for row, (make, back) in enumerate(steps)] + [boundary()]
    once = reduced(*entries)
    after = [json.loads(raw) for raw in once.splitlines()]
    read = sessions._entries_to_session_messages
    assert read(after, None, 0) == read(entries, None, 0)
    assert reduced(once) == once
