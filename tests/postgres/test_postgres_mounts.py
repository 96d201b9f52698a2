"""Several mounts of one database, each a daemon of its own."""

import contextlib
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from storagev5.errors import NotFound
from storagev5.volumes.postgres.pool import RECONNECT_SECONDS
from storagev5.volumes.roots import ROOT_XATTR
from tests.postgres.steps import eventually, get, put
from tests.support.client import Client
from tests.support.mounts import statefs
from tests.support.postgres import PASSWORD_ROLE

DOWNTIMES = (0, RECONNECT_SECONDS + 0.5)


@pytest.fixture
def pair(mounted, url):
    return mounted(url, "--view", "legacy"), mounted(url, "--view", "legacy")


def test_a_session_begun_on_one_mount_is_resumed_on_another(each_client, pair, tmp_path):
    first, second = (Client(each_client, mount, tmp_path) for mount in pair)
    session = first.turn("first").result["session_id"]
    assert "done first" in second.turn("second", "--resume", session, cwd=first.work).sent
    assert "done second" in first.turn("third", "--resume", session).sent


def test_changes_reach_the_other_mounts_caches_and_watchers(pair):
    one, other = pair
    assert not (other / "plans").exists()
    (one / "plans").mkdir()
    eventually((other / "plans").is_dir)
    command = ["inotifywait", "--timeout=30", "--event=create,moved_to", "--format=%f", other / "plans"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watch:
        assert any("established" in line for line in watch.stderr)
        (one / "plans/a.md").write_text("old")
        assert watch.stdout.read() == "a.md\n"
    with open(other / "plans/a.md") as held:
        (one / "plans/a.md").write_text("newer")
        assert (other / "plans/a.md").read_text() == "newer"
        (one / "plans").rename(one / "moved")
        eventually(lambda: not (other / "plans/a.md").exists())
        assert held.read() == "old"


def test_a_directory_lock_excludes_and_hands_over_what_was_written(pair):
    """The count of names and the size come from the kernel's caches, which a mere open would bypass."""
    (pair[0] / "turns").mkdir()

    def take_turns(mount):
        for _ in range(20):
            while True:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(mount / "turns.lock")
                    break
                time.sleep(0.002)
            turn = len(os.listdir(mount / "turns"))
            size = os.stat(mount / "count.txt").st_size if (mount / "count.txt").exists() else 0
            (mount / f"turns/{turn}.txt").write_text("")
            (mount / "count.txt").write_text("x" * (size + 1))
            os.rmdir(mount / "turns.lock")

    with ThreadPoolExecutor(2) as hosts:
        list(hosts.map(take_turns, pair))
    eventually(lambda: len(os.listdir(pair[0] / "turns")) == 40)
    assert (pair[0] / "count.txt").read_text() == "x" * 40


def test_the_password_shows_nowhere(cluster, mounted, tmp_path):
    url = cluster.url("shown", "statefs:hunter2")
    mount = mounted(url)
    with pytest.raises(OSError):
        (mount / "settings/nonsense").write_text("")
    shown = [os.getxattr(mount, ROOT_XATTR).decode(), Path("/proc/self/mountinfo").read_text(), mount.log()]
    for flags in ([], ["--json"]):
        status = statefs("status", "--root", url, *flags)
        assert "store=shown" in status.stdout
        shown += [status.stdout, status.stderr]
    assert not [text for text in shown if "hunter2" in text]


def test_commands_reach_the_store_behind_a_mount_that_has_a_password(mortal, mounted):
    mortal.sql(f"CREATE ROLE {PASSWORD_ROLE} LOGIN SUPERUSER PASSWORD 'hunter2'")
    mount = mounted(mortal.url("behind", f"{PASSWORD_ROLE}:hunter2"))
    (mount / "plan/a.md").write_text("plan")
    assert statefs("get", "plan/a.md", "--root", mount).stdout == "plan"
    status = statefs("status", "--json").stdout
    (described,) = [root for root in json.loads(status)["roots"] if "store=behind" in root["root"]]
    assert described["namespaces"]["plan"] == {"files": 1, "bytes": 4}
    assert "hunter2" not in status


def test_a_mount_fails_with_eio_recovers_and_can_be_left_while_the_server_is_down(mortal, mounted, connect):
    url = mortal.new_root()
    mount = mounted(url, "--view", "legacy")
    (mount / "a.md").write_text("1")
    assert (mount / "a.md").stat().st_size == 1
    mortal.kill()
    with pytest.raises(OSError, match="Input/output"):
        (mount / "a.md").read_text()
    mortal.start()
    put(connect(url), ("a.md",), b"22")
    eventually(lambda: (mount / "a.md").stat().st_size == 2)
    mortal.kill()
    assert statefs("unmount", mount).returncode == 0
    assert mount.process.wait(30) == 0


def test_a_publish_after_the_last_close_outlasts_an_outage(mortal, mounted):
    url = mortal.new_root()
    mount = mounted(url)
    mount.expect_warning("server")
    (mount / "plan/a.md").write_text("old")
    # The opener has gone when its child lets go of the file, so that close cannot be told to be the last.
    script = 'exec 4<&0 3>"$1"; printf unsaved >&3; read -r <&4 &'
    with subprocess.Popen(
        ["bash", "-c", script, "bash", mount / "plan/a.md"], stdin=subprocess.PIPE
    ) as opener:
        opener.wait()
        mortal.kill()
    time.sleep(RECONNECT_SECONDS + 0.5)
    mortal.start()
    named = "SELECT data FROM chunks JOIN nodes ON id = node WHERE parent IS NOT NULL"
    eventually(lambda: (b"unsaved",) in mortal.sql(named, url))
    assert eventually((mount / "plan/a.md").read_text) == "old"


def test_four_daemons_lose_nothing_while_the_server_is_killed(mortal, mounted, connect, tmp_path):
    url, files = mortal.new_root(), {"append": ("history.jsonl",), "update": ("plans", "shared.md")}
    mounts = [mounted(url) for _ in range(4)]
    (mounts[0] / "plan/shared.md").write_text("")
    logs = {(way, mount): tmp_path / f"{way}.{mount.path.name}" for way in files for mount in mounts}

    def await_every_writer():
        before = {log: log.stat().st_size for log in logs.values()}
        eventually(lambda: all(log.stat().st_size > size for log, size in before.items()), 60)

    with contextlib.ExitStack() as writers:
        for (way, mount), log in logs.items():
            log.touch()
            command = [sys.executable, Path(__file__).with_name("marking.py"), way, mount, log]
            writers.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        for downtime in DOWNTIMES:
            await_every_writer()
            mortal.kill()
            time.sleep(downtime)
            mortal.start()
            # A lock left by the outage would take 10 s to go stale, and the precondition does not need it.
            with contextlib.suppress(NotFound):
                connect(url).rmdir(("plans", "shared.md.lock"))
        await_every_writer()
    for way, path in files.items():
        stored = get(connect(url), path).splitlines()
        assert len(stored) == len(set(stored))
        assert {line for mount in mounts for line in logs[way, mount].read_bytes().splitlines()} <= set(
            stored
        )
