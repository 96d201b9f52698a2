"""A new version, kept on this machine until it is synced or published."""

import contextlib
import errno
import stat
import tempfile
import threading
import time
from collections.abc import Iterator
from typing import Any

from storagev5.errors import IoFailure, StoreError
from storagev5.volumes.postgres import names
from storagev5.volumes.postgres.contents import CHUNK_BYTES, check_range, cut_out, insert_chunks
from storagev5.volumes.postgres.database import Database
from storagev5.volumes.postgres.files import PostgresFile
from storagev5.volumes.postgres.leases import EXPIRY
from storagev5.volumes.postgres.nodes import COLUMNS, Node, Place, refusal, storable
from storagev5.volumes.postgres.transaction import OutcomeUnknown, Transaction
from storagev5.volumes.protocol import Attributes, OpenFile, Path, Rename, StagedFile, Stat, StreamBusy, show

_MEMORY_BYTES = 4 << 20
_CREATE_ORPHAN = (
    f"INSERT INTO nodes ({COLUMNS}, expires) VALUES ($1, NULL, NULL, $2, $3, $4, $5, $6, {EXPIRY})"
)
_UPDATE_ORPHAN = """
    UPDATE nodes SET mode = $2, size = $3, mtime = $4, ctime = $5, atime = $6
    WHERE id = $1 AND parent IS NULL RETURNING id
"""


class PostgresStagedFile(StagedFile):
    """The local bytes stay until the publish has committed, so that a failed one loses nothing."""

    def __init__(self, database: Database, path: Path, mode: int, directory: int) -> None:
        self._database = database
        self._path = path
        self._node = Node.new(stat.S_IFREG, mode)
        self._spool = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        self._guard = threading.RLock()
        self._lease = database.leases.take(self._node.id)
        self._sent: int | None = None
        """How many leading bytes the database has too. None until an upload has been tried."""
        self._published: PostgresFile | None = None
        self._publishing: Transaction | None = None
        self._doubt: OutcomeUnknown | None = None
        self.directory: int | None = directory
        """The directory that it keeps from being removed by this process."""
        self.opened = self.stat()

    def _stored(self) -> PostgresFile | None:
        """Until the publish commits, only its own thread finds the file in the database."""
        return self._published if self._publishing in (None, self._database.current) else None

    @contextlib.contextmanager
    def _local(self) -> Iterator[None]:
        with self._guard:
            if self._spool.closed:
                raise refusal(errno.EBADF, self._path)
            try:
                yield
            except OSError as error:
                raise IoFailure(
                    f"{show(self._path)}: {error.strerror} while staging it; make room in TMPDIR",
                    error.errno or errno.EIO,
                ) from error

    def stat(self) -> Stat:
        stored = self._stored()
        return stored.stat() if stored else self._node.stat()._replace(links=1)

    def read(self, offset: int, size: int) -> bytes:
        with self._guard:
            if not (stored := self._stored()):
                return self._read_local(offset, size)
        return stored.read(offset, size)

    def _read_local(self, offset: int, size: int) -> bytes:
        check_range(self._path, offset)
        with self._local():
            self._spool.seek(offset)
            return self._spool.read(max(0, min(size, self._node.size - offset)))

    def write(self, offset: int, data: bytes) -> None:
        if stored := self._stored():
            return stored.write(offset, data)
        check_range(self._path, offset, len(data))
        with self._local():
            if data:
                self._make_room(offset + len(data))
                self._spool.seek(offset)
                self._spool.write(data)
                self._spool.flush()
                self._written(offset, max(self._node.size, offset + len(data)))

    def append(self, data: bytes) -> None:
        if stored := self._stored():
            return stored.append(data)
        with self._guard:
            self.write(self._node.size, data)

    def truncate(self, size: int) -> None:
        if stored := self._stored():
            return stored.truncate(size)
        check_range(self._path, size)
        with self._local():
            self._make_room(size)
            if size > self._node.size:
                # In memory, truncating never extends.
                self._spool.seek(size - 1)
                self._spool.write(b"\0")
            self._spool.truncate(size)
            self._written(size, size)

    def _make_room(self, size: int) -> None:
        if size > _MEMORY_BYTES:
            self._spool.rollover()

    def _written(self, offset: int, size: int) -> None:
        if self._sent is not None:
            self._sent = min(self._sent, offset)
        self._change(size=size, mtime=time.time_ns())

    def _change(self, **fields: Any) -> None:
        self._node = self._node._replace(ctime=max(self._node.ctime + 1, time.time_ns()), **fields)

    def set_attributes(self, attributes: Attributes) -> None:
        if stored := self._stored():
            return stored.set_attributes(attributes)
        mode, atime, mtime = storable(attributes)
        fields = {"mode": None if mode is None else stat.S_IFREG | mode, "atime": atime, "mtime": mtime}
        with self._guard:
            self._change(**{name: value for name, value in fields.items() if value is not None})

    def sync(self) -> None:
        """Sends a large file ahead, so that publishing it holds the lock no longer than for a small one."""
        if self._published or self._doubt or self._node.size - (self._sent or 0) <= CHUNK_BYTES:
            return
        with self._guard, self._database.step() as transaction:
            self._upload(transaction)

    def _upload(self, transaction: Transaction) -> None:
        """Brings an orphan in the database up to date with the local file."""
        node, sent = self._node, self._sent or 0
        described = (node.id, node.mode, node.size, node.mtime, node.ctime, node.atime)
        transaction.on_end.append(self._upload_ended)
        self._sent = 0
        # What was sent ahead is collected if its lease runs out during an outage.
        if transaction.write(_UPDATE_ORPHAN, *described):
            cut_out(transaction, node.id, sent)
        else:
            transaction.write(_CREATE_ORPHAN, *described)
            sent = 0
        for start in range(sent, node.size, CHUNK_BYTES):
            chunk = self._read_local(start, CHUNK_BYTES)
            if chunk != bytes(len(chunk)):
                insert_chunks(transaction, node.id, start, chunk)
        self._sent = node.size

    def _upload_ended(self, failure: StoreError | None) -> None:
        if failure:
            self._sent = 0

    def take_over(self, source: OpenFile, carried: int) -> None:
        if source.has_bypassing_writer():
            raise StreamBusy(f"{show(self._path)}: another program has it open for writing; try again later")

    def publish(self, path: Path, how: Rename = Rename.REPLACE, keep_as: Path | None = None) -> None:
        assert self._published is None
        if self._doubt:
            raise self._doubt
        with self._guard, self._database.step() as transaction:
            names.take_name(transaction, path, how, keep_as, lambda place: self._arrive(transaction, place))

    def _arrive(self, transaction: Transaction, place: Place) -> None:
        node = self._node
        if node.size <= CHUNK_BYTES and self._sent is None:
            node = names.create(transaction, place, node, self._read_local(0, node.size))
        else:
            self._upload(transaction)
            node = names.link(transaction, place, node.id)
        self._publishing = transaction
        self._published = PostgresFile(self._database, place.path, node)
        transaction.on_end.append(self._publish_ended)

    def _publish_ended(self, failure: StoreError | None) -> None:
        with self._guard:
            if failure is None:
                self._release_local()
            elif self._published:
                self._published.close()
                self._published = None
            self._doubt = failure if isinstance(failure, OutcomeUnknown) else None
            self._publishing = None

    def has_bypassing_writer(self) -> bool:
        stored = self._stored()
        return stored is not None and stored.has_bypassing_writer()

    def epoch(self) -> str | None:
        stored = self._stored()
        return stored.epoch() if stored else None

    def abandon(self) -> None:
        self.directory = None

    def _release_local(self) -> None:
        self.abandon()
        self._database.leases.release(self._lease)
        with contextlib.suppress(OSError):
            self._spool.close()

    def close(self) -> None:
        with self._guard:
            self._release_local()
            if self._published:
                self._published.close()
