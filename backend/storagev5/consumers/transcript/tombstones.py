"""Removes one record by its uuid, without cutting the conversation that goes through it."""

from collections.abc import Iterator

from storagev5.consumers.documents import Document, object_or_none
from storagev5.consumers.transcript.compaction import transcript_name
from storagev5.errors import TooLarge, VersionChanged
from storagev5.records import Record, dump_json, lines_backward, lines_forward
from storagev5.store import Store
from storagev5.store.base import KeyLike
from storagev5.volumes.protocol import OpenFile

TAIL_BYTES = 64 << 10
TRIES = 3
SEARCH_MAX_BYTES = 50 << 20
_PLACE_IN_CHAIN = ("parentUuid", "isSidechain", "uuid", "timestamp", "sessionId", "agentId")


def remove_record(store: Store, key: KeyLike, uuid: str) -> bool:
    """Whether it was there. If it is a parent, an empty `progress` record takes its place in the chain.

    Raises `TooLarge` if it is not near the end of a transcript over 50 MiB, and `VersionChanged`
    rather than write over another writer.
    """
    name = transcript_name(key)
    for _ in range(TRIES - 1):
        try:
            return _remove(store, name, uuid)
        except VersionChanged:
            continue
    return _remove(store, name, uuid)


def _remove(store: Store, name: str, uuid: str) -> bool:
    witness = store.witness(name)
    with store.open(name) as file:
        # A resumed session can hold a record twice, so all is searched where the size allows it.
        whole = witness.size <= SEARCH_MAX_BYTES
        mentions = _mentions(
            lines_forward(file, 0, witness.size) if whole else _tail(file, witness.size), uuid
        )
        targets = {offset: entry for offset, entry in mentions.items() if entry.get("uuid") == uuid}
        if not targets:
            if not whole:
                raise TooLarge(f"{name}: is over 50 MiB, and {uuid!r} is not near its end; compact it first")
            return False
        is_parent = any(entry.get("parentUuid") == uuid for entry in mentions.values())

        def remaining() -> Iterator[bytes]:
            for offset, raw in lines_forward(file, 0, witness.size, keep_blank=True):
                if offset not in targets:
                    yield raw
                elif is_parent:
                    yield _tombstone(targets[offset])

        store.replace_records(name, remaining(), witness.size, witness.unchanged)
    return True


def _tail(file: OpenFile, size: int) -> Iterator[Record]:
    for record in lines_backward(file, 0, size):
        yield record
        if size - record.offset >= TAIL_BYTES:
            return


def _mentions(records: Iterator[Record], uuid: str) -> dict[int, Document]:
    """Only lines that hold the uuid are parsed."""
    needle = dump_json(uuid)
    parsed = ((offset, object_or_none(raw)) for offset, raw in records if needle in raw)
    return {offset: entry for offset, entry in parsed if entry}


def _tombstone(entry: Document) -> bytes:
    place = {name: entry[name] for name in _PLACE_IN_CHAIN if name in entry}
    return dump_json(place | {"type": "progress", "data": {"type": "tombstone"}})
