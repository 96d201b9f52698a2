"""Transcript records, and ways to list them."""

import json
from datetime import UTC, datetime

from storagev5.domains.sessions import Catalog, list_sessions

START = 1_767_268_800_000  # 2026-01-01 12:00 UTC
SESSION = "11111111-aaaa-4aaa-8aaa-aaaaaaaaaaaa"
OTHER = "22222222-bbbb-4bbb-8bbb-bbbbbbbbbbbb"


def _message(kind, message, at, fields):
    timestamp = (
        datetime.fromtimestamp(at / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    )
    return {"type": kind, "message": message, "timestamp": timestamp, "cwd": "/work", **fields}


def prompt(content, at=START, **fields):
    return _message("user", {"role": "user", "content": content}, at, fields)


def reply(content, response="m", tokens=1, at=START, model="opus", **fields):
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    message = {"id": response, "model": model, "content": blocks, "usage": {"output_tokens": tokens}}
    return _message("assistant", message, at, {"requestId": "r", **fields})


def custom_title(text):
    return {"type": "custom-title", "customTitle": text}


def padding(size=20_000):
    return {"type": "progress", "data": "x" * size}


def lines(events):
    return b"".join(e if isinstance(e, bytes) else json.dumps(e).encode() + b"\n" for e in events)


def write_log(path, events):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(lines(events))
    return path


def append_log(path, events):
    with path.open("ab") as file:
        file.write(lines(events))


def listed(store, read_only=False, **options):
    """As a new process would list them."""
    return list_sessions(Catalog(store.publisher, read_only=read_only), **options)
