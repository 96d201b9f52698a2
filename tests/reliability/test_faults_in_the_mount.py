"""Each change through a real mount, with a fault at each of the daemon's system calls in turn."""

import contextlib
import errno
import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest

from storagev5 import open_store
from tests.reliability.fault_checks import NEW, OLD, check_doctor_mends, content, earlier_values
from tests.support.faults import FAILURES, KILL, Fault
from tests.support.mounts import eventually
from tests.support.publishing import kept, plant
from tests.support.soak import SOAKING, report
from tests.support.volumes import running

_DAEMON_GATHERS_SECONDS = 0.025


def write(file, flags, *pieces, sync=False):
    fd = os.open(file, os.O_WRONLY | os.O_CREAT | flags, 0o600)
    try:
        for piece in pieces:
            assert os.write(fd, piece) == len(piece)
        if sync:
            os.fsync(fd)
    finally:
        os.close(fd)


def overwrite(file):
    write(file, os.O_TRUNC, NEW[:20], NEW[20:])


def as_the_client_does(file):
    staging = f"{file}.tmp.{os.getpid()}.0123456789ab"
    write(staging, os.O_EXCL, NEW)
    os.rename(staging, file)


def break_config(file):
    write(file, os.O_TRUNC, NEW[:20])


class Scenario(NamedTuple):
    change: Callable
    name: str = "plan/{}.md"
    path: str = "plans/{}.md"
    old: bytes | None = OLD
    new: bytes | None = NEW


STREAM = "transcript/p/s{}.jsonl", "projects/p/s{}.jsonl"
SCENARIOS = {
    "overwrite": Scenario(overwrite),
    "create": Scenario(overwrite, ".claude/plans/{}.md", old=None),
    "patch-and-sync": Scenario(lambda file: write(file, 0, b"[", sync=True), new=b"[" + OLD[1:]),
    "rename-onto": Scenario(as_the_client_does),
    "truncate": Scenario(lambda file: os.truncate(file, 5), new=OLD[:5]),
    "unlink": Scenario(os.unlink, new=None),
    "append": Scenario(
        lambda file: write(file, os.O_APPEND, NEW[:20], NEW[20:], sync=True), *STREAM, new=OLD + NEW
    ),
    "append-new": Scenario(lambda file: write(file, os.O_APPEND, NEW, sync=True), *STREAM, old=None),
    "broken-config": Scenario(break_config, "globalConfig/config.json", ".claude.json", new=OLD),
}
# CI takes every seventh call, and kills only a plain publish, since each kill costs a new daemon.
CASES = (
    [(name, fault, 1) for name in SCENARIOS for fault in (*FAILURES, KILL)]
    if SOAKING
    else [
        *((name, Fault(errno.EIO), 7) for name in ("overwrite", "rename-onto", "append")),
        ("overwrite", Fault(errno.EMFILE, lasting=True), 3),
        ("overwrite", KILL, 3),
    ]
)


def is_idle(mount, descriptors):
    with contextlib.suppress(FileNotFoundError, PermissionError):
        return mount.process.poll() is not None or len(mount.open_files()) <= descriptors


def check_step(scenario, mount, store, plan, fault, step):
    root, path, file = mount.root, scenario.path.format(step), mount / scenario.name.format(step)
    if scenario.old:
        plant(root, path, scenario.old)
    eventually(lambda: content(file) == scenario.old)
    time.sleep(_DAEMON_GATHERS_SECONDS)
    descriptors, failure = len(mount.open_files()), None
    with plan.armed(fault, step):
        try:
            scenario.change(file)
        except OSError as error:
            failure = error
        eventually(partial(is_idle, mount, descriptors))
    if fault == KILL and plan.struck:
        mount.process.wait(30)
        mount.stop()
        mount.start()
    value = content(root / path)
    if path.endswith(".jsonl") and failure and value == b"":
        (root / path).unlink()  # `open` made it, as on any filesystem.
        value = None
    if failure is None:
        assert value == scenario.new and scenario.change is not break_config
    else:
        assert failure.errno == fault.number or fault == KILL or scenario.change is break_config
        # An append that can be neither finished nor taken back leaves a torn tail, which is no record.
        torn = (
            path.endswith(".jsonl")
            and (fault == KILL or fault.lasting)
            and scenario.new.startswith(value or b"")
        )
        assert value in (scenario.old, scenario.new) or (torn and value.startswith(scenario.old or b""))
    eventually(
        lambda: content(file) == value and (file.name in os.listdir(file.parent)) == (value is not None)
    )
    final = scenario.new is None and fault.number == errno.ENOSPC
    if scenario.old and value != scenario.old and not path.endswith(".jsonl") and not final:
        assert scenario.old in earlier_values(store, path)
    for staging in root.rglob("*.tmp.*"):
        os.utime(staging, (0, 0))
    check_doctor_mends(store, root)
    assert (content(root / path) or None) in (scenario.old, scenario.new)
    (root / path).unlink(missing_ok=True)
    store.publisher.versions.remove(store.publisher.versions.all())
    shutil.rmtree(root / "backups", ignore_errors=True)


def test_what_a_killed_writer_wrote_outlasts_a_disk_too_full_to_keep_it(mounted, root, plan):
    plant(root, "CLAUDE.md", OLD)
    mount = mounted(root, command=plan.command)
    script = (
        "fd = os.open(args[0], os.O_WRONLY | os.O_TRUNC); os.write(fd, b'half'); print(flush=True); input()"
    )
    with running(script, mount / ".claude/CLAUDE.md") as writer:
        writer.stdout.readline()
        with plan.armed(Fault(errno.ENOSPC, lasting=True), 0):
            writer.kill()
            eventually(lambda: "refused release" in mount.log())
    with open_store(root) as store:
        check_doctor_mends(store, root)
        assert (content(root / "CLAUDE.md"), kept(store.publisher)) == (
            OLD,
            [("CLAUDE.md", "unfinished", b"half")],
        )


@pytest.mark.parametrize(("name", "fault", "stride"), CASES, ids=str)
def test_a_change_that_returns_is_stored_and_any_other_is_whole_or_absent(
    mounted, root, plan, name, fault, stride
):
    (root / "plans").mkdir()
    (root / "projects/p").mkdir(parents=True)
    mount = mounted(root, command=plan.command)
    mount.expect_warning("too full to keep it")
    with open_store(root) as store:
        report(
            faults=plan.at_each_step(partial(check_step, SCENARIOS[name], mount, store, plan, fault), stride)
        )
