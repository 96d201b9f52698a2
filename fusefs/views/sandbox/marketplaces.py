"""Stand-ins for marketplaces that are directories of the host.

The client loads no plugin whose marketplace it cannot read, and a container lacks such a directory. The
installed copies lie in `plugins/cache/<marketplace>`, so with a manifest that becomes the marketplace.
"""

import contextlib
import posixpath
from collections.abc import Callable
from typing import Any

from storagev5.errors import StoreError
from storagev5.keys.rules import segment_fault
from storagev5.publish.files import read_if_present
from storagev5.records import parse_json
from storagev5.volumes.protocol import Volume

MANIFEST = (".claude-plugin", "marketplace.json")


def objects_in(value: object) -> dict[str, dict[str, Any]]:
    items = value.items() if isinstance(value, dict) else ()
    return {name: item for name, item in items if isinstance(item, dict)}


def out_of_reach(known: dict[str, Any], reaches: Callable[[str], bool]) -> dict[str, str]:
    """Their directories by name, from `known_marketplaces.json`."""
    return {
        name: location
        for name, entry in objects_in(known).items()
        if isinstance(location := entry.get("installLocation"), str)
        and objects_in(entry).get("source", {}).get("source") in ("directory", "file")
        and not reaches(location)
        and not segment_fault(name)
    }


def stand_in(volume: Volume, name: str, directory: str, installed: dict[str, Any]) -> dict[str, Any]:
    """Lists only installed plugins, each as the real manifest has it: that may be all its definition."""
    described, plugins = _described(volume, directory), []
    for identity, installs in installed.items():
        plugin, _, marketplace = identity.rpartition("@")
        install = installs[0] if isinstance(installs, list) else installs
        if marketplace == name and isinstance(install, dict):
            source = "/".join([".", *posixpath.normpath(str(install.get("installPath"))).split("/")[-2:]])
            plugins.append(described.get(plugin, {}) | {"name": plugin, "source": source})
    return {"name": name, "owner": {"name": name}, "plugins": plugins}


def _described(volume: Volume, directory: str) -> dict[str, dict[str, Any]]:
    with contextlib.suppress(StoreError, TypeError, KeyError):
        if (path := volume.outside(directory)) is not None:
            manifest = parse_json(read_if_present(volume, (*path, *MANIFEST)) or b"")
            return {entry["name"]: entry for entry in manifest["plugins"]}
    return {}
