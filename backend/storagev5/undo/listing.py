"""What earlier versions there are, and what each change took away."""

from collections.abc import Iterator
from typing import NamedTuple

from storagev5.errors import Malformed, StoreError
from storagev5.publish.publisher import Publisher
from storagev5.publish.version_names import Reason, Version
from storagev5.records import parse_json
from storagev5.undo.selection import Selection, name_of
from storagev5.volumes.protocol import Path, Volume

_LARGEST_COMPARED = 64 << 20


class Earlier(NamedTuple):
    key: str
    version: Version
    vanished: list[str]
    """Top-level keys of a JSON object that the next value lacked."""


def list_versions(publisher: Publisher, target: object = None) -> list[Earlier]:
    """Those of a key, of a scope or of everything, newest first."""
    volume, listed = publisher.volume, []
    names: dict[Path, str] = {}
    next_keys: dict[Path, list[str] | None] = {}
    for version in Selection(publisher, target).versions:
        path, vanished = version.path, []
        if path not in names:
            names[path] = name_of(publisher.layout, path)
        if path[-1].endswith(".json") and version.reason is not Reason.UNFINISHED:
            after = next_keys[path] if path in next_keys else _top_level_keys(volume, path)
            before = next_keys[path] = _top_level_keys(volume, version.stored)
            if before and after is not None:
                remaining = set(after)
                vanished = [key for key in before if key not in remaining]
        listed.append(Earlier(names[path], version, vanished))
    return listed


def _top_level_keys(volume: Volume, path: Path) -> list[str] | None:
    """None if they cannot be known. Text that does not parse has none, for the client too."""
    try:
        with volume.open(path, allow_shared=True) as file:
            if file.opened.size > _LARGEST_COMPARED:
                return None
            value = parse_json(file.read_all(), exact=False)
    except Malformed:
        return []
    except StoreError:
        return None
    return list(value) if isinstance(value, dict) else []


def read_version(publisher: Publisher, version_id: str, target: object = None) -> Iterator[bytes]:
    with publisher.volume.open(
        Selection(publisher, target).with_id(version_id).stored, allow_shared=True
    ) as file:
        yield from file.chunks()
