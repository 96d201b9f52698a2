import contextlib
import errno
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusefs.views.root import root_directory
from fusefs.views.tree import Directory, File, Symlink, Unusable
from storagev5.errors import InvalidKey, IoFailure, Refused
from storagev5.keys.declarations import NAMESPACES
from storagev5.keys.projects import AmbiguousProject
from storagev5.keys.rules import is_working_name
from tests.support.key_strategies import disk_paths
from tests.support.layouts import Site, write
from tests.support.namespace_samples import SAMPLES, project_samples


def files(site):
    return {path: entry for name in NAMESPACES for path, entry in site.tree(name) if isinstance(entry, File)}


def test_an_empty_root_has_every_fixed_directory_and_stays_empty(site):
    assert site.names("") == sorted([*NAMESPACES, ".claude"])
    first = {path: entry.stat for path, entry in site.tree() if path != ".claude"}
    assert {"settings/project", "log/debug", "agentMemory/user", "userConfigDir/skills"} < first.keys()
    assert all(found.is_directory for found in first.values())
    assert first == {path: entry.stat for path, entry in site.tree() if path != ".claude"}
    assert os.listdir(site.root) == []


def test_extra_directories(site):
    extra = site.entry("plan")
    top = root_directory("all", site.layout, site.reader, {".sessions": lambda reader: extra})
    assert top.lookup(".sessions", site.reader) is top.entries(site.reader)[".sessions"] is extra


def test_each_sample_made_in_the_view_is_at_its_disk_path_and_listed_once(site, tmp_path):
    for mount, disk in SAMPLES:
        assert site.make(mount) == site.root / disk
    in_project = project_samples(site.add_projects(tmp_path / "shop"))
    for mount, disk in in_project:
        assert site.make(mount) == tmp_path / "shop" / disk
    assert files(site).keys() == {sample.mount for sample in (*SAMPLES, *in_project)}


@settings(max_examples=60)
@given(st.lists(disk_paths, min_size=10, max_size=25))
def test_any_disk_shows_its_keys_and_lookups_agree_with_listings(paths):
    with tempfile.TemporaryDirectory() as root, Site(Path(root)) as site:
        written = set()
        for path in paths:
            if ".." not in path:
                with contextlib.suppress(OSError):
                    write(site.host(path))
                    written.add(path)
        keys = {mount: path for path in written if (mount := site.layout.mount_path_of(path))}
        assert {mount: path for mount, path, _ in site.layout.walk("")} == keys
        shown = files(site)
        assert keys.keys() <= shown.keys()
        for mount, entry in shown.items():
            assert site.entry(mount) == entry
            assert entry.path == keys[mount] if mount in keys else any(map(is_working_name, entry.path[-2:]))
            above, _, name = mount.rpartition("/")
            parent = site.entry(above)
            if entry.path[:-1] == parent.mirror:
                assert name in parent.names_for(entry.path[-1])


@pytest.mark.parametrize(
    ("mount_path", "is_directory", "error"),
    [
        ("other", True, InvalidKey),
        (".statefs", True, InvalidKey),
        ("plan", True, Refused),
        (".claude", True, Refused),
        ("settings/project", True, Refused),
        ("userConfigDir/skills", False, Refused),
        ("userConfigDir/hooks", True, InvalidKey),
        ("userConfigDir/skills/con", False, InvalidKey),
        ("userConfigDir/skills/a\\b", True, InvalidKey),
        ("plan/a.txt", False, InvalidKey),
        ("plan/a.txt~", False, InvalidKey),
        ("plan/a.md", True, InvalidKey),
        ("plan/sub", True, InvalidKey),
        ("transcript/a.jsonl", False, InvalidKey),
        ("transcript/4913", False, InvalidKey),
        ("job/pins.json", True, InvalidKey),
    ],
)
def test_refusals(site, mount_path, is_directory, error):
    with pytest.raises(error):
        site.place(mount_path, is_directory=is_directory)


def test_a_scope_is_there_when_its_disk_directory_is(site):
    write(site.root / "projects/p/s.jsonl")
    assert (site.names("transcript"), site.names("memory")) == (["p"], [])
    assert site.make("memory/p", is_directory=True) == site.root / "projects/p/memory"
    assert (site.names("memory"), site.names("transcript/p"), site.names("sidecar/p")) == (
        ["p"],
        ["s.jsonl"],
        [],
    )


@pytest.mark.parametrize(
    ("source", "target", "in_one_step"),
    [
        ("userConfigDir/skills/a", "userConfigDir/commands/b/c", True),
        ("task/a", "task/b", True),
        ("mailbox/a", "mailbox/b", True),
        ("memory/p/a", "memory/q/b/c", True),
        ("sidecar/p/s/a", "sidecar/p/t/b", True),
        ("pluginCache/m/p/1", "pluginCache/m/q/2", True),
        ("pluginCache/m/p/1", "pluginCache/n", False),
        ("task/a", "fileHistory/a", False),
        ("transcript/p", "transcript/q", False),
        ("transcript/p/s", "transcript/p/t", False),
        ("sidecar/p/s", "sidecar/p/t", False),
        ("sidecar/p/s/a", "sidecar/p/s/subagents", False),
        ("recording/p/s", "recording/p/t", False),
        ("memory/p/a", "memory/p/logs", False),
        ("sessionLog/p/2026", "sessionLog/p/2027", False),
        ("job/a", "job/b", False),
        ("marketplaceCache/a", "marketplaceCache/b", False),
        ("plan/a.md.lock", "plan/b.md.lock", False),
        (".claude/a", "userConfigDir/skills/b", False),
    ],
)
def test_a_directory_moves_in_one_step_only_where_no_other_key_can_move_or_hide(
    site, source, target, in_one_step
):
    regions = []
    for mount_path in (source, target):
        site.make(mount_path, is_directory=True)
        regions.append(site.place(mount_path, is_directory=True).region)
    assert (regions[0] == regions[1]) == in_one_step


@pytest.mark.parametrize("key", ["marketplaceCache/m/catalog.json", "log/telemetry/runs/r/s.json"])
def test_a_directory_that_only_its_keys_imply(site, key):
    scope = key.rpartition("/")[0]
    above, _, name = scope.rpartition("/")
    file = write(site.host(site.layout.locate(key)))
    with pytest.raises(IoFailure) as refusal:
        site.entry(above).place_existing(name, is_directory=True)
    assert refusal.value.errno == errno.ENOTEMPTY
    aside = site.host(site.place(key + "~").path)
    aside.parent.mkdir(parents=True, exist_ok=True)
    file.rename(aside)
    assert site.names(scope) == [Path(key).name + "~"]


def test_links_and_special_files(site, tmp_path):
    target = write(tmp_path / "elsewhere/a.md")
    (site.root / "settings.json").symlink_to(target)
    (site.root / "skills").symlink_to(target.parent)
    (site.root / "projects").mkdir()
    (site.root / "projects/p").symlink_to(target.parent)
    (site.root / "plugins").symlink_to(target.parent)
    for mount_path in (
        "settings/user.json",
        "userConfigDir/skills",
        "transcript/p",
        "memory/p",
        "pluginCache",
    ):
        entry, name = site.entry(mount_path), Path(mount_path).name
        assert isinstance(entry, Symlink), mount_path
        assert entry.target == name
        assert "--follow-links" in str(entry.refusal)
        assert name in site.names(mount_path.rpartition("/")[0])
    os.mkfifo(site.root / "CLAUDE.md")
    assert isinstance(site.entry("state/user-memory.md"), Unusable)
    with Site(site.root, follow_links=[str(target.parent)]) as following:
        assert isinstance(following.entry("settings/user.json"), File)
        assert following.names("userConfigDir/skills") == ["a.md"]


def test_only_checkpoints_may_have_a_second_link(site):
    for sample in SAMPLES:
        write(site.root / sample.disk)
    sharing = {path.partition("/")[0] for path, entry in files(site).items() if entry.access.allow_shared}
    assert sharing == {"fileHistory"}


def test_a_name_that_breaks_a_rule_is_no_key(site):
    write(site.root / "skills/con")
    write(site.root / "skills/a\\b/c.md")
    assert site.names("userConfigDir/skills") == []
    assert site.entry("userConfigDir/skills/con") is None


def test_what_depends_on_the_projects_reads_the_config(site, tmp_path, monkeypatch):
    key = site.add_projects(tmp_path / "shop")
    read, stat = [], site.reader.stat
    directories = [site.entry(name) for name in ("settings/project", "agentMemory/local")]
    monkeypatch.setattr(site.reader, "stat", lambda path: read.append(path) or stat(path))
    for directory in directories:
        assert isinstance(directory, Directory)
        for ask in (directory.entries, lambda reader, d=directory: d.lookup(key + ".json", reader)):
            read.clear()
            assert not ask(site.reader)
            assert site.layout.global_config in read


def test_an_ambiguous_project_hides_no_other(site, tmp_path):
    both = site.add_projects(tmp_path / "a-b", tmp_path / "a/b")
    key = site.add_projects(tmp_path / "c", tmp_path / "a-b", tmp_path / "a/b")
    site.make(f"settings/project/{key}.json")
    assert site.names("settings/project") == [f"{key}.json"]
    with pytest.raises(AmbiguousProject):
        site.entry(f"settings/project/{both}.json")
