"""Shows that a root really stores: one harmless key goes through the whole contract, and is removed."""

import contextlib
import os
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from storagev5.errors import AlreadyExists, StoreError, VersionChanged
from storagev5.publish.preconditions import IfAbsent, IfMatch
from storagev5.store import Store
from storagev5.volumes.protocol import show

_SCOPE = "cache/statefs-probe"
_WRITERS = 4
_EVENT_WAIT_SECONDS = 5


class Step(NamedTuple):
    name: str
    passed: bool
    detail: str


def probe(open_store: Callable[[], Store]) -> list[Step]:
    """Stops at the first step that fails."""
    key, steps = f"{_SCOPE}/{os.urandom(8).hex()}", []
    names = ("write", "read", "conflict", "update", "subscribe", "reopen", "delete")
    with open_store() as store, contextlib.closing(_steps(store, key, open_store)) as results:
        path = store.layout.locate(key)
        made = [path[:end] for end in (2, 1) if end == 2 or store.volume.stat(path[:end]) is None]
        try:
            for name in names:
                try:
                    steps.append(Step(name, *next(results)))
                except StoreError as error:
                    steps.append(Step(name, False, str(error)))
                if not steps[-1].passed:
                    break
        finally:
            with contextlib.suppress(StoreError):
                store.delete(key, missing_ok=True)
                for directory in made:
                    store.volume.rmdir(directory)
    return steps


def _steps(store: Store, key: str, reopen: Callable[[], Store]) -> Generator[tuple[bool, str], None, None]:
    path = store.layout.locate(key)
    first = store.write(key, b"0", precondition=IfAbsent(), publish="atomic")
    yield store.volume.stat(path) is not None, f"{key} lies at {show(path)}"

    listed = [entry.key for entry in store.walk(_SCOPE)]
    yield store.read(key).data == b"0" and key in listed, "it reads back, and is listed"

    store.write(key, b"1", precondition=IfMatch(first))
    refused = _is_refused(store, key, IfAbsent()) and _is_refused(store, key, IfMatch(first))
    yield refused and store.read(key).data == b"1", "ifAbsent and a stale ifMatch are refused"

    with ThreadPoolExecutor(_WRITERS) as pool:
        list(pool.map(lambda _: store.update(key, lambda old: (old or b"") + b"+"), range(_WRITERS)))
    yield store.read(key).data == b"1" + b"+" * _WRITERS, f"{_WRITERS} updates at once all count"

    with store.subscribe(key) as subscription, reopen() as other:
        other.write(key, b"2")
        heard = subscription.get(_EVENT_WAIT_SECONDS)
    yield heard is not None, "a subscriber hears of another store's write"

    with reopen() as other:
        yield other.read(key).data == b"2", "a newly opened store has the value"

    store.delete(key)
    yield store.get(key) is None and store.volume.stat(path) is None, "it is gone"


def _is_refused(store: Store, key: str, precondition: IfAbsent | IfMatch) -> bool:
    try:
        store.write(key, b"refused", precondition=precondition)
    except (AlreadyExists, VersionChanged):
        return True
    return False
