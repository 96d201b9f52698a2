"""JSON values that several consumers read and change the same way."""

import contextlib
import logging
import time
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from storagev5.errors import Malformed, NotFound
from storagev5.publish.keeper import Keep
from storagev5.publish.version_names import Reason
from storagev5.records import dump_json, parse_json
from storagev5.store import Store, Value
from storagev5.store.base import KeyLike
from storagev5.text import printable

Document = dict[str, Any]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def now_iso() -> str:
    """As JavaScript writes it."""
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def warn(problem: str) -> None:
    logging.getLogger("storagev5").warning("statefs: %s", printable(problem))


def object_or_none(text: bytes) -> Document | None:
    try:
        parsed = parse_json(text)
    except Malformed:
        return None
    return parsed if isinstance(parsed, dict) else None


def as_object(value: Value) -> Document:
    if not isinstance(parsed := value.json(), dict):
        raise Malformed(f"{value.key}: is no JSON object; mend or remove it")
    return parsed


def read_objects(store: Store, key: KeyLike, *, backward: bool = False) -> Iterator[Document]:
    """A stream's records, if it exists. Malformed lines are passed over, with one warning."""
    warned = False
    with contextlib.suppress(NotFound):
        for record in store.records(key, backward=backward):
            if (entry := object_or_none(record.raw)) is not None:
                yield entry
            elif not warned:
                warn(f"{key}: the line at byte {record.offset} is no JSON object; see `statefs doctor`")
                warned = True


def keep_original(store: Store, key: KeyLike) -> None:
    """Call before dropping anything malformed."""
    store.publisher.keep_copy(store.stat(key).path, Reason.REPAIRED, store.program, keep=Keep.ALWAYS)
    warn(f"{key}: held malformed text; `statefs versions {key}` lists the original")


def _list_or_none(text: bytes | None) -> list[Any] | None:
    if not text or not text.removeprefix(BOM_UTF8).strip():
        return []
    try:
        parsed = parse_json(text)
    except Malformed:
        return None
    return parsed if isinstance(parsed, list) else None


def read_list(store: Store, key: KeyLike) -> list[Any]:
    """A missing or empty file is an empty list."""
    value = store.get(key)
    if (items := _list_or_none(value and value.data)) is None:
        raise Malformed(f"{key}: is no JSON list; mend it, or the next change sets it aside and starts anew")
    return items


def update_list(
    store: Store, key: KeyLike, change: Callable[[list[Any]], list[Any] | None], *, indent: bool = True
) -> None:
    """One read-modify-write under the client's lock. `change` returns None to leave it as it is."""

    def change_text(text: bytes | None) -> bytes | None:
        items = _list_or_none(text)
        if (changed := change(items or [])) is None:
            return None
        if items is None:
            keep_original(store, key)
        return dump_json(changed, indent)

    store.update(key, change_text)
