"""A server that is killed, frozen, or lost in the middle of a commit."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from storagev5.errors import Unavailable
from storagev5.volumes.postgres import pool
from storagev5.volumes.postgres.connection import Connection
from storagev5.volumes.postgres.transaction import OutcomeUnknown
from storagev5.volumes.protocol import Change, ChangeKind
from tests.postgres.steps import eventually, get, is_lost, next_changes, put

F = ("f",)


@pytest.fixture
def cluster(mortal):
    return mortal


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(pool, "RECONNECT_SECONDS", 0.2)


def at_next_commit(monkeypatch, mishap):
    """`mishap` gets the connection, and a function that sends the commit."""
    script = Connection.script

    def once(connection, statements, *parameters):
        if not statements.endswith("COMMIT"):
            return script(connection, statements, *parameters)
        monkeypatch.setattr(Connection, "script", script)
        mishap(connection, lambda: script(connection, statements, *parameters))
        connection.close()
        return script(connection, "SELECT")

    monkeypatch.setattr(Connection, "script", once)


def test_a_restart_between_calls_goes_unnoticed(here, cluster):
    put(here, F, b"old")
    with here.open(F) as file:
        put(here, F, b"new")
        cluster.kill()
        cluster.start()
        put(here, ("g",), b"1")
        assert (file.read_all(), get(here, F)) == (b"old", b"new")


def test_only_the_first_call_of_an_outage_waits(here, cluster, impatient, monkeypatch):
    cluster.kill()
    with pytest.raises(Unavailable):
        here.stat(F)
    with monkeypatch.context() as patch:
        patch.setattr(pool, "RECONNECT_SECONDS", 600)
        for call in (here.stat, here.open, here.mkdir, here.remove):
            with pytest.raises(Unavailable):
                call(F)
    cluster.start()
    eventually(lambda: here.stat(()))


def test_a_frozen_server_is_given_up_on(here, cluster, monkeypatch):
    with cluster.frozen(), monkeypatch.context() as patch:
        patch.setattr(Connection, "patience", 0.3)
        for _ in range(3):
            with pytest.raises(Unavailable, match="no answer"), here.lock(F):
                pytest.fail("locked")
    eventually(lambda: here.stat(()))


def test_a_watcher_is_told_of_the_loss_and_of_the_return(here, there, cluster, impatient):
    with contextlib.closing(here.watch()) as watcher:
        fd = watcher.fileno()
        assert watcher.add(())
        cluster.kill()
        assert is_lost(next_changes(watcher))
        assert not watcher.add(())
        cluster.start()
        assert is_lost(next_changes(watcher))
        assert watcher.add(())
        there.mkdir(F)
        assert (next_changes(watcher), watcher.fileno()) == ([Change(ChangeKind.CREATED, F)], fd)


def test_a_commit_whose_answer_was_lost_is_found_and_not_repeated(here, monkeypatch):
    with here.open_in_place(F, create=0o600, append=True) as file:
        at_next_commit(monkeypatch, lambda connection, send: send())
        file.append(b"once")
        assert file.read_all() == b"once"


def test_a_commit_that_is_still_on_its_way_cannot_land_after_it_was_reported_lost(here, cluster, monkeypatch):
    def send_slowly(connection, send):
        connection.pgconn.send_query(b"SELECT pg_sleep(60); COMMIT")

    with here.open_in_place(F, create=0o600, append=True) as file:
        at_next_commit(monkeypatch, send_slowly)
        with pytest.raises(Unavailable) as failure, here.lock(F):
            file.append(b"never")
        assert not isinstance(failure.value, OutcomeUnknown)
        assert not cluster.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
        assert file.read_all() == b""


def test_a_single_step_that_was_not_committed_is_made_again(here, monkeypatch):
    with here.open_in_place(F, create=0o600, append=True) as file:
        at_next_commit(monkeypatch, lambda connection, send: None)
        file.append(b"once")
        assert file.read_all() == b"once"


def test_a_publish_that_failed_keeps_its_bytes_and_can_be_repeated(here, monkeypatch):
    put(here, F, b"old")
    with here.stage(F, 0o600) as staged:
        staged.write(0, b"new")
        at_next_commit(monkeypatch, lambda connection, send: None)
        with pytest.raises(Unavailable), here.lock(F):
            staged.publish(F)
        assert (get(here, F), staged.read_all()) == (b"old", b"new")
        staged.publish(F)
    assert get(here, F) == b"new"


def test_an_outcome_that_cannot_be_learnt_is_reported_and_never_repeated(
    here, cluster, impatient, monkeypatch
):
    with here.stage(F, 0o600) as staged:
        staged.write(0, b"maybe")
        at_next_commit(monkeypatch, lambda connection, send: (send(), cluster.kill()))
        with pytest.raises(OutcomeUnknown):
            staged.publish(F)
        cluster.start()
        assert eventually(lambda: get(here, F)) == b"maybe"
        put(here, F, b"later")
        with pytest.raises(OutcomeUnknown):
            staged.publish(F)
    assert get(here, F) == b"later"


def test_a_lock_that_was_lost_lets_nothing_through(here, there, cluster):
    with pytest.raises(Unavailable), here.lock(F):
        here.mkdir(("early",))
        cluster.kill()
        cluster.start()
        for _ in range(2):
            with pytest.raises(Unavailable):
                here.mkdir(F)
    assert there.names(()) == []


def test_threads_share_one_connection_when_the_server_admits_no_more(cluster, connect):
    cluster.sql("CREATE ROLE limited LOGIN CONNECTION LIMIT 1; GRANT CREATE ON DATABASE postgres TO limited")
    volume = connect(cluster.url("limited", "limited"))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: put(volume, (str(n),), b""), range(20)))
    assert len(volume.names(())) == 20


def test_closing_ends_a_wait_for_the_server(here, cluster, monkeypatch):
    monkeypatch.setattr(pool, "RECONNECT_SECONDS", 600)
    cluster.kill()
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(here.stat, F)
        eventually(call.running)
        here.close()
        assert isinstance(call.exception(20), Unavailable)
