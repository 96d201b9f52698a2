"""The top directory of a mount."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Literal

from fusefs.views.legacy import LegacyRoot
from fusefs.views.namespaces import namespace_entry
from fusefs.views.tree import Directory, Entry, Place, Reader
from storagev5.errors import InvalidKey, Refused, Unavailable
from storagev5.keys.declarations import NAMESPACES
from storagev5.keys.layout import Layout
from storagev5.keys.rules import quote
from storagev5.volumes.protocol import Stat

LEGACY_NAME = ".claude"

Extra = Mapping[str, Callable[[Reader], Directory]]


def root_directory(
    view: Literal["all", "legacy"], layout: Layout, reader: Reader, extra: Extra = MappingProxyType({})
) -> Directory:
    """`extra` adds directories, by name, beside the namespaces."""
    found = _root_stat(layout, reader)
    return LegacyRoot(layout, found) if view == "legacy" else _AllViews(layout, found, extra)


def _root_stat(layout: Layout, reader: Reader) -> Stat:
    found = reader.stat(())
    if found is None:
        raise Unavailable(f"{layout.volume.name} is gone; make it again, then mount again")
    return found


class _AllViews(Directory):
    def __init__(self, layout: Layout, found: Stat, extra: Extra) -> None:
        self._layout = layout
        self._extra = extra
        self._names = (*NAMESPACES, LEGACY_NAME, *extra)
        self.stat = found._replace(links=1)

    def lookup(self, name: str, reader: Reader) -> Entry | None:
        if name in NAMESPACES:
            return namespace_entry(self._layout, name, self.stat, reader)
        if name == LEGACY_NAME:
            return LegacyRoot(self._layout, _root_stat(self._layout, reader))
        return self._extra[name](reader) if name in self._extra else None

    def entries(self, reader: Reader) -> dict[str, Entry]:
        return {name: entry for name in self._names if (entry := self.lookup(name, reader))}

    def place_new(self, name: str, *, is_directory: bool) -> Place:
        if name in self._names:
            raise Refused(f"{quote(name)} is always there, and cannot be removed, renamed or replaced")
        raise InvalidKey(f"{quote(name)} is no namespace; files that have none go under {LEGACY_NAME}/")
