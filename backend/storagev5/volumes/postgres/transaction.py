"""One transaction: the locks that it holds, what it has changed, and how its outcome is learnt."""

import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

import psycopg

from storagev5.errors import StoreError, Unavailable
from storagev5.volumes.postgres.connection import LOCK_SECONDS, Connection, Row, lock_key
from storagev5.volumes.postgres.events import Event, to_payloads
from storagev5.volumes.postgres.listener import Listener
from storagev5.volumes.postgres.nodes import WALKED, Node, Place, encode_path
from storagev5.volumes.postgres.pool import Pool
from storagev5.volumes.protocol import ChangeKind, Path

_Result = TypeVar("_Result")

_MAX_REMEMBERED = 32

_TOUCH = "UPDATE nodes SET mtime = %s, ctime = greatest(ctime + 1, %s) WHERE id = %s;"
_RECEIPT = """
    INSERT INTO receipts VALUES (%s, %s, now())
    ON CONFLICT (connection) DO UPDATE SET serial = excluded.serial, issued = excluded.issued;
"""
_END_LOST_CONNECTION = """
    SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND classid::bigint << 32 | objid::bigint = $1
"""


class OutcomeUnknown(Unavailable):
    """The server was lost during a commit. The change is there once or not at all: look before repeating."""

    code = "outcome-unknown"


def _begin(connection: Connection, statements: str = "", *parameters: object) -> list[Row]:
    """Waits for locks in short turns, so that a busy lock is told from a server that has frozen."""
    deadline, opening = time.monotonic() + LOCK_SECONDS, "BEGIN"
    while True:
        try:
            return connection.script(f"{opening}; {statements}", *parameters)
        except psycopg.errors.LockNotAvailable:
            if time.monotonic() > deadline:
                raise
            opening = "ROLLBACK; BEGIN"


class Transaction:
    """Begins with its first statement. Refusals are decided here, so none of them aborts it."""

    def __init__(self, pool: Pool, listener: Listener) -> None:
        self._pool = pool
        self._listener = listener
        self._connection: Connection | None = None
        self._events: list[Event] = []
        self._exclusive: set[Path] = set()
        self.failure: StoreError | None = None
        self.writes = 0
        self.places: dict[Path, Place] = {}
        """What lies at the paths that it holds. Nobody else can change that."""
        self.files: dict[int, Node] = {}
        """The files whose rows it has locked."""
        self.touched: dict[int, int] = {}
        """Directories whose entries changed, and when."""
        self.on_end: list[Callable[[StoreError | None], None]] = []
        """Told why the transaction failed, or None once it has committed."""

    def _run(self, step: Callable[[Connection], _Result]) -> _Result:
        if self.failure is not None:
            raise self.failure
        if self._connection is None:
            self._connection, _ = self._pool.begin(_begin)
        try:
            return step(self._connection)
        except psycopg.Error as error:
            self.failure = self._pool.failure(self._connection, error)
            raise self.failure from error

    def read(self, query: str, *parameters: object) -> list[Row]:
        return self._run(lambda connection: connection.rows(query, *parameters))

    def write(self, query: str, *parameters: object) -> list[Row]:
        self.writes += 1
        return self.read(query, *parameters)

    def hold(self, *paths: Path) -> list[Place]:
        """Lock each path, and share the locks of the directories above it, so that those stay in place."""
        if len(self.places) > _MAX_REMEMBERED:
            self.places.clear()
        wanted = [path for path in dict.fromkeys(paths) if path not in self.places]
        if wanted:
            statements = self._locking(wanted)
            names = [encode_path(path) for path in wanted]
            if self._connection is None:
                self._connection, rows = self._pool.begin(lambda new: _begin(new, statements, *names))
            else:
                rows = self._run(lambda connection: connection.script(statements, *names))
            self._exclusive.update(wanted)
            for path, row in zip(wanted, rows, strict=True):
                self.remember(Place.of(path, row))
        return [self.places[path] for path in paths]

    def _locking(self, paths: list[Path]) -> str:
        # The server has room for only some thousand locks, and none is needed below an exclusive one.
        chains = ([path[:depth] for depth in range(len(path) + 1)] for path in paths)
        needed = {path for chain in chains if self._exclusive.isdisjoint(chain) for path in chain}
        locks = (
            f"pg_advisory_xact_lock{'' if path in paths else '_shared'}"
            f"({lock_key(self._listener.channel + encode_path(path))})"
            for path in sorted(needed)
        )
        holds = " UNION ALL ".join([f"SELECT {WALKED} FROM hold(%s)"] * len(paths))
        return f"SELECT {', '.join(locks)}; {holds}"

    def remember(self, place: Place) -> None:
        self.places[place.path] = place
        if place.node and not place.node.is_directory:
            self.files[place.node.id] = place.node

    def changed(self, node: Node) -> Node:
        """Take note of a row as an update returned it."""
        if not node.is_directory:
            self.files[node.id] = node
        for path, place in self.places.items():
            if place.last.id == node.id:
                self.places[path] = place._replace(last=node)
        self.report(ChangeKind.MODIFIED, node)
        return node

    def report(self, kind: ChangeKind, node: Node) -> None:
        if node.parent is None or node.name is None:
            return
        event = Event(kind, node.id, node.parent, node.name)
        if self._events[-1:] != [event]:
            self._events.append(event)
        if kind is not ChangeKind.MODIFIED:
            self.touched[node.parent] = time.time_ns()

    def finish(self) -> None:
        """Commit, unless something has failed. On return this volume's watchers know of the changes."""
        connection = self._connection
        if connection is None:
            return
        token = f"{connection.key:x}.{connection.serial + 1}"
        with self._listener.awaiting(token) if self._events else contextlib.nullcontext():
            try:
                self._commit(connection, token)
            except BaseException as error:
                connection.close()
                self.failure = error if isinstance(error, StoreError) else self._unknown()
                raise
            finally:
                self._pool.end(connection)
                for tell in self.on_end:
                    tell(self.failure)

    def _commit(self, connection: Connection, token: str) -> None:
        if self.failure is not None:
            raise self.failure
        connection.serial += 1
        statements, parameters = self._last_statements(connection, token)
        try:
            self._run(lambda connection: connection.script(f"{statements} COMMIT", *parameters))
        except Unavailable:
            if not (self.writes and self._was_committed(connection)):
                raise
            self.failure = None

    def _last_statements(self, connection: Connection, token: str) -> tuple[str, list[object]]:
        if not self.writes:
            return "SET LOCAL synchronous_commit = off;", []
        # Directories come last and in order: writers of different names then never wait in a circle.
        parameters: list[object] = []
        for directory, when in sorted(self.touched.items()):
            parameters += (when, when, directory)
        parameters += (connection.key, connection.serial)
        payloads = list(to_payloads(self._events, token))
        notify = f"NOTIFY {self._listener.channel}, %s;"
        return _TOUCH * len(self.touched) + _RECEIPT + notify * len(payloads), [*parameters, *payloads]

    def _was_committed(self, lost: Connection) -> bool:
        """Asks for a receipt: after a crash the server may give an unlogged transaction id out again."""
        try:
            with contextlib.closing(self._pool.reconnect()) as connection:
                # The answer is final only when the process that served the lost connection has gone.
                connection.rows(_END_LOST_CONNECTION, lost.key)
                connection.rows("SELECT pg_advisory_xact_lock($1)", lost.key)
                receipt = connection.rows("SELECT serial FROM receipts WHERE connection = $1", lost.key)
        except (psycopg.Error, StoreError) as error:
            raise self._unknown() from error
        return receipt == [(lost.serial,)]

    def _unknown(self) -> OutcomeUnknown:
        return OutcomeUnknown(
            f"{self._pool.address.shown}: the server was lost during a commit, "
            "so the change may or may not be stored; look before you repeat it"
        )
