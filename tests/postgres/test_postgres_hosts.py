"""Two volumes on one store, as two hosts have."""

import contextlib
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from storagev5.errors import AlreadyExists, IoFailure, NotFound, Unavailable
from storagev5.volumes import waiting
from storagev5.volumes.postgres import leases
from storagev5.volumes.postgres.contents import CHUNK_BYTES
from storagev5.volumes.protocol import Change, ChangeKind, Rename
from tests.postgres.steps import eventually, get, next_changes, put

F = ("f",)


def test_a_lock_is_one_transaction_that_a_refusal_does_not_spoil(here, there):
    put(here, F, b"old")
    with pytest.raises(NotFound), here.lock(F):
        with here.stage(F, 0o600) as staged:
            staged.write(0, b"new")
            with pytest.raises(AlreadyExists):
                staged.publish(F, Rename.NO_REPLACE)
            here.mkdir(("kept",))
            staged.publish(F, keep_as=("kept", "1"))
            assert staged.stat() == here.stat(F)
        assert (get(there, F), there.stat(("kept",))) == (b"old", None)
        here.remove(("absent",))
    assert (get(there, F), get(there, ("kept", "1"))) == (b"new", b"old")


def test_a_change_that_is_cut_short_leaves_the_old_value(here):
    put(here, F, b"old")
    staged = here.stage(F, 0o600)
    staged.close()
    with pytest.raises(IoFailure):
        staged.publish(F)
    assert get(here, F) == b"old"


def test_only_entering_a_lock_would_wait(here):
    waiting.forbid_waiting()
    try:
        put(here, F, b"1")
        with pytest.raises(waiting.WouldWait), here.lock(F):
            here.remove(F)
    finally:
        waiting.forbid_waiting(False)
    assert get(here, F) == b"1"


def test_locked_updates_from_more_threads_than_connections_all_count(here, there):
    put(here, F, b"0")

    def add_one(volume):
        with volume.lock(F):
            put(volume, F, b"%d" % (int(get(volume, F)) + 1))

    with ThreadPoolExecutor(24) as threads:
        list(threads.map(add_one, [here, there] * 60))
    assert get(here, F) == b"120"


@pytest.mark.parametrize("rival", ["rename", "write"])
def test_what_was_checked_under_a_lock_stays_so(here, there, cluster, rival):
    here.mkdir(("d",))
    put(here, ("d", "f"), b"1")
    with there.open_in_place(("d", "f")) as file, ThreadPoolExecutor(1) as thread:
        steps = {"rename": lambda: there.rename(("d",), ("e",)), "write": lambda: file.write(0, b"2")}
        with here.lock(("d", "f")):
            change = thread.submit(steps[rival])
            eventually(lambda: cluster.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
            assert get(here, ("d", "f")) == b"1"
        change.result()


def test_a_directory_is_seen_under_exactly_one_name_while_it_is_renamed(here, there):
    here.mkdir(("0",))
    put(here, ("0", "f"), b"1")
    with ThreadPoolExecutor(1) as thread:
        renames = thread.submit(lambda: [here.rename((str(n),), (str(n + 1),)) for n in range(100)])
        while not renames.done():
            assert len(there.names(())) == 1
    assert get(there, ("100", "f")) == b"1"


def test_the_next_holder_of_a_directory_lock_has_heard_of_the_last_one(here, there):
    turns, missed, watching = [], set(), threading.Barrier(2)

    def take_turns(volume):
        with contextlib.closing(volume.watch()) as watcher:
            assert watcher.add(())
            heard = set()
            watching.wait()
            for _ in range(30):
                while True:
                    with contextlib.suppress(AlreadyExists):
                        volume.mkdir(("x.lock",))
                        break
                heard |= {change.path for change in watcher.read()}
                missed.update(set(turns) - heard)
                turns.append((str(len(turns)),))
                put(volume, turns[-1], b"")
                volume.rmdir(("x.lock",))

    with ThreadPoolExecutor(2) as hosts:
        list(hosts.map(take_turns, [here, there]))
    assert not missed
    assert len(set(turns)) == len(here.names(())) == 60


def test_a_large_transaction_is_reported_in_full_and_in_order(here, there):
    path = ("\udcff" * 255,)
    with contextlib.closing(there.watch()) as watcher:
        assert watcher.add(())
        with here.lock(path):
            for _ in range(27):
                here.mkdir(path)
                here.rmdir(path)
        changes = []
        while len(changes) < 54:
            changes += next_changes(watcher)
    assert changes == [Change(ChangeKind.CREATED, path), Change(ChangeKind.REMOVED, path)] * 27


def test_changes_below_a_locked_directory_take_no_further_locks(here, cluster):
    count = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"
    here.mkdir(("d",))
    with here.lock(("d",)):
        before = cluster.sql(count)
        for n in range(100):
            put(here, ("d", str(n)), b"")
        assert cluster.sql(count) <= before
    assert len(here.names(("d",))) == 100


def test_an_append_adds_its_own_bytes_and_touches_no_other_chunk(here, cluster, url):
    put(here, F, b"x" * (2 * CHUNK_BYTES + 5))
    listing = "SELECT xmin::text, length(data) FROM chunks ORDER BY start"
    before = cluster.sql(listing, url)
    with here.open_in_place(F, append=True) as file:
        epoch = file.epoch()
        file.append(b"abc")
        *old, (_, added) = cluster.sql(listing, url)
        assert (old, added, file.epoch()) == (before, 3, epoch)
        file.truncate(1)
        assert file.epoch() != epoch


def test_a_writer_at_offsets_on_another_host_is_known(here, there):
    put(here, F, b"1")
    with here.open(F) as file:
        with there.open_in_place(F, append=True):
            assert not file.has_bypassing_writer()
        with there.open_in_place(F):
            assert file.has_bypassing_writer()
        assert not file.has_bypassing_writer()


def test_only_versions_that_nobody_renews_are_collected(here, there, connect, cluster, url, monkeypatch):
    def age():
        cluster.sql("UPDATE nodes SET expires = expires - interval '6 minutes'", url)

    def stored():
        return {data[:9] for (data,) in cluster.sql("SELECT data FROM chunks", url)}

    put(here, F, b"open")
    with there.open(F) as file:
        put(here, F, b"closed")
        here.remove(F)
        dead = connect(url)
        with dead.stage(F, 0o600) as staged:
            staged.write(0, b"staged..." * 30_000)
            staged.sync()
            dead.close()
        everything = stored()
        assert len(everything) == 4
        age()
        here.database.leases.tend()
        assert stored() == everything, "the server has only just started"
        monkeypatch.setattr(
            leases, "_COLLECT", leases._COLLECT.replace("pg_postmaster_start_time()", "'epoch'")
        )
        there.database.leases.tend()
        assert (stored(), file.read_all(), file.stat().links) == ({b"open"}, b"open", 0)
        age()
        here.database.leases.tend()
        with pytest.raises(IoFailure, match="open it again"):
            file.read_all()


def test_a_staged_file_whose_upload_was_collected_is_sent_again(here, cluster, url):
    with here.stage(F, 0o600) as staged:
        staged.write(0, b"x" * (CHUNK_BYTES + 1))
        staged.sync()
        cluster.sql("DELETE FROM nodes WHERE parent IS NULL", url)
        staged.publish(F)
    assert get(here, F) == b"x" * (CHUNK_BYTES + 1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connections_alone(here):
    def work(name):
        for n in range(30):
            put(here, (name,), b"%d" % n)
            assert get(here, (name,)) == b"%d" % n

    child = multiprocessing.get_context("fork").Process(target=work, args=["child"])
    child.start()
    work("parent")
    child.join()
    assert child.exitcode == 0


def test_closing_ends_its_threads_and_connections(connect, cluster, url):
    before = set(threading.enumerate())
    volume = connect(url + "&application_name=closing")
    volume.watch().close()
    put(volume, F, b"1")
    volume.close()
    eventually(lambda: set(threading.enumerate()) <= before)
    eventually(lambda: not cluster.sql("SELECT 1 FROM pg_stat_activity WHERE application_name = 'closing'"))
    with pytest.raises(Unavailable, match="closed"):
        volume.stat(F)
