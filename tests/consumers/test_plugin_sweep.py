import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from storagev5 import open_store
from storagev5.consumers import plugins
from storagev5.consumers.doctor import examine
from storagev5.consumers.processes import start_time
from storagev5.consumers.sweep import Action, sweep
from storagev5.publish.retention import Retention

OLD = plugins.PluginVersion("m", "p", "1")
REGISTRY = "plugins/installed_plugins.json"


def days_ago(days):
    return str(int((time.time() - days * 86400) * 1000))


@pytest.fixture
def orphan(put):
    """Version 1, unused for 15 days, beside version 2, which was installed under another home."""
    installed = {"installPath": "/home/other/.claude/plugins/cache/m/p/2", "version": "2.0"}
    put(REGISTRY, {"version": 2, "plugins": {"p@m": [installed]}})
    put("plugins/cache/m/p/2/skills/a.md", "new")
    put("plugins/cache/m/p/1/skills/a.md", "edited by hand")
    return put("plugins/cache/m/p/1/.orphaned_at", days_ago(15)).parent


def actions(store):
    return [step.action for step in sweep(store)]


def test_an_orphan_is_removed_and_can_be_restored(orphan, command, store):
    planned = command("sweep", "--dry-run", "--json")
    assert [(step["action"], step["key"]) for step in planned] == [("remove-orphan", "pluginCache/m/p/1/")]
    assert (orphan / ".orphaned_at").exists()
    assert "statefs restore" in command("sweep").stdout
    assert os.listdir(orphan.parent) == ["2"]
    command("restore", planned[0]["key"])
    assert actions(store) == [Action.MARK]
    assert actions(store) == []
    assert (orphan / "skills/a.md").read_text() == "edited by hand"


def test_an_orphan_has_14_days(orphan, store):
    (orphan / ".orphaned_at").write_text(days_ago(13.9))
    assert actions(store) == []


def test_a_registered_version_loses_its_mark(orphan, store, put):
    put(REGISTRY, {"plugins": {"p@m": {"installPath": r"C:\Users\u\.claude\plugins\cache\m\p"}}})
    assert actions(store) == [Action.UNMARK]
    assert os.listdir(orphan) == ["skills"]


def test_a_live_lease_spares_a_version(orphan, store):
    with plugins.lease(store, OLD):
        marker = json.loads((orphan / f".in_use/{os.getpid()}").read_bytes())
        assert marker == {"pid": os.getpid(), "procStart": start_time(os.getpid())}
        assert actions(store) == []
    assert actions(store) == [Action.REMOVE]


def test_a_lease_is_stale_by_pid_or_start_time(orphan, store, put):
    put(orphan / ".in_use/99999999", {"pid": 99999999})
    put(orphan / f".in_use/{os.getpid()}", {"pid": os.getpid(), "procStart": "1"})
    put(orphan / f".in_use/{os.getppid()}", b"")
    assert actions(store) == [Action.REMOVE_LEASE] * 2
    assert os.listdir(orphan / ".in_use") == [str(os.getppid())]


def test_the_lease_and_the_lock_of_a_client_in_a_container_are_live(orphan, store, put):
    script = "import os, sys; from storagev5.consumers.processes import start_time as s;"
    script += "print(os.getpid(), s(os.getpid()), flush=True); sys.stdin.read()"
    contained = ["bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", sys.executable]
    if not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    with subprocess.Popen(
        [*contained, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as client:
        pid, started = client.stdout.readline().decode().split()
        for marker in (orphan / f".in_use/{pid}", "daemon.lock"):
            put(marker, {"pid": int(pid), "procStart": started})
        assert actions(store) == []
        assert not examine(store).findings
    assert {finding.check for finding in examine(store).findings} == {"stale-lock", "stale-lease"}
    assert actions(store) == [Action.REMOVE_LEASE, Action.REMOVE]


@pytest.mark.parametrize("registry", [None, b"{", b"{}", b'{"plugins":{"p@m":[{}]}}'])
def test_nothing_goes_without_a_readable_registry(orphan, store, put, root, registry):
    put(REGISTRY, registry) if registry else (root / REGISTRY).unlink()
    assert actions(store) == [Action.FAIL]
    assert (orphan / "skills/a.md").exists()


def test_an_install_in_progress_and_a_linked_checkout_are_left_alone(orphan, put, root, tmp_path):
    put("plugins/cache/temp_git_1798896719720_abcdef/src/lib/a.js", "cloning")
    checkout = put(tmp_path / "checkout/a.js", "my work").parent
    (orphan / "linked").symlink_to(checkout)
    with open_store(root, follow_links=[checkout]) as following:
        assert actions(following) == []
    with open_store(root) as store:
        assert actions(store) == [Action.REMOVE]
    assert (checkout / "a.js").read_text() == "my work"


def test_what_undo_has_no_room_for_is_spared(orphan, store):
    store.publisher.versions.set_retention(Retention(max_bytes=4096))
    assert actions(store) == [Action.SPARE]
    assert sorted(os.listdir(orphan)) == [".orphaned_at", "skills"]
