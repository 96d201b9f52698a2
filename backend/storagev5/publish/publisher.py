"""Every change to a volume, from the mount, the command line and the API alike."""

import contextlib
import errno
import logging

from storagev5.errors import (
    CrossesBoundary,
    IoFailure,
    NotFound,
    SharedInode,
    TooLarge,
)
from storagev5.keys.layout import Layout
from storagev5.keys.traits import Discipline, Traits
from storagev5.keys.working import is_working_name
from storagev5.limits import MAX_VALUE_BYTES
from storagev5.publish.appends import Appender
from storagev5.publish.checkpoints import RefusedLinks
from storagev5.publish.config_guard import guard_config
from storagev5.publish.files import stage_copy, store_copy, sync_name
from storagev5.publish.keeper import Keep, Keeper, Slot, is_disk_full
from storagev5.publish.preconditions import IfAbsent, IfMatch, Precondition
from storagev5.publish.versions import Reason, Versions
from storagev5.text import printable
from storagev5.volumes.protocol import (
    OpenFile,
    Path,
    Rename,
    StagedFile,
    Stat,
    Volume,
    check_sole,
    not_durable,
    publish_failed,
    show,
)
from storagev5.volumes.waiting import about_to_wait

_log = logging.getLogger(__name__)


def check_value_size(path: Path, size: int, traits: Traits) -> None:
    if size > MAX_VALUE_BYTES and traits.namespace and not traits.stream:
        raise TooLarge(f"{show(path)}: a value may have at most {MAX_VALUE_BYTES >> 30} GiB")


class Publisher:
    """`program` is who makes a change, for undo. `allow_shared` accepts a file with a second hard link.

    On a thread that may not wait, a call raises `WouldWait` before it has changed anything.
    """

    def __init__(self, volume: Volume, layout: Layout) -> None:
        self.volume = volume
        self.layout = layout
        self.versions = Versions(volume, layout)
        self._keeper = Keeper(volume, layout, self.versions)
        self.refused_links = RefusedLinks(volume)

    def publish(
        self,
        staged: StagedFile,
        path: Path,
        precondition: Precondition | None = None,
        *,
        program: str | None = None,
        allow_shared: bool = False,
        keep: Keep = Keep.BY_KIND,
    ) -> Stat:
        """Sync a staged file and make it the value. Give it its times first, as `files.stamp` does."""
        about_to_wait()
        how = Rename.NO_REPLACE if isinstance(precondition, IfAbsent) else Rename.REPLACE
        replaced = False
        try:
            self._prepare(staged, path, self.layout.traits(path))
            with self.volume.lock(path):
                current = self.volume.stat(path)
                if current is not None:
                    check_sole(path, current.mode, 1 if allow_shared else current.links)
                if precondition is not None:
                    precondition.check(path, current)
                slot = self._keeper.slot(path, current, Reason.REPLACED, program, keep)
                copied = self._publish_staged(staged, path, how, slot)
                replaced = True
                published = (self.volume.stat(path) if copied else None) or staged.stat()
        except IoFailure as error:
            if replaced:
                raise not_durable(path, error) from error
            raise publish_failed(error) from error
        self._finish(path, slot)
        return published

    def _prepare(self, new: OpenFile, path: Path, traits: Traits) -> None:
        check_value_size(path, new.stat().size, traits)
        if traits.global_config:
            guard_config(self.volume, path, new)
        if traits.checkpoint:
            self.refused_links.backdate_copy(new, path)
        new.sync()

    def _publish_staged(self, staged: StagedFile, path: Path, how: Rename, slot: Slot | None) -> bool:
        """Returns whether a copy had to be published instead."""
        if slot is not None:
            if slot.can_move:
                with contextlib.suppress(CrossesBoundary):
                    staged.publish(path, how, slot.swapping)
                    self._keeper.settle(slot)
                    return False
            self._keeper.copy(path, slot)
        try:
            staged.publish(path, how)
        except CrossesBoundary:
            store_copy(self.volume, staged, path, how)
            return True
        return False

    def _finish(self, path: Path, slot: Slot | None) -> None:
        try:
            sync_name(self.volume, path)
        finally:
            self._keeper.filled(slot)

    def keep_copy(
        self,
        path: Path,
        reason: Reason,
        program: str | None = None,
        *,
        keep: Keep = Keep.BY_KIND,
        allow_shared: bool = True,
    ) -> None:
        """Keep the present version, if it is of a kind that is kept, before it is changed in place."""
        current = self.volume.stat(path)
        if current is not None and not allow_shared:
            check_sole(path, current.mode, current.links)
        slot = self._keeper.slot(path, current, reason, program, keep)
        if slot is not None:
            self._keeper.copy(path, slot)
            self._keeper.filled(slot)

    def keep_unfinished(
        self, path: Path, written: OpenFile | bytes, program: str | None = None, *, keep: Keep = Keep.BY_KIND
    ) -> Path | None:
        """Keep what a killed writer had written, unless it may be a secret or undo is off. Returns where."""
        return self._keeper.keep_unfinished(path, written, program, keep)

    def open_in_place(
        self,
        path: Path,
        *,
        create: int | None = None,
        exclusive: bool = False,
        append: bool = False,
        allow_shared: bool = False,
    ) -> OpenFile:
        """Call `keep_copy` before the first write that is no append."""
        try:
            return self.volume.open_in_place(path, create=create, exclusive=exclusive, append=append)
        except SharedInode:
            if not allow_shared:
                raise
        self.unshare(path)
        return self.volume.open_in_place(path, append=append)

    def unshare(self, path: Path) -> None:
        """Give a name a copy of its own, so that a change to it reaches no other hard link."""
        about_to_wait()
        with (
            self.volume.open(path, allow_shared=True) as shared,
            stage_copy(self.volume, shared, path) as copy,
        ):
            copy.sync()
            with self.volume.lock(path):
                current = self.volume.stat(path)
                if current is not None and current.links > 1:
                    IfMatch(shared.opened.version).check(path, current)
                    copy.publish(path)
        self._finish(path, None)

    def appender(
        self,
        path: Path,
        *,
        create: int | None = None,
        exclusive: bool = False,
        allow_shared: bool = False,
        known: int = 0,
    ) -> Appender:
        """`known` is the file's `signature` after an earlier append."""
        file = (known and self.volume.reopen(path, known)) or self.open_in_place(
            path, create=create, exclusive=exclusive, append=True, allow_shared=allow_shared
        )
        return Appender(self.volume, path, file, path[-1].endswith(".jsonl"))

    def remove(
        self,
        path: Path,
        precondition: Precondition | None = None,
        *,
        program: str | None = None,
        keep: Keep = Keep.BY_KIND,
        allow_shared: bool = True,
    ) -> None:
        with self.volume.lock(path):
            current = self.volume.stat(path)
            if precondition is not None:
                precondition.check(path, current)
            slot = None
            try:
                # Of a followed link only the link goes, and its target stays where it is.
                if not self._is_followed_link(path):
                    slot = self._keeper.slot(path, current, Reason.DELETED, program, keep)
                if slot is not None and not allow_shared:
                    check_sole(path, slot.old.mode, slot.old.links)
                moved = slot is not None and self._move_or_copy(path, slot)
            except IoFailure as error:
                if keep is Keep.ALWAYS or not is_disk_full(error):
                    raise
                slot, moved = None, False
                _log.warning(
                    "%s: deleted for good, since the disk is too full to keep it", printable(show(path))
                )
            if not moved:
                self.volume.remove(path)
            elif slot is not None and not allow_shared:
                self._keeper.drop_if_swapped(slot)
        self._keeper.filled(slot)

    def _move_or_copy(self, path: Path, slot: Slot) -> bool:
        """Returns whether the file has left its name."""
        if slot.can_move:
            with contextlib.suppress(CrossesBoundary):
                self.volume.rename(path, slot.stored, Rename.NO_REPLACE)
                return True
        self._keeper.copy(path, slot)
        return False

    def _is_followed_link(self, path: Path) -> bool:
        return self.volume.resolve(path) != (*self.volume.resolve(path[:-1]), path[-1])

    def rename(
        self, source: Path, target: Path, how: Rename = Rename.REPLACE, *, program: str | None = None
    ) -> None:
        moved = self.volume.stat(source)
        if moved is None or source == target:
            return self.volume.rename(source, target, how)
        if how is Rename.NO_REPLACE:
            IfAbsent().check(target, self.volume.stat(target))
        if moved.is_directory:
            return self._rename_directory(source, target, how)
        arriving = self.layout.traits(target)
        # A rename onto a value is how most programs publish, and few of them sync first.
        publishes = moved.is_file and arriving.discipline is not Discipline.IN_PLACE
        if publishes:
            about_to_wait()
            with self.volume.open(source, allow_shared=True) as new:
                self._prepare(new, target, arriving)
        self._keeper.before_file_rename(source, moved, target)
        if not arriving.kept:
            self.keep_copy(source, Reason.MOVED, program)
        if arriving.working:
            # An editor moves a file aside and writes it anew. A followed link must outlast that.
            source = self.volume.resolve(source)
        # An exchange takes the source away a moment early, which only a working file can afford.
        may_park = moved.is_file and is_working_name(source[-1]) and not self.layout.traits(source).secret
        with self.volume.lock(source, target):
            current = self.volume.stat(target)
            if how is Rename.NO_REPLACE:
                IfAbsent().check(target, current)
            slot = self._keeper.slot(target, current, Reason.REPLACED, program)
            self._rename_file(source, target, how, slot, may_park)
        return self._finish(target, slot) if publishes else self._keeper.filled(slot)

    def _rename_file(
        self, source: Path, target: Path, how: Rename, slot: Slot | None, may_park: bool
    ) -> None:
        if slot is not None:
            if may_park and slot.can_move:
                with contextlib.suppress(CrossesBoundary):
                    self.volume.rename(source, target, how, slot.swapping)
                    return self._keeper.settle(slot)
            self._keeper.copy(target, slot)
        try:
            return self.volume.rename(source, target, how)
        except CrossesBoundary:
            about_to_wait()
            with self.volume.open(source, allow_shared=True) as file:
                store_copy(self.volume, file, target, how)
            self._finish(target, None)
            return self.volume.remove(source)

    def _rename_directory(self, source: Path, target: Path, how: Rename) -> None:
        self._keeper.before_directory_rename(source, target)
        with self.volume.lock(source, target):
            self.volume.rename(source, target, how)
        self._keeper.directory_gone(source)

    def rmdir(self, directory: Path) -> None:
        if self._keeper.has_notes_on(directory):
            about_to_wait()
        try:
            self.volume.rmdir(directory)
        except IoFailure as error:
            if error.errno != errno.ENOTEMPTY or self.volume.names(directory):
                raise
            self.clear_leftovers(directory)
            self.volume.rmdir(directory)
        self._keeper.directory_gone(directory)

    def clear_leftovers(self, directory: Path, *, keep: Keep = Keep.BY_KIND) -> None:
        """Move what crashed writers had staged here to the earlier versions."""
        about_to_wait()
        for name in self.volume.leftovers(directory):
            path = (*directory, name)
            with contextlib.suppress(NotFound):
                try:
                    with self.volume.open(path, allow_shared=True) as leftover:
                        if leftover.opened.size:
                            self.keep_unfinished(self._keeper.staged_for(path), leftover, keep=keep)
                except IoFailure as error:
                    if keep is Keep.ALWAYS or not is_disk_full(error):
                        raise
                self.volume.remove(path)
