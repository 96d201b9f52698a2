from pathlib import Path

import pytest

from fusefs.views.tree import File
from storagev5.errors import InvalidKey, Refused
from tests.support.key_strategies import DECORATIONS
from tests.support.layouts import Site, write
from tests.support.namespace_samples import SAMPLES, project_samples

ANONYMOUS = ["4913", "sedAb12Cd", "tmpab_12cd3"]


@pytest.mark.parametrize(
    ("mount_path", "disk"),
    [
        ("settings/user.json~", "settings.json~"),
        ("settings/.user.json.swp", ".settings.json.swp"),
        ("settings/user.json.tmp.1.0123456789ab", "settings.json.tmp.1.0123456789ab"),
        ("settings/sedAb12Cd", ".statefs/working/settings/sedAb12Cd"),
        ("plan/sedAb12Cd", "plans/sedAb12Cd"),
        ("task/l/.lock", "tasks/l/.lock"),
        ("task/l/.highwatermark.swp", "tasks/l/.highwatermark.swp"),
        ("team/t.json.lock", "teams/t/config.json.lock"),
        ("transcript/p/s/agent-a.jsonl~", ".statefs/working/transcript/p/s/agent-a.jsonl~"),
        ("marketplaceCache/m/catalog.json.bak", ".statefs/working/marketplaceCache/m/catalog.json.bak"),
    ],
)
def test_where_a_working_file_lies(site, mount_path, disk):
    assert site.make(mount_path) == site.root / disk
    assert Path(mount_path).name in site.names(str(Path(mount_path).parent))


def test_every_key_takes_every_working_name_and_none_reaches_another_file(tmp_path):
    (tmp_path / ".claude").mkdir()
    with Site(tmp_path / ".claude", config_home=str(tmp_path)) as site:
        key = site.add_projects(tmp_path / "shop")
        owners = {}
        for sample in (*SAMPLES, *project_samples(key)):
            above, _, real = sample.mount.rpartition("/")
            names = [*(pattern.format(real) for pattern in DECORATIONS), *ANONYMOUS]
            for mount_path in (f"{above}/{name}" for name in names):
                host, entry = site.make(mount_path), site.entry(mount_path)
                assert isinstance(entry, File)
                assert site.host(entry.path) == host
                assert owners.setdefault(host, mount_path) == mount_path
                assert site.layout.mount_path_of(entry.path) in (None, mount_path)
            assert set(names) <= set(site.names(above))


@pytest.mark.parametrize("sample", [s for s in SAMPLES if s.mount != "cache/changelog/older.md"])
def test_a_lock_directory_is_the_one_beside_the_real_file(site, sample):
    assert site.make(sample.mount + ".lock", is_directory=True) == site.root / (sample.disk + ".lock")
    assert Path(sample.mount).name + ".lock" in site.names(str(Path(sample.mount).parent))
    assert site.names(sample.mount + ".lock") == []


def test_a_lock_taken_on_disk_shows(site):
    for disk in ("teams/t/config.json.lock", "tasks/l/.lock.lock", "settings.json.lock"):
        (site.root / disk).mkdir(parents=True)
    assert site.names("team") == ["t.json.lock"]
    assert site.names("task/l") == [".lock.lock"]
    assert "user.json.lock" in site.names("settings")


def test_a_lock_directory_holds_plain_files_and_no_key(site):
    site.make("settings/user.json.lock/pid")
    assert site.names("settings/user.json.lock") == ["pid"]
    with pytest.raises(Refused):
        site.place("settings/user.json.lock/sub", is_directory=True)
    write(site.root / "projects/p/s/subagents/agent-a.jsonl.lock/sidecar.txt")
    assert site.names("transcript/p/s/agent-a.jsonl.lock") == []
    with pytest.raises(Refused):
        site.place("transcript/p/s/agent-a.jsonl.lock/sidecar.txt")


def test_loose_files_beside_a_key_are_out_of_reach(site):
    for name in (".credentials.json", ".credentials.json.bak", "tmpab_12cd3", "settings.json~"):
        write(site.root / name)
        assert site.entry(f"state/{name}") is None
    assert site.names("state") == []
    with pytest.raises(InvalidKey):
        site.place("settings/.credentials.json.bak")
