"""Connections to one server, and what happens while it cannot be reached."""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import psycopg

from storagev5.errors import LockTimeout, StoreError, Unavailable
from storagev5.volumes.postgres.address import Address
from storagev5.volumes.postgres.connection import (
    ANSWER_SECONDS,
    LOCK_SECONDS,
    Connection,
    Row,
    Silent,
    cause,
    connect,
    store_error,
    unreachable,
)

RECONNECT_SECONDS = 3.0
"""How long the first calls of an outage wait for the server. Later ones fail at once."""
RETRY_SECONDS = 0.1

# Counted apart, so that a read never queues behind transactions that wait for a lock.
_MAX_READS = 4
_MAX_TRANSACTIONS = 8

_Result = TypeVar("_Result")


class Pool:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.closed = threading.Event()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._idle: list[Connection] = []
        self._outage: str | None = None
        self._guard = threading.Lock()
        self._reads = threading.Semaphore(_MAX_READS)
        self._transactions = threading.Semaphore(_MAX_TRANSACTIONS)

    def _leave_parent(self) -> None:
        """A forked child must not speak on its parent's connections."""
        if self._pid != os.getpid():
            self._start_afresh()

    def read(self, query: str, *parameters: object) -> list[Row]:
        """One statement that is safe to repeat."""
        self._leave_parent()
        with self._reads:
            connection, rows = self._start(lambda connection: connection.rows(query, *parameters))
            self.give_back(connection)
        return rows

    def begin(self, first_step: Callable[[Connection], _Result]) -> tuple[Connection, _Result]:
        """A connection for a transaction, which `end` takes back. `first_step` must be safe to repeat."""
        self._leave_parent()
        if not self._transactions.acquire(timeout=LOCK_SECONDS):
            raise LockTimeout(f"{self.address.shown}: every connection is waiting for a lock; try again")
        try:
            return self._start(first_step)
        except BaseException:
            self._transactions.release()
            raise

    def end(self, connection: Connection) -> None:
        self.give_back(connection)
        self._transactions.release()

    def _start(self, step: Callable[[Connection], _Result]) -> tuple[Connection, _Result]:
        """An idle connection may have died unnoticed, so the step gets a second one."""
        for last in (False, True):
            connection = self._take()
            try:
                return connection, step(connection)
            except psycopg.Error as error:
                failure = self.failure(connection, error)
                if last or not isinstance(failure, Unavailable):
                    raise failure from error
            except BaseException:
                connection.close()
                raise
        raise AssertionError

    def failure(self, connection: Connection, error: psycopg.Error) -> StoreError:
        """Close a connection on which a statement failed, and say what the failure means."""
        lost = connection.closed
        connection.close()
        if not lost:
            return store_error(error, self.address)
        self.trim(0)
        if isinstance(error, Silent):
            self._declare_outage(cause(error))
        return unreachable(self.address, cause(error))

    def _take(self) -> Connection:
        """Where the server admits no more clients, another thread may yet give a connection back."""
        deadline = time.monotonic() + RECONNECT_SECONDS
        while True:
            self._check_reachable()
            with contextlib.suppress(IndexError):
                return self._idle.pop()
            try:
                return self.connect()
            except psycopg.Error as error:
                if time.monotonic() >= deadline:
                    self._declare_outage(cause(error))
                else:
                    self.closed.wait(RETRY_SECONDS)

    def _check_reachable(self) -> None:
        if self.closed.is_set():
            raise Unavailable(f"{self.address.shown}: the store is closed; open it again")
        if outage := self._outage:
            raise unreachable(self.address, outage)

    def reconnect(self) -> Connection:
        """A new connection, tried even if an outage is known."""
        with contextlib.suppress(psycopg.Error):
            return self.connect()
        return self._take()

    def connect(self) -> Connection:
        """One attempt, also during an outage, which ends if it succeeds."""
        connection = connect(self.address)
        self._outage = None
        return connection

    def _declare_outage(self, reason: str) -> None:
        self.trim(0)
        with self._guard:
            known, self._outage = self._outage, reason
        if known is None:
            threading.Thread(target=self._await_server, name="statefs-reconnect", daemon=True).start()

    def _await_server(self) -> None:
        while self._outage and not self.closed.wait(RETRY_SECONDS):
            with contextlib.suppress(psycopg.Error, StoreError):
                self.give_back(self.connect())

    def give_back(self, connection: Connection) -> None:
        if not connection.closed:
            self._idle.append(connection)
            self._outage = None
        if self.closed.is_set():
            self.trim(0)

    def trim(self, keep: int) -> None:
        with contextlib.suppress(IndexError):
            while len(self._idle) > keep:
                self._idle.pop(0).close()

    def chore(self, statement: str, patience: float) -> list[Row]:
        """Run a statement that may take long, and is worth neither a new connection nor an error."""
        self._leave_parent()
        try:
            connection = self._idle.pop()
        except IndexError:
            return []
        connection.patience = patience
        try:
            rows = connection.script(statement)
        except psycopg.Error:
            connection.close()
            return []
        connection.patience = ANSWER_SECONDS
        self.give_back(connection)
        return rows

    def close(self) -> None:
        self._leave_parent()
        self.closed.set()
        self.trim(0)
