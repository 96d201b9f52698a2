"""Keeps the versions that are open, and collects those that nobody has open.

Opening a file writes nothing. A version that loses its name is kept for one lease instead, which every
process that has it open renews. What a dead process had open or staged simply expires.
"""

import contextlib
import threading
import weakref

from storagev5.errors import StoreError
from storagev5.volumes.postgres.connection import new_id
from storagev5.volumes.postgres.pool import Pool

RENEW_SECONDS = 30.0
_LEASE = "interval '5 minutes'"
EXPIRY = f"clock_timestamp() + {_LEASE}"

_IDLE_CONNECTIONS = 2
_BATCH = 200
_CLOSING_SECONDS = 1.0

ANNOUNCE_WRITERS = f"""
    INSERT INTO writers SELECT *, {EXPIRY} FROM unnest($1::bigint[], $2::bigint[])
    ON CONFLICT (node, handle) DO UPDATE SET expires = excluded.expires
"""
_RENEW = f"""
    UPDATE nodes SET expires = {EXPIRY} WHERE id = ANY (ARRAY(
        SELECT id FROM nodes WHERE id = ANY ($1::bigint[]) AND parent IS NULL FOR NO KEY UPDATE SKIP LOCKED))
    AND parent IS NULL
"""
# Nobody could renew while the server was down, so nothing is collected for one lease after its start.
_COLLECT = f"""
    WITH old_writers AS (DELETE FROM writers WHERE expires < now()),
    old_receipts AS (DELETE FROM receipts WHERE issued < now() - interval '1 hour')
    DELETE FROM nodes WHERE pg_postmaster_start_time() < now() - {_LEASE} AND id = ANY (ARRAY(
        SELECT id FROM nodes WHERE expires < now() LIMIT {_BATCH} FOR UPDATE SKIP LOCKED))
    RETURNING id
"""


class Lease:
    """Renewed until it is released or forgotten."""

    def __init__(self, node: int, writer: bool) -> None:
        self.node = node
        self.handle = new_id() if writer else None


class Leases:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._held: weakref.WeakSet[Lease] = weakref.WeakSet()
        self._guard = threading.Lock()
        self._keeper: threading.Thread | None = None

    def take(self, node: int, *, writer: bool = False) -> Lease:
        lease = Lease(node, writer)
        with self._guard:
            self._held.add(lease)
        self.start()
        return lease

    def release(self, lease: Lease) -> None:
        with self._guard:
            self._held.discard(lease)

    def start(self) -> None:
        with self._guard:
            if self._keeper is None or not self._keeper.is_alive():
                self._keeper = threading.Thread(target=self._keep, name="statefs-leases", daemon=True)
                self._keeper.start()

    def _keep(self) -> None:
        while not self._pool.closed.wait(RENEW_SECONDS):
            with contextlib.suppress(StoreError):
                self.tend()
            self._pool.trim(_IDLE_CONNECTIONS)

    def tend(self) -> None:
        """Renew, then collect."""
        self._renew()
        while len(self._pool.chore(_COLLECT, RENEW_SECONDS)) == _BATCH:
            self._renew()

    def _renew(self) -> None:
        with self._guard:
            held = list(self._held)
        if held:
            self._pool.read(_RENEW, [lease.node for lease in held])
        if writers := [lease for lease in held if lease.handle]:
            self._pool.read(
                ANNOUNCE_WRITERS, [each.node for each in writers], [each.handle for each in writers]
            )

    def collect_on_close(self) -> None:
        """Short commands end before their first renewal, and may be all that a store ever sees."""
        self._pool.chore(_COLLECT, _CLOSING_SECONDS)
