"""A transcript's records, read with no trust in their shape."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from storagev5.errors import Malformed
from storagev5.records import parse_json

Event = dict[str, Any]

_LAST_MILLISECOND = 253_370_764_800_000  # The year 9999, past which no date can be shown.


def parse_event(line: bytes) -> Event | None:
    try:
        event = parse_json(line, exact=False)
    except Malformed:
        return None
    return event if type(event) is dict else None


def text_of(holder: Event, name: str) -> str:
    value = holder.get(name)
    return value if type(value) is str else ""


def object_of(holder: Event, name: str) -> Event:
    value = holder.get(name)
    return value if type(value) is dict else {}


def blocks_of(holder: Event) -> list[Event]:
    """The content of a message or a tool result, where a plain string is one text block."""
    content = holder.get("content")
    if type(content) is list:
        return [block for block in content if type(block) is dict]
    return [{"type": "text", "text": content}] if type(content) is str else []


def texts_of(event: Event) -> Iterator[str]:
    """What a prompt or a reply says, without thinking and tools."""
    blocks = blocks_of(object_of(event, "message"))
    return (text_of(block, "text") for block in blocks if block.get("type") == "text")


def as_message(event: Event) -> Event | None:
    """A prompt or a reply. Some slash commands, and what is typed while the model works, have other forms."""
    if event.get("type") in ("user", "assistant"):
        return event
    if event.get("subtype") == "local_command":
        return {**event, "type": "user", "message": {"content": event.get("content")}}
    attachment = object_of(event, "attachment")
    if attachment.get("type") == "queued_command":
        return {**event, "type": "user", "message": {"content": attachment.get("prompt")}}
    return None


def time_of(event: Event) -> int | None:
    """In milliseconds since 1970."""
    try:
        moment = datetime.fromisoformat(text_of(event, "timestamp"))
    except ValueError:
        return None
    milliseconds = round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
    return milliseconds if 0 <= milliseconds < _LAST_MILLISECOND else None
