import json
import os
import subprocess
import sys

import pytest

import storagev5
from storagev5 import Event, errors, open_store
from storagev5.keys.projects import project_key
from storagev5.store import opening


@pytest.fixture
def unpinned(monkeypatch):
    monkeypatch.setattr(opening, "_pin", opening._Pin())


def test_the_default_root_is_decided_once(unpinned, root, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(root))
    open_store().close()
    open_store().close()
    assert not caplog.text
    monkeypatch.setenv("STATEFS_ROOT", str(tmp_path))
    with open_store() as default, open_store(tmp_path) as named:
        assert (default.volume.name, named.volume.name) == (str(root), str(tmp_path))
    assert caplog.text.count("conflict") == 1


def test_the_global_config_of_the_home_root_lies_in_home(unpinned, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".claude").mkdir()
    with open_store() as store, store.subscribe("globalConfig") as events:
        with store.lock("globalConfig/config.json"):
            assert (tmp_path / ".claude.json.lock").is_dir()
        (tmp_path / ".claude.json").write_text("{}")
        assert events.get(10).key == "globalConfig/config.json"
        store.update_text("globalConfig/config.json", lambda text: '{"a": 1}')
    assert (tmp_path / ".claude.json").read_text() == '{"a": 1}'


def test_a_subscriber_follows_projects_as_they_are_registered(disk_store, tmp_path):
    (project := tmp_path / "project").mkdir()
    key = f"settings/project/{project_key(project)}.json"
    with disk_store.subscribe("settings") as events:
        disk_store.write("globalConfig/config.json", json.dumps({"projects": {str(project): {}}}))
        version = disk_store.write(key, "{}")
        assert events.get(10) == Event("changed", key, version)
        disk_store.write("globalConfig/config.json", "{}")
        assert events.get(10) == Event("deleted", key)
    assert os.listdir(project / ".claude") == ["settings.json"]
    with pytest.raises(errors.NotFound):
        disk_store.read(key)


@pytest.mark.parametrize("missing", ["nowhere", ""])
def test_a_missing_root_is_named(tmp_path, monkeypatch, missing):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(errors.StoreError, match="--root"):
        open_store(missing)


def test_every_public_name_loads():
    assert all(getattr(storagev5, name).__name__ == name for name in storagev5.__all__)


def test_importing_the_package_imports_nothing_else():
    script = "import sys, storagev5; print([m for m in sys.modules if m.startswith('storagev5.')])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
