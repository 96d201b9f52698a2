import json

from storagev5 import open_store
from storagev5.consumers.doctor import examine
from tests.support.client import Client, run_session
from tests.support.publishing import plant

WITH_TASKS = {"CLAUDE_CODE_ENABLE_TASKS": "1", "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1"}


def test_silent_on_a_tree_that_the_client_has_just_made(each_client, root, tmp_path):
    assert run_session(each_client, root).returncode == 0
    market = tmp_path / "market"
    listing = {"name": "m", "owner": {"name": "o"}, "plugins": [{"name": "p", "source": "./p"}]}
    plant(market, ".claude-plugin/marketplace.json", json.dumps(listing).encode())
    plant(market, "p/.claude-plugin/plugin.json", b'{"name": "p", "version": "1.0.0"}')
    plant(market, "p/commands/c.md", b"Say hello.")
    client = Client(each_client, root, tmp_path)
    for arguments in (["marketplace", "add", market], ["install", "p@m"]):
        assert client.run([each_client, "plugin", *arguments]).returncode == 0
    create = {"name": "TaskCreate", "input": {"subject": "s", "description": "d"}}
    calls = [create, create, {"name": "TaskUpdate", "input": {"taskId": "1", "status": "deleted"}}, create]
    turn = client.turn("tasks", "--debug", "--tools", "TaskCreate,TaskUpdate", calls=calls, env=WITH_TASKS)
    assert turn.result["result"] == "done tasks"
    assert [mark.read_text() for mark in root.glob("tasks/*/.highwatermark")] == ["1"]
    with open_store(root) as store:
        report = examine(store)
    assert report.findings == []
    assert {"transcript", "fileHistory", "globalConfig", "pluginCache", "log"} <= report.sizes.keys()
