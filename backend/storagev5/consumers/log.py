"""A session's diagnostic streams: debug, telemetry and apiDump."""

import contextlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

from storagev5.consumers.documents import now_iso
from storagev5.errors import NotFound
from storagev5.keys import LogKey
from storagev5.records import Record
from storagev5.store import Store
from storagev5.store.streams import RecordLike
from storagev5.text import printable


class Log:
    def __init__(
        self,
        store: Store,
        session_id: str,
        channel: Literal["debug", "telemetry", "apiDump"] = "debug",
        *,
        agent_id: str | None = None,
        run_id: str | None = None,
    ) -> None:
        self._store = store
        self.key = LogKey(session_id=session_id, channel=channel, agent_id=agent_id, run_id=run_id)

    def append(self, records: RecordLike | Iterable[RecordLike]) -> None:
        """Not synced: logging must not slow what it describes."""
        self._store.append(self.key, records, sync=False)

    def debug(self, text: str, level: str = "DEBUG") -> None:
        """One line in the client's form, whatever `text` holds."""
        self.append(printable(f"{now_iso()} [{level}] {text}"))

    def records(self, *, backward: bool = False) -> Iterator[Record]:
        with contextlib.suppress(NotFound):
            yield from self._store.records(self.key, backward=backward)

    def tail(self, count: int = 20) -> list[str]:
        """The last lines, oldest first, at a cost that does not grow with the log."""
        newest = islice(self.records(backward=True), count)
        return [record.data.decode(errors="replace") for record in newest][::-1]
