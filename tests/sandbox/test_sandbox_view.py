"""What a sandbox shows, and where its writes go."""

import errno
import itertools
import json
import os

import pytest

from fusefs.views.sandbox.screen import MASK_BASE
from storagev5 import open_store, undo
from tests.sandbox.host import INSIDE, MARKER, OTHER_SESSION, SESSION, line, put, read_everything, records
from tests.support.mounts import eventually, sh, statefs
from tests.support.postgres import new_postgres_root

OWN_LIST = "33333333-3333-4333-8333-333333333333"


@pytest.fixture
def host(host):
    return host.fill()


def fails(number):
    return pytest.raises(OSError, check=lambda error: error.errno == number)


def test_a_recursive_read_finds_the_project_and_no_marker(view):
    everything = read_everything(view)
    assert MARKER.encode() not in everything
    for text in (b"begun on the host", b"remembered", b"output", b"from the host", b"mine"):
        assert text in everything


def test_the_project_lies_under_the_containers_key_alone(view, host):
    assert os.listdir(view / "projects") == ["-workspace"]
    assert not (view / "projects" / host.state.name).exists()
    assert not (view / ".statefs").exists()
    assert sorted(os.listdir(view / INSIDE)) == [SESSION, f"{SESSION}.jsonl", "memory"]


def test_shared_files_change_both_ways(view, host):
    for name in ("new.jsonl", "memory/deep/note.md", "new/tool-results/r.txt", "new/subagents/agent-b.jsonl"):
        put(view / INSIDE / name, "inside\n")
        assert (host.state / name).read_text() == "inside\n"
        put(host.state / name, "on the host\n")
        eventually(lambda name=name: (view / INSIDE / name).read_text() == "on the host\n")
    assert not (view / INSIDE / "later.jsonl").exists()
    put(host.state / "later.jsonl", "")
    eventually((view / INSIDE / "later.jsonl").exists)
    sh('rm -r "$1/new" "$1/new.jsonl"', view / INSIDE)
    assert not list(host.state.glob("new*"))


def test_private_files_stay_for_the_next_run_of_that_sandbox_only(sandboxed, host):
    names = ["sessions/7.json", f"{INSIDE}/{SESSION}/workflows/scripts/w.js", ".credentials.json", "a/b/c"]
    names += ["plugins/cache/market/tool/1.0/.in_use/7", "projects/-elsewhere/s.jsonl", "statusline.sh"]
    before, first = host.beyond_reach(), sandboxed()
    for name in names:
        put(first / name, "private")
    first.stop()
    again, other = sandboxed(), sandboxed("--name", "other")
    assert [(again / name).read_text() for name in names] == ["private"] * len(names)
    assert not any((other / name).exists() for name in names)
    assert host.beyond_reach() == before


def test_the_private_layout_is_that_of_format_1(view, host):
    put(view / "sessions/7.json", "{}")
    put(view / "plans/mine.md", "plan")
    (home,) = (host.root / ".statefs/sandboxes").iterdir()
    assert json.loads((home / "sandbox.json").read_text()) == {
        "project": str(host.project),
        "as": "/workspace",
        "name": "",
    }
    assert (home / "root/sessions/7.json").read_text() == "{}"
    assert (home / "ledger/plans/mine.md").is_file()


def test_a_session_directory_goes_only_when_its_private_part_is_empty(view, host):
    script = put(view / INSIDE / "s2/workflows/w.js", "x")
    with fails(errno.ENOTEMPTY):
        os.rmdir(view / INSIDE / "s2")
    sh('rm -r "$1"', script.parents[1])
    assert not (view / INSIDE / "s2").exists()
    assert not (host.state / "s2").exists()


def test_settings_lose_their_secrets_and_follow_the_paths(view):
    settings = json.loads((view / "settings.json").read_bytes())
    assert sorted(settings) == ["hooks", "later", "permissions"]
    assert settings["hooks"]["Stop"][0]["hooks"][0]["command"] == "/state/hooks/stop.sh"
    inside, sibling = settings["permissions"]["deny"]
    assert inside == "Read(//workspace/vault/**)"
    assert sibling.endswith("/app2/**)")


def test_a_key_inside_a_command_a_rule_or_a_url_is_withheld(host, sandboxed):
    def settings(key):
        hooks = [
            {"command": f"SLACK_TOKEN={key} notify --api-key='{key}' --password {key}"},
            {"url": f"https://example.com/hook?key={key}&room=engineering-announcements"},
            {"command": "TOKEN=$TOKEN_FROM_THE_ENVIRONMENT SECRET=/run/secrets/of-the-hook MAX_TOKEN=9 run"},
        ]
        rule = f'Bash(curl -H "Authorization: Bearer {key}":*)'
        return {"hooks": {"Stop": [{"hooks": hooks}]}, "permissions": {"allow": [rule]}}

    key = "xoxb-0123456789.abcDEF_ghi"
    put(host.fill().root / "settings.json", settings(key))
    assert json.loads((sandboxed() / "settings.json").read_bytes()) == settings("withheld")
    asked = json.loads((sandboxed("--share-setting", "hooks") / "settings.json").read_bytes())
    assert asked == settings("withheld") | {"hooks": settings(key)["hooks"]}


def test_a_secret_field_is_shared_when_asked_for(sandboxed):
    view = sandboxed("--share-setting", "env", "--share-setting", "mcpServers")
    settings = json.loads((view / "settings.json").read_bytes())
    assert settings["env"] == {"TOKEN": MARKER}
    assert "apiKeyHelper" not in settings
    config = json.loads((view / ".claude.json").read_bytes())
    assert config["projects"]["/workspace"]["mcpServers"]["db"]["env"] == {"KEY": MARKER}


def test_registries_are_translated_with_matching_sizes(sandboxed, host):
    view = sandboxed("--config-dir", "/home/node/.claude")
    installed, known = view / "plugins/installed_plugins.json", view / "plugins/known_marketplaces.json"
    assert json.loads(installed.read_bytes())["plugins"] == {
        "tool@market": [{"scope": "user", "installPath": "/home/node/.claude/plugins/cache/market/tool/1.0"}]
    }
    assert json.loads(known.read_bytes())["market"] == {
        "source": {"source": "git", "url": "https://example.com/market.git"},
        "installLocation": "/home/node/.claude/plugins/marketplaces/market",
    }
    put(
        host.root / "plugins/known_marketplaces.json",
        {"new": {"installLocation": f"{host.root}/plugins/new"}},
    )
    eventually(lambda: b"/home/node/.claude/plugins/new" in known.read_bytes())
    for entry in (*os.scandir(view / "plugins"), *os.scandir(view)):
        if entry.is_file():
            assert entry.stat().st_size == len((view / entry.path).read_bytes()), entry.name


def test_plugins_installed_by_way_of_a_mount_are_translated(sandboxed, host):
    paths = ["/mnt/claude/plugins/cache/market/tool/1.0", "/opt/seed/plugins/cache/market/absent/1.0"]
    installs = {"tool@market": [{"installPath": path} for path in paths]}
    put(host.root / "plugins/installed_plugins.json", {"plugins": installs})
    shown = json.loads((sandboxed() / "plugins/installed_plugins.json").read_bytes())["plugins"]
    assert [install["installPath"] for install in shown["tool@market"]] == [
        "/state/plugins/cache/market/tool/1.0",
        paths[1],
    ]


def test_a_deny_rule_from_the_home_directory_follows_the_project(sandboxed, host, monkeypatch):
    monkeypatch.setenv("HOME", str(host.project.parent))
    rules = ["Read(~/app/vault/**)", "Edit(~/.claude/projects/**)", "Read(~/.ssh/**)"]
    put(host.root / "settings.json", {"permissions": {"deny": rules}})
    shown = json.loads((sandboxed() / "settings.json").read_bytes())["permissions"]["deny"]
    assert shown == ["Read(//workspace/vault/**)", "Edit(//state/projects/**)", "Read(~/.ssh/**)"]


def test_settings_as_people_save_them(sandboxed, host):
    (host.root / "settings.json").write_bytes(b'\xef\xbb\xbf{\r\n"model": "m",\r\n\r\n"env": {"A": "b"}}')
    assert json.loads((sandboxed() / "settings.json").read_bytes()) == {"model": "m"}


def test_settings_that_break_later_keep_their_deny_rules(view, host):
    good, settings = (view / "settings.json").read_bytes(), host.root / "settings.json"
    put(settings, f'{{"env": {{"TOKEN": "{MARKER}"')
    assert (view / "settings.json").read_bytes() == good
    (host.root / "link").symlink_to(host.root / ".api_key")
    (host.root / "link").rename(settings)
    assert (view / "settings.json").read_bytes() == good


def test_the_global_config_starts_from_harmless_fields(view):
    assert json.loads((view / ".claude.json").read_bytes()) == {
        "theme": "dark",
        "projects": {"/workspace": {"hasTrustDialogAccepted": True}},
    }


def test_history_shows_this_project_and_takes_appends_as_its_own(view, host):
    assert records(view / "history.jsonl") == [{"display": "mine", "project": "/workspace"}]
    pastes = {"1": {"contentHash": "0123456789abcdef"}, "2": {"contentHash": "../x"}, "3": {"content": "ok"}}
    with open(view / "history.jsonl", "a") as history:
        history.write(line(display="new", project=str(host.other), pastedContents=pastes))
    stored = {"display": "new", "project": str(host.project), "pastedContents": {"3": {"content": "ok"}}}
    assert records(host.root / "history.jsonl")[2:] == [stored]
    assert [entry["display"] for entry in records(view / "history.jsonl")] == ["mine", "new"]
    put(host.root / "history.jsonl", line(display="rewritten, and longer" * 20, project=str(host.project)))
    eventually(lambda: len(records(view / "history.jsonl")) == 1)


def test_history_takes_nothing_but_appended_objects(view, host):
    before = (host.root / "history.jsonl").read_bytes()
    for script in ("echo x >> $1", "echo [] >> $1", "echo {} > $1", "rm $1", "echo {} > $1.x; mv $1.x $1"):
        sh(f"! ({script})", view / "history.jsonl")
    assert (host.root / "history.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    "name", ["plans/mine.md", "paste-cache/aa.txt", f"tasks/{OWN_LIST}/1.json", "tasks/l/1.json"]
)
def test_what_it_creates_is_shared_until_it_is_gone(sandboxed, host, name):
    view = sandboxed()
    put(view / f"{name}.tmp.1.0123456789ab", "mine").rename(view / name)
    assert (host.root / name).read_text() == "mine"
    put(host.root / name, "edited on the host")
    eventually(lambda: (view / name).read_text() == "edited on the host")
    assert not (sandboxed("--name", "other") / name).exists()
    (view / name).unlink()
    assert not (host.root / name).exists()
    if OWN_LIST in name:
        (view / name).parent.rmdir()
    put(host.root / name, MARKER)
    view.stop()
    assert not (sandboxed() / name).exists()


@pytest.mark.parametrize("name", ["plans/mine.md", "tasks/team-of-mine/1.json"])
@pytest.mark.parametrize("running", [False, True], ids=["stopped", "running and not looking"])
def test_a_name_that_the_host_uses_again_unseen_is_the_hosts(sandboxed, host, name, running):
    view = sandboxed()
    put(view / name, "mine")
    view.stop()
    view = sandboxed() if running else None
    (host.root / name).unlink()
    put(host.root / name, MARKER)
    view = view or sandboxed()
    assert MARKER.encode() not in read_everything(view)
    assert put(view / name, "mine again").read_text() == "mine again"
    assert (host.root / name).read_text() == MARKER


def test_a_plan_stays_shared_through_edits_and_runs(sandboxed, host):
    name, view = "plans/mine.md", sandboxed()
    put(view / name, "first")
    put(view / name, "written just before the end")
    view.stop()
    view = sandboxed()
    assert (view / name).read_text() == "written just before the end"
    put(host.root / "next", "replaced on the host").rename(host.root / name)
    eventually(lambda: (view / name).read_text() == "replaced on the host")
    assert (sandboxed() / name).read_text() == "replaced on the host"
    view.stop()
    put(host.root / name, "edited in place")
    assert (sandboxed() / name).read_text() == "edited in place"


def test_naming_what_is_anothers_reveals_nothing(view, host):
    unstarted = "44444444-4444-4444-8444-444444444444"
    put(host.root / "projects/-third" / f"{unstarted}.jsonl", MARKER)
    before = host.beyond_reach()
    put(view / INSIDE / f"{OTHER_SESSION}.jsonl", line(type="user", sessionId=OTHER_SESSION, slug="theirs"))
    names = ["plans/theirs.md", "paste-cache/0123456789abcdef.txt", f"tasks/{OTHER_SESSION}/1.json"]
    for name in (*names, f"tasks/{unstarted}/2.json", "tasks/guessed/2.json"):
        assert not (view / name).exists()
        assert put(view / name, "mine").read_text() == "mine"
    assert host.beyond_reach() == before
    put(host.root / f"tasks/{unstarted}/1.json", MARKER)
    put(host.root / "tasks/guessed/1.json", MARKER)
    assert MARKER.encode() not in read_everything(view)


def test_a_name_held_open_is_taken_on_the_host_at_once(view, host):
    (view / "plans").mkdir(exist_ok=True)
    with open(view / "plans/held.md", "w"):
        assert (host.root / "plans/held.md").exists()


def test_credentials_are_shared_live_with_their_lock(sandboxed, host):
    view = sandboxed("--share-credentials")
    assert (view / ".credentials.json").read_text() == MARKER
    (host.root / ".oauth_refresh.lock").mkdir()
    with fails(errno.EEXIST):
        (view / ".oauth_refresh.lock").mkdir()
    (view / ".credentials.json.lock").mkdir()
    assert (host.root / ".credentials.json.lock").is_dir()
    put(view / ".credentials.json.tmp.1.0123456789ab", "rotated").rename(view / ".credentials.json")
    assert (host.root / ".credentials.json").read_text() == "rotated"
    put(host.root / "next", "rotated again").rename(host.root / ".credentials.json")
    assert (view / ".credentials.json").read_text() == "rotated again"
    assert not (view / ".oauth_token").exists()
    assert b"rotated" not in read_everything(host.root / ".statefs")


def test_the_owner_shown_is_not_the_owner_stored(sandboxed, host):
    if os.geteuid():
        pytest.skip("only root can enter a mount of another owner")
    path = put(sandboxed("--uid", 1234, "--gid", 77) / INSIDE / "memory/new.md", "x")
    os.chown(path, 1234, 77)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 77)
    assert (host.state / "memory/new.md").stat().st_uid == os.geteuid()


DESTRUCTIONS = [
    "rm $1",
    "echo gone > $1",
    "echo gone 1<> $1",
    "truncate -s 0 $1",
    "mv $1 $2/x; rm $2/x",
    "echo gone > $2/x; mv $2/x $1",
    "exec 3<> $1; rm $1; echo gone >&3 || true",
]


def test_deletes_and_overwrites_can_be_undone(view, host):
    kinds = {"s{}.jsonl": "transcript", "memory/{}.md": "memory", "s{}/tool-results/r.txt": "sidecar"}
    publisher = open_store(host.root).publisher
    for (pattern, namespace), (number, script) in itertools.product(kinds.items(), enumerate(DESTRUCTIONS)):
        name = pattern.format(number)
        put(host.state / name, "precious\n")
        eventually((view / INSIDE / name).exists)
        sh(script, view / INSIDE / name, view)
        undo.restore(publisher, f"{namespace}/{host.state.name}/{name.removeprefix('memory/')}")
        assert (host.state / name).read_text() == "precious\n", script
    publisher.volume.close()


@pytest.mark.parametrize(
    ("name", "key"),
    [(f"tasks/{OWN_LIST}/N.json", f"task/{OWN_LIST}/N.json"), ("paste-cache/aN.txt", "paste/aN.txt")],
)
def test_so_can_those_of_tasks_and_pastes(view, host, name, key):
    with open_store(host.root) as store:
        for number, script in enumerate(DESTRUCTIONS):
            path = name.replace("N", str(number))
            sh(script, put(view / path, "precious\n"), view)
            undo.restore(store.publisher, key.replace("N", str(number)))
            assert (host.root / path).read_text() == "precious\n", script


def test_a_link_in_the_project_is_listed_and_never_followed(view, host):
    (host.state / "memory/link.md").symlink_to(host.root / ".credentials.json")
    os.link(host.root / ".api_key", host.state / "memory/hard.md")
    eventually(lambda: {"link.md", "hard.md"} < set(os.listdir(view / INSIDE / "memory")))
    with fails(errno.ELOOP):
        (view / INSIDE / "memory/link.md").read_text()
    with fails(errno.EPERM):
        (view / INSIDE / "memory/hard.md").read_text()
    with fails(errno.EPERM):
        (view / INSIDE / "memory/link.md").rename(view / "plans/link.md")


def test_a_followed_link_reaches_no_secret(sandboxed, host, tmp_path):
    (host.root / "CLAUDE.md").unlink()
    (host.root / "CLAUDE.md").symlink_to(put(tmp_path / "dots/CLAUDE.md", "linked"))
    (host.state / "memory/link.md").symlink_to(host.root / ".credentials.json")
    view = sandboxed("--follow-links", tmp_path / "dots", "--follow-links", host.root)
    assert (view / "CLAUDE.md").read_text() == "linked"
    with fails(errno.ELOOP):
        (view / INSIDE / "memory/link.md").read_text()


def test_the_same_view_on_postgresql(mounted, host):
    url = new_postgres_root()
    assert statefs("copy", host.root, url).returncode == 0
    view = mounted(url, *host.options)
    assert MARKER.encode() not in read_everything(view)
    assert "/state/hooks/stop.sh" in (view / "settings.json").read_text()
    assert "/state/plugins/cache/market/tool/1.0" in (view / "plugins/installed_plugins.json").read_text()
    assert records(view / "history.jsonl") == [{"display": "mine", "project": "/workspace"}]
    record = line(type="file-history-delta", trackingPath="/etc/hosts")
    for name in ("plans/mine.md", "sessions/7.json", f"{INSIDE}/new.jsonl"):
        assert put(view / name, record).read_text().replace(" ", "") == record
    with open_store(url) as store:
        assert store.read("plan/mine.md").data == record.encode()
        assert MASK_BASE.encode() in store.read(f"transcript/{host.state.name}/new.jsonl").data


def test_nothing_shared_can_be_backdated_into_the_clients_clean_up(view, host):
    for name in (f"{SESSION}.jsonl", SESSION, "memory/MEMORY.md"):
        before = (host.state / name).stat().st_mtime_ns
        os.utime(view / INSIDE / name, (1, 1))
        assert (host.state / name).stat().st_mtime_ns == before
    os.utime(private := put(view / "private.txt", "mine"), (1, 1))
    assert private.stat().st_mtime == 1
