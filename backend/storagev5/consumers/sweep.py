"""Clears the plugin cache of versions that nothing has needed for 14 days."""

import contextlib
import enum
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from storagev5.consumers import plugins
from storagev5.consumers.documents import now_iso, now_ms
from storagev5.consumers.plugins import PluginVersion
from storagev5.errors import StoreError
from storagev5.publish.keeper import Keep
from storagev5.publish.retention import charge
from storagev5.store import Store

GRACE_DAYS = 14
_DAY_MS = 86_400_000


class Action(enum.StrEnum):
    REMOVE_LEASE = "remove-stale-lease"
    MARK = "mark-orphaned"
    UNMARK = "unmark-orphaned"
    REMOVE = "remove-orphan"
    SPARE = "spare-too-large-to-undo"
    FAIL = "failed"


class Step(NamedTuple):
    action: Action
    key: str
    size: int = 0
    """As undo counts it, in whole blocks."""
    problem: str | None = None


def sweep(
    store: Store, *, dry_run: bool = False, progress: Callable[[int, int], object] | None = None
) -> list[Step]:
    """A version that is removed stays among the earlier versions, so `restore` brings it back."""
    steps: list[Step] = []
    if not (versions := plugins.versions(store)):
        return steps
    try:
        plugins.installations(store)
    except StoreError as error:
        return [Step(Action.FAIL, plugins.REGISTRY, problem=f"{error}; without it, no plugin is swept")]
    room = _room_to_undo(store)
    for done, cached in enumerate(versions, 1):
        try:
            # An install or a new lease waits for this lock, so what is decided under it stays true.
            with contextlib.nullcontext() if dry_run else store.lock(plugins.REGISTRY):
                for step in _plan(store, cached, room):
                    room -= step.size if step.action is Action.REMOVE else 0
                    if not dry_run:
                        _carry_out(store, cached, step)
                    steps.append(step)
        except StoreError as error:
            steps.append(Step(Action.FAIL, f"{cached.scope}/", problem=str(error)))
        if progress:
            progress(done, len(versions))
    if not dry_run:
        store.write("pluginRegistry/inUseSweep", now_iso())
    return steps


def _room_to_undo(store: Store) -> float:
    enabled, _, max_bytes, _, used = store.publisher.versions.summary()
    return max_bytes - used if enabled else math.inf


def _plan(store: Store, cached: PluginVersion, room: float) -> Iterator[Step]:
    leases = plugins.leases(store, cached)
    yield from (Step(Action.REMOVE_LEASE, lease.key) for lease in leases if not lease.live)
    since, name = plugins.orphaned_at(store, cached), f"{cached.scope}/"
    if any(installed.uses(cached) for installed in plugins.installations(store)):
        if since is not None:
            yield Step(Action.UNMARK, name)
        return
    if since is not None and (now_ms() - since < GRACE_DAYS * _DAY_MS or any(one.live for one in leases)):
        return
    files = list(store.walk(cached.scope))
    # Behind a followed link lie the user's own files, such as a plugin that they are writing.
    if files and all(store.volume.resolve(folder) == folder for folder in {file.path[:-1] for file in files}):
        size = sum(charge(file.size) for file in files)
        yield Step(
            Action.MARK if since is None else Action.REMOVE if size <= room else Action.SPARE, name, size
        )


def _carry_out(store: Store, cached: PluginVersion, step: Step) -> None:
    if step.action is Action.REMOVE_LEASE:
        store.delete(step.key, missing_ok=True)
    elif step.action is Action.MARK:
        plugins.mark_orphaned(store, cached)
    elif step.action in (Action.UNMARK, Action.REMOVE):
        # The mark is not kept with the files, so that a restored version gets its 14 days anew.
        store.delete(cached.orphan_mark, missing_ok=True)
        if step.action is Action.REMOVE:
            for file in store.walk(cached.scope):
                store.publisher.remove(file.path, program=store.program, keep=Keep.ANY_KIND)
            store.delete_scope(cached.scope)
