"""The inboxes of a team. Each change is one update, under the lock that the client takes."""

import contextlib
import hashlib
import uuid
from collections.abc import Iterable
from typing import Any, NamedTuple

from storagev5.consumers.documents import (
    Document,
    as_object,
    keep_original,
    now_iso,
    read_list,
    update_list,
    warn,
)
from storagev5.errors import InvalidArgument, NotFound, StoreError
from storagev5.keys import MailboxKey, Scope, TeamKey
from storagev5.records import dump_json
from storagev5.store import Entry, Store


class Acknowledged(NamedTuple):
    marked: int
    pruned: int
    unknown: list[str]
    """Ids that the inbox does not hold."""


class Delivery(NamedTuple):
    reached: list[str]
    failed: dict[str, StoreError]
    """Broadcast the same message again to reach these: the others will not get it twice."""


def new_message(sender: str, text: str, *, message_id: str | None = None, **fields: Any) -> Document:
    """A message as the client writes it. `fields` are such as `summary` and `color`."""
    given = {name: value for name, value in fields.items() if value is not None}
    head = {"from": sender, "text": text, "timestamp": now_iso(), "msgV": 1}
    return head | {"msg_id": message_id or str(uuid.uuid4()), "type": "message", "read": False} | given


def message_id(message: Document) -> str:
    """Older clients give none, so theirs is made from what the message says."""
    if isinstance(given := message.get("msg_id"), str):
        return given
    said = [message.get(name) for name in ("from", "timestamp", "text")]
    return hashlib.sha256(dump_json(said)).hexdigest()[:16]


def _is_message(item: object) -> bool:
    return isinstance(item, dict) and isinstance(item.get("from"), str) and isinstance(item.get("text"), str)


class Mailbox:
    def __init__(self, store: Store, team: str, teammate: str) -> None:
        self._store = store
        self.key = MailboxKey(team=team, teammate=teammate)

    def send(self, message: Document) -> bool:
        """False if the inbox already holds a message with this id."""
        if not _is_message(message) or not (message["from"] and message["text"]):
            raise InvalidArgument("a message needs a sender and a text")
        message = message | {"msg_id": message_id(message)}
        added = False

        def add(items: list[Any]) -> list[Any] | None:
            nonlocal added
            known = (item.get("msg_id") for item in items if type(item) is dict)
            added = message["msg_id"] not in known
            return [*items, message] if added else None

        update_list(self._store, self.key, add)
        return added

    def read(self, *, unread_only: bool = True) -> list[Document]:
        """Oldest first, each with its `msg_id`. Reading marks nothing."""
        items = read_list(self._store, self.key)
        if len(messages := list(filter(_is_message, items))) < len(items):
            warn(f"{self.key}: holds entries without a sender or text; pruning sets them aside")
        return [
            message | {"msg_id": message_id(message)}
            for message in messages
            if not (unread_only and message.get("read"))
        ]

    def ack(self, ids: Iterable[str] | None, *, prune: bool = False, dry_run: bool = False) -> Acknowledged:
        """Mark these messages as read, or all for None. `prune` then removes the read and the malformed."""
        wanted = None if ids is None else {ids} if isinstance(ids, str) else set(ids)
        result = Acknowledged(0, 0, [])

        def mark(items: list[Any]) -> list[Any] | None:
            nonlocal result
            messages = list(filter(_is_message, items))
            unread = [message for message in messages if not message.get("read")]
            chosen = [message for message in unread if wanted is None or message_id(message) in wanted]
            for message in chosen:
                message["read"] = True
            left = [message for message in unread if not message.get("read")] if prune else items
            unknown = sorted(wanted.difference(map(message_id, messages))) if wanted else []
            result = Acknowledged(len(chosen), len(items) - len(left), unknown)
            if dry_run or not (result.marked or result.pruned):
                return None
            if prune and len(messages) < len(items):
                keep_original(self._store, self.key)
            return left

        update_list(self._store, self.key, mark)
        return result

    def prune(self) -> int:
        return self.ack((), prune=True).pruned


def members(store: Store, team: str) -> list[str] | None:
    """The names in the team's config. None if it has none."""
    config = store.get(TeamKey(team=team))
    listed = as_object(config).get("members") if config else None
    if not isinstance(listed, list):
        return None
    return [one["name"] for one in listed if isinstance(one, dict) and isinstance(one.get("name"), str)]


def _inbox_owners(store: Store, team: str) -> list[str]:
    inboxes = store.list_subkeys(Scope(f"mailbox/{team}"))
    return [inbox.path[-1].removesuffix(".json") for inbox in inboxes if isinstance(inbox, Entry)]


def send_to(store: Store, team: str, teammate: str, message: Document) -> Delivery:
    """`Mailbox.send`, with a warning if nobody may ever read it."""
    inbox = Mailbox(store, team, teammate)
    inbox.send(message)
    with contextlib.suppress(StoreError):
        if (names := members(store, team)) and teammate not in names:
            warn(f"{inbox.key}: sent, but the team's members are {', '.join(names)}")
    return Delivery([teammate], {})


def broadcast(store: Store, team: str, message: Document) -> Delivery:
    """Send to every member but the sender, or to every inbox where the team has no config."""
    teammates = members(store, team) or _inbox_owners(store, team)
    if not teammates:
        raise NotFound(f"team {team!r} has no members and no inboxes; see `statefs ls team`")
    result = Delivery([], {})
    for teammate in dict.fromkeys(teammates):
        if teammate != message.get("from"):
            try:
                Mailbox(store, team, teammate).send(message)
                result.reached.append(teammate)
            except StoreError as error:
                result.failed[teammate] = error
    return result
