import json
import shutil
import subprocess
import sys

import pytest

from storagev5.keys.projects import project_key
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
from tests.support.client import Client
from tests.support.publishing import run_statefs

TITLE_SOURCES = [
    custom_title("custom"),
    {"type": "ai-title", "aiTitle": "ai"},
    {"type": "last-prompt", "lastPrompt": "last"},
    {"type": "summary", "summary": "summary"},
    prompt("prompt"),
    prompt("<command-name>/clear</command-name>"),
]


@pytest.mark.parametrize(
    ("first", "title"), list(enumerate(["custom", "ai", "last", "summary", "prompt", "/clear"]))
)
def test_the_title_comes_from_the_best_source(disk, log, first, title):
    noise = [
        prompt("meta", isMeta=True),
        prompt("compacted", isCompactSummary=True),
        prompt("[Request interrupted by user]"),
        prompt([{"type": "tool_result", "content": "result"}]),
    ]
    write_log(log, noise + TITLE_SOURCES[first:])
    assert listed(disk)[0].summary.title == title


def test_a_long_session_is_not_titled_by_the_summary_of_an_earlier_one(disk, log):
    write_log(log, [{"type": "summary", "summary": "earlier"}, prompt("own"), padding(70_000)])
    assert listed(disk)[0].summary.title == "own"
    append_log(log, [{"type": "summary", "summary": "in the middle"}, padding(70_000)])
    assert listed(disk)[0].summary.title == "in the middle"


def test_json_has_every_projection_with_subagents_counted_in(root, log):
    write_log(
        log,
        [
            prompt("p" * 300, gitBranch="main"),
            reply("copied", "m0", 1000, forkedFrom={"sessionId": OTHER}),
            reply("a", "m1", 2),
            reply("b", "m2", 10.0, model="haiku"),
            reply("c", "m1", 7, at=START + 1500, gitBranch="fix"),
        ],
    )
    write_log(log.with_suffix("") / "subagents/run/agent-a.jsonl", [reply("nested", tokens=100)])
    write_log(
        log.with_name("agent-b.jsonl"), [reply("beside", tokens=200, isSidechain=True, sessionId=SESSION)]
    )
    assert json.loads(run_statefs(root, "sessions", "--json").stdout) == [
        {
            "id": SESSION,
            "project": "-work",
            "title": "p" * 200 + "…",
            "first_prompt": "p" * 200 + "…",
            "cwd": "/work",
            "branch": "fix",
            "started": "2026-01-01T12:00:00.000Z",
            "updated": "2026-01-01T12:00:01.500Z",
            "messages": 5,
            "bad_lines": 0,
            "subagents": 2,
            "models": ["haiku", "opus"],
            "tokens": {"input": 0, "output": 317, "cache_read": 0, "cache_write": 0},
            "forked_from": OTHER,
        }
    ]


@pytest.mark.parametrize("own_transcript", [b"", None])
def test_a_session_that_left_only_subagents_is_listed_with_their_tokens(root, log, own_transcript):
    write_log(log.with_name(f"{OTHER}.jsonl"), [])
    for name, at in (("a", START + 1000), ("b", START)):
        said = reply("needle", tokens=5, at=at, isSidechain=True, sessionId=SESSION)
        write_log(log.with_name(f"agent-{name}.jsonl"), [said])
    if own_transcript is not None:
        log.write_bytes(own_transcript)
    (found,) = json.loads(run_statefs(root, "sessions", "--json").stdout)
    assert (found["id"], found["title"], found["tokens"]["output"]) == (SESSION, None, 10)
    assert (found["started"][11:], found["updated"][11:]) == ("12:00:00.000Z", "12:00:01.000Z")
    assert "(only subagents are left)" in run_statefs(root, "sessions", "--search", "needle").stdout


def test_a_count_that_a_gateway_wrote_as_a_string_is_counted(disk, log):
    counts = ["120", 3, None, True, "many", "9" * 5000]
    write_log(log, [reply("a", f"m{number}", count) for number, count in enumerate(counts)])
    assert listed(disk)[0].summary.tokens[1] == 123


def test_the_table_is_newest_first_and_sends_the_terminal_no_codes(root, log):
    write_log(log, [prompt("older \x1b]0;owned\x07 \u202e[bold]")])
    write_log(log.with_name(f"{OTHER}.jsonl"), [prompt("newer", at=START + 1)])
    _, first, second = run_statefs(root, "sessions").stdout.splitlines()
    assert OTHER in first and second.endswith(r"older \x1b]0;owned\x07 \u202e[bold]")


def test_a_warm_listing_opens_no_domain(disk, root, log):
    write_log(log, [prompt("hello")])
    listed(disk)
    command = [sys.executable, "-X", "importtime", "-m", "fusefs", "sessions", "--root", root]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "hello" in done.stdout and "storagev5.domains.spec" not in done.stderr


def test_a_sandboxed_session_is_shown_under_the_host_s_project(root, tmp_path):
    (project := tmp_path / "shop").mkdir()
    (root / ".claude.json").write_text(json.dumps({"projects": {str(project): {}}}))
    write_log(root / "projects" / project_key(project) / f"{SESSION}.jsonl", [prompt("hi", cwd="/workspace")])
    assert run_statefs(root, "sessions").stdout.split()[-2:] == ["shop", "hi"]


def test_a_project_is_named_by_its_directory(disk, root, log, tmp_path, monkeypatch):
    write_log(log, [prompt("elsewhere")])
    write_log(root / "projects" / project_key(tmp_path) / f"{OTHER}.jsonl", [prompt("here")])
    monkeypatch.chdir(tmp_path)
    assert [session.id for session in listed(disk, project=".")] == [OTHER]
    assert listed(disk, project="/nowhere") == []


@pytest.mark.parametrize(
    ("text", "found"),
    [
        *((text, True) for text in ("MY TITLE", 'say "hi"', "ÜBER", "你好", "a.*b", "from the agent")),
        *((text, False) for text in ("tool output", "role", "a.b")),
    ],
)
def test_search_covers_titles_and_what_was_said(disk, log, text, found):
    result = prompt([{"type": "tool_result", "content": "tool output"}])
    write_log(log, [prompt('Say "Hi" über 你好'), reply("a.*b"), result, custom_title("my title")])
    write_log(log.with_suffix("") / "subagents/agent-a.jsonl", [reply("from the agent")])
    assert [text.lower() in session.match.lower() for session in listed(disk, search=text)] == [True] * found


@pytest.mark.parametrize("text", ["CAF\u00c9 au", "cafe\u0301 au"])
def test_search_finds_an_accent_however_it_is_encoded(disk, log, text):
    write_log(log, [prompt("hello"), reply("caf\u00e9 au lait")])
    write_log(log.with_name(f"{OTHER}.jsonl"), [prompt("hello"), reply("cafe\u0301 au lait")])
    assert [session.match for session in listed(disk, search=text)] == ["caf\u00e9 au lait"] * 2


def test_search_finds_a_prompt_that_was_typed_while_the_model_worked(disk, log):
    queued = {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "also the docs"}}
    write_log(log, [prompt("hello"), queued])
    assert [session.match for session in listed(disk, search="the docs")] == ["also the docs"]


def test_a_log_reads_the_same_however_it_was_saved(disk, log):
    clean = lines([prompt("hello"), reply("hi", tokens=4), custom_title("saved")])
    expected = write_log(log, [clean]) and listed(disk)[0].summary
    write_log(log, [b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n\r\n").rstrip()])
    assert listed(disk)[0].summary == expected


def test_a_log_of_bad_lines_is_listed_and_reported(root, log):
    write_log(log, [b"[\n", b"1\n", b'{"unfinished'])
    done = run_statefs(root, "sessions", "--json")
    assert [found["bad_lines"] for found in json.loads(done.stdout)] == [2] and SESSION in done.stderr


def test_records_of_any_shape_and_unreadable_files_stop_nothing(disk, log, caplog):
    odd = [None, 7, [[]], {"a": {}}, "\ud800", "0001-01-01T00:00:00+23:00"]
    names = ["message", "timestamp", "cwd", "customTitle", "forkedFrom", "gitBranch", "requestId", "uuid"]
    events = [
        {**dict.fromkeys(names, value), "type": kind} | extra
        for value in odd
        for kind in ("user", "assistant", "custom-title", value)
        for extra in ({}, {"message": dict.fromkeys(["id", "model", "usage", "content"], value)})
    ]
    write_log(log, [*events, b"[" * 5000 + b"\n", b"\xff\0\n", custom_title("survivor")])
    log.with_name(f"{OTHER}.jsonl").symlink_to(log)
    assert [session.summary.title for session in listed(disk)] == ["survivor"]
    assert "--follow-links" in caplog.text


def test_real_transcripts_agree_with_the_sdk(disk, root, real_projects, monkeypatch):
    sdk = pytest.importorskip("claude_agent_sdk")
    shutil.copytree(real_projects, root / "projects")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(root))
    theirs = {session.session_id: session.summary for session in sdk.list_sessions()}
    ours = {session.id: session.summary.title for session in listed(disk) if session.summary.title}
    assert len(ours) == 28 and ours.keys() == theirs.keys()
    # The first prompts of these two end past the 64 KiB that the SDK reads, so it shows a command instead.
    assert {s[:8]: (ours[s][:20], theirs[s]) for s in ours if ours[s] != theirs[s]} == {
        "7acd37a8": ("OK, so this was just", "/init"),
        "4379d1bf": ("[Image #1] Can you p", "/clear"),
    }
    assert sum(session.summary.tokens[1] for session in listed(disk)) == 181_363


def test_a_real_client_s_fork_names_its_parent(disk, root, tmp_path, each_client):
    client = Client(each_client, root, tmp_path)
    parent = client.turn("one").result["session_id"]
    fork = client.turn("two", "--resume", parent, "--fork-session").result["session_id"]
    found = [(s.id, s.summary.forked_from) for s in listed(disk)]
    assert found == [(fork, parent), (parent, None)]
    of_fork, of_parent = (session.summary.tokens[1] for session in listed(disk))
    assert of_fork == of_parent > 0


def test_an_unmarked_fork_does_not_count_the_replies_that_it_copied(disk, log):
    opened = {"type": "queue-operation", "timestamp": prompt("", at=START + 9000)["timestamp"]}
    write_log(log, [opened, prompt("one"), reply("copied", "m1", 100, at=START + 1000)])
    assert listed(disk)[0].summary.tokens[1] == 0
    append_log(log, [reply("copied", "m2", 100, at=START + 2000), reply("own", "m3", 3, at=START + 9500)])
    append_log(log, [reply("after the clock was set back", "m4", 4)])
    assert listed(disk)[0].summary.tokens[1] == 7


def test_a_clock_that_was_set_back_makes_no_fork(disk, log):
    write_log(log, [prompt("one", at=START + 9000), reply("own", tokens=5)])
    assert listed(disk)[0].summary.tokens[1] == 5
