"""Feedback that the user has written and not sent."""

from collections.abc import Iterable
from typing import NamedTuple

from storagev5.consumers.documents import Document, as_object, keep_original, object_or_none, warn
from storagev5.errors import NotFound, StoreError
from storagev5.keys import FeedbackDraftKey
from storagev5.records import dump_json
from storagev5.store import Store


class DraftPage(NamedTuple):
    drafts: dict[str, Document]
    after: str | None
    """Pass this for the next page. None on the last."""


class FeedbackDrafts:
    def __init__(self, store: Store) -> None:
        self._store = store

    def save(self, draft_id: str, fields: Document) -> None:
        """Fields that the draft has already, and that are not given, stay."""
        key = FeedbackDraftKey(draft_id=draft_id)

        def merge(text: bytes | None) -> bytes:
            if (stored := object_or_none(text or b"{}")) is None:
                keep_original(self._store, key)
            return dump_json((stored or {}) | fields, True)

        self._store.update(key, merge)

    def read(self, draft_id: str) -> Document:
        return as_object(self._store.read(FeedbackDraftKey(draft_id=draft_id)))

    def read_many(self, draft_ids: Iterable[str]) -> dict[str, Document]:
        """A missing draft is left out; so, with a warning, is one that cannot be read."""
        drafts = {}
        for draft_id in draft_ids:
            try:
                drafts[draft_id] = self.read(draft_id)
            except NotFound:
                continue
            except StoreError as error:
                warn(str(error))
        return drafts

    def page(self, after: str | None = None, *, limit: int = 100) -> DraftPage:
        listing = self._store.list("feedbackDraft", after, limit=limit)
        ids = (entry.path[-1].removesuffix(".json") for entry in listing.entries)
        return DraftPage(self.read_many(ids), listing.after)

    def delete(self, draft_id: str) -> bool:
        return self._store.delete(FeedbackDraftKey(draft_id=draft_id), missing_ok=True)
