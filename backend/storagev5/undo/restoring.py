"""Brings earlier versions back. Each is copied, so it can be brought back again."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from storagev5.errors import AlreadyExists, InvalidArgument, NotFound, Refused, StoreError
from storagev5.keys.rules import quote
from storagev5.publish.client_locks import client_lock
from storagev5.publish.files import copy_bytes, make_directories, stamp
from storagev5.publish.keeper import Keep
from storagev5.publish.preconditions import IfAbsent
from storagev5.publish.publisher import Publisher
from storagev5.publish.version_names import Reason, Version
from storagev5.undo.choosing import CONFIGURATION, RESTORER, choose
from storagev5.undo.continuing import restore_before_continuation
from storagev5.undo.selection import Selection, name_of
from storagev5.volumes.protocol import ASIDE, PRIVATE, Path, is_outside


class Restoration(NamedTuple):
    restored: list[tuple[str, Version]]
    present: list[str]
    """Deleted once, and there again. A scope's restore leaves them as they are."""
    failed: list[tuple[str, StoreError]]


def restore(
    publisher: Publisher,
    target: object,
    version_id: str | None = None,
    *,
    dry_run: bool = False,
    progress: Callable[[int, int | None], None] = lambda done, total: None,
) -> Restoration:
    """A key's latest earlier version, or all that was deleted in a scope.

    A deleted transcript brings its session's deleted files along.
    """
    selection, outcome = Selection(publisher, target), Restoration([], [], [])
    chosen = _choose(publisher, selection, version_id)
    wanted = [] if chosen else _last_removed(selection.under)
    missing = _still_missing(publisher, wanted, outcome)
    returning = [chosen] if chosen and chosen.was_removed else missing
    companions = _still_missing(publisher, _companions(selection, returning), outcome)
    # Companions first: a transcript that is back tells a repeated command that its session is done.
    batch = list(dict.fromkeys(companions + missing))
    if not (chosen or batch or outcome.present or outcome.failed):
        raise NotFound(
            f"{quote(selection.target)} has nothing to restore; `statefs versions` lists what is kept"
        )
    for done, version in enumerate(batch):
        progress(done, len(batch))
        name = name_of(publisher.layout, version.path)
        try:
            _bring_back(publisher, version, IfAbsent(), dry_run)
            outcome.restored.append((name, version))
        except AlreadyExists:
            outcome.present.append(name)
        except StoreError as error:
            outcome.failed.append((name, error))
    if chosen:
        if dry_run or version_id or not restore_before_continuation(publisher, chosen):
            _bring_back(publisher, chosen, None, dry_run)
        outcome.restored.append((name_of(publisher.layout, chosen.path), chosen))
    return outcome


def _choose(publisher: Publisher, selection: Selection, version_id: str | None) -> Version | None:
    """The one version to bring back, or None for a scope."""
    if version_id is not None:
        for version in selection.everything:
            if version.id == version_id and ASIDE.fullmatch(version.path[-1]):
                # Nobody knows which file a leftover was for, so the caller says.
                return version._replace(path=publisher.layout.locate(selection.target))
        return selection.with_id(version_id)
    values = [version for version in selection.at if version.reason is not Reason.UNFINISHED]
    if selection.at and not values and not selection.under:
        raise NotFound(
            f"{quote(selection.target)} has only what a killed writer left; "
            f"to restore that, give --version {selection.at[0].id}"
        )
    if not values or (selection.under and selection.under[0] > values[0]):
        return None
    return choose(publisher, values)


def _last_removed(newest_first: list[Version]) -> list[Version]:
    latest: dict[Path, Version] = {}
    for version in newest_first:
        if version.reason is not Reason.UNFINISHED:
            latest.setdefault(version.path, version)
    return [latest[path] for path in sorted(latest) if latest[path].was_removed]


def _still_missing(publisher: Publisher, versions: list[Version], outcome: Restoration) -> list[Version]:
    missing = []
    for version in versions:
        found = None
        with contextlib.suppress(StoreError):  # The restore itself will say what is in the way.
            found = publisher.volume.stat(version.path)
        if found is None:
            missing.append(version)
        elif version.reason is Reason.DELETED:
            outcome.present.append(name_of(publisher.layout, version.path))
    return missing


def _companions(selection: Selection, versions: list[Version]) -> list[Version]:
    known = {version.path for version in selection.under}
    return [
        version for version in _last_removed(selection.of_sessions(versions)) if version.path not in known
    ]


def _bring_back(publisher: Publisher, version: Version, precondition: IfAbsent | None, dry_run: bool) -> None:
    volume, path = publisher.volume, version.path
    traits, name = publisher.layout.traits(path), quote(name_of(publisher.layout, path))
    remedy = f"read it with `statefs versions --show {version.id}`"
    if ASIDE.fullmatch(path[-1]) or path[:1] == PRIVATE:
        raise InvalidArgument(f"{name} is a working file, with no place to return to; {remedy}")
    if is_outside(path) and traits.namespace is None:
        raise Refused(f"{name} lies outside the root, in no project that .claude.json lists; {remedy}")
    if dry_run:
        return
    for directory in make_directories(volume, path[:-1]):
        volume.sync_directory(directory[:-1])
    with (
        volume.open(version.stored, allow_shared=True) as earlier,
        volume.stage(path, version.mode) as staged,
    ):
        copy_bytes(earlier, staged)
        stamp(staged)
        with client_lock(volume, path) if traits.namespace in CONFIGURATION else contextlib.nullcontext():
            publisher.publish(
                staged, path, precondition, program=RESTORER, allow_shared=True, keep=Keep.ALWAYS
            )
