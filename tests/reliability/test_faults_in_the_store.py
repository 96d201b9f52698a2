"""Each change through the API, with a fault at each of its system calls in turn."""

import errno
import os
import re
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest

from storagev5 import errors, open_store
from storagev5.consumers import global_config
from storagev5.volumes import disk, waiting
from storagev5.volumes.disk import handover
from tests.reliability.fault_checks import check_doctor_mends, content, earlier_values, let_time_pass
from tests.reliability.fault_scenarios import SCENARIOS
from tests.support.faults import CALLS, FAILURES, KILL, Fault
from tests.support.publishing import plant
from tests.support.soak import report, sized

FAULTS = sized([Fault(errno.EIO), Fault(errno.ENOSPC, lasting=True), KILL], [*FAILURES, KILL])
KILLED = object()


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(handover, "_STRAGGLER_SECONDS", 0.0005)
    monkeypatch.setattr(global_config, "_SETTLE_SECONDS", 0)
    monkeypatch.setattr(waiting, "_WRITER_SECONDS", 0.005)


def outcome_of(change, store, fault):
    """None, the error, or KILLED."""
    if fault != KILL:
        try:
            change(store)
        except errors.StoreError as error:
            return error
        return None
    if not (child := os.fork()):
        try:
            change(store)
            os._exit(0)
        finally:
            os._exit(1)
    return {0: None, -signal.SIGKILL: KILLED}[os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]


def check_step(scenario, root, plan, fault, step):
    root.mkdir(0o700)
    if scenario.path and isinstance(scenario.old, bytes):
        plant(root, scenario.path, scenario.old)
    observe = scenario.observe or (lambda store, root: content(root / scenario.path))
    with open_store(root) as store:
        scenario.prepare(store, root)
        descriptors = len(os.listdir("/proc/self/fd"))
        with plan.armed(fault, step):
            outcome = outcome_of(scenario.change, store, fault)
        assert len(os.listdir("/proc/self/fd")) <= descriptors
        value = observe(store, root)
        if outcome is None or isinstance(outcome, errors.NotDurable):
            assert value == scenario.new, outcome
        elif (outcome is KILLED or fault.lasting) and scenario.may_leave(value):
            assert value == scenario.old or not isinstance(outcome, errors.PublishFailed), outcome
        elif outcome is KILLED or not scenario.says_what_stands:
            assert value in (scenario.old, scenario.new), outcome
        else:
            assert value == scenario.old, outcome
        if plan.struck.startswith("fsync") and fault.lasting and outcome is None:
            pytest.fail("nothing could be synced, and the caller was not told")
        # A delete must work on a full disk, and then logs that it is final.
        final = scenario.new is None and fault.number == errno.ENOSPC
        if scenario.keeps_old and scenario.path and scenario.old and value != scenario.old and not final:
            assert scenario.old in earlier_values(store, scenario.path)
        if value != b"[":  # A config that was broken beforehand is for its owner to mend.
            check_doctor_mends(store, root)
        let_time_pass(root)
        if value == scenario.old and observe(store, root) == value:
            scenario.change(store)
            assert observe(store, root) == scenario.new
    shutil.rmtree(root)


@pytest.mark.parametrize("fault", FAULTS, ids=str)
@pytest.mark.parametrize("name", SCENARIOS)
def test_the_value_is_old_or_new_and_the_caller_is_told_which(tmp_path, plan, name, fault):
    with plan.installed():
        report(faults=plan.at_each_step(partial(check_step, SCENARIOS[name], tmp_path / "root", plan, fault)))


def test_every_system_call_of_the_disk_volume_can_be_failed():
    source = "".join(file.read_text() for file in Path(disk.__file__).parent.glob("*.py"))
    no_calls = {"fsencode", "strerror", "urandom", "geteuid"}
    never_in_a_change = {"eventfd", "fstatvfs"}
    only_after_a_refusal = {"access", "lseek", "fcntl"}  # Leases: a refusal is an answer, not a fault.
    used = set(re.findall(r"\b(?:os|fcntl)\.(\w+)\(", source))
    assert used - CALLS <= no_calls | never_in_a_change | only_after_a_refusal
