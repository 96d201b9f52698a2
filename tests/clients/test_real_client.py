"""The real Claude Code client keeps its state in a mount."""

import json
import time

import pytest

from tests.support.client import Client, run_session

HOOKED = {"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "echo edit-arrived"}]}]}}


@pytest.fixture(params=["beside the namespaces", "alone"])
def config_dir(request):
    if request.param == "alone":
        return request.getfixturevalue("legacy")
    return request.getfixturevalue("mount") / ".claude"


def test_the_scripted_session_passes_every_step(each_client, config_dir, root):
    done = run_session(each_client, config_dir)
    steps = ["write", "edit", "resume", "fork", "rewind"]
    assert done.stdout.splitlines() == [f"ok   {step}" for step in steps], done.stderr
    assert len(list(root.glob("projects/*/*.jsonl"))) == 2
    assert json.loads((root / ".claude.json").read_text())


def test_a_session_moves_between_the_mount_and_the_disk(each_client, root, legacy, tmp_path):
    mounted, direct = Client(each_client, legacy, tmp_path), Client(each_client, root, tmp_path)
    session = mounted.turn("first").result["session_id"]
    assert "done first" in direct.turn("second", "--resume", session, cwd=mounted.work).sent
    assert "done second" in mounted.turn("third", "--resume", session).sent


def ask(process):
    prompt = {"type": "user", "message": {"role": "user", "content": "hello"}}
    print(json.dumps(prompt), file=process.stdin, flush=True)
    assert any(json.loads(line)["type"] == "result" for line in process.stdout), process.stderr.read()


@pytest.mark.parametrize("edited", ["in the namespace view", "on disk"])
def test_a_running_client_picks_up_a_settings_edit(edited, each_client, root, mount, tmp_path):
    """The client rereads its settings only on an inotify event: on bindfs, the edit on disk never arrives."""
    (root / "settings.json").write_text("{}")
    settings = root / "settings.json" if edited == "on disk" else mount / "settings" / "user.json"
    client = Client(each_client, mount / ".claude", tmp_path)
    command = [each_client, "-p", "--verbose", "--input-format=stream-json", "--output-format=stream-json"]
    with client.start(command) as process:
        ask(process)
        time.sleep(1)  # It sets up its watchers in the background.
        settings.write_text(json.dumps(HOOKED))
        deadline = time.monotonic() + 30
        while "edit-arrived" not in json.dumps(client.requests()):
            assert time.monotonic() < deadline, "the client never ran the new hook"
            time.sleep(0.5)
            ask(process)
