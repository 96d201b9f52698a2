"""The real Claude Code client keeps its state in a mount."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.client import Client, run_session

HOOKED = {"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "echo the-hook-ran"}]}]}}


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


def test_a_client_with_no_setting_uses_a_mount_over_its_own_directory(each_client, mounted, tmp_path):
    client = Client(each_client, None, tmp_path)
    root = client.home / ".claude"
    root.mkdir()
    mount = mounted(root, "--view", "legacy", at=root, env=os.environ | {"HOME": str(client.home)})
    session = client.turn("first").result["session_id"]
    assert "done first" in client.turn("second", "--resume", session).sent
    assert json.loads((root / ".claude.json").read_text()) == json.loads(
        (client.home / ".claude.json").read_text()
    )
    mount.check_and_stop()
    assert "done second" in client.turn("third", "--resume", session).sent


def test_four_clients_at_once_lose_nothing(each_client, root, legacy, tmp_path):
    def converse(number):
        client = Client(each_client, legacy, tmp_path)
        session = client.turn(f"first-{number}").result["session_id"]
        assert f"done first-{number}" in client.turn("second", "--resume", session).sent
        return session

    with ThreadPoolExecutor(4) as pool:
        sessions = list(pool.map(converse, range(4)))
    assert sorted(path.stem for path in root.glob("projects/*/*.jsonl")) == sorted(sessions)
    assert json.loads((root / ".claude.json").read_text())
    assert not list(root.glob("backups/*.corrupted.*"))


def test_a_plugin_is_installed_and_used(each_client, mount, tmp_path):
    market = tmp_path / "market"
    files = {
        ".claude-plugin/marketplace.json": json.dumps(
            {"name": "shop", "owner": {"name": "test"}, "plugins": [{"name": "tool", "source": "./tool"}]}
        ),
        "tool/.claude-plugin/plugin.json": json.dumps({"name": "tool", "version": "1.0.0"}),
        "tool/hooks/hooks.json": json.dumps(HOOKED),
    }
    for name, text in files.items():
        (market / name).parent.mkdir(parents=True, exist_ok=True)
        (market / name).write_text(text)
    client = Client(each_client, mount / ".claude", tmp_path)
    for arguments in (["marketplace", "add", market], ["install", "tool@shop"]):
        done = client.run([each_client, "plugin", *arguments])
        assert done.returncode == 0, done.stdout + done.stderr
    assert "tool@shop" in (mount / "pluginRegistry" / "installed.json").read_text()
    assert json.loads((mount / "pluginCache/shop/tool/1.0.0/hooks/hooks.json").read_text()) == HOOKED
    assert "the-hook-ran" in client.turn("use").sent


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
        while "the-hook-ran" not in json.dumps(client.requests()):
            assert time.monotonic() < deadline, "the client never ran the new hook"
            time.sleep(0.5)
            ask(process)
