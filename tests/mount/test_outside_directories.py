"""Projects, $HOME and dotfile directories, which lie outside the root and can come and go."""

import json
import os
import shutil

import pytest

from storagev5.keys.projects import project_key
from tests.support.mounts import eventually


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def size(path):
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return None


@pytest.fixture
def project(root, tmp_path):
    directory = tmp_path / "work/team/app"
    (root / ".claude.json").write_text(json.dumps({"projects": {str(directory): {}}}))
    return directory


@pytest.mark.parametrize("take_away", [shutil.rmtree, lambda path: path.rename(f"{path}.old")])
@pytest.mark.parametrize("levels_up", [0, 2])
def test_a_project_that_is_taken_away_and_cloned_again(mounted, root, project, take_away, levels_up):
    put(project / ".claude/settings.json", "{}")
    settings = mounted(root) / f"settings/project/{project_key(project)}.json"
    assert size(settings) == 2
    take_away([project, *project.parents][levels_up])
    eventually(lambda: size(settings) is None and os.listdir(settings.parent) == [])
    put(project / ".claude/settings.json", "{ }")
    eventually(lambda: size(settings) == 3 and os.listdir(settings.parent) == [settings.name])
    put(project / ".claude/settings.json", "{  }")
    eventually(lambda: size(settings) == 4)


def test_a_listed_project_that_appears_after_the_mount(mounted, root, project):
    mount, key = mounted(root), project_key(project)
    settings, memory = mount / f"settings/local/{key}.json", mount / "agentMemory/project"
    assert size(settings) is None and os.listdir(memory) == []
    put(project / ".claude/agent-memory/critic/MEMORY.md", "text")
    eventually(lambda: os.listdir(memory) == [key])
    put(project / ".claude/settings.local.json", "{}")
    eventually(lambda: size(settings) == 2)


def test_a_dotfile_directory_that_is_swapped(mounted, root, tmp_path):
    dotfiles = tmp_path / "dotfiles"
    (root / "CLAUDE.md").symlink_to(put(dotfiles / "claude/CLAUDE.md", "1"))
    (root / "rules").symlink_to(put(dotfiles / "claude/rules/a.md", "1").parent)
    mount = mounted(root, "--follow-links", dotfiles)
    shown = [mount / "state/user-memory.md", mount / ".claude/CLAUDE.md", mount / "userConfigDir/rules/a.md"]
    assert [size(path) for path in shown] == [1, 1, 1]
    dotfiles.rename(tmp_path / "old")
    for text in ("22", "333"):
        put(dotfiles / "claude/CLAUDE.md", text)
        put(dotfiles / "claude/rules/a.md", text)
        eventually(lambda text=text: [size(path) for path in shown] == [len(text)] * 3)
