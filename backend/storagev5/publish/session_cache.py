"""Where the session cache lies. It quotes transcripts, so a purge must reach it."""

import contextlib

from storagev5.errors import NotFound
from storagev5.volumes.protocol import PRIVATE, Path, Volume

INDEXES: Path = (*PRIVATE, "sessions")
RECORDS: Path = (*PRIVATE, "domains", "session_projcache", "sessions")


def empty_session_cache(volume: Volume) -> None:
    """Backups and crashed writers' files go too. The next listing rebuilds what still exists."""
    for directory in (INDEXES, RECORDS):
        if (found := volume.stat(directory)) and found.is_directory:
            files = [name for name, entry in volume.scan(directory).items() if not entry.is_directory]
            for name in (*files, *volume.leftovers(directory)):
                with contextlib.suppress(NotFound):
                    volume.remove((*directory, name))
            volume.sync_directory(directory)
