"""Names and checksums of what the cache keeps."""

import hashlib
import re

from storagev5.domains.projcache.projections import PROJECTIONS
from storagev5.records import dump_json
from storagev5.volumes.protocol import Path

_PLAIN = re.compile(r"[a-z0-9_-]{5,120}")


def plain_name(name: str) -> str:
    """The name itself if any disk can hold it, as it can a UUID. Otherwise a digest."""
    return name if _PLAIN.fullmatch(name) else _digest(name.encode(errors="backslashreplace"))


def record_key(transcript: Path) -> str:
    """A session's id. Two projects that hold one id share a record, which only costs time."""
    return plain_name("_".join(transcript[2:]).removesuffix(".jsonl"))


def seal(value: object) -> str:
    """Shows damage that leaves valid JSON, and values that other projections made."""
    return _digest(dump_json([{name: found.version for name, found in PROJECTIONS.items()}, value]))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
