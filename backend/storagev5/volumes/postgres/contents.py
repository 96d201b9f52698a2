"""A file's bytes and attributes, by its id. An append adds a chunk and touches no other."""

import errno
import time

from storagev5.errors import IoFailure
from storagev5.volumes.postgres.database import Database
from storagev5.volumes.postgres.nodes import BIGINT_MAX, COLUMNS, Node, refusal, storable
from storagev5.volumes.postgres.transaction import Transaction
from storagev5.volumes.protocol import COPY_BYTES, Attributes, Path, show

CHUNK_BYTES = 256 << 10
MAX_FILE_BYTES = BIGINT_MAX >> 1

# The chunks of node $1 that reach into the range from $2 to $3.
_OVERLAPPING = """
    node = $1 AND start < $3 AND start + length(data) > $2
    AND start >= (SELECT coalesce(max(start), 0) FROM chunks WHERE node = $1 AND start <= $2)
"""
_READ = f"""
    SELECT size, greatest(start, $2), substring(
        data FROM greatest($2 - start, 0)::integer + 1 FOR ($3 - greatest(start, $2))::integer)
    FROM nodes LEFT JOIN chunks ON {_OVERLAPPING} WHERE id = $1 ORDER BY start
"""
_CUT_OUT = f"""
    WITH cut AS (DELETE FROM chunks WHERE {_OVERLAPPING} RETURNING start, data)
    INSERT INTO chunks
    SELECT $1, start, substring(data FOR ($2 - start)::integer) FROM cut WHERE start < $2
    UNION ALL
    SELECT $1, $3, substring(data FROM ($3 - start)::integer + 1) FROM cut WHERE start + length(data) > $3
"""
_STAMPED = f"mtime = $2, ctime = greatest(ctime + 1, $2) WHERE id = $1 RETURNING {COLUMNS}"
_APPEND = f"""
    WITH grown AS (UPDATE nodes SET size = size + length($3::bytea), {_STAMPED}),
    added AS (INSERT INTO chunks SELECT id, size - length($3), $3 FROM grown)
    SELECT * FROM grown
"""
_EXTEND = (
    f"UPDATE nodes SET size = greatest(size, $3), rewrites = rewrites + ($4 < size)::integer, {_STAMPED}"
)
_RESIZE = f"UPDATE nodes SET size = $3, rewrites = rewrites + ($3 < size)::integer, {_STAMPED}"
_SET_ATTRIBUTES = f"""
    UPDATE nodes SET mode = coalesce(mode & ~4095 | $3::bigint, mode), atime = coalesce($4::bigint, atime),
    mtime = coalesce($5::bigint, mtime), ctime = greatest(ctime + 1, $2) WHERE id = $1 RETURNING {COLUMNS}
"""


def expired(path: Path) -> IoFailure:
    return IoFailure(
        f"{show(path)}: this version was removed while the server was out of reach; open it again"
    )


def check_range(path: Path, offset: int, size: int = 0) -> None:
    if offset < 0 or offset + size > MAX_FILE_BYTES:
        raise refusal(errno.EINVAL if offset < 0 else errno.EFBIG, path)


def cut_out(transaction: Transaction, node: int, start: int, end: int = BIGINT_MAX) -> None:
    transaction.write(_CUT_OUT, node, start, end)


def insert_chunks(transaction: Transaction, node: int, offset: int, data: bytes) -> None:
    for start in range(0, len(data), CHUNK_BYTES):
        chunk = data[start : start + CHUNK_BYTES]
        transaction.write("INSERT INTO chunks VALUES ($1, $2, $3)", node, offset + start, chunk)


class Contents:
    """`path` is only for messages."""

    def __init__(self, database: Database, node: int, path: Path) -> None:
        self._database = database
        self._node = node
        self.path = path

    def node(self) -> Node:
        transaction = self._database.current
        if transaction and (held := transaction.files.get(self._node)):
            return held
        for row in self._database.read(f"SELECT {COLUMNS} FROM nodes WHERE id = $1", self._node):
            return Node(*row)
        raise expired(self.path)

    def rewrites(self) -> int:
        for (count,) in self._database.read("SELECT rewrites FROM nodes WHERE id = $1", self._node):
            return int(count)
        raise expired(self.path)

    def read(self, offset: int, size: int) -> bytes:
        check_range(self.path, offset)
        pieces, end = [], offset + size
        while offset < end:
            stop = min(end, offset + COPY_BYTES)
            rows = self._database.read(_READ, self._node, offset, stop)
            if not rows:
                raise expired(self.path)
            end = min(end, rows[0][0])
            for _, start, data in rows:
                if data:
                    if start > offset:
                        pieces.append(bytes(start - offset))
                    pieces.append(data)
                    offset = start + len(data)
            if (hole := min(stop, end) - offset) > 0:
                pieces.append(bytes(hole))
            offset = stop
        return b"".join(pieces)

    def _update(self, transaction: Transaction, query: str, *parameters: object) -> None:
        """Comes before any change to the chunks: it locks the file's row."""
        rows = transaction.write(query, self._node, time.time_ns(), *parameters)
        if not rows:
            raise expired(self.path)
        transaction.changed(Node(*rows[0]))

    def append(self, data: bytes) -> None:
        with self._database.step() as transaction:
            for start in range(0, len(data), CHUNK_BYTES):
                self._update(transaction, _APPEND, data[start : start + CHUNK_BYTES])

    def write(self, offset: int, data: bytes) -> None:
        check_range(self.path, offset, len(data))
        if not data:
            return
        with self._database.step() as transaction:
            self._update(transaction, _EXTEND, offset + len(data), offset)
            cut_out(transaction, self._node, offset, offset + len(data))
            insert_chunks(transaction, self._node, offset, data)

    def truncate(self, size: int) -> None:
        check_range(self.path, size)
        with self._database.step() as transaction:
            self._update(transaction, _RESIZE, size)
            cut_out(transaction, self._node, size)

    def set_attributes(self, attributes: Attributes) -> None:
        with self._database.step() as transaction:
            self._update(transaction, _SET_ATTRIBUTES, *storable(attributes))
            if attributes.mtime_ns is not None:
                transaction.touched.pop(self._node, None)
