"""A mount keeps undo within its bounds, and never lists the versions in its own process."""

import os
import select
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from storagev5 import open_store
from storagev5.publish.version_names import Reason, stored_path
from storagev5.undo import Retention
from tests.support.mounts import eventually, patched
from tests.support.postgres import PASSWORD_ROLE, Cluster
from tests.support.publishing import plant

KIB, MIB = 1 << 10, 1 << 20
BOUND = 64 * KIB
NEVER_LISTS = """
import os, storagev5.publish.versions, fusefs.kernel.pruning as pruning
storagev5.publish.versions.Versions._walk = lambda *_, **__: os.abort()
pruning._REST_SECONDS = 0.05
"""


def daemon(first=None):
    """A daemon that dies if it lists the versions. Its children run the source `first` before they prune."""
    if first is None:
        return patched(NEVER_LISTS)
    child = f"import os, time, storagev5.publish.prune_once as once\n{first}\nonce.main()"
    return patched(f"{NEVER_LISTS}pruning._COMMAND = {[sys.executable, '-c', child]!r}")


def held_back_while(gate):
    """A prune that takes as long as this file exists."""
    gate.touch()
    return daemon(f"""prune = once.Versions.prune
def slowly(*args, **options):
    while os.path.exists({str(gate)!r}):
        time.sleep(0.01)
    prune(*args, **options)
once.Versions.prune = slowly""")


def pruners(mount):
    lists = Path(f"/proc/{mount.process.pid}/task").glob("*/children")
    children = [Path("/proc", pid) for listed in lists for pid in listed.read_text().split()]
    return [child for child in children if (child / "cmdline").read_bytes().endswith(b"once.main()\0")]


def bound(location):
    with open_store(location) as store:
        store.publisher.versions.set_retention(Retention(max_bytes=BOUND))


def used(location):
    with open_store(location) as store:
        return store.publisher.versions.summary().used_bytes


def rewrite(file, times=30, size=4 * KIB):
    for number in range(times):
        file.write_bytes(bytes([number]) * size)


def plant_expired(root):
    return plant(root, "/".join(stored_path(1, ("CLAUDE.md",), Reason.DELETED, 0o600, None)))


def test_the_bound_holds_on_each_volume(mounted, root_location):
    bound(root_location)
    rewrite(mounted(root_location, command=daemon()) / ".claude/CLAUDE.md")
    eventually(lambda: 0 < used(root_location) <= BOUND)


def test_a_root_that_its_mount_covers(mounted, root):
    bound(root)
    mounted(root, "--view", "legacy", at=root, command=daemon())
    rewrite(root / "CLAUDE.md")
    eventually(lambda: 0 < used(root) <= BOUND)


def test_a_renamed_root_is_pruned_and_not_its_successor(mounted, root, tmp_path):
    bound(root)
    mount = mounted(root, command=daemon())
    moved = root.rename(tmp_path / "moved")
    bystander = plant_expired(root)
    rewrite(mount / ".claude/CLAUDE.md")
    eventually(lambda: 0 < used(moved) <= BOUND)
    assert bystander.exists()


def test_a_followed_link(mounted, root, tmp_path):
    bound(root)
    (root / "CLAUDE.md").symlink_to(plant(tmp_path, "dotfiles/CLAUDE.md"))
    rewrite(mounted(root, "--follow-links", tmp_path / "dotfiles", command=daemon()) / ".claude/CLAUDE.md")
    eventually(lambda: 0 < used(root) <= BOUND)


def test_a_sandbox(mounted, root, tmp_path):
    bound(root)
    (tmp_path / "project").mkdir()
    mount = mounted(root, "--project", tmp_path / "project", "--as", "/workspace", command=daemon())
    (mount / "projects/-workspace/memory").mkdir(parents=True, exist_ok=True)
    rewrite(mount / "projects/-workspace/memory/MEMORY.md")
    eventually(lambda: 0 < used(root) <= BOUND)


def test_a_password_reaches_the_child_unseen(mounted, tmp_path):
    with Cluster() as cluster:
        cluster.sql(f"CREATE ROLE {PASSWORD_ROLE} LOGIN SUPERUSER PASSWORD 'hunter2'")
        url = cluster.url(login=f"{PASSWORD_ROLE}:hunter2")
        bound(url)
        mount = mounted(url, command=held_back_while(tmp_path / "gate"))
        rewrite(mount / ".claude/CLAUDE.md")
        (child,) = eventually(lambda: pruners(mount))
        assert b"hunter2" not in (child / "cmdline").read_bytes() + (child / "environ").read_bytes()
        (tmp_path / "gate").unlink()
        eventually(lambda: 0 < used(url) <= BOUND)
        mount.stop()
        assert "hunter2" not in mount.log()


def test_a_new_root_needs_no_prune(mounted, root):
    mount = mounted(root, command=daemon("exit('started')"))
    rewrite(mount / ".claude/CLAUDE.md")
    mount.stop()
    assert "started" not in mount.log()


@pytest.mark.parametrize("has_tally", [True, False])
def test_a_writer_waits_only_far_over_the_bound(mounted, root, tmp_path, has_tally):
    bound(root)
    if not has_tally:
        (root / ".statefs/tally").unlink()
    mount = mounted(root, command=held_back_while(tmp_path / "gate"))
    file = mount / ".claude/CLAUDE.md"
    rewrite(file, 12, MIB)
    (child,) = eventually(lambda: pruners(mount))
    assert used(root) == 11 * MIB
    assert not any(link.resolve().name == "fuse" for link in (child / "fd").iterdir())
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(rewrite, file, 12, MIB)
        try:
            eventually(lambda: used(root) > 16 * MIB)
            assert wait([writer], 0.3).not_done
            assert (used(root), pruners(mount)) == (17 * MIB, [child])
            assert len(file.read_bytes()) == MIB
        finally:
            (tmp_path / "gate").unlink()
        writer.result()
    eventually(lambda: used(root) <= BOUND)


def test_an_idle_mount_lets_versions_expire(mounted, root):
    bound(root)
    expired = plant_expired(root)
    (root / ".statefs/tally").write_bytes(b"4096 1\n")
    often = "import fusefs.kernel.daemon as daemon; daemon._HOUSEKEEPING_SECONDS = 0.05"
    mounted(root, command=patched(NEVER_LISTS + often))
    eventually(lambda: not expired.exists())


def test_a_mount_that_lasts_a_moment_lets_versions_expire(mounted, root):
    expired = plant_expired(root)
    mount = mounted(root, command=daemon())
    rewrite(mount / ".claude/CLAUDE.md", 2)
    mount.stop()
    eventually(lambda: not expired.exists())


def test_a_failure_is_logged_once_and_stops_no_writer(mounted, root, tmp_path):
    bound(root)
    starts, broken = tmp_path / "starts", plant(tmp_path, "broken")
    first = f"open({str(starts)!r}, 'a').write('.')\nif os.path.exists({str(broken)!r}): exit('it broke')"
    mount = mounted(root, command=daemon(first))
    mount.expect_warning("could not be pruned: it broke")
    file, began = mount / ".claude/CLAUDE.md", time.monotonic()
    rewrite(file, 20, MIB)
    eventually(lambda: rewrite(file, 1) or len(starts.read_text()) >= 4)
    # The rests between them double.
    assert 0.05 * 2 ** (len(starts.read_text()) - 2) < time.monotonic() - began
    broken.unlink()
    eventually(lambda: rewrite(file, 1) or used(root) < MIB)
    assert mount.log().count("it broke") == 1


def test_unreadable_bounds_are_reported_and_keep_everything(mounted, root):
    expired = plant_expired(root)
    plant(root, ".statefs/retention.json", b"{")
    mount = mounted(root, command=daemon())
    mount.expect_warning("retention --reset")
    rewrite(mount / ".claude/CLAUDE.md", 2)
    eventually(lambda: "retention --reset" in mount.log())
    assert expired.exists()


def test_the_child_does_not_outlive_a_killed_daemon_for_long(mounted, root):
    bound(root)
    stuck = "once._SECONDS_AFTER_DAEMON = 1; once.Versions.prune = lambda *_, **__: time.sleep(60)"
    mount = mounted(root, command=daemon(stuck))
    rewrite(mount / ".claude/CLAUDE.md")
    (child,) = eventually(lambda: pruners(mount))
    process = os.pidfd_open(int(child.name))
    try:
        mount.kill()
        assert select.select([process], [], [], 20)[0]
    finally:
        os.close(process)
