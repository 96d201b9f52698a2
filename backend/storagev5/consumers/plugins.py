"""The plugin cache. A version's files, its leases, its orphan mark and the registry are separate states."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from storagev5.consumers.documents import as_object, now_ms, object_or_none
from storagev5.consumers.processes import Processes, start_time
from storagev5.errors import Malformed, NotFound, StoreError
from storagev5.keys.scopes import Scope
from storagev5.records import dump_json
from storagev5.store import Store

REGISTRY = "pluginRegistry/installed.json"
_BEING_INSTALLED = re.compile(r"temp_[a-z]+_[0-9]+_.*")
_CACHE_PATH = re.compile(r"(?:.*/)?plugins/cache/(.+?)/*")


class PluginVersion(NamedTuple):
    marketplace: str
    plugin: str
    version: str

    @property
    def scope(self) -> Scope:
        return Scope("/".join(("pluginCache", *self)))

    @property
    def orphan_mark(self) -> str:
        return f"{self.scope}/.orphaned_at"


class Lease(NamedTuple):
    key: str
    pid: int
    live: bool


class Installation(NamedTuple):
    """One entry of the registry."""

    name: str
    """As `plugin@marketplace`."""
    version: str
    install_path: str

    @property
    def cache_segments(self) -> tuple[str, ...]:
        """Below `plugins/cache`, whichever home the path was written for. Empty if it lies elsewhere."""
        found = _CACHE_PATH.fullmatch(self.install_path.replace("\\", "/"))
        return tuple(found[1].split("/")) if found else ()

    def uses(self, cached: PluginVersion) -> bool:
        segments = self.cache_segments[:3]
        by_name = (self.name, self.version) == (f"{cached.plugin}@{cached.marketplace}", cached.version)
        return by_name or (bool(segments) and cached[: len(segments)] == segments)


def versions(store: Store) -> list[PluginVersion]:
    """Every version in the cache."""
    scopes = [Scope("pluginCache")]
    for _ in PluginVersion._fields:
        scopes = [
            child for scope in scopes for child in store.list_subkeys(scope) if isinstance(child, Scope)
        ]
    found = (PluginVersion(*str(scope).split("/")[1:]) for scope in scopes)
    return [cached for cached in found if not _BEING_INSTALLED.fullmatch(cached.marketplace)]


def installations(store: Store) -> list[Installation]:
    """Raises `NotFound` or `Malformed` where the registry cannot say what is in use."""
    plugins = as_object(store.read(REGISTRY)).get("plugins")
    if not isinstance(plugins, dict):
        raise Malformed(f"{REGISTRY}: has no `plugins` object; mend it")
    # Version 1 has one entry for a plugin, version 2 one for each scope.
    return [
        _installation(name, entry)
        for name, entries in plugins.items()
        for entry in (entries if isinstance(entries, list) else [entries])
    ]


def _installation(name: str, entry: Any) -> Installation:
    if not isinstance(entry, dict) or not isinstance(entry.get("installPath"), str):
        raise Malformed(f"{REGISTRY}: {name!r} has no installPath; mend it")
    return Installation(name, str(entry.get("version")), entry["installPath"])


def leases(store: Store, cached: PluginVersion) -> list[Lease]:
    found, processes = [], Processes(store.volume)
    for entry in store.walk(Scope(f"{cached.scope}/.in_use")):
        if re.fullmatch(r"[0-9]{1,10}", name := entry.path[-1]):
            marker = None
            with contextlib.suppress(StoreError):
                marker = object_or_none(store.read(entry.key).data)
            live = processes.may_be_running(entry.stat, int(name), (marker or {}).get("procStart"))
            found.append(Lease(entry.key, int(name), live))
    return found


@contextlib.contextmanager
def lease(store: Store, cached: PluginVersion) -> Iterator[None]:
    """Keep sweeps, the client's too, away from a version while this process uses it. Not re-entrant."""
    pid = os.getpid()
    key = f"{cached.scope}/.in_use/{pid}"
    with store.lock(REGISTRY):
        if not store.list_subkeys(cached.scope):
            raise NotFound(f"{cached.scope}: is not in the cache; install it first")
        store.write(key, dump_json({"pid": pid, "procStart": start_time(pid)}))
    try:
        yield
    finally:
        store.delete(key, missing_ok=True)


def orphaned_at(store: Store, cached: PluginVersion) -> int | None:
    """In milliseconds. None if it has no mark."""
    if (mark := store.get(cached.orphan_mark)) is None:
        return None
    text = mark.data.decode("utf-8-sig", "replace").strip()
    return int(text) if re.fullmatch(r"[0-9]{12,16}", text) else mark.stat.mtime_ns // 1_000_000


def mark_orphaned(store: Store, cached: PluginVersion) -> None:
    store.write(cached.orphan_mark, str(now_ms()), make_parents=False)
