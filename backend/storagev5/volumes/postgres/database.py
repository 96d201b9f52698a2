"""One store in a database, as the threads of this process use it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

import psycopg

from storagev5.errors import IoFailure, Unavailable
from storagev5.volumes.postgres.address import Address
from storagev5.volumes.postgres.connection import Row, cause, unreachable
from storagev5.volumes.postgres.leases import Leases
from storagev5.volumes.postgres.listener import Listener
from storagev5.volumes.postgres.nodes import WALKED, Place, encode_path
from storagev5.volumes.postgres.pool import Pool
from storagev5.volumes.postgres.schema import open_schema
from storagev5.volumes.postgres.transaction import OutcomeUnknown, Transaction
from storagev5.volumes.protocol import Path

_WALK = f"SELECT {WALKED} FROM walk($1)"
_Result = TypeVar("_Result")


class _Thread(threading.local):
    transaction: Transaction | None = None


class Database:
    def __init__(self, address: Address) -> None:
        self.pool = Pool(address)
        self.listener = Listener(self.pool, self._open(address))
        self.leases = Leases(self.pool)
        self._thread = _Thread()
        self._has_written = False

    def _open(self, address: Address) -> str:
        try:
            connection = self.pool.connect()
        except psycopg.Error as error:
            raise unreachable(address, cause(error)) from None
        try:
            channel = open_schema(connection, address)
        except psycopg.Error as error:
            raise self.pool.failure(connection, error) from error
        except BaseException:
            connection.close()
            raise
        self.pool.give_back(connection)
        return channel

    @property
    def current(self) -> Transaction | None:
        return self._thread.transaction

    def read(self, query: str, *parameters: object) -> list[Row]:
        return (self.current or self.pool).read(query, *parameters)

    def find(self, path: Path) -> Place:
        if self.current and (held := self.current.places.get(path)):
            return held
        return Place.of(path, self.read(_WALK, encode_path(path))[0])

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """This thread's transaction. As on a disk, finished steps stand even if the block then raises."""
        if self.current:
            yield self.current
            return
        transaction = self._thread.transaction = Transaction(self.pool, self.listener)
        try:
            yield transaction
        except BaseException:
            if transaction.failure is None:
                self._finish(transaction)
            else:
                with contextlib.suppress(type(transaction.failure)):
                    self._finish(transaction)
            raise
        try:
            self._finish(transaction)
        except IoFailure as error:
            # From a lock whose block has ended, an IoFailure would read as "written but not synced".
            raise Unavailable(f"{error}; nothing was changed") from error

    def _finish(self, transaction: Transaction) -> None:
        self._thread.transaction = None
        transaction.finish()
        if transaction.writes:
            self._has_written = True
            self.leases.start()

    @contextlib.contextmanager
    def step(self) -> Iterator[Transaction]:
        """One change of the volume. Given up halfway, it takes the whole transaction with it."""
        with self.transaction() as transaction:
            writes = transaction.writes
            try:
                yield transaction
            except BaseException:
                if transaction.writes != writes and transaction.failure is None:
                    transaction.failure = IoFailure(f"{self.pool.address.shown}: a change was cut short")
                raise

    def change(self, apply: Callable[[Transaction], _Result]) -> _Result:
        """A step that is tried again if the connection broke, and nothing of it was committed."""
        try:
            with self.step() as transaction:
                return apply(transaction)
        except Unavailable as error:
            if self.current or isinstance(error, OutcomeUnknown):
                raise
        with self.step() as transaction:
            return apply(transaction)

    def close(self) -> None:
        self.listener.close()
        if self._has_written:
            self.leases.collect_on_close()
        self.pool.close()
