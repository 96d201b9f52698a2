import subprocess
import sys

import pydantic
import pytest

from storagev5 import keys
from storagev5.errors import InvalidKey
from storagev5.keys.rules import check_segment, is_working_name

BAD_SEGMENTS = {
    "": "empty",
    ".": "dots and spaces",
    "..": "dots and spaces",
    ". .": "dots and spaces",
    "a/b": "slash",
    "a\\b": "backslash",
    "a\0b": "NUL",
    "x" * 256: "255 bytes",
    "é" * 128: "255 bytes",
    "\ud800": "surrogate",
    "con": "device",
    "NUL. ": "device",
    "Com0": "device",
    "lpt9..": "device",
    ".0123456789abcdef.aside": "staging",
    ".0123456789ABCDEF.Aside. ": "staging",
}


@pytest.mark.parametrize(("name", "rule"), BAD_SEGMENTS.items(), ids=range(len(BAD_SEGMENTS)))
def test_a_bad_segment_is_refused_wherever_it_stands(name, rule):
    for build in (
        lambda: check_segment(name),
        lambda: keys.PlanKey(name=name),
        lambda: keys.MemoryKey(project_key="p", rel_path=("a", name, "b")),
        lambda: keys.TranscriptKey(project_key="p", session_id="s", agent_id="a", agent_rel_path=(name,)),
    ):
        with pytest.raises(InvalidKey, match=rule) as refusal:
            build()
        assert str(refusal.value).isprintable()


@pytest.mark.parametrize(
    "name", ["aux.js", "com10", "console", ".a", "a.", "x" * 255, "a\nb", "\udcff", "{a}"]
)
def test_an_odd_name_is_kept_as_it_is(name):
    assert keys.parse_key(f"scratch/s/{name}") == keys.ScratchKey(session_id="s", rel_path=(name,))


def test_the_length_counts_the_suffix_on_either_side():
    assert keys.PlanKey(name="x" * 252).mount_path.endswith("x.md")
    for build in (
        lambda: keys.PlanKey(name="x" * 253),
        lambda: keys.TeamKey(team="x" * 251),
        lambda: keys.LogKey(channel="telemetry", session_id="x" * 200, run_id="y" * 40),
    ):
        with pytest.raises(InvalidKey, match="with its suffix"):
            build()


@pytest.mark.parametrize(
    ("mount_path", "rule"),
    [
        ("nothing/a", "no namespace"),
        ("", "no namespace"),
        ("/plan/a.md", "no namespace"),
        ("plan/a.txt", "<name>.md"),
        ("plan/../a.md", "<name>.md"),
        ("agentMemory/user/notes.md", "<agentType>"),
        ("cache/changelog.md/x", "flat cache file"),
        ("fileHistory/s/0123@v1", "16 or 64 hex"),
        ("fileHistory/s/0123456789abcdef@v", "16 or 64 hex"),
        ("globalConfig/other/1.json", "backup/<stamp>"),
        ("globalConfig/backup/x.json", "digits"),
        ("history/other.jsonl", "history.jsonl"),
        ("job/j/timeline.jsonl", "jobTimeline"),
        ("job/pins.json/a", "jobsRoot"),
        ("jobTimeline/.draft-0a1b2c3d.jsonl", "jobsRoot"),
        ("jobsRoot/drafts/0A1B2C3D", "lower-case hex"),
        ("log/other/s.txt", "debug/"),
        ("log/telemetry/1p_failed_events.s.r.json", "must not start"),
        ("log/telemetry/runs/a.b/s.json", "no dot"),
        ("marketplaceCache/m/other.json", "manifest.json"),
        ("memory/p/logs/2026/02/28/day.md", "sessionLog"),
        ("pluginCache/m/p/1.0", "<relPath>"),
        ("pluginRegistry/other.json", "installed.json"),
        ("recording/p/s/12345678901234567.cast", "1 to 16"),
        ("recording/p/s/\u0661.cast", "ASCII"),
        ("recording/p/memory/1.cast", "beside sessions"),
        ("scratch/s/" + "a/" * 62 + "a", "64 segments"),
        ("sessionLog/p/2026/02/30/a.md", "real date"),
        ("sessionLog/p/2026/2/03/a.md", "01 to 12"),
        ("sessionLog/p/2026/02/03/a b.md", "letters"),
        ("sessionLog/p/2026/02/03/" + "a" * 129 + ".md", "128"),
        ("sessionLog/p/2026/02/03/aux.md", "device"),
        ("sidecar/p/s/subagents/agent-a.jsonl", "transcript"),
        ("sidecar/p/s/1.cast", "recording"),
        ("sidecar/p/memory/a", "beside sessions"),
        ("sidecar/p/s.jsonl/a", "beside sessions"),
        ("sidecar/p/.session-aliases/a", "beside sessions"),
        ("sidecar/p/s.jsonl.lock/a", "lock directory"),
        ("state/user-memory.json", "file of its own"),
        ("transcript/p/s/journal.jsonl", "<agentRelPath>/journal.jsonl"),
        ("transcript/p/memory/agent-a.jsonl", "beside sessions"),
        ("userConfigDir/hooks/a", "commands/"),
    ],
)
def test_a_namespace_names_the_rule_that_a_path_breaks(mount_path, rule):
    with pytest.raises(InvalidKey, match=rule):
        keys.parse_key(mount_path)


@pytest.mark.parametrize(
    "fields",
    [
        {"namespace": "agentMemory", "layer": "user", "projectKey": "p", "agentType": "a", "relPath": ["b"]},
        {"namespace": "agentMemory", "layer": "local", "agentType": "a", "relPath": ["b"]},
        {"namespace": "globalConfig", "kind": "backup"},
        {"namespace": "globalConfig", "stamp": "1"},
        {"namespace": "history", "id": "a"},
        {"namespace": "jobsRoot"},
        {"namespace": "jobsRoot", "file": "pins", "draftKey": "0a1b2c3d"},
        {"namespace": "log", "channel": "other", "sessionId": "s"},
        {"namespace": "log", "channel": "debug", "sessionId": "s", "agentId": ""},
        {"namespace": "memory", "projectKey": "p", "relPath": []},
        {"namespace": "memory", "projectKey": "p", "relPath": "a/b"},
        {"namespace": "settings", "layer": "local", "projectKey": "p"},
        {"namespace": "settings", "layer": "project", "consentRootKey": "p"},
        {"namespace": "task", "listId": "l"},
        {"namespace": "task", "listId": "l", "taskId": ".meta"},
        {"namespace": "task", "listId": "l", "taskId": "1", "meta": True},
        {"namespace": "task", "listId": "l", "meta": True, "highWaterMark": True},
        {"namespace": "transcript", "projectKey": "p", "sessionId": "s", "journal": True},
        {"namespace": "transcript", "projectKey": "p", "sessionId": "s", "agentRelPath": ["a"]},
        {"namespace": "userConfigDir", "dir": "hooks", "relPath": ["a"]},
        {"namespace": "plan"},
        {"namespace": "other"},
        {},
        ["plan"],
    ],
)
def test_fields_that_make_no_key(fields):
    with pytest.raises(InvalidKey) as refusal:
        keys.key_from_json(fields)
    assert "\n" not in str(refusal.value)


def test_json_is_camel_case_without_absent_fields():
    key = keys.TaskKey(list_id="l", high_water_mark=True)
    assert key.model_dump_json() == '{"namespace":"task","listId":"l","highWaterMark":true}'


def test_a_key_is_frozen_and_hashable():
    key = keys.PlanKey(name="a")
    assert {key: 1}[keys.parse_key("plan/a.md")] == 1
    with pytest.raises(pydantic.ValidationError):
        key.name = "b"


def test_a_copy_that_skipped_validation_has_no_path():
    with pytest.raises(InvalidKey):
        str(keys.PlanKey(name="a").model_copy(update={"name": "../a"}))


@pytest.mark.parametrize(
    "mount_path", ["", "task", "task/l", "cache/s", "log/debug", "memory/p/a/b", "settings/project"]
)
def test_scopes(mount_path):
    scope = keys.parse_scope(mount_path)
    assert (scope.mount_path, scope.namespace) == (mount_path, mount_path.split("/")[0] or None)


@pytest.mark.parametrize(
    "mount_path",
    [
        "/",
        "cache",
        "cache/s/id",
        "task/l/1",
        "mailbox/t/ann",
        "log/debug/agents/a",
        "log/debug/runs",
        "task/..",
    ],
)
def test_a_scope_stops_short_of_a_leaf(mount_path):
    with pytest.raises(InvalidKey):
        keys.parse_scope(mount_path)


def test_a_final_slash_makes_a_path_in_a_tree_a_scope():
    assert isinstance(keys.parse_key_or_scope("memory/p/a"), keys.MemoryKey)
    assert keys.parse_key_or_scope("memory/p/a/") == keys.Scope("memory/p/a")
    assert keys.parse_key_or_scope("memory/p") == keys.Scope("memory/p")
    with pytest.raises(InvalidKey, match="is no key"):
        keys.parse_key_or_scope("plan/a.txt")


def test_working_names():
    working = """a.tmp.12.0123456789ab a.tmp.01234567 a.lock .a.swp .a.swx a~ #a# .#a 4913 sedAb12Cd
        tmpab_12cd3 .a.Ab12Cd a.123 a.bak a.db-wal .lock"""
    assert [name for name in working.split() if not is_working_name(name)] == []
    assert not any(map(is_working_name, ["settings.json", ".claude.json", ".credentials.json", "tmp", "~"]))


def test_the_layout_and_the_views_load_no_pydantic():
    code = "import sys, fusefs.views.root, storagev5.keys.layout; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
