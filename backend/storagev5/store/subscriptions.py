"""Subscriptions: a thread for each, which hears of changes by any process."""

import contextlib
import os
import select
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from storagev5.errors import InvalidKey, StoreError
from storagev5.keys.parsing import from_mount_path
from storagev5.keys.scopes import Scope, parse_scope
from storagev5.store.base import KeyLike, StoreBase
from storagev5.store.tracking import Event, EventKind, Tracker
from storagev5.volumes.protocol import ChangeKind, Path

_POLL_SECONDS = 0.05
_RETRY_SECONDS = 0.5
_TELL_SECONDS = 5.0


class _Thread(threading.local):
    in_callback = False


_thread = _Thread()


class Subscription:
    """Events say how a key stands now: changes that come quickly may be told as one."""

    def __init__(
        self,
        store: StoreBase,
        target: Scope | str,
        callback: Callable[[Event], object] | None,
        registry: set["Subscription"],
    ) -> None:
        self._volume, self._target, self._callback, self._registry = store.volume, target, callback, registry
        self._tracking = threading.Lock()
        self._arrived = threading.Condition()
        self._pending: dict[tuple[bool, str], Event] = {}
        self._closed = False
        self._tracker = Tracker(store.layout, target)
        try:
            for _ in self._tracker.resynchronise():
                pass
            self._wake = os.eventfd(0)
        except BaseException:
            self._tracker.watcher.close()
            raise
        self._listener = threading.Thread(target=self._listen, name="statefs-subscription", daemon=True)
        registry.add(self)
        self._listener.start()

    def get(self, timeout: float | None = None) -> Event | None:
        """The next event. None after `timeout` seconds, or once closed."""
        with self._arrived:
            self._arrived.wait_for(lambda: self._pending or self._closed, timeout)
            return self._pending.pop(next(iter(self._pending))) if self._pending else None

    def __iter__(self) -> Iterator[Event]:
        return iter(self.get, None)

    def tell(self, path: Path) -> None:
        """Deliver the change at `path` now, on the caller's thread."""
        # Callbacks that write would otherwise wait for each other. The watcher tells them soon after.
        if _thread.in_callback or not self._tracking.acquire(timeout=_TELL_SECONDS):
            return
        try:
            with contextlib.suppress(StoreError):
                if not self._closed:
                    self._deliver(self._tracker.look_toward(path))
        finally:
            self._tracking.release()

    def _deliver(self, events: Iterable[Event]) -> None:
        for event in events:
            if self._closed:
                return
            if self._callback is not None:
                _call(self._callback, event)
                continue
            with self._arrived:
                # One place for each key bounds what a reader that has fallen behind can cost.
                place = (event.kind is EventKind.LOST, event.key)
                if event.kind is not EventKind.LOST:
                    self._pending.pop(place, None)
                self._pending[place] = event
                self._arrived.notify()

    def _listen(self) -> None:
        lost, pause = False, _POLL_SECONDS
        try:
            while not self._closed:
                if lost:
                    self._wait([], _RETRY_SECONDS)
                else:
                    self._wait([self._tracker.watcher.fileno()], pause if self._tracker.must_poll else None)
                with self._tracking:
                    started = time.monotonic()
                    lost = self._catch_up(lost)
                    pause = max(_POLL_SECONDS, 4 * (time.monotonic() - started))
        finally:
            with self._tracking, self._arrived:
                self._closed = True
                self._arrived.notify_all()
                self._tracker.watcher.close()
                os.close(self._wake)

    def _wait(self, descriptors: list[int], seconds: float | None) -> None:
        poller = select.poll()
        for descriptor in (self._wake, *descriptors):
            poller.register(descriptor, select.POLLIN)
        poller.poll(None if seconds is None else seconds * 1000)

    def _catch_up(self, lost: bool) -> bool:
        """Returns whether the picture is out of date, because the volume cannot be reached."""
        tracker = self._tracker
        try:
            if lost:
                tracker.watcher, broken = self._volume.watch(), tracker.watcher
                broken.close()
            changes = tracker.watcher.read()
            if not lost and any(change.kind is ChangeKind.LOST for change in changes):
                lost = True
                self._deliver([Event(EventKind.LOST, str(self._target))])
            self._deliver(tracker.resynchronise() if lost or tracker.must_poll else tracker.apply(changes))
        except StoreError:
            if not lost:
                self._deliver([Event(EventKind.LOST, str(self._target))])
            return True
        return False

    def close(self) -> None:
        """No callback starts after this returns."""
        with self._arrived:
            if not self._closed:
                self._closed = True
                os.eventfd_write(self._wake, 1)
        self._registry.discard(self)
        if not _thread.in_callback:
            self._listener.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def _call(callback: Callable[[Event], object], event: Event) -> None:
    _thread.in_callback = True
    try:
        callback(event)
    except Exception:
        import logging

        logging.getLogger("storagev5").exception("a subscriber failed on %r", event.key)
    finally:
        _thread.in_callback = False


class Subscriptions(StoreBase):
    def key_or_scope(self, target: "KeyLike | Scope") -> Scope | str:
        """A key comes back as its path in the mount. In a free-form tree, what lies there decides."""
        if isinstance(target, Scope):
            return target
        text = str(target)
        try:
            scope = parse_scope(text) if isinstance(target, str) else None
        except InvalidKey:
            if text.endswith("/") or "/" not in text:
                raise
            scope = None
        try:
            from_mount_path(text)
        except InvalidKey:
            if scope is None:
                raise
            return scope
        found = self.volume.stat(self._place(text)[1]) if scope else None
        return scope if scope and found and found.is_directory else text

    def subscribe(
        self, target: "KeyLike | Scope", callback: Callable[[Event], object] | None = None
    ) -> Subscription:
        """Hear of each change from now on: through `callback`, or else by iterating the subscription."""
        return Subscription(self, self.key_or_scope(target), callback, self._subscriptions)
