"""Every change to a volume, from the mount, the command line and the API alike."""

import contextlib
import errno

from storagev5.errors import (
    CrossesBoundary,
    IoFailure,
    NotDurable,
    NotFound,
    PublishFailed,
    SharedInode,
    TooLarge,
)
from storagev5.keys.layout import Layout
from storagev5.keys.traits import Discipline, Traits
from storagev5.limits import MAX_VALUE_BYTES
from storagev5.publish.appends import Appender
from storagev5.publish.checkpoints import RefusedLinks
from storagev5.publish.config_guard import guard_config
from storagev5.publish.files import stage_copy
from storagev5.publish.preconditions import IfAbsent, IfMatch, Precondition
from storagev5.publish.versions import Reason, Versions
from storagev5.volumes.protocol import OpenFile, Path, Rename, StagedFile, Stat, Volume, check_sole, show
from storagev5.volumes.waiting import about_to_wait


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
        self.versions = Versions(volume)
        self.refused_links = RefusedLinks(volume)

    def publish(
        self,
        staged: StagedFile,
        path: Path,
        precondition: Precondition | None = None,
        *,
        program: str | None = None,
        allow_shared: bool = False,
    ) -> Stat:
        """Sync a staged file and make it the value. Give it its times first, as `files.stamp` does."""
        about_to_wait()
        traits = self.layout.traits(path)
        try:
            self._prepare(staged, path, traits)
            with self.volume.lock(path):
                current = self.volume.stat(path)
                if current is not None:
                    check_sole(path, current.mode, 1 if allow_shared else current.links)
                if precondition is not None:
                    precondition.check(path, current)
                how = Rename.NO_REPLACE if isinstance(precondition, IfAbsent) else Rename.REPLACE
                slot = self._slot(path, traits, current, Reason.REPLACED, program)
                published = self._publish_staged(staged, path, how, slot)
        except IoFailure as error:
            raise PublishFailed(f"{error}; the old value stands", error.errno) from error
        self._finish(path, slot)
        return published

    def _prepare(self, new: OpenFile, path: Path, traits: Traits) -> None:
        check_value_size(path, new.stat().size, traits)
        if traits.global_config:
            guard_config(self.volume, path, new)
        if traits.checkpoint:
            self.refused_links.backdate_copy(new, path)
        new.sync()

    def _publish_staged(self, staged: StagedFile, path: Path, how: Rename, slot: Path | None) -> Stat:
        try:
            staged.publish(path, how, slot)
        except CrossesBoundary:
            if slot is not None:
                self._copy(path, slot)
            return self._publish_file(staged, path, how)
        return staged.stat()

    def _publish_file(self, staged: StagedFile, path: Path, how: Rename) -> Stat:
        try:
            staged.publish(path, how)
        except CrossesBoundary:
            return self._store_copy(staged, path, how)
        return staged.stat()

    def _finish(self, path: Path, slot: Path | None) -> None:
        if slot is not None:
            self.versions.filled(slot)
        try:
            with contextlib.suppress(NotFound):
                self.volume.sync_directory(self.volume.resolve(path)[:-1])
        except IoFailure as error:
            raise NotDurable(f"{error}; {show(path)} is written but not synced", error.errno) from error

    def _slot(
        self, path: Path, traits: Traits, current: Stat | None, reason: Reason, program: str | None
    ) -> Path | None:
        if current is None or not current.is_file or not current.size or not self.versions.keeps(traits):
            return None
        return self.versions.slot(path, reason, program)

    def _copy(self, source: Path, target: Path, how: Rename = Rename.NO_REPLACE) -> None:
        about_to_wait()
        with self.volume.open(source, allow_shared=True) as file:
            self._store_copy(file, target, how)

    def _store_copy(self, source: OpenFile, target: Path, how: Rename) -> Stat:
        with stage_copy(self.volume, source, target) as copy:
            copy.sync()
            copy.publish(target, how)
            return copy.stat()

    def keep_copy(self, path: Path, reason: Reason, program: str | None = None) -> None:
        """Keep the present version, if it is of a kind that is kept, before it is changed in place."""
        slot = self._slot(path, self.layout.traits(path), self.volume.stat(path), reason, program)
        if slot is not None:
            self._copy(path, slot)
            self.versions.filled(slot)

    def keep_unfinished(
        self, path: Path, written: OpenFile | bytes, program: str | None = None
    ) -> Path | None:
        """Keep what a killed writer had written, unless it is a secret. Returns where."""
        about_to_wait()
        if self.layout.traits(path).secret:
            return None
        slot = self.versions.slot(path, Reason.UNFINISHED, program)
        if isinstance(written, bytes):
            with self.volume.open_in_place(slot, create=0o600, exclusive=True) as file:
                file.write(0, written)
                file.sync()
        else:
            self._store_copy(written, slot, Rename.NO_REPLACE)
        self.versions.filled(slot)
        return slot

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
        self, path: Path, *, create: int | None = None, exclusive: bool = False, allow_shared: bool = False
    ) -> Appender:
        file = self.open_in_place(
            path, create=create, exclusive=exclusive, append=True, allow_shared=allow_shared
        )
        return Appender(self.volume, path, file, path[-1].endswith(".jsonl"))

    def remove(
        self, path: Path, precondition: Precondition | None = None, *, program: str | None = None
    ) -> None:
        with self.volume.lock(path):
            current = self.volume.stat(path)
            if precondition is not None:
                precondition.check(path, current)
            slot = self._slot(path, self.layout.traits(path), current, Reason.DELETED, program)
            # Of a followed link only the link goes, and its target stays where it is.
            if slot is None or self._is_followed_link(path):
                return self.volume.remove(path)
            try:
                self.volume.rename(path, slot, Rename.NO_REPLACE)
            except CrossesBoundary:
                self._copy(path, slot)
                self.volume.remove(path)
        return self.versions.filled(slot)

    def _is_followed_link(self, path: Path) -> bool:
        return self.volume.resolve(path) != (*self.volume.resolve(path[:-1]), path[-1])

    def rename(
        self, source: Path, target: Path, how: Rename = Rename.REPLACE, *, program: str | None = None
    ) -> None:
        moved = self.volume.stat(source)
        if moved is None or not moved.is_file:
            with self.volume.lock(source, target):
                return self.volume.rename(source, target, how)
        leaving, arriving = self.layout.traits(source), self.layout.traits(target)
        # A rename onto a value is how most programs publish, and few of them sync first.
        publishes = arriving.discipline is not Discipline.IN_PLACE
        if publishes:
            about_to_wait()
            with self.volume.open(source, allow_shared=True) as new:
                self._prepare(new, target, arriving)
        if leaving.kept and not arriving.kept:
            self.keep_copy(source, Reason.REPLACED if arriving.working else Reason.DELETED, program)
        if arriving.working:
            # An editor moves a file aside and writes it anew. A followed link must outlast that.
            source = self.volume.resolve(source)
        with self.volume.lock(source, target):
            current = self.volume.stat(target)
            if how is Rename.NO_REPLACE:
                IfAbsent().check(target, current)
            slot = self._slot(target, arriving, current, Reason.REPLACED, program)
            self._rename_file(source, target, how, slot, leaving.working)
        if publishes:
            self._finish(target, slot)
        elif slot is not None:
            self.versions.filled(slot)
        return None

    def _rename_file(self, source: Path, target: Path, how: Rename, slot: Path | None, working: bool) -> None:
        if slot is not None:
            # An exchange takes the source away a moment early, which only a working file can afford.
            if working:
                with contextlib.suppress(CrossesBoundary):
                    return self.volume.rename(source, target, how, slot)
            self._copy(target, slot)
        try:
            return self.volume.rename(source, target, how)
        except CrossesBoundary:
            self._copy(source, target, how)
            self._finish(target, None)
            return self.volume.remove(source)

    def rmdir(self, directory: Path) -> None:
        try:
            return self.volume.rmdir(directory)
        except IoFailure as error:
            if error.errno != errno.ENOTEMPTY or self.volume.names(directory):
                raise
        self.clear_leftovers(directory)
        return self.volume.rmdir(directory)

    def clear_leftovers(self, directory: Path) -> None:
        """Move what crashed writers had staged here to the earlier versions."""
        for name in self.volume.leftovers(directory):
            with contextlib.suppress(NotFound):
                with self.volume.open((*directory, name), allow_shared=True) as leftover:
                    if leftover.opened.size:
                        self.keep_unfinished((*directory, name), leftover)
                self.volume.remove((*directory, name))
