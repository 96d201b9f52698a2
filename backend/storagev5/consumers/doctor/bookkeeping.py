"""Checks that files which describe each other agree: tasks and their mark, plugins and their registry."""

import contextlib
from collections.abc import Iterator
from functools import partial

from storagev5.consumers import plugins, tasks
from storagev5.consumers.doctor.findings import Finding
from storagev5.errors import HardeningError, Malformed, NotFound
from storagev5.store import Store
from storagev5.volumes.protocol import Path

_CACHE = ("plugins", "cache")


def check_tasks(store: Store) -> Iterator[Finding]:
    with contextlib.suppress(HardeningError):  # Links are reported by the walk.
        for list_id in tasks.list_ids(store):
            with contextlib.suppress(HardeningError):
                yield from _check_mark(store, list_id)


def _check_mark(store: Store, list_id: str) -> Iterator[Finding]:
    path = ("tasks", list_id, ".highwatermark")
    if store.volume.stat(path) is None:
        return  # The client writes none until it deletes a task.
    highest, mark = tasks.highest_id(store, list_id), tasks.high_water_mark(store, list_id)
    if mark is None or (mark < highest and not _is_last_deletion(store, path[:-1], mark)):
        problem = "is no number" if mark is None else f"is {mark}, below task {highest}"
        mend = partial(tasks.heal_high_water_mark, store, list_id)
        yield Finding("high-water-mark", path, f"{problem}, so an id could be given twice", mend=mend)


def _is_last_deletion(store: Store, directory: Path, mark: int) -> bool:
    """In the client's own lists, which have a `.lock`, the mark is just the highest id that was deleted."""
    names = store.volume.names(directory)
    return mark > 0 and ".lock" in names and f"{mark}.json" not in names


def check_plugins(store: Store) -> Iterator[Finding]:
    with contextlib.suppress(HardeningError):
        cached = plugins.versions(store)
        for version in cached:
            with contextlib.suppress(HardeningError):
                yield from _check_leases(store, version)
        yield from _check_registry(store, cached)


def _check_leases(store: Store, version: plugins.PluginVersion) -> Iterator[Finding]:
    for lease in plugins.leases(store, version):
        if not lease.live:
            problem = f"a lease of process {lease.pid}, which has ended"
            mend = partial(store.delete, lease.key, missing_ok=True)
            yield Finding("stale-lease", store.layout.locate(lease.key), problem, mend=mend)


def _check_registry(store: Store, cached: list[plugins.PluginVersion]) -> Iterator[Finding]:
    registry = store.layout.locate(plugins.REGISTRY)
    try:
        installed = plugins.installations(store)
    except NotFound:
        installed = []
    except Malformed as error:
        with contextlib.suppress(Malformed):
            store.read(plugins.REGISTRY).json()  # Text that does not parse has its own finding.
            yield Finding(
                "registry", registry, str(error).partition(": ")[2].partition(";")[0], "correct it by hand"
            )
        return
    for entry in installed:
        segments = entry.cache_segments
        if segments and ".." not in segments and store.volume.stat(_CACHE + segments) is None:
            problem = f"lists {entry.name} {entry.version}, which is not in the cache"
            yield Finding("registry", registry, problem, "install the plugin again, or uninstall it")
    for version in cached:
        if (
            not any(entry.uses(version) for entry in installed)
            and plugins.orphaned_at(store, version) is None
        ):
            remedy = "install the plugin again, or run `statefs sweep`, which removes it 14 days later"
            yield Finding("registry", _CACHE + version, "is in the cache, but not in the registry", remedy)
