"""Parts an earlier version from a descriptor that was open on it when it was kept."""

import contextlib
from collections.abc import Iterator

from storagev5.errors import NotFound
from storagev5.publish.files import stage_copy, sync_name
from storagev5.publish.version_names import VERSIONS
from storagev5.volumes.protocol import OpenFile, Path, Stat, Volume
from storagev5.volumes.waiting import about_to_wait


def detach_from_versions(volume: Volume, file: OpenFile, path: Path) -> None:
    """If `file`, once at `path`, is now an earlier version, a copy takes its place there."""
    about_to_wait()
    # A version has its final name only once its publisher has let go of this lock.
    with contextlib.suppress(NotFound), volume.lock(path):
        pass
    stored = next((at for at, found in _newest_first(volume, VERSIONS) if found.id == file.opened.id), None)
    if stored is None:
        return
    with contextlib.suppress(NotFound), stage_copy(volume, file, stored) as copy:
        copy.sync()
        with volume.lock(stored):
            # It may have been purged meanwhile, or detached by another descriptor that has since written.
            if (current := volume.stat(stored)) and current.id == file.opened.id:
                copy.publish(stored)
        sync_name(volume, stored)


def _newest_first(volume: Volume, directory: Path) -> Iterator[tuple[Path, Stat]]:
    """Lazily, since the version that is wanted is among the last of many."""
    with contextlib.suppress(NotFound):
        for name in sorted(volume.names(directory), reverse=True):
            found = volume.stat(stored := (*directory, name))
            if found and found.is_directory:
                yield from _newest_first(volume, stored)
            elif found:
                yield stored, found
