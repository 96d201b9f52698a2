import errno
import json
import os
import shutil
import sqlite3

import pytest

from storagev5.keys.declarations import NAMESPACES
from storagev5.keys.projects import project_key
from tests.support.layouts import write
from tests.support.mounts import eventually, sh
from tests.support.namespace_samples import SAMPLES, project_samples

EDITED = [
    "settings/user.json",
    "globalConfig/config.json",
    "team/red.json",
    "task/list/.meta.json",
    "memory/-p/topics/aux.md",
    "marketplaceCache/fetched/catalog.json",
    "log/telemetry/runs/r1/s1.json",
    "transcript/-p/s1/agent-a1.jsonl",
]


def value(name):
    return json.dumps({"key": name}) + "\n"


def listed_files(mount):
    return {
        os.path.relpath(os.path.join(top, name), mount)
        for namespace in NAMESPACES
        for top, _, names in os.walk(mount / namespace)
        for name in names
    }


def add_project(root, project):
    project.mkdir()
    write(root / ".claude.json", json.dumps({"projects": {str(project): {}}}))
    return project_key(project)


def refusal(action):
    with pytest.raises(OSError) as raised:
        action()
    return raised.value.errno


def test_each_namespace_is_written_through_the_mount_and_found_on_disk(mount, root):
    for sample in SAMPLES:
        write(mount / sample.mount, value(sample.mount))
    for sample in SAMPLES:
        assert (root / sample.disk).read_text() == value(sample.mount)
        eventually((mount / ".claude" / sample.disk).exists)
    assert listed_files(mount) == {sample.mount for sample in SAMPLES}


def test_each_namespace_is_written_on_disk_and_found_in_the_mount(mount, root):
    assert listed_files(mount) == set()
    assert not any((mount / sample.mount).exists() for sample in SAMPLES)
    for sample in SAMPLES:
        write(root / sample.disk, value(sample.mount))
    for sample in SAMPLES:
        eventually((mount / sample.mount).exists)
        eventually(lambda sample=sample: (mount / sample.mount).read_text() == value(sample.mount))
    eventually(lambda: listed_files(mount) == {sample.mount for sample in SAMPLES})
    for sample in SAMPLES:
        (root / sample.disk).unlink()
    eventually(lambda: listed_files(mount) == set())


def test_a_project_comes_with_its_entry_in_the_config(mount, root, tmp_path):
    project = tmp_path / "shop"
    samples = project_samples(project_key(project))
    assert refusal(lambda: (mount / samples[0].mount).write_text("{}")) == errno.ENOENT
    assert listed_files(mount) == set()
    add_project(root, project)
    for sample in samples:
        write(mount / sample.mount, value(sample.mount))
        assert (project / sample.disk).read_text() == value(sample.mount)
    expected = {"globalConfig/config.json", *(sample.mount for sample in samples)}
    eventually(lambda: listed_files(mount) == expected)
    write(root / ".claude.json")
    eventually(lambda: listed_files(mount) == {"globalConfig/config.json"})


@pytest.mark.parametrize(
    ("tool", "script"),
    [
        ("sed", 'sed -i s/old/new/ "$1"'),
        ("sed", 'sed -i.bak s/old/new/ "$1"; grep -q old "$1.bak"; rm "$1.bak"'),
        ("vim", 'vim -u NONE -i NONE -N -es -c "set wb bkc=no bsk= uc=1" -c s/old/new/ -c wq "$1"'),
        ("perl", 'perl -pi -e s/old/new/ "$1"'),
        ("patch", 'sed s/old/new/ "$1" | diff -u "$1" - | patch "$1"'),
        ("mv", 'sed s/old/new/ "$1" > "$1.vsctmp"; mv "$1.vsctmp" "$1"'),
        ("mktemp", 'new=$(mktemp "$1.XXXXXX"); sed s/old/new/ "$1" > "$new"; mv "$new" "$1"'),
        ("rsync", 'sed s/old/new/ "$1" > edited; rsync -aI edited "$1"'),
        ("mv", 'mkdir "$1.lock"; sed s/old/new/ "$1" > "$1.tmp"; mv "$1.tmp" "$1"; rmdir "$1.lock"'),
    ],
)
def test_tools_save_by_their_working_names(mounted, root, tmp_path, tool, script):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    disk = {sample.mount: root / sample.disk for sample in SAMPLES if sample.mount in EDITED}
    for path in disk.values():
        write(path, value("old"))
    mount = mounted(root)
    for mount_path, path in disk.items():
        sh(script, mount / mount_path, cwd=tmp_path)
        assert path.read_text() == value("new"), mount_path
    assert listed_files(mount) == set(EDITED)


def test_git_and_sqlite_work_in_a_tree(mount):
    tree = mount / "userConfigDir/skills/tidy"
    write(tree / "SKILL.md", "# Tidy\n")
    sh(
        "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a; git gc -q; git fsck",
        cwd=tree,
    )
    database = sqlite3.connect(tree / "notes.db")
    database.executescript("pragma journal_mode=wal; create table t(a); insert into t values (1)")
    assert database.execute("select a from t").fetchall() == [(1,)]
    database.close()


def test_a_lock_directory_excludes_across_views_and_the_disk(mount, root):
    write(root / "teams/red/config.json")
    routes = [mount / "team/red.json.lock", mount / ".claude/teams/red/config.json.lock"]
    routes.append(root / "teams/red/config.json.lock")
    for holder in routes:
        eventually(lambda: not any(route.exists() for route in routes))
        holder.mkdir()
        assert [refusal(route.mkdir) for route in routes] == [errno.EEXIST] * 3
        holder.rmdir()


def test_names_that_fit_no_key_are_refused(mount):
    write(mount / "plan/a.md")
    assert refusal((mount / "plan/a.txt").touch) == errno.EINVAL
    assert refusal((mount / "userConfigDir/skills/con").mkdir) == errno.EINVAL
    assert refusal(lambda: (mount / "plan/a.md").rename(mount / "plan/a.txt")) == errno.EINVAL
    assert refusal((mount / "paste").rmdir) == errno.EPERM
    assert refusal((mount / ".claude/.statefs").mkdir) == errno.EPERM


def test_moving_a_scope_leaves_other_namespaces_alone(mounted, root):
    for disk in ("p/s.jsonl", "p/s/subagents/agent-a.jsonl", "p/s/tool-results/a.txt", "p/memory/a.md"):
        write(root / "projects" / disk)
    mount = mounted(root)
    sh("mv transcript/p transcript/q || true", cwd=mount)
    assert listed_files(mount) == {
        "transcript/q/s.jsonl",
        "transcript/q/s/agent-a.jsonl",
        "sidecar/p/s/tool-results/a.txt",
        "memory/p/a.md",
    }


@pytest.mark.parametrize("made_on_disk", [False, True])
def test_a_scope_that_holds_only_its_own_keys_can_be_removed(mounted, root, made_on_disk):
    scopes = ("transcript/-p", "marketplaceCache/cloned", "marketplaceCache/fetched", "log/telemetry/runs")
    mount = mounted(root)
    for sample in SAMPLES:
        if sample.mount.startswith(scopes):
            write(root / sample.disk if made_on_disk else mount / sample.mount)
            eventually((mount / sample.mount).exists)
    sh('rm -r "$@"', *scopes, cwd=mount)
    eventually(lambda: not any((mount / scope).exists() for scope in scopes))


def test_links_on_disk(mounted, root, tmp_path):
    target = write(tmp_path / "dotfiles/settings.json", value("old"))
    (root / "settings.json").symlink_to(target)
    (root / "skills").symlink_to(target.parent)
    os.link(write(root / "plans/a.md"), tmp_path / "second")
    os.link(write(root / "file-history/s/0123456789abcdef@v1"), tmp_path / "forked")
    os.mkfifo(root / "CLAUDE.md")

    mount = mounted(root)
    assert "user.json" in os.listdir(mount / "settings")
    for behind_link in ("settings/user.json", "userConfigDir/skills/settings.json"):
        assert refusal((mount / behind_link).read_text) == errno.ELOOP
    assert "--follow-links" in mount.log()
    assert (mount / ".claude/settings.json").readlink() == target
    for refused in ("plan/a.md", "state/user-memory.md", ".claude/CLAUDE.md"):
        assert refusal((mount / refused).read_text) != errno.ENOENT
    for shared in (".claude/plans/a.md", "fileHistory/s/0123456789abcdef@v1"):
        assert (mount / shared).read_text() == "{}"

    following = mounted(root, "--follow-links", target.parent)
    (following / "settings/user.json").write_text(value("new"))
    assert (root / "settings.json").is_symlink()
    assert target.read_text() == value("new")
