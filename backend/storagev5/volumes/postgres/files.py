"""Open files of the PostgreSQL volume."""

import contextlib
import errno

from storagev5.errors import StoreError
from storagev5.volumes.postgres.contents import MAX_FILE_BYTES, Contents
from storagev5.volumes.postgres.database import Database
from storagev5.volumes.postgres.leases import Lease
from storagev5.volumes.postgres.nodes import Node, refusal
from storagev5.volumes.protocol import Attributes, OpenFile, Path, Stat

_HAS_WRITER = "SELECT FROM writers WHERE node = $1 AND expires > now() LIMIT 1"


class PostgresFile(OpenFile):
    """It belongs to no connection, so any thread can use it, also after the server has restarted."""

    def __init__(self, database: Database, path: Path, node: Node, lease: Lease | None = None) -> None:
        self._database = database
        self._contents = Contents(database, node.id, path)
        self._lease: Lease | None = lease or database.leases.take(node.id)
        self.opened = node.stat()

    def _open_contents(self) -> Contents:
        if self._lease is None:
            raise refusal(errno.EBADF, self._contents.path)
        return self._contents

    def stat(self) -> Stat:
        return self._open_contents().node().stat()

    def read(self, offset: int, size: int) -> bytes:
        return self._open_contents().read(offset, size)

    def read_all(self) -> bytes:
        return self.read(0, MAX_FILE_BYTES)

    def write(self, offset: int, data: bytes) -> None:
        self._database.change(lambda _: self._open_contents().write(offset, data))

    def append(self, data: bytes) -> None:
        self._database.change(lambda _: self._open_contents().append(data))

    def truncate(self, size: int) -> None:
        self._database.change(lambda _: self._open_contents().truncate(size))

    def set_attributes(self, attributes: Attributes) -> None:
        self._database.change(lambda _: self._open_contents().set_attributes(attributes))

    def sync(self) -> None:
        """Every change is durable once it has committed."""

    def epoch(self) -> str | None:
        return f"{self.opened.id:x}-{self._open_contents().rewrites()}"

    def has_bypassing_writer(self) -> bool:
        return bool(self._database.read(_HAS_WRITER, self.opened.id))

    def close(self) -> None:
        lease, self._lease = self._lease, None
        if lease is None:
            return
        self._database.leases.release(lease)
        if lease.handle:
            with contextlib.suppress(StoreError), self._database.transaction() as transaction:
                transaction.read(
                    "DELETE FROM writers WHERE node = $1 AND handle = $2", lease.node, lease.handle
                )
