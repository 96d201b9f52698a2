"""A small sample state directory, with something in every namespace."""

import datetime
import json
import os
import pathlib

from fusefs.views.demo_sessions import Conversation, conversations, demo_id, timestamp
from storagev5.keys.parsing import from_mount_path
from storagev5.keys.projects import project_key
from storagev5.keys.shapes import CONFIG_HOME, PROJECT

Files = dict[str, object]
"""By mount path: text as it is, anything else as JSON."""


def write_demo(directory: str) -> str:
    """Fill an empty directory with a state directory and a project. Returns the root to mount."""
    top = pathlib.Path(directory).resolve()
    root, project = top / "claude", top / "shop"
    root.mkdir(mode=0o700, parents=True)
    project.mkdir()
    (project / "basket.py").write_text("def total(cents):\n    return sum(cents)\n")
    now = datetime.datetime.now(datetime.UTC)
    files = _sessions(project, now) | _configuration(project, now) | _plugins(root, now) | _work(now)
    for mount_path, content in files.items():
        first, *below = from_mount_path(mount_path).disk
        if first == PROJECT:
            path = project.joinpath(*below[1:])
        else:
            path = (root if first == CONFIG_HOME else root / first).joinpath(*below)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2) + "\n")
    return os.fspath(root)


def _lines(*records: object) -> str:
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def _milliseconds(moment: datetime.datetime) -> int:
    return int(moment.timestamp() * 1000)


def _prompt(session: Conversation, project: pathlib.Path) -> object:
    return {
        "display": session.records[0]["message"]["content"],
        "pastedContents": {},
        "timestamp": _milliseconds(session.start),
        "project": str(project),
        "sessionId": session.session_id,
    }


def _sessions(project: pathlib.Path, now: datetime.datetime) -> Files:
    key = project_key(project)
    sessions, agent = conversations(str(project), now)
    first, start = sessions[0].session_id, sessions[0].start
    return {f"transcript/{key}/{each.session_id}.jsonl": _lines(*each.records) for each in sessions} | {
        f"transcript/{key}/{first}/agent-a1b2c3d.jsonl": _lines(*agent.records),
        f"sidecar/{key}/{first}/subagents/agent-a1b2c3d.meta.json": {"agentType": "Explore"},
        f"sidecar/{key}/{first}/tool-results/pytest.txt": "12 passed in 0.08s\n",
        f"recording/{key}/{first}/{_milliseconds(start)}.cast": _lines(
            {"version": 2, "width": 80, "height": 24}, [0.4, "o", "12 passed in 0.08s\r\n"]
        ),
        f"fileHistory/{first}/5f1d3c9a7b2e4086@v1": "def total(prices):\n    return sum(prices)\n",
        f"scratch/{first}/prices.csv": "item,cents\npencil,10\n",
        f"log/debug/{first}.txt": f"{timestamp(start)} [DEBUG] Session started\n",
        f"memory/{key}/MEMORY.md": "# Shop\n\n- Prices are whole cents, never floats.\n",
        f"sessionLog/{key}/{start:%Y/%m/%d}/rounding.md": "- Moved the basket to whole cents.\n",
        f"sessionAliases/{key}.txt": f"{project}\n",
        f"bridgePointer/{key}.json": {"sessionId": first, "source": "repl"},
        "session/4242.json": {"pid": 4242, "sessionId": first, "cwd": str(project), "kind": "interactive"},
        "history/history.jsonl": _lines(*(_prompt(session, project) for session in sessions)),
        "paste/9c1185a5c5e9fc54.txt": "AssertionError: 0.30000000000000004 != 0.3\n",
        "plan/discount-codes.md": "# Discount codes\n\n1. Store codes with an expiry date.\n2. Round once.\n",
    }


def _configuration(project: pathlib.Path, now: datetime.datetime) -> Files:
    key = project_key(project)
    config = {"numStartups": 3, "projects": {str(project): {"hasTrustDialogAccepted": True}}}
    return {
        "globalConfig/config.json": config,
        f"globalConfig/backup/{_milliseconds(now)}.json": config | {"numStartups": 2},
        "identity/identity.json": {"id": demo_id("identity")},
        "settings/user.json": {"model": "sonnet", "enabledPlugins": {"formatter@examples": True}},
        f"settings/project/{key}.json": {"permissions": {"allow": ["Bash(pytest:*)"]}},
        f"settings/local/{key}.json": {"permissions": {"deny": ["Read(./.env)"]}},
        "state/user-memory.md": "Run the tests before you say that a change works.\n",
        "state/keybindings.json": {"bindings": []},
        "cache/changelog/changelog.md": "# Changelog\n\nA sample of a cached download.\n",
        "agentMemory/user/reviewer/MEMORY.md": "- Ask for a test with each fix.\n",
        f"agentMemory/project/{key}/reviewer/MEMORY.md": "- Look for floats in anything that holds money.\n",
        "userConfigDir/commands/review.md": "Review the staged changes, and list what could break.\n",
        "userConfigDir/skills/release/SKILL.md": (
            "---\nname: release\ndescription: Tag and publish a release\n---\n\nRun the tests, then tag.\n"
        ),
        "feedbackDraft/first.json": {"text": "Plan mode saved me a rewrite."},
    }


def _plugins(root: pathlib.Path, now: datetime.datetime) -> Files:
    plugin = {"name": "formatter", "version": "1.0.0", "description": "Formats files after each edit"}
    market = str(root / "plugins/marketplaces/examples")
    installed = {
        "scope": "user",
        "installPath": str(root / "plugins/cache/examples/formatter/1.0.0"),
        "version": "1.0.0",
        "installedAt": timestamp(now),
    }
    source = {"source": "directory", "path": market}
    return {
        "marketplaceCache/examples/manifest.json": {
            "name": "examples",
            "plugins": [plugin | {"source": "./formatter"}],
        },
        "pluginCache/examples/formatter/1.0.0/.claude-plugin/plugin.json": plugin,
        "pluginRegistry/installed.json": {"version": 2, "plugins": {"formatter@examples": [installed]}},
        "pluginRegistry/marketplaces.json": {
            "examples": {"source": source, "installLocation": market, "lastUpdated": timestamp(now)}
        },
    }


def _work(now: datetime.datetime) -> Files:
    task = {"description": "", "blocks": [], "blockedBy": []}
    message = {"from": "lead", "text": "Please review task 1.", "timestamp": timestamp(now), "read": False}
    members = [{"name": name, "agentId": f"{name}@shop"} for name in ("lead", "reviewer")]
    return {
        "team/shop.json": {"name": "shop", "createdAt": _milliseconds(now), "members": members},
        "mailbox/shop/reviewer.json": [message],
        "task/shop/1.json": {"id": "1", "subject": "Keep prices in cents", "status": "completed", **task},
        "task/shop/2.json": {"id": "2", "subject": "Add discount codes", "status": "pending", **task},
        "task/shop/.highwatermark": "2",
        "job/7d3e91ab/state.json": {"state": "done", "name": "Run the slow tests"},
        "jobTimeline/7d3e91ab.jsonl": _lines(
            *({"at": timestamp(now), "state": s} for s in ("working", "done"))
        ),
        "jobsRoot/pins.json": ["7d3e91ab"],
        "daemon/roster.json": {"workers": {}},
    }
