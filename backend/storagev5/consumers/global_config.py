"""`.claude.json`, with its chain of recovery: backups, and copies of what did not parse."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal

from storagev5.consumers.documents import Document, now_ms, object_or_none, warn
from storagev5.errors import (
    AlreadyExists,
    InvalidArgument,
    IoFailure,
    Malformed,
    NotFound,
    StoreError,
    preparing,
    unless_unusable,
)
from storagev5.publish.preconditions import IfAbsent
from storagev5.records import dump_json, parse_json
from storagev5.store import Store, Subscription

CONFIG = "globalConfig/config.json"
BACKUPS_KEPT = 5
_SETTLE_SECONDS = 0.05
_SETTLE_ROUNDS = 10
_Kind = Literal["backup", "corrupted"]


def _stamp(key: str) -> int:
    return int(key.rpartition("/")[2].removesuffix(".json"))


def recovery_copies(store: Store, kind: _Kind) -> list[str]:
    """Their keys, newest first."""
    return sorted((entry.key for entry in store.walk(f"globalConfig/{kind}")), key=_stamp, reverse=True)


class GlobalConfig:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue = threading.RLock()
        self._version: str | None = None
        self._good: bytes | None = None

    def snapshot(self) -> Document:
        """The config as it is now, whoever changed it, as a copy that is the caller's own."""
        with self._queue:
            try:
                if self._store.stat(CONFIG).version != self._version:
                    value = self._store.read(CONFIG)
                    self._good, self._version = self._usable(value.data), value.version
            except NotFound:
                self._good = self._version = None
            config: Document = parse_json(self._good or b"{}")
            return config

    def subscribe(self, callback: Callable[[Document], object]) -> Subscription:
        """Call back with the snapshot after each change by any process."""
        return self._store.subscribe(CONFIG, lambda _: callback(self.snapshot()))

    def update(self, change: Callable[[Document], Document | None]) -> Document:
        """Apply `change` to what is stored now. It edits its argument or returns another, maybe twice."""

        def change_text(stored: bytes | None) -> bytes | None:
            good = b"{}" if stored is None else self._usable(stored)
            config = parse_json(good)
            before = dump_json(config, True)
            changed = change(config)
            if not isinstance(changed, dict | None):
                raise InvalidArgument(f"{CONFIG}: a change must return a dict or None")
            text = dump_json(config if changed is None else changed, True)
            if good == stored:
                if text == before:
                    return None
                self._back_up(good)
            return text

        # Writers queue at the client's lock, in this process as across processes.
        written = self._store.update(CONFIG, change_text)
        config: Document = written.json() if written else {}
        return config

    def merge(self, changes: Mapping[str, Any]) -> Document:
        """Set these fields at any depth, and leave the others as they are stored."""
        return self.update(lambda config: _merged(config, changes))

    def _usable(self, text: bytes) -> bytes:
        """`text` if it parses, else the newest backup that does."""
        for _ in range(_SETTLE_ROUNDS):
            if object_or_none(text) is not None:
                return text
            # A program that rewrites the file in place may be halfway through.
            time.sleep(_SETTLE_SECONDS)
            if (again := self._store.get(CONFIG)) is None or again.data == text:
                break
            text = again.data
        copy = self._copy("corrupted", text)
        for key in recovery_copies(self._store, "backup"):
            with unless_unusable():
                if object_or_none(backup := self._store.read(key).data) is not None:
                    warn(f"{CONFIG}: does not parse, so {key} is used; its text is in {copy}")
                    return backup
        if self._good is None:
            raise Malformed(
                f"{CONFIG}: does not parse and has no good backup; try `statefs restore {CONFIG}`"
            )
        return self._good

    def _copy(self, kind: _Kind, text: bytes) -> str:
        newest = next(iter(recovery_copies(self._store, kind)), None)
        with contextlib.suppress(StoreError):
            if newest and self._store.read(newest).data == text:
                return newest
        # Past the newest, so that a clock that was set back does not make this the first to go.
        stamps = itertools.count(max(now_ms(), _stamp(newest) + 1 if newest else 0))
        while True:
            key = f"globalConfig/{kind}/{next(stamps)}.json"
            with contextlib.suppress(AlreadyExists), preparing():
                self._store.write(key, text, precondition=IfAbsent())
                return key

    def _back_up(self, text: bytes) -> None:
        self._copy("backup", text)
        with contextlib.suppress(IoFailure):  # The next write tries again.
            for key in recovery_copies(self._store, "backup")[BACKUPS_KEPT:]:
                self._store.delete(key, missing_ok=True)


def _merged(stored: Document, changes: Mapping[str, Any]) -> Document:
    for name, new in changes.items():
        old = stored.get(name)
        stored[name] = _merged(old, new) if isinstance(old, dict) and isinstance(new, Mapping) else new
    return stored
