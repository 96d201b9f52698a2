"""The one connection of a volume that listens for changes, on a thread of its own."""

import contextlib
import select
import socket
import threading
from collections.abc import Iterator
from typing import Protocol

import psycopg

from storagev5.errors import StoreError
from storagev5.volumes.postgres.connection import ANSWER_SECONDS, Connection
from storagev5.volumes.postgres.events import Event, from_payload
from storagev5.volumes.postgres.pool import RETRY_SECONDS, Pool

_PING_SECONDS = 2.0
_ECHO_SECONDS = 2.0


class Audience(Protocol):
    def hear(self, events: list[Event]) -> None: ...

    def lose_track(self) -> None: ...


class Listener:
    def __init__(self, pool: Pool, channel: str) -> None:
        self._pool = pool
        self.channel = channel
        self.live = False
        """Whether every commit from now on will be heard of, or its loss reported."""
        self._audience: tuple[Audience, ...] = ()
        self._awaited: dict[str, threading.Event] = {}
        self._guard = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stop: socket.socket | None = None
        self._tried = threading.Event()

    def _is_running(self) -> bool:
        """Not so in a forked child."""
        return self._thread is not None and self._thread.is_alive()

    def join(self, member: Audience) -> None:
        with self._guard:
            if not self._is_running():
                self._tried.clear()
                self._stop, stopped = socket.socketpair()
                self._thread = threading.Thread(
                    target=self._run, args=(stopped,), name="statefs-listener", daemon=True
                )
                self._thread.start()
        self._tried.wait(ANSWER_SECONDS)
        with self._guard:
            self._audience += (member,)

    def leave(self, member: Audience) -> None:
        with self._guard:
            self._audience = tuple(other for other in self._audience if other is not member)

    @contextlib.contextmanager
    def awaiting(self, token: str) -> Iterator[None]:
        """Wraps a commit, and waits for its echo. Notifications come in commit order, so by then the
        audience has heard of every earlier commit too, or has been told that it lost track."""
        if not (self._audience and self._is_running()):
            yield
            return
        echo = self._awaited[token] = threading.Event()
        was_live = self.live
        try:
            yield
            if not (was_live and echo.wait(_ECHO_SECONDS)):
                self._report_loss()
        finally:
            del self._awaited[token]

    def _report_loss(self) -> None:
        for member in self._audience:
            member.lose_track()

    def _run(self, stopped: socket.socket) -> None:
        with stopped:
            poll = select.poll()
            poll.register(stopped, select.POLLIN)
            while not poll.poll(RETRY_SECONDS * 1000 if self._tried.is_set() else 0):
                with (
                    contextlib.suppress(psycopg.Error, StoreError),
                    contextlib.closing(self._pool.connect()) as connection,
                ):
                    self._listen(connection, stopped)
                self._tried.set()

    def _listen(self, connection: Connection, stopped: socket.socket) -> None:
        poll = select.poll()
        poll.register(stopped, select.POLLIN)
        poll.register(connection, select.POLLIN)
        connection.add_notify_handler(lambda notify: self._deliver(notify.payload))
        connection.script(f"LISTEN {self.channel}")
        connection.patience = ANSWER_SECONDS / 2
        self.live = True
        try:
            # The server keeps nothing for a client that was not listening.
            self._report_loss()
            self._tried.set()
            while stopped.fileno() not in (ready := dict(poll.poll(_PING_SECONDS * 1000))):
                if not ready:
                    connection.script("SELECT")
                connection.pgconn.consume_input()
                while notify := connection.pgconn.notifies():
                    self._deliver(notify.extra.decode())
        finally:
            self.live = False
            self._report_loss()
            for echo in list(self._awaited.values()):
                echo.set()

    def _deliver(self, payload: str) -> None:
        try:
            token, events = from_payload(payload)
        except (KeyError, ValueError):
            return self._report_loss()
        for member in self._audience:
            member.hear(events)
        if echo := self._awaited.get(token):
            echo.set()

    def close(self) -> None:
        self._audience = ()
        if self._stop is not None:
            self._stop.close()
