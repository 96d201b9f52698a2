import pytest

from storagev5.errors import SymlinkRefused
from storagev5.keys import Scope
from storagev5.keys.traits import Discipline
from tests.support.layouts import write
from tests.support.namespace_samples import SAMPLES, project_samples

ATOMIC, IN_PLACE = Discipline.ATOMIC, Discipline.IN_PLACE


@pytest.fixture
def everything(site, tmp_path):
    """All samples among files that have no key. Returns their mount paths in walking order."""
    for sample in SAMPLES:
        write(site.root / sample.disk)
    in_project = project_samples(site.add_projects(tmp_path / "shop"))
    for sample in in_project:
        write(tmp_path / "shop" / sample.disk)
    for stray in (
        "todos/a.json",
        "plans/a.md~",
        "plans/con.md",
        "tasks/list/.lock",
        "projects/-p/index.json",
    ):
        write(site.root / stray)
    return sorted((sample.mount for sample in (*SAMPLES, *in_project)), key=lambda path: path.split("/"))


def walked(site, scope, after=None):
    return [mount_path for mount_path, _, _ in site.layout.walk(scope, after)]


def test_a_walk_finds_each_key_once_in_order(site, everything):
    assert walked(site, "") == everything
    for mount_path, path, found in site.layout.walk(Scope("")):
        assert (path, found) == (site.layout.locate(mount_path), site.volume.stat(path))


def test_a_walk_resumes_after_any_key(site, everything):
    for index, mount_path in enumerate(everything):
        assert walked(site, "", mount_path) == everything[index + 1 :]


def test_every_directory_walks_to_its_own_keys_and_knows_where_they_lie(site, everything):
    layout = site.layout
    for mount_path in everything:
        path = layout.locate(mount_path)
        for depth in range(mount_path.count("/") + 1):
            scope = "/".join(mount_path.split("/")[:depth])
            assert not scope or walked(site, scope) == [m for m in everything if m.startswith(scope + "/")]
            top = max((top for top in layout.directories(scope) if path[: len(top)] == top), key=len)
            assert all(layout.may_hold(scope, path[:end]) for end in range(len(top), len(path)))
    assert not layout.may_hold("transcript", ("projects", "-p", "memory"))
    assert not layout.may_hold("transcript/-p", ("projects", "-q"))
    assert not layout.may_hold("", (".statefs",))


def test_a_walk_enters_neither_other_namespaces_nor_what_it_has_passed(site, everything, monkeypatch):
    write(site.root / "projects/-z/s.jsonl")
    scanned, scan = [], site.volume.scan
    monkeypatch.setattr(site.volume, "scan", lambda path: scanned.append("/".join(path)) or scan(path))
    walked(site, "transcript")
    assert not [path for path in scanned if "memory" in path or "tool-results" in path]
    scanned.clear()
    assert walked(site, "transcript", "transcript/-q/s.jsonl") == ["transcript/-z/s.jsonl"]
    assert scanned == ["projects", "projects/-z"]


def test_children(site, everything):
    def children(scope):
        return [each if isinstance(each, Scope) else each[0] for each in site.layout.children(scope)]

    assert children("settings") == [Scope("settings/local"), Scope("settings/project"), "settings/user.json"]
    assert children("log/debug") == [mount for mount in everything if mount.startswith("log/debug/")]
    assert {Scope("plan"), Scope("cache/models")} < set(children(""))
    assert children("task/absent") == []


def test_links_are_listed_and_never_entered(site, tmp_path):
    write(tmp_path / "elsewhere/a.md")
    (site.root / "plans").symlink_to(tmp_path / "elsewhere")
    (site.root / "skills").mkdir()
    (site.root / "skills/linked").symlink_to(tmp_path / "elsewhere")
    assert walked(site, "") == ["userConfigDir/skills/linked"]
    for scope in ("plan", "userConfigDir/skills/linked/deeper"):
        with pytest.raises(SymlinkRefused, match="--follow-links"):
            walked(site, scope)


@pytest.mark.parametrize(
    ("path", "discipline", "flags"),
    [
        (".claude.json", Discipline.FOLLOW_ATOMIC, "kept global_config"),
        (".claude.json.tmp.1.0123456789ab", IN_PLACE, "working"),
        ("settings.json", ATOMIC, "kept"),
        ("settings.json~", IN_PLACE, "working"),
        ("CLAUDE.md", ATOMIC, "kept"),
        ("daemon.lock", IN_PLACE, ""),
        ("daemon/roster.json", IN_PLACE, ""),
        ("history.jsonl", ATOMIC, "stream json_lines"),
        ("debug/s.txt", ATOMIC, "stream"),
        ("projects/p/s.jsonl", ATOMIC, "stream json_lines kept"),
        ("projects/p/s/tool-results/a.txt", ATOMIC, "kept"),
        ("projects/p/memory/a.md", ATOMIC, "kept"),
        ("projects/p/memory/a.md~", IN_PLACE, "working"),
        ("projects/p/memory/.a.md.swp", IN_PLACE, "working"),
        ("projects/p/memory/a.md.tmp.1.0123456789ab", IN_PLACE, "working"),
        ("projects/p/memory/a.db", IN_PLACE, "kept"),
        ("projects/cache.db", IN_PLACE, ""),
        ("plans/a.md", ATOMIC, "kept"),
        ("skills/a/yarn.lock", IN_PLACE, "kept"),
        ("skills/a/notes.bak", IN_PLACE, "kept"),
        ("uploads/a.txt", ATOMIC, ""),
        ("plugins/cache/m/p/v/a.json", ATOMIC, ""),
        ("plugins/cache/m/p/v/.in_use/1.json", IN_PLACE, ""),
        ("tasks/l/1.json", ATOMIC, ""),
        ("tasks/l/.highwatermark", IN_PLACE, ""),
        ("tasks/l/.lock", IN_PLACE, "working"),
        ("file-history/s/0123456789abcdef@v1", ATOMIC, "checkpoint"),
        ("todos/a.json", ATOMIC, ""),
        ("other/a.jsonl", ATOMIC, "stream json_lines"),
        (".credentials.json", ATOMIC, "secret"),
        (".credentials.json.swp", IN_PLACE, "secret working"),
        (".credentials.json.tmp.01234567", IN_PLACE, "secret working"),
        (".credentials.json.bak~", IN_PLACE, "secret working"),
        (".oauth_token", IN_PLACE, "secret"),
        ("ide/4242.lock", IN_PLACE, "secret working"),
        ("channels/chat/.env", ATOMIC, "secret"),
        ("daemon/control.key", IN_PLACE, "secret"),
        ("daemon/auth/a.json", IN_PLACE, "secret"),
        ("sessions/1.ab.key", ATOMIC, "secret"),
        ("sessions/1.ab.key~", IN_PLACE, "secret working"),
        ("hfi-auth.json", ATOMIC, "secret"),
        ("antproto.json", ATOMIC, "secret"),
        (".statefs/working/identity/sedAb12Cd", IN_PLACE, "secret working"),
        (".statefs/working/settings/sedAb12Cd", IN_PLACE, "working"),
        (".statefs/sandboxes/a/root/projects/p/s.jsonl", ATOMIC, "stream json_lines"),
        (".statefs/sandboxes/a/root/.credentials.json", ATOMIC, "secret"),
    ],
)
def test_traits(site, path, discipline, flags):
    traits = site.layout.traits(tuple(path.split("/")))
    assert traits.discipline is discipline
    assert {name for name, value in traits._asdict().items() if value is True} == set(flags.split())
