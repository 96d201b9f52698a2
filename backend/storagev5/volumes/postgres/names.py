"""Gives, moves and takes away names. Every refusal comes before the first write."""

import errno
import stat
import time
from collections.abc import Callable, Container

from storagev5.volumes.postgres.leases import EXPIRY
from storagev5.volumes.postgres.nodes import COLUMNS, Node, Place, encode_name, refusal
from storagev5.volumes.postgres.transaction import Transaction
from storagev5.volumes.protocol import ChangeKind, Path, Rename

_CREATE = f"""
    WITH made AS (INSERT INTO nodes ({COLUMNS}) VALUES ($1, $2, $3, $4, $5, $6, $7, $8))
    INSERT INTO chunks SELECT $1, 0, $9::bytea WHERE length($9) > 0
"""
_STAMPED = f"ctime = greatest(ctime + 1, $2) WHERE id = $1 RETURNING {COLUMNS}"
_LINK = f"UPDATE nodes SET parent = $3, name = $4, expires = NULL, {_STAMPED}"
_ORPHAN = f"UPDATE nodes SET parent = NULL, name = NULL, expires = {EXPIRY}, {_STAMPED}"


def create(transaction: Transaction, place: Place, node: Node, chunk: bytes = b"") -> Node:
    """`place` is held, and free."""
    node = node._replace(parent=place.parent(), name=encode_name(place.path[-1]))
    transaction.write(_CREATE, *node, chunk)
    return _arrived(transaction, place.path, node)


def make_directory(transaction: Transaction, path: Path, mode: int) -> None:
    (place,) = transaction.hold(path)
    check_free(place)
    create(transaction, place, Node.new(stat.S_IFDIR, mode))


def link(transaction: Transaction, place: Place, node: int) -> Node:
    """`place` is held, and free."""
    name = encode_name(place.path[-1])
    (row,) = transaction.write(_LINK, node, time.time_ns(), place.parent(), name)
    return _arrived(transaction, place.path, Node(*row))


def _arrived(transaction: Transaction, path: Path, node: Node) -> Node:
    _forget_from(transaction, path)
    transaction.remember(Place(path, 0, node))
    transaction.report(ChangeKind.CREATED, node)
    return node


def _left(transaction: Transaction, place: Place) -> None:
    _forget_from(transaction, place.path)
    transaction.report(ChangeKind.REMOVED, place.last)


def _forget_from(transaction: Transaction, path: Path) -> None:
    for held in [held for held in transaction.places if held[: len(path)] == path]:
        del transaction.places[held]


def _discard(transaction: Transaction, node: Node) -> None:
    if node.is_directory:
        transaction.write("DELETE FROM nodes WHERE id = $1", node.id)
    else:
        transaction.files[node.id] = Node(*transaction.write(_ORPHAN, node.id, time.time_ns())[0])


def _check_removable(transaction: Transaction, place: Place, directory: bool, busy: Container[int]) -> None:
    node = place.existing()
    if not place.path:
        raise refusal(errno.EBUSY, place.path)
    if node.is_directory != directory:
        raise refusal(errno.ENOTDIR if directory else errno.EISDIR, place.path)
    if directory and (
        node.id in busy or transaction.read("SELECT FROM nodes WHERE parent = $1 LIMIT 1", node.id)
    ):
        raise refusal(errno.ENOTEMPTY, place.path)


def remove(transaction: Transaction, path: Path, *, directory: bool, busy: Container[int] = ()) -> None:
    """`busy` directories count as not empty."""
    (place,) = transaction.hold(path)
    _check_removable(transaction, place, directory, busy)
    _discard(transaction, place.last)
    _left(transaction, place)


def rename(transaction: Transaction, source: Path, target: Path, how: Rename, keep_as: Path | None) -> None:
    origin, *_ = transaction.hold(source, target, *filter(None, [keep_as]))
    node = origin.existing()
    if source == target and how is Rename.REPLACE:
        return
    if source != target and node.is_directory and target[: len(source)] == source:
        raise refusal(errno.EINVAL, source)

    def arrive(place: Place) -> None:
        _left(transaction, origin)
        link(transaction, place, node.id)

    take_name(transaction, target, how, keep_as, arrive, directory=node.is_directory)


def take_name(
    transaction: Transaction,
    target: Path,
    how: Rename,
    keep_as: Path | None,
    arrive: Callable[[Place], object],
    *,
    directory: bool = False,
) -> None:
    """Free `target`, and have `arrive` put a node there."""
    place, *kept = transaction.hold(target, *filter(None, [keep_as]))
    for free in kept if how is Rename.REPLACE else (place, *kept):
        check_free(free)
    place.parent()
    if place.node is not None:
        _check_removable(transaction, place, directory, ())
        if kept:
            link(transaction, kept[0], place.node.id)
        else:
            _discard(transaction, place.node)
    arrive(place)


def check_free(place: Place) -> None:
    if place.node is not None:
        raise refusal(errno.EEXIST, place.path)
    place.parent()
