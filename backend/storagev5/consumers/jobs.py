"""Background jobs: which are pinned, drafts of new ones, and each one's timeline."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from storagev5.consumers.documents import Document, keep_original, read_list, read_objects, update_list
from storagev5.errors import AlreadyExists, Refused
from storagev5.keys import JobsRootKey, JobTimelineKey, Scope
from storagev5.publish.preconditions import IfAbsent
from storagev5.store import Store

PINS = "jobsRoot/pins.json"
MAX_PINS = 256


def _healed(items: list[Any]) -> list[str]:
    return list(dict.fromkeys(item for item in items if isinstance(item, str) and item))


class Jobs:
    def __init__(self, store: Store, *, max_pins: int = MAX_PINS) -> None:
        self._store, self._max_pins = store, max_pins

    def ids(self) -> list[str]:
        jobs = self._store.list_subkeys("job")
        return [str(job).partition("/")[2] for job in jobs if isinstance(job, Scope)]

    def pins(self) -> list[str]:
        return _healed(read_list(self._store, PINS))

    def pin(self, job_id: str) -> None:
        """At the cap, pins of jobs that are gone make room. A pin of a job that exists is never dropped."""
        JobTimelineKey(job_id=job_id)

        def add(pins: list[str]) -> list[str]:
            if job_id in pins:
                return pins
            if len(pins) >= self._max_pins and len(pins := self._existing(pins)) >= self._max_pins:
                raise Refused(f"{PINS}: at most {self._max_pins} jobs can be pinned; unpin one first")
            return [*pins, job_id]

        self._change_pins(add)

    def unpin(self, job_id: str) -> None:
        self._change_pins(lambda pins: [pin for pin in pins if pin != job_id])

    def heal_pins(self) -> None:
        """Drop the pins of jobs that are gone."""
        self._change_pins(self._existing)

    def _existing(self, pins: list[str]) -> list[str]:
        jobs = set(self.ids())
        return [pin for pin in pins if pin in jobs]

    def _change_pins(self, change: Callable[[list[str]], list[str]]) -> None:
        def heal_and_change(items: list[Any]) -> list[str] | None:
            pins = change(_healed(items))
            if not all(isinstance(item, str) for item in items):
                keep_original(self._store, PINS)
            return None if pins == items else pins

        update_list(self._store, PINS, heal_and_change)

    def create_draft(self, text: str) -> str:
        """Returns its key."""
        while True:
            draft_key = os.urandom(4).hex()
            with contextlib.suppress(AlreadyExists):
                self._store.write(JobsRootKey(draft_key=draft_key), text, precondition=IfAbsent())
                return draft_key

    def drafts(self) -> list[str]:
        return [entry.key.rpartition("/")[2] for entry in self._store.walk("jobsRoot/drafts")]

    def read_draft(self, draft_key: str) -> str:
        return self._store.read(JobsRootKey(draft_key=draft_key)).text

    def delete_draft(self, draft_key: str) -> bool:
        return self._store.delete(JobsRootKey(draft_key=draft_key), missing_ok=True)

    def record(self, job_id: str, event: Document) -> None:
        self._store.append(JobTimelineKey(job_id=job_id), event)

    def timeline(self, job_id: str, *, backward: bool = False) -> Iterator[Document]:
        return read_objects(self._store, JobTimelineKey(job_id=job_id), backward=backward)
