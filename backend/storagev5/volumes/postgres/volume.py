"""The volume protocol on PostgreSQL. A lock is a transaction, and a change outside one is its own."""

import contextlib
import errno
import stat
import threading
import weakref
from collections.abc import Iterator

from storagev5.volumes.postgres import names
from storagev5.volumes.postgres.address import Address
from storagev5.volumes.postgres.contents import Contents
from storagev5.volumes.postgres.database import Database
from storagev5.volumes.postgres.files import PostgresFile
from storagev5.volumes.postgres.leases import ANNOUNCE_WRITERS
from storagev5.volumes.postgres.nodes import COLUMNS, WALKED, Node, Place, decode_name, encode_path, refusal
from storagev5.volumes.postgres.staging import PostgresStagedFile
from storagev5.volumes.postgres.transaction import Transaction
from storagev5.volumes.postgres.watcher import PostgresWatcher
from storagev5.volumes.protocol import (
    COPY_BYTES,
    Attributes,
    OpenFile,
    Path,
    Rename,
    StagedFile,
    Stat,
    Usage,
    Volume,
    Watcher,
    check_sole,
)
from storagev5.volumes.waiting import about_to_wait

# The directory itself, and its entries with a null in the first column.
_SCAN = f"""
    WITH walked AS MATERIALIZED (SELECT * FROM walk($1))
    SELECT {WALKED} FROM walked UNION ALL
    SELECT NULL, {COLUMNS} FROM nodes WHERE parent = (SELECT (node).id FROM walked WHERE missing = 0)
"""
_READ_SMALL = f"""
    SELECT {WALKED}, coalesce((
        SELECT string_agg(data, '' ORDER BY start) FROM chunks
        WHERE chunks.node = (walked.node).id AND (walked.node).size <= {COPY_BYTES}), '')
    FROM walk($1) AS walked
"""
_USED = """
    SELECT pg_total_relation_size('chunks') + pg_total_relation_size('nodes'), greatest(reltuples, 0)::bigint
    FROM pg_class WHERE oid = 'nodes'::regclass
"""
# A server does not tell its free space, and programs refuse to write where there is none.
_NOMINAL_FREE_BYTES = 1 << 40
_NOMINAL_FREE_FILES = 1 << 30


def _regular(place: Place) -> Node:
    node = place.existing()
    check_sole(place.path, node.mode, 1)
    return node


class PostgresVolume(Volume):
    def __init__(self, address: Address) -> None:
        self.name = address.shown
        self.config_home = ()
        self.database = Database(address)
        self._staged: weakref.WeakSet[PostgresStagedFile] = weakref.WeakSet()
        self._guard = threading.Lock()

    def stat(self, path: Path) -> Stat | None:
        node = self.database.find(path).node
        return node.stat() if node else None

    def names(self, directory: Path) -> list[str]:
        return list(self.scan(directory))

    def scan(self, directory: Path) -> dict[str, Stat]:
        entries = {}
        for row in self.database.read(_SCAN, encode_path(directory)):
            if row[0] is None:
                entries[decode_name(row[3])] = Node(*row[1:]).stat()
            elif not Place.of(directory, row).existing().is_directory:
                raise refusal(errno.ENOTDIR, directory)
        return entries

    def readlink(self, path: Path) -> str:
        self.database.find(path).existing()
        raise refusal(errno.EINVAL, path)

    def resolve(self, path: Path) -> Path:
        return path

    def outside(self, directory: str) -> Path | None:
        return None

    def open(self, path: Path, *, allow_shared: bool = False) -> OpenFile:
        return PostgresFile(self.database, path, _regular(self.database.find(path)))

    def read(self, path: Path, limit: int, allow_shared: bool = False) -> tuple[bytes, Stat]:
        ((*walked, data),) = self.database.read(_READ_SMALL, encode_path(path))
        node = _regular(Place.of(path, tuple(walked)))
        if len(data) == node.size <= limit:
            return data, node.stat()
        return super().read(path, limit)

    def open_in_place(
        self, path: Path, *, create: int | None = None, exclusive: bool = False, append: bool = False
    ) -> OpenFile:
        if append and not exclusive:
            place = self.database.find(path)
            if place.node or create is None:
                return PostgresFile(self.database, path, _regular(place))
        with self.database.step() as transaction:
            (place,) = transaction.hold(path)
            if create is not None and (exclusive or place.node is None):
                names.check_free(place)
                node = names.create(transaction, place, Node.new(stat.S_IFREG, create))
            else:
                node = _regular(place)
            lease = self.database.leases.take(node.id, writer=not append)
            if lease.handle:
                # No `write`: renewals put back a row that a crash has lost, so it need not be synced.
                transaction.read(ANNOUNCE_WRITERS, [node.id], [lease.handle])
        return PostgresFile(self.database, path, node, lease)

    def stage(self, path: Path, mode: int) -> StagedFile:
        staged = PostgresStagedFile(self.database, path, mode, self.database.find(path).parent())
        with self._guard:
            self._staged.add(staged)
        return staged

    def leftovers(self, directory: Path) -> list[str]:
        """None: what a dead writer had staged never had a name."""
        self.database.find(directory).existing()
        return []

    def mkdir(self, path: Path, mode: int = 0o700) -> None:
        # Locking a directory that exists would wait for every change under it.
        names.check_free(self.database.find(path))
        self.database.change(lambda transaction: names.make_directory(transaction, path, mode))

    def rmdir(self, path: Path) -> None:
        with self._guard:
            busy = {staged.directory for staged in self._staged if staged.directory}
        self.database.change(lambda transaction: names.remove(transaction, path, directory=True, busy=busy))

    def remove(self, path: Path) -> None:
        self.database.change(lambda transaction: names.remove(transaction, path, directory=False))

    def rename(
        self, source: Path, target: Path, how: Rename = Rename.REPLACE, keep_as: Path | None = None
    ) -> None:
        self.database.change(lambda transaction: names.rename(transaction, source, target, how, keep_as))

    def set_attributes(self, path: Path, attributes: Attributes) -> None:
        def apply(transaction: Transaction) -> None:
            (place,) = transaction.hold(path)
            Contents(self.database, place.existing().id, path).set_attributes(attributes)

        self.database.change(apply)

    def sync_directory(self, directory: Path) -> None:
        """Every change is durable once it has committed."""

    @contextlib.contextmanager
    def lock(self, *paths: Path) -> Iterator[None]:
        if self.database.current is None:
            about_to_wait()
        with self.database.transaction() as transaction:
            for place in transaction.hold(*paths):
                place.parent()
            yield

    def watch(self) -> Watcher:
        return PostgresWatcher(self.database)

    def usage(self) -> Usage:
        ((size, files),) = self.database.read(_USED)
        return Usage(
            size + _NOMINAL_FREE_BYTES, _NOMINAL_FREE_BYTES, files + _NOMINAL_FREE_FILES, _NOMINAL_FREE_FILES
        )

    def close(self) -> None:
        self.database.close()
