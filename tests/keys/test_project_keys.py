import json
import shutil
import subprocess

import pytest

from storagev5.errors import NotFound
from storagev5.keys.projects import AmbiguousProject, encode_project, project_key
from tests.support.layouts import Site, write


def test_each_other_utf16_unit_becomes_a_dash():
    assert encode_project("/home/a_b/x.y") == "-home-a-b-x-y"
    assert encode_project("/e\u0301/\U0001f600") == "-----"
    assert encode_project("/" + "a" * 199) == "-" + "a" * 199


@pytest.mark.skipif(not shutil.which("node"), reason="needs node, whose arithmetic the client uses")
def test_a_long_key_ends_in_the_hash_that_javascript_gives():
    paths = [f"/{word * 201}/{n}" for word in ("a", "é", "\U0001f600") for n in range(5)]
    script = """for (const p of JSON.parse(process.argv[1])) {
        let h = 0;
        for (let i = 0; i < p.length; i++) h = (Math.imul(31, h) + p.charCodeAt(i)) | 0;
        console.log(p.replace(/[^A-Za-z0-9]/g, "-").slice(0, 200) + "-" + Math.abs(h).toString(36));
    }"""
    expected = subprocess.check_output(["node", "-e", script, json.dumps(paths)], text=True).split()
    assert [encode_project(path) for path in paths] == expected


def test_the_key_is_of_the_real_path(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    assert project_key(tmp_path / "link") == project_key(tmp_path / "real")


def test_projects_follow_the_config(site, tmp_path):
    mount_path = f"settings/project/{project_key(tmp_path / 'a')}.json"
    with pytest.raises(NotFound, match="no project has the key"):
        site.layout.locate(mount_path)
    site.add_projects(tmp_path / "a")
    assert site.host(site.layout.locate(mount_path)) == tmp_path / "a/.claude/settings.json"
    site.add_projects(tmp_path / "other")
    with pytest.raises(NotFound):
        site.layout.locate(mount_path)


def test_a_project_is_found_once_its_directory_is_there(site, tmp_path):
    mount_path = f"settings/local/{site.add_projects(tmp_path / 'a')}.json"
    (tmp_path / "a").rmdir()
    with pytest.raises(NotFound):
        site.layout.locate(mount_path)
    (tmp_path / "a").mkdir()
    assert site.host(site.layout.locate(mount_path)) == tmp_path / "a/.claude/settings.local.json"


def test_a_config_as_people_save_it(site, tmp_path):
    key = site.add_projects(tmp_path / "a")
    config = site.root / ".claude.json"
    config.write_bytes(b'\xef\xbb\xbf{"odd": "\\ud800", "bad": "\xff",\r\n' + config.read_bytes()[1:])
    assert site.layout.locate(f"settings/project/{key}.json")


@pytest.mark.parametrize(
    "text", ["", "{", "[]", '{"projects": 1}', '{"projects": {"a": {}, "/\\u0000": {}}}']
)
def test_a_config_without_usable_projects(site, text):
    write(site.root / ".claude.json", text)
    assert list(site.layout.walk("settings")) == []


def test_a_torn_config_takes_no_project_away(site, tmp_path):
    mount_path = f"settings/project/{site.add_projects(tmp_path / 'a')}.json"
    before = site.layout.locate(mount_path)
    write(site.root / ".claude.json", '{"proj')
    assert site.layout.locate(mount_path) == before


def test_two_directories_with_one_key_are_both_named(site, tmp_path):
    key = site.add_projects(tmp_path / "a-b", tmp_path / "a/b")
    with pytest.raises(AmbiguousProject, match=r"a-b' and '.*a/b'"):
        site.layout.locate(f"settings/project/{key}.json")
    assert site.layout.mount_path_of((str(tmp_path / "a-b"), ".claude", "settings.json")) is None
    (tmp_path / "a-b").rename(tmp_path / "c")
    assert site.host(site.layout.locate(f"settings/project/{key}.json")).is_relative_to(tmp_path / "a")


def test_a_config_that_cannot_be_read_is_named_as_the_cause(site, tmp_path):
    (site.root / ".claude.json").symlink_to(write(tmp_path / "dotfiles/config.json"))
    with pytest.raises(NotFound, match="--follow-links"):
        site.layout.locate("settings/project/p.json")


def test_the_home_directory_has_no_project_layer(tmp_path):
    write(tmp_path / ".claude/settings.json")
    with Site(tmp_path / ".claude", config_home=str(tmp_path)) as site:
        site.add_projects(tmp_path, tmp_path / ".claude/skills/a")
        write(tmp_path / ".claude/skills/a/.claude/settings.json")
        assert [mount for mount, _, _ in site.layout.walk("settings")] == ["settings/user.json"]
        assert site.host(site.layout.locate("globalConfig/config.json")) == tmp_path / ".claude.json"
        assert site.layout.mount_path_of((".claude.json",)) is None
