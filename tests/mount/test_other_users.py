"""`--allow-other` gives no more than the disk would, although namespaces leave directories out."""

import json
import os
import subprocess

import pytest

from storagev5.keys.projects import project_key

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs another user")


def succeeds(mount, script, **identity):
    identity = {"user": 12345, "group": 12345, "extra_groups": []} | identity
    done = subprocess.run(["sh", "-ec", script], cwd=mount, capture_output=True, check=False, **identity)
    return done.returncode == 0


@pytest.fixture
def shared(mounted, root, tmp_path):
    files = [
        root / "teams/red/config.json",
        root / "projects/p/memory/a.md",
        tmp_path / "app/.claude/settings.json",
    ]
    for file in files:
        file.parent.mkdir(parents=True)
        file.write_text("{}")
    (root / ".claude.json").write_text(json.dumps({"projects": {str(tmp_path / "app"): {}}}))
    for path in (root, tmp_path / "app", *root.rglob("*"), *(tmp_path / "app").rglob("*")):
        path.chmod(0o777)
    return mounted(root, "--allow-other")


@pytest.mark.parametrize(
    ("closed", "script"),
    [
        ("root/teams/red", "cat team/red.json"),
        ("root/teams/red", "rm team/red.json"),
        ("root/teams/red", "mv team/red.json team/red.json.bak"),
        ("root/projects/p", "ls memory/p"),
        ("root/projects/p", "echo text > memory/p/new.md"),
        ("app", "cat settings/project/{app}.json"),
    ],
)
def test_a_closed_directory_that_the_mount_leaves_out(shared, tmp_path, closed, script):
    script = script.format(app=project_key(tmp_path / "app"))
    os.chown(tmp_path / closed, 0, 54321)
    (tmp_path / closed).chmod(0o770)
    assert not succeeds(shared, script)
    assert succeeds(shared, script, extra_groups=[54321])
