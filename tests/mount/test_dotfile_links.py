"""Symlinks that a dotfile manager has put in the root."""

import errno
import os

import pytest

from tests.support.mounts import sh


@pytest.fixture
def target(root, tmp_path):
    path = tmp_path / "dotfiles/settings.json"
    path.parent.mkdir()
    path.write_text("old")
    (root / "settings.json").symlink_to(path)
    return path


def test_a_save_by_rename_does_not_replace_a_link_that_is_not_followed(mounted, root, target):
    settings = mounted(root) / "settings"
    (settings / "user.json.tmp").write_text("new")
    with pytest.raises(OSError, match=os.strerror(errno.ELOOP)):
        (settings / "user.json.tmp").rename(settings / "user.json")
    assert (root / "settings.json").readlink() == target
    assert (settings / "user.json.tmp").read_text() == "new"


@pytest.mark.parametrize("name", ["settings/user.json", ".claude/settings.json"])
@pytest.mark.parametrize(
    "save",
    [
        "vim -u NONE -i NONE -es -c 'set backupskip= writebackup backupcopy=no' -c s/old/new/ -c wq \"$1\"",
        'sed -i s/old/new/ "$1"',
        'echo new > "$1.tmp"; mv "$1.tmp" "$1"',
    ],
)
def test_a_save_keeps_a_followed_link(mounted, root, target, name, save):
    sh(save, mounted(root, "--follow-links", target.parent) / name)
    assert (root / "settings.json").readlink() == target
    assert target.read_text().strip() == "new"
    assert os.listdir(target.parent) == ["settings.json"]


def test_followed_links_that_form_a_cycle_make_no_endless_tree(mounted, root, tmp_path):
    skills = tmp_path / "dotfiles/skills"
    for name, other in ("ab", "ba"):
        (skills / name).mkdir(parents=True)
        (skills / name / "SKILL.md").write_text(name)
        (skills / name / "up").symlink_to("..")
        (skills / name / "other").symlink_to(f"../{other}")
    (root / "skills").symlink_to(skills)
    mount = mounted(root, "--follow-links", skills.parent)
    for view in ("userConfigDir", ".claude"):
        found = sh("find . -maxdepth 5 -type f", cwd=mount / view / "skills").split()
        assert sorted(found) == ["./a/SKILL.md", "./a/other/SKILL.md", "./b/SKILL.md", "./b/other/SKILL.md"]
