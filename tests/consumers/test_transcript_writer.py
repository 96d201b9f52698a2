import json

import pytest

from storagev5.consumers.transcript.compaction import Compaction, Outcome
from storagev5.consumers.transcript.tombstones import remove_record
from storagev5.consumers.transcript.writer import Backstop, TranscriptWriter
from storagev5.errors import InvalidArgument, TooLarge, VersionChanged
from tests.consumers.transcripts import MIB, ballast, boundary, line, lines, message, title, uuids

KEY, FILE = "transcript/p/s.jsonl", "projects/p/s.jsonl"


@pytest.fixture
def writer(store):
    return TranscriptWriter(store, "p", "s")


def test_a_message_is_written_once_and_anything_else_always(writer, put):
    path = put(FILE, line(message("stored")))
    unknown = {"type": "from-the-future", "uuid": "f"}
    assert writer.append([message("stored"), message("a"), message("a"), title("t"), unknown]) == 3
    assert writer.append([message("a"), title("t"), unknown]) == 2
    assert uuids(path.read_bytes()) == ["stored", "a", None, "f", None, "f"]


def test_an_agents_records_go_to_its_transcript(writer, root):
    theirs = [message("a", isSidechain=True, agentId="x"), {"type": "content-replacement", "agentId": "x"}]
    ours = [{"type": "content-replacement"}, title("t", agentId="x")]
    writer.append([*theirs, *ours])
    assert (root / "projects/p/s/subagents/agent-x.jsonl").read_bytes() == lines(theirs)
    assert (root / FILE).read_bytes() == lines(ours)


def test_a_bad_record_stops_the_whole_batch(writer, root):
    with pytest.raises(InvalidArgument):
        writer.append([message("a"), {"no": "type"}])
    assert not (root / FILE).exists()


def test_a_boundary_starts_a_compaction(writer, root):
    writer.append([title("t"), message("a"), *ballast("a")])
    assert writer.last_compaction is None
    writer.append(boundary())
    assert (root / FILE).read_bytes() == lines([message("a"), boundary(), title("t")])


def test_20_mib_start_a_compaction(writer):
    writer.append([title("old"), *ballast(None, 19 * MIB)])
    assert writer.last_compaction is None
    writer.append([title("new"), *ballast(None, MIB, "more")])
    assert writer.last_compaction.dropped_records == 1


def test_the_backstop_doubles_while_little_is_gained():
    backstop, limits = Backstop(), []
    for after in (91, 91, 91, 91, 90, 91):
        backstop.learn(Compaction(KEY, Outcome.COMPACTED, 100, after))
        limits.append(backstop.limit // MIB)
    assert limits == [40, 80, 160, 160, 20, 40]
    assert not backstop.is_due(39 * MIB, at_boundary=False)
    assert backstop.is_due(1, at_boundary=True)
    assert backstop.limit == 20 * MIB


def test_a_removed_message_can_be_written_again(writer, root):
    writer.append([message("a"), message("b", "a"), title("b")])
    assert writer.remove("b")
    assert not writer.remove("b")
    assert (root / FILE).read_bytes() == lines([message("a"), title("b")])
    assert writer.append(message("b", "a")) == 1


def test_removing_a_parent_keeps_the_chain_whole(store, put):
    sessions = pytest.importorskip("claude_agent_sdk._internal.sessions")
    path = put(FILE, lines([message("a"), message("b", "a"), message("c", "b"), *ballast("c", 2 * MIB)]))
    assert remove_record(store, KEY, "b")
    assert b"text of b" not in path.read_bytes()
    entries = [json.loads(raw) for raw in path.read_bytes().splitlines()]
    assert [one.uuid for one in sessions._entries_to_session_messages(entries, None, 0)] == ["a", "c"]


def test_past_50_mib_only_the_tail_is_searched(store, put):
    path = put(FILE, lines([message("early"), *ballast(None, 50 * MIB), message("late")]))
    size = path.stat().st_size
    with pytest.raises(TooLarge):
        remove_record(store, KEY, "early")
    assert remove_record(store, KEY, "late")
    assert path.stat().st_size == size - len(line(message("late")))


def test_a_removal_gives_way_to_another_writer_after_three_tries(store, put, monkeypatch):
    path, replace, tries = put(FILE, line(message("a"))), store.replace_records, []

    def overtaken(*args):
        tries.append(store.write(KEY, line(message("a", attempt=len(tries))), publish="atomic"))
        return replace(*args)

    monkeypatch.setattr(store, "replace_records", overtaken)
    with pytest.raises(VersionChanged):
        remove_record(store, KEY, "a")
    assert path.read_bytes() == line(message("a", attempt=2))
