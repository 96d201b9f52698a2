"""Decides which files leave an earlier version behind, and puts it in place."""

import contextlib
import enum
import errno
from typing import NamedTuple

from storagev5.errors import IoFailure, StoreError
from storagev5.keys.layout import SANDBOXES, Layout
from storagev5.publish.files import store_copy
from storagev5.publish.origins import (
    KNOWN_NAMES,
    Origins,
    fingerprint,
    has_secret_name,
    matters_to_undo,
    may_hold_secrets,
)
from storagev5.publish.version_names import Reason, swapping_path
from storagev5.publish.versions import Versions
from storagev5.volumes.protocol import (
    ASIDE,
    PRIVATE,
    Attributes,
    OpenFile,
    Path,
    Rename,
    Stat,
    Volume,
    is_outside,
    is_staged_for,
    walk,
)
from storagev5.volumes.waiting import WouldWait, about_to_wait

_PRIVATE_MODE = 0o600
_MAY_HOLD_TOKENS = ("settings", "globalConfig")


def is_disk_full(error: StoreError) -> bool:
    return isinstance(error, IoFailure) and error.errno in (errno.ENOSPC, errno.EDQUOT)


class Keep(enum.Enum):
    """When a change leaves an earlier version. A secret never does."""

    BY_KIND = enum.auto()
    ANY_KIND = enum.auto()
    ALWAYS = enum.auto()
    """Also with undo off: for a repair or a restore, which must not be the cause of a loss."""


class Slot(NamedTuple):
    stored: Path
    old: Stat
    needs_chmod: bool

    @property
    def swapping(self) -> Path:
        return swapping_path(self.stored, self.old)

    @property
    def can_move(self) -> bool:
        """A file with another hard link could still be changed through that."""
        return self.old.links == 1


class Keeper:
    def __init__(self, volume: Volume, layout: Layout, versions: Versions) -> None:
        self._volume = volume
        self._layout = layout
        self._versions = versions

    def slot(
        self, path: Path, old: Stat | None, reason: Reason, program: str | None, keep: Keep = Keep.BY_KIND
    ) -> Slot | None:
        """None if the file is not to be kept."""
        if old is None or not old.is_file or not (old.size or reason is Reason.DELETED):
            return None
        enabled, origins = self._versions.policy()
        name, traits = path, self._layout.traits(path)
        if origins.moves and keep is Keep.BY_KIND and not traits.kept:
            origin, until_ns = origins.origin(path)
            traits = self._layout.traits(origin)
            # What was written after the rename never was the value at the old name.
            name = origin if old.mtime_ns <= until_ns else path
        wanted = keep is Keep.ALWAYS or (enabled and (traits.kept or keep is Keep.ANY_KIND))
        if not wanted or self.is_secret(path, old, origins):
            return None
        exposed = traits.namespace in _MAY_HOLD_TOKENS and old.permissions != _PRIVATE_MODE
        stored = self._versions.slot(name, reason, old.permissions, old.size, program)
        return Slot(stored, old, exposed or not old.permissions & 0o400)

    def is_secret(self, path: Path, found: Stat | None, origins: Origins) -> bool:
        for name in {path, self._volume.resolve(path)}:
            if self._layout.traits(name).secret or has_secret_name(self._layout, name[-1]):
                return True
        if found is None:
            return False
        if origins.secrets and fingerprint(found) in origins.secrets:
            return True
        return found.links > 1 and any(
            other.id == found.id and self._layout.traits((name,)).secret
            for name, other in self._volume.scan(()).items()
        )

    def copy(self, path: Path, slot: Slot) -> None:
        about_to_wait()
        with self._volume.open(path, allow_shared=not slot.can_move) as file:
            store_copy(self._volume, file, slot.stored, Rename.NO_REPLACE, _PRIVATE_MODE)
        # Else a power cut could find the change made, and the copy still without its name.
        self._volume.sync_directory(slot.stored[:-1])

    def drop_if_swapped(self, slot: Slot) -> None:
        """A link that took the file's place just before the move must not become a version."""
        with contextlib.suppress(StoreError):
            moved = self._volume.stat(slot.stored)
            if moved and moved.id != slot.old.id and (moved.links > 1 or not moved.is_file):
                self._volume.remove(slot.stored)

    def settle(self, slot: Slot) -> None:
        """After an exchange. If this fails, the name that the version has still identifies it."""
        with contextlib.suppress(StoreError):
            self._volume.rename(slot.swapping, slot.stored)

    def filled(self, slot: Slot | None) -> None:
        """Call once the change is made and its lock released. It never raises."""
        if slot is not None:
            if slot.needs_chmod:
                with contextlib.suppress(StoreError, WouldWait):
                    self._volume.set_attributes(slot.stored, Attributes(mode=_PRIVATE_MODE))
            self._versions.filled(slot.old.size)

    def keep_unfinished(
        self, path: Path, written: OpenFile | bytes, program: str | None, keep: Keep
    ) -> Path | None:
        about_to_wait()
        enabled, origins = self._versions.policy()
        if (
            not (enabled or keep is Keep.ALWAYS)
            or path[:2] == SANDBOXES
            or self.is_secret(path, None, origins)
        ):
            return None
        if ASIDE.fullmatch(path[-1]) and not self._is_free_of_secrets(path[:-1]):
            return None
        size = len(written) if isinstance(written, bytes) else written.stat().size
        stored = self._versions.slot(path, Reason.UNFINISHED, _PRIVATE_MODE, size, program)
        if isinstance(written, bytes):
            with self._volume.stage(stored, _PRIVATE_MODE) as staged:
                staged.write(0, written)
                staged.sync()
                staged.publish(stored, Rename.NO_REPLACE)
        else:
            store_copy(self._volume, written, stored, Rename.NO_REPLACE, _PRIVATE_MODE)
        self._volume.sync_directory(stored[:-1])
        self._versions.filled(size)
        return stored

    def staged_for(self, leftover: Path) -> Path:
        """The path that a staging file was to take, if that exists or has a known name. Else its own."""
        directory = leftover[:-1]
        names = {*self._volume.names(directory), *KNOWN_NAMES}
        # That of a followed link lies beside the link's target.
        paths = [(*home, name) for home in (directory, (), self._volume.config_home) for name in names]
        return next((path for path in paths if is_staged_for(leftover[-1], path)), leftover)

    def _is_free_of_secrets(self, directory: Path) -> bool:
        """For a staging file that matches no name. Every secret in the root itself has a known one."""
        if is_outside(directory):
            return directory[1:2] == (".claude",)
        if directory[:1] == PRIVATE:
            return False
        return not directory or not may_hold_secrets(self._layout, directory)

    def before_file_rename(self, source: Path, moved: Stat, target: Path) -> None:
        if self._layout.traits(source).secret and not self._layout.traits(target).secret:
            self._versions.change_origins(lambda origins: origins.with_secrets([moved]))

    def before_directory_rename(self, source: Path, target: Path) -> None:
        """Notes the rename instead of copying, so that its cost does not grow with the files' sizes."""
        uncovers, secrets = False, []
        if matters_to_undo(self._layout, source):
            about_to_wait()
            for path, found in walk(self._volume, source):
                if found.is_file:
                    before = self._layout.traits(path)
                    after = self._layout.traits(target + path[len(source) :])
                    uncovers = uncovers or (before.kept and not after.kept)
                    if before.secret and not after.secret:
                        secrets.append(found)
        self._versions.change_origins(
            lambda origins: origins.with_secrets(secrets).copied(source, target, uncovers=uncovers)
        )

    def directory_gone(self, directory: Path) -> None:
        """It never raises: a note that outlives its directory concerns no file written later."""
        with contextlib.suppress(StoreError, WouldWait):
            self._versions.change_origins(lambda origins: origins.without(directory))

    def has_notes_on(self, directory: Path) -> bool:
        origins = self._versions.policy()[1]
        return origins.without(directory) != origins
