"""How much undo keeps, and what goes first when there is too much."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from storagev5.errors import InvalidArgument, Malformed, TooLarge
from storagev5.publish.files import read_if_present
from storagev5.publish.version_names import Reason, Version
from storagev5.volumes.protocol import PRIVATE, Path, Volume, show

RETENTION: Path = (*PRIVATE, "retention.json")
BLOCK = 4096
_DAY_NS = 86_400 * 10**9
_REFILL = 0.9
"""What overflows is cut to this share of its room, so that the next version need not prune again."""


class Retention(NamedTuple):
    enabled: bool = True
    max_days: float = 30
    max_bytes: int = 1 << 30

    @property
    def max_age_ns(self) -> int:
        return int(self.max_days * _DAY_NS)

    def checked(self) -> "Retention":
        if type(self.enabled) is not bool:
            raise InvalidArgument("enabled must be true or false")
        if type(self.max_days) not in (int, float) or not 0 < self.max_days <= 36_500:
            raise InvalidArgument("the days to keep must be above 0 and at most 36500")
        if type(self.max_bytes) is not int or not BLOCK <= self.max_bytes < 1 << 63:
            raise InvalidArgument(f"the size to keep must be at least {BLOCK} bytes and under 8 EiB")
        return self

    def to_json(self) -> dict[str, Any]:
        return {"enabled": self.enabled, "maxDays": self.max_days, "maxBytes": self.max_bytes}


def read_retention(volume: Volume) -> Retention:
    try:
        text = read_if_present(volume, RETENTION)
        fields = Retention().to_json() | ({} if text is None else json.loads(text))
        return Retention(fields["enabled"], fields["maxDays"], fields["maxBytes"]).checked()
    except (ValueError, TypeError, RecursionError, TooLarge) as error:
        raise Malformed(f"{show(RETENTION)}: {error}; set it anew with `statefs retention --reset`") from None


def charge(size: int) -> int:
    """Whole blocks, and at least one, so that the size bound also bounds the number of versions."""
    return max(BLOCK, -(-size // BLOCK) * BLOCK)


def survivors(
    versions: Iterable[Version], retention: Retention, now_ns: int, namespace_of: Callable[[Path], str | None]
) -> list[Version]:
    """Each rank gets only the room that those above it leave."""
    oldest = now_ns - retention.max_age_ns
    young = sorted((version for version in versions if version.time_ns > oldest), reverse=True)
    room = retention.max_bytes
    if sum(charge(version.size) for version in young) <= room:
        return young
    kept = []
    for rank in _ranks(young, namespace_of):
        wanted = sum(charge(version.size) for version in rank if charge(version.size) <= room)
        spare = 0 if wanted <= room else int(room * (1 - _REFILL))
        for version in rank:
            if charge(version.size) <= room - spare or (version is rank[0] and charge(version.size) <= room):
                kept.append(version)
                room -= charge(version.size)
    return kept


def _ranks(newest_first: list[Version], namespace_of: Callable[[Path], str | None]) -> list[list[Version]]:
    deleted_transcripts, deleted, latest, superseded, downloads = [], [], [], [], []
    removed: set[Path] = set()
    used: Counter[Path] = Counter()
    for version in newest_first:
        path = version.path
        namespace = namespace_of(path) if version.was_removed else None
        if namespace == "pluginCache":
            downloads.append(version)
        elif namespace == "transcript" and path not in removed:
            removed.add(path)
            deleted_transcripts.append(version)
        elif version.reason is Reason.DELETED and path not in removed:
            removed.add(path)
            deleted.append(version)
        else:
            is_latest = path not in used
            used[path] += charge(version.size)
            if is_latest:
                latest.append(version)
            else:
                superseded.append((used[path], version))
    # Ordered by what their file already uses, so a busy file gives up its own history first.
    superseded.sort(key=lambda pair: pair[0])
    return [deleted_transcripts, deleted, latest, [version for _, version in superseded], downloads]
