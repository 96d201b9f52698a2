"""What outside readers make of a compacted transcript."""

import json
import shutil
import uuid

import pytest

from storagev5.consumers.transcript.compaction import Outcome, compact
from storagev5.consumers.transcript.tombstones import remove_record
from tests.consumers.transcripts import MIB, ballast, boundary, lines, message, progress
from tests.support.client import Client, ccusage_report


def key_of(path, root):
    return f"transcript/{path.relative_to(root / 'projects')}".replace("/subagents/", "/")


def grown(data):
    """Progress among the records, then a boundary that leaves every real message on the chain."""
    real = data.splitlines(keepends=True)
    entries = [json.loads(raw) for raw in real]
    last = next((entry["uuid"] for entry in reversed(entries) if "uuid" in entry), None)
    middle = len(real) // 2 + 1
    parent = next((entry["uuid"] for entry in reversed(entries[:middle]) if "uuid" in entry), None)
    like = next((entry for entry in entries if "uuid" in entry), {})
    same = {name: like[name] for name in ("isSidechain", "timestamp", "cwd", "gitBranch") if name in like}
    idle = [progress(f"idle-{number}", parent, MIB, **same) for number in range(5)]
    return lines([*real[:middle], *idle, *real[middle:], boundary(logicalParentUuid=last, **same)])


def test_every_real_transcript_reads_the_same(real_projects, ccusage, store, root, monkeypatch):
    sdk = pytest.importorskip("claude_agent_sdk")
    sessions = pytest.importorskip("claude_agent_sdk._internal.sessions")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(root))
    shutil.copytree(real_projects, root / "projects", copy_function=shutil.copyfile)
    for directory in (root / "projects").glob("**"):
        directory.chmod(0o700)
    paths = sorted((root / "projects").rglob("*.jsonl"))
    usage, titles = (
        ccusage_report(ccusage, root),
        {one.session_id: one.summary for one in sdk.list_sessions()},
    )
    # The SDK reads only files named by a UUID, so each is also shown to it under one.
    alias = root / "projects" / "alias" / f"{uuid.UUID(int=1)}.jsonl"
    alias.parent.mkdir()

    def read(data):
        alias.write_bytes(data)
        entries = sessions._parse_transcript_entries(data.decode())
        return sdk.get_session_messages(alias.stem), sessions._entries_to_subagent_messages(entries, None, 0)

    compared = 0
    for path in paths:
        original = path.read_bytes()
        path.write_bytes(grown(original))
        before = read(path.read_bytes())
        result = compact(store, key_of(path, root))
        after = path.read_bytes()
        assert result.outcome is Outcome.COMPACTED, path
        assert len(after) < len(original) + 1000, path
        assert read(after) == before == read(original), path
        said = [raw for raw in original.splitlines() if json.loads(raw)["type"] in ("user", "assistant")]
        assert [raw for raw in after.splitlines() if raw in set(said)] == said
        compared += len(before[0])
        shutil.rmtree(root / ".statefs" / "versions")
    alias.unlink()
    assert (len(paths), compared > 1000) == (99, True)
    assert usage["totals"]["outputTokens"] > 100_000
    assert ccusage_report(ccusage, root) == usage
    assert {one.session_id: one.summary for one in sdk.list_sessions()}.items() >= titles.items()


def test_usage_that_only_a_progress_record_reports_is_still_counted(ccusage, store, put, root):
    time = "2026-01-01T00:00:00.000Z"
    body = {"id": "m", "model": "claude-opus-4-6", "usage": {"input_tokens": 5, "output_tokens": 7}}
    reply = {"type": "assistant", "timestamp": time, "requestId": "r", "message": body}
    report = progress("p", "a", timestamp=time, data={"type": "agent_progress", "message": reply})
    put("projects/p/s.jsonl", lines([message("a"), report, *ballast("a"), boundary()]))
    assert compact(store, "transcript/p/s.jsonl").outcome is Outcome.COMPACTED
    assert ccusage_report(ccusage, root)["totals"]["totalTokens"] == 12


def test_the_client_resumes_and_rewinds_a_compacted_session(each_client, store, root, tmp_path):
    client = Client(each_client, root, tmp_path)
    note = client.work / "note.txt"
    session = client.turn("early", "--name", "my title").result["session_id"]
    assert client.turn("second", "--resume", session).result["result"] == "done second"
    assert client.run([each_client, "-p", "/compact", "--resume", session]).returncode == 0
    write = {"name": "Write", "input": {"file_path": str(note), "content": "one\n"}}
    assert client.turn("write", "--resume", session, calls=[write]).result["result"] == "done write"
    assert client.turn("unwanted", "--resume", session).result["result"] == "done unwanted"
    assert client.turn("late", "--resume", session).result["result"] == "done late"
    (path,) = root.glob(f"projects/*/{session}.jsonl")
    real = path.read_bytes().splitlines(keepends=True)
    entries = [json.loads(raw) for raw in real]

    def find(kind, text):
        return next(
            one["uuid"] for one in entries if one["type"] == kind and text in json.dumps(one["message"])
        )

    row = next(row for row, entry in enumerate(entries) if entry["type"] == "user") + 1
    path.write_bytes(lines([*real[:row], *ballast(entries[row - 1]["uuid"]), *real[row:]]))
    result = compact(store, key_of(path, root))
    assert (result.outcome, result.size_after < MIB) == (Outcome.COMPACTED, True)
    assert remove_record(store, key_of(path, root), find("assistant", "done unwanted"))

    resumed = client.turn("again", "--continue")
    assert resumed.result["session_id"] == session
    assert all(text in resumed.sent for text in ("being continued from", "done write", "done late"))
    assert "done unwanted" not in resumed.sent
    assert client.turn("named", "--resume", "my title").result["session_id"] == session
    rewound = client.run(
        [each_client, "-p", "--resume", session, "--rewind-files", find("user", "script:write")]
    )
    assert rewound.returncode == 0, rewound.stderr
    assert not note.exists()
