"""One connection: its settings, a bound on every wait, and what its errors mean."""

import errno
import hashlib
import secrets
import time
from collections.abc import Generator
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.numeric import Int8BinaryDumper

from storagev5.errors import IoFailure, LockTimeout, ReadOnly, Refused, StoreError, Unavailable
from storagev5.volumes.postgres.address import Address, malformed_url

ANSWER_SECONDS = 10.0
"""A server that is silent for this long counts as lost."""
LOCK_SECONDS = 30.0

Row = tuple[Any, ...]
_Result = TypeVar("_Result")

_DEFAULTS = {"connect_timeout": "3", "fallback_application_name": "statefs", "keepalives_idle": "30"}
_SETTINGS = f"""
    SET default_transaction_isolation = 'read committed'; -- a statement sees what the lock's last holder did
    SET lock_timeout = '{ANSWER_SECONDS * 0.8}s';
    SET statement_timeout = 0;
    SET idle_in_transaction_session_timeout = '20s'; -- frees the locks of a client that has stopped
    SET tcp_keepalives_idle = 30;
    SET enable_seqscan = off; -- a plan made while a table was small is kept as it grows
    SET enable_bitmapscan = off;
    SET plan_cache_mode = force_generic_plan;
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""


class Silent(psycopg.OperationalError):
    """The server has stopped answering."""


def new_id() -> int:
    return secrets.randbits(63)


def lock_key(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) >> 1


class Connection(psycopg.Connection[Row]):
    """Used by one thread at a time."""

    patience = ANSWER_SECONDS
    key = 0
    """Names its receipt, and an advisory lock that it holds for as long as its server process lives."""
    serial = 0

    def rows(self, query: str, *parameters: object) -> list[Row]:
        cursor = psycopg.RawCursor(self).execute(query, parameters, prepare=True, binary=True)
        return cursor.fetchall() if cursor.rownumber is not None else []

    def script(self, statements: str, *parameters: object) -> list[Row]:
        """Several statements in one round trip. Returns the rows of the last."""
        cursor = psycopg.ClientCursor(self).execute(statements, parameters or None)
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.rownumber is not None else []

    def wait(self, gen: Generator[Any, Any, _Result], *args: Any, **kwargs: Any) -> _Result:
        return super().wait(self._bounded(gen), *args, **kwargs)

    def _bounded(self, steps: Generator[Any, Any, _Result]) -> Generator[Any, Any, _Result]:
        """libpq has no timeout for a query, and keepalives are answered on behalf of a frozen server."""
        heard = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.patience:
                    self.close()
                    raise Silent(f"no answer for {self.patience:g} s")
                wanted = steps.send(ready)
        except StopIteration as finished:
            result: _Result = finished.value
            return result


def _dial(address: Address) -> Connection:
    try:
        given = conninfo_to_dict(address.conninfo)
    except (psycopg.Error, UnicodeError):
        raise malformed_url() from None
    defaults: dict[str, Any] = {name: value for name, value in _DEFAULTS.items() if name not in given}
    return Connection.connect(address.conninfo, autocommit=True, client_encoding="utf8", **defaults)


def connect(address: Address) -> Connection:
    connection = _dial(address)
    try:
        connection.adapters.register_dumper(int, Int8BinaryDumper)
        connection.key = new_id()
        if connection.info.server_version < 13_0000:
            raise Refused(f"{address.shown}: the server is too old; statefs needs PostgreSQL 13 or later")
        _refuse_shared_session(connection, address)
        connection.script(
            f'SET search_path = "{address.schema}"; {_SETTINGS}; SELECT pg_advisory_lock({connection.key})'
        )
    except BaseException:
        connection.close()
        raise
    return connection


def _refuse_shared_session(connection: Connection, address: Address) -> None:
    """A pooler announces a process id of its own. In transaction mode it lends our session to others."""
    ask = "SELECT pg_backend_pid()"
    process = connection.script(ask)
    if process == [(connection.info.backend_pid,)]:
        return
    with _dial(address) as other:
        if other.script(f"BEGIN; {ask}") == process or connection.script(ask) != process:
            raise Refused(
                f"{address.shown}: a pooler shares sessions between clients; "
                "connect to the server itself, or pool in session mode"
            )


def cause(error: psycopg.Error) -> str:
    """Without the detail lines, which may quote stored data."""
    return " ".join((error.diag.message_primary or str(error).partition("\n")[0]).split())


def unreachable(address: Address, reason: str) -> Unavailable:
    remedy = "check the URL, and that the server is running"
    if "no password supplied" in reason or "password authentication failed" in reason:
        remedy = "give the role's password in ~/.pgpass or PGPASSWORD"
    return Unavailable(f"{address.shown}: {reason}; {remedy}")


def store_error(error: psycopg.Error, address: Address) -> StoreError:
    """For an error that left the connection alive."""
    message = f"{address.shown}: {cause(error)}"
    match error:
        case errors.LockNotAvailable() | errors.DeadlockDetected():
            return LockTimeout(f"{message}; nothing was changed, so try again")
        case errors.ReadOnlySqlTransaction():
            return ReadOnly(f"{message}; connect to the primary server")
        case errors.InsufficientPrivilege():
            return IoFailure(f"{message}; grant it to this role, or connect as the owner", errno.EACCES)
        case errors.DiskFull():
            return IoFailure(f"{message}; free space on the server", errno.ENOSPC)
    return IoFailure(message)
