import os

import pytest

from fusefs.views.tree import File, Symlink, Unusable
from storagev5.errors import InvalidKey, Refused
from tests.support.layouts import Site, write
from tests.support.namespace_samples import SAMPLES


def test_it_shows_the_disk_but_for_what_statefs_keeps(site):
    loose = ["todos/a.json", "con", "plans/a\\b", "skills/.statefs"]
    for disk in (*(sample.disk for sample in SAMPLES), *loose):
        write(site.root / disk)
    on_disk = {str(path.relative_to(site.root)) for path in site.root.rglob("*")}
    for hidden in (".statefs/versions/a", "plans/.0123456789abcdef.aside"):
        write(site.root / hidden)
        assert site.entry(hidden, "legacy") is None
    assert {path for path, _ in site.tree(view="legacy")} == on_disk
    assert {path for path, _ in site.tree(".claude")} == {f".claude/{path}" for path in on_disk}
    with pytest.raises(Refused):
        site.place(".statefs", is_directory=True, view="legacy")


def test_a_name_that_breaks_a_rule_can_go_but_not_come(site):
    top = site.entry("", "legacy")
    assert top.place_existing("con", is_directory=False).path == ("con",)
    with pytest.raises(InvalidKey, match="device"):
        top.place_new("con", is_directory=False)


def test_links_and_special_files(site, tmp_path):
    os.link(write(site.root / "a"), site.root / "b")
    (site.root / "inside").symlink_to("a")
    (site.root / "outside").symlink_to("../c")
    os.mkfifo(site.root / "pipe")
    entries = dict(site.tree(view="legacy"))
    assert entries["b"].access.allow_shared
    assert entries["inside"] == Symlink("a", entries["inside"].stat)
    assert entries["outside"].target == str(tmp_path / "c")
    assert isinstance(entries["pipe"], Unusable)


@pytest.fixture
def home(tmp_path):
    (tmp_path / ".claude").mkdir()
    with Site(tmp_path / ".claude", config_home=str(tmp_path)) as site:
        yield site


def test_the_config_and_its_working_names_lie_in_the_home_directory(home, tmp_path):
    names = [".claude.json", ".claude.json.lock", ".claude.json.tmp.1.0123456789ab"]
    for name in names:
        assert home.make(name, is_directory=name.endswith(".lock"), view="legacy") == tmp_path / name
    assert home.names("", "legacy") == names
    assert isinstance(home.entry(".claude.json", "legacy"), File)
    assert (
        home.entry("globalConfig/config.json.lock").mirror == home.entry(".claude/.claude.json.lock").mirror
    )


def test_nothing_else_of_the_home_directory_is_reachable(home, tmp_path):
    for name in (".bashrc", ".claude.json.secret", ".claude.jsonl", ".claude.json.bak/a", "sedAb12Cd"):
        write(tmp_path / name)
        assert home.entry(name, "legacy") is None
        assert home.entry(f"globalConfig/{name.replace('.claude', 'config')}") is None
    assert home.names("", "legacy") == []
    with pytest.raises(Refused):
        home.place(".claude.json", is_directory=True, view="legacy")
