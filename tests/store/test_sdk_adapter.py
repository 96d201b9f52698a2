import sys

import anyio
import pytest
from claude_agent_sdk.testing import run_session_store_conformance

from storagev5 import errors
from storagev5.sdk import StatefsSessionStore
from tests.support.client import Client

SESSION = {"project_key": "p", "session_id": "s"}
AGENT = SESSION | {"subpath": "subagents/workflows/run/agent-1"}


@pytest.fixture
def sessions(store):
    return StatefsSessionStore(store)


def test_the_sdks_own_contracts(store):
    def emptied():
        store.delete_scope("transcript")
        return StatefsSessionStore(store)

    anyio.run(run_session_store_conformance, emptied)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_appends_keep_their_order_and_a_repeated_uuid_counts_once(sessions, other, backend):
    entries = [{"type": "user", "uuid": str(number)} for number in range(10)]
    title = {"type": "custom-title", "customTitle": "\ud83d"}

    async def append_all():
        async with anyio.create_task_group() as tasks:
            for entry in entries:
                tasks.start_soon(sessions.append, SESSION, [entry])
                await anyio.lowlevel.checkpoint()
                await anyio.lowlevel.checkpoint()
        await StatefsSessionStore(other).append(SESSION, [*entries, title, title])
        return await sessions.load(SESSION)

    assert anyio.run(append_all, backend=backend) == [*entries, title, title]


def test_a_uuid_that_a_rewrite_removed_can_be_appended_again(sessions, store):
    first, second = ({"type": "user", "uuid": name} for name in "ab")
    for entry in (first, second):
        anyio.run(sessions.append, SESSION, [entry])
    store.replace_records("transcript/p/s.jsonl", [second])
    anyio.run(sessions.append, SESSION, [first, second])
    assert anyio.run(sessions.load, SESSION) == [second, first]


def test_a_subagents_metadata_lies_where_the_client_reads_it(sessions, store):
    entries = [{"type": "user", "uuid": "a"}, {"type": "agent_metadata", "agentType": "reviewer"}]
    anyio.run(sessions.append, AGENT, entries)
    sidecar = "sidecar/p/s/subagents/workflows/run/agent-1.meta.json"
    assert store.read(sidecar).json() == {"agentType": "reviewer"}
    assert store.read("transcript/p/s/workflows/run/agent-1.jsonl").json() == entries[0]
    assert anyio.run(sessions.load, AGENT) == entries
    assert anyio.run(sessions.list_subkeys, SESSION) == [AGENT["subpath"]]
    anyio.run(sessions.delete, SESSION)
    assert store.list().entries == []


@pytest.mark.parametrize(
    "key", [SESSION | {"subpath": "../x"}, SESSION | {"subpath": ""}, SESSION | {"session_id": "s/agent-1"}]
)
def test_a_key_that_names_no_transcript_writes_nothing(sessions, store, key):
    with pytest.raises(errors.InvalidKey):
        anyio.run(sessions.append, key, [{"type": "user"}])
    assert store.volume.names(()) == []


def test_summaries_follow_what_the_client_appends(sessions, store):
    store.write("transcript/p/s.jsonl", b'{"type": "x", "customTitle": "first"}\nbroken\n')
    before = anyio.run(sessions.list_session_summaries, "p")
    store.append("transcript/p/s.jsonl", {"type": "x", "customTitle": "second"})
    after = anyio.run(sessions.list_session_summaries, "p")
    assert ("first" in before[0]["data"].values(), "second" in after[0]["data"].values()) == (True, True)


QUERY = """
import asyncio, sys
from claude_agent_sdk import ClaudeAgentOptions, query
from storagev5 import open_store
from storagev5.sdk import StatefsSessionStore

async def main(client, root, prompt, resume=None):
    with open_store(root) as store:
        options = ClaudeAgentOptions(cli_path=client, session_store=StatefsSessionStore(store), resume=resume)
        messages = [message async for message in query(prompt=prompt, options=options)]
    print(messages[-1].session_id)

asyncio.run(main(*sys.argv[1:]))
"""


def test_the_client_and_the_sdk_resume_each_others_turns(each_client, root, tmp_path):
    (sdk_root := tmp_path / "sdk").mkdir()
    under_sdk, alone = Client(each_client, sdk_root, tmp_path), Client(each_client, root, tmp_path)

    def query(name, *resume):
        command = [sys.executable, "-c", QUERY, each_client, root, f"script:{name}", *resume]
        turn = under_sdk.run(command, scripts={name: []})
        assert turn.returncode == 0, turn.stderr
        return turn

    session = query("first").stdout.strip()
    assert "done first" in alone.turn("second", "--resume", session, cwd=under_sdk.work).sent
    assert "done second" in query("third", session).sent
    assert "done third" in alone.turn("fourth", "--resume", session, cwd=under_sdk.work).sent
