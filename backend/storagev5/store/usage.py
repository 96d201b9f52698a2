"""How much a root holds, by namespace."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from storagev5.errors import StoreError
from storagev5.keys.layout import Layout
from storagev5.store.opening import open_store
from storagev5.volumes.protocol import PRIVATE, Path, Stat, walk


class Use(NamedTuple):
    files: int
    bytes: int


class Sizes:
    """`(other)` is what has no key, and `(statefs)` what statefs keeps for itself."""

    def __init__(self) -> None:
        self._files: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()

    def count(self, path: Path, found: Stat, namespace: str | None) -> None:
        name = "(statefs)" if path[:1] == PRIVATE else namespace or "(other)"
        self._files[name] += 1
        self._bytes[name] += found.size

    def largest_first(self) -> dict[str, Use]:
        return {name: Use(self._files[name], size) for name, size in self._bytes.most_common()}


def sizes_by_namespace(layout: Layout) -> dict[str, Use]:
    sizes = Sizes()
    for path, found in walk(layout.volume, ()):
        if found.is_file:
            sizes.count(path, found, layout.traits(path).namespace)
    return sizes.largest_first()


def describe_roots(
    named: str | None, mounted: list[str], follow_links: Iterable[str]
) -> Iterator[dict[str, Any]]:
    """The named root; else those behind these mountpoints; else the default one."""
    locations: list[str | None] = [*mounted] if named is None and mounted else [named]
    for location in locations:
        try:
            yield _describe(location, follow_links)
        except StoreError as error:
            if named is not None:
                raise
            yield {"root": location or "the default root", "error": str(error)}


def _describe(location: str | None, follow_links: Iterable[str]) -> dict[str, Any]:
    with open_store(location, follow_links=follow_links) as store:
        undo = store.publisher.versions.summary()
        return {
            "root": store.volume.name,
            "namespaces": {name: use._asdict() for name, use in sizes_by_namespace(store.layout).items()},
            "undo": {
                "enabled": undo.enabled,
                "maxDays": undo.max_days,
                "maxBytes": undo.max_bytes,
                "versions": undo.versions,
                "bytes": undo.used_bytes,
            },
        }
