"""Task lists. An id is one past the high-water mark, so that a deleted task's id is never given again."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from storagev5.consumers.documents import Document, as_object, keep_original, object_or_none, warn
from storagev5.errors import InvalidArgument, Malformed, NotFound, StoreError, preparing
from storagev5.keys import Scope, TaskKey
from storagev5.publish.preconditions import IfAbsent
from storagev5.records import dump_json
from storagev5.store import Store, Value

_NUMBER = re.compile(r"[0-9]{1,15}")


def _mark_key(list_id: str) -> TaskKey:
    return TaskKey(list_id=list_id, high_water_mark=True)


def _scope(list_id: str) -> Scope:
    return Scope(str(_mark_key(list_id)).rpartition("/")[0])


def _number(text: str) -> int | None:
    return int(text) if _NUMBER.fullmatch(text) else None


def _mark_in(value: Value) -> int | None:
    return _number(value.data.decode("utf-8-sig", "replace").strip() or "0")


def list_ids(store: Store) -> list[str]:
    return [str(scope).partition("/")[2] for scope in store.list_subkeys("task") if isinstance(scope, Scope)]


def task_ids(store: Store, list_id: str) -> list[str]:
    """In the order of their numbers."""
    names = (entry.path[-1] for entry in store.walk(_scope(list_id)))
    ids = (name.removesuffix(".json") for name in names if name not in (".meta.json", ".highwatermark"))
    return sorted(ids, key=lambda task_id: (_number(task_id) or 0, task_id))


def highest_id(store: Store, list_id: str) -> int:
    return max((_number(task_id) or 0 for task_id in task_ids(store, list_id)), default=0)


def high_water_mark(store: Store, list_id: str) -> int | None:
    """None if there is none, or it is no number. The client writes it only when it deletes a task."""
    value = store.get(_mark_key(list_id))
    return value and _mark_in(value)


def heal_high_water_mark(store: Store, list_id: str, *, advance: int = 0) -> int:
    """Raise the mark to the highest id in the list, then by `advance`, and return it."""
    key = _mark_key(list_id)
    with _locked(store, list_id):
        value = store.get(key)
        stored = _mark_in(value) if value else 0
        if stored is None:
            keep_original(store, key)
        mark = max(stored or 0, highest_id(store, list_id)) + advance
        if mark != stored:
            store.write(key, str(mark))
        return mark


def _locked(store: Store, list_id: str) -> AbstractContextManager[None]:
    return store.lock(_scope(list_id))


class TaskList:
    def __init__(self, store: Store, list_id: str) -> None:
        self._store = store
        self.id = _mark_key(list_id).list_id

    def _key(self, task_id: str) -> TaskKey:
        return TaskKey(list_id=self.id, task_id=task_id)

    def add(
        self, subject: str, description: str = "", *, blocked_by: Iterable[str] = (), **fields: Any
    ) -> Document:
        """`fields` are the client's own, such as `owner` and `activeForm`."""
        if not subject.strip():
            raise InvalidArgument("a task needs a subject")
        blockers = list(dict.fromkeys(blocked_by))
        given = {name: value for name, value in fields.items() if value is not None and name != "id"}
        with _locked(self._store, self.id):
            for blocker in blockers:
                self.get(blocker)
            # The mark goes first: a crash between the two skips an id, and never repeats one.
            with preparing():
                task_id = str(heal_high_water_mark(self._store, self.id, advance=1))
            task = {"id": task_id, "subject": subject, "description": description, "status": "pending"}
            task_fields = task | {"blocks": [], "blockedBy": blockers} | given
            self._store.write(self._key(task_id), dump_json(task_fields, True), precondition=IfAbsent())
            for blocker in blockers:
                self._change(blocker, lambda old: {"blocks": [*_links(old, "blocks"), task_id]})
        return task_fields

    def get(self, task_id: str) -> Document:
        return as_object(self._store.read(self._key(task_id)))

    def tasks(self) -> list[Document]:
        """One that cannot be read is left out with a warning."""
        found = []
        for task_id in task_ids(self._store, self.id):
            try:
                found.append(self.get(task_id))
            except NotFound:
                continue
            except StoreError as error:
                warn(str(error))
        return found

    def update(self, task_id: str, fields: Mapping[str, Any]) -> Document:
        return self._change(task_id, lambda old: {**fields, "id": task_id})

    def delete(self, task_id: str) -> None:
        """The tasks that it blocked, or was blocked by, stop naming it."""
        self._store.stat(self._key(task_id))
        with _locked(self._store, self.id):
            heal_high_water_mark(self._store, self.id)
            self._store.delete(self._key(task_id))
            for other in self.tasks():
                if _unlinked(other, task_id):
                    self._change(str(other.get("id")), lambda old: _unlinked(old, task_id))

    def meta(self) -> Document:
        value = self._store.get(TaskKey(list_id=self.id, meta=True))
        return as_object(value) if value else {}

    def update_meta(self, fields: Mapping[str, Any]) -> None:
        key = TaskKey(list_id=self.id, meta=True)
        self._store.update(key, lambda _: dump_json(self.meta() | dict(fields), True))

    def _change(self, task_id: str, new_fields: Callable[[Document], Document]) -> Document:
        key = self._key(task_id)

        def merge(text: bytes | None) -> bytes | None:
            if text is None:
                return None
            if (task := object_or_none(text)) is None:
                raise Malformed(f"{key}: is no JSON object; mend or remove it")
            return dump_json(task | new_fields(task), True)

        return as_object(self._store.update(key, merge) or self._store.read(key))


def _links(task: Document, field: str) -> list[Any]:
    return links if isinstance(links := task.get(field), list) else []


def _unlinked(task: Document, task_id: str) -> Document:
    return {
        field: [other for other in links if other != task_id]
        for field in ("blocks", "blockedBy")
        if task_id in (links := _links(task, field))
    }
