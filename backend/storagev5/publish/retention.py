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
_RANKS_OF_LAST_COPIES = 3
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


def total_charge(versions: Iterable[Version]) -> int:
    return sum(charge(version.size) for version in versions)


def survivors(
    versions: Iterable[Version], retention: Retention, now_ns: int, namespace_of: Callable[[Path], str | None]
) -> list[Version]:
    """Each rank gets only the room that those above it leave."""
    oldest = now_ns - retention.max_age_ns
    young = sorted((version for version in versions if version.time_ns > oldest), reverse=True)
    left = retention.max_bytes
    if total_charge(young) <= left:
        return young
    kept, ranks = [], _ranks(young, namespace_of)
    for number, rank in enumerate(ranks, 1):
        # A flood of deletions must not cost every other file its only earlier version.
        reserved = min(sum(map(total_charge, ranks[number:_RANKS_OF_LAST_COPIES])), left // 8)
        wanted = total_charge(version for version in rank if charge(version.size) <= left)
        spare = 0 if wanted <= left - reserved else reserved + int(left * (1 - _REFILL))
        for version in rank:
            if charge(version.size) <= left - spare or (version is rank[0] and charge(version.size) <= left):
                kept.append(version)
                left -= charge(version.size)
    return kept


def _fairly(newest_first: list[Version], owner_of: Callable[[Path], Path]) -> list[Version]:
    """In order of what their owner already uses, so that a busy one gives up its own oldest first."""
    used: Counter[Path] = Counter()

    def used_before(version: Version) -> int:
        owner = owner_of(version.path)
        used[owner] += charge(version.size)
        return used[owner] - charge(version.size)

    return sorted(newest_first, key=used_before)


def _project(path: Path) -> Path:
    """All that belongs to no project has one owner."""
    return path[:2] if path[0] == "projects" else ()


def _ranks(newest_first: list[Version], namespace_of: Callable[[Path], str | None]) -> list[list[Version]]:
    deleted_transcripts, deleted, latest, superseded, downloads = [], [], [], [], []
    removed: set[Path] = set()
    seen: set[Path] = set()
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
        elif path in seen:
            superseded.append(version)
        else:
            seen.add(path)
            latest.append(version)
    last_copies = [_fairly(rank, _project) for rank in (deleted_transcripts, deleted, latest)]
    return [*last_copies, _fairly(superseded, lambda path: path), downloads]
