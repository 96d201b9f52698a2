"""Makes up for a refused hard link between checkpoints.

Client 2.1.235 forks a session by linking its checkpoints, and copies them when that is refused. The
copy's fresh mtime would make a later rewind report success and restore nothing.
"""

import contextlib

from storagev5.errors import StoreError
from storagev5.publish.files import same_bytes
from storagev5.volumes.protocol import Attributes, OpenFile, Path, Volume

_REMEMBERED = 4096


class RefusedLinks:
    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._source_of: dict[Path, Path] = {}

    def remember(self, source: Path, target: Path) -> None:
        self._source_of[target] = source
        if len(self._source_of) > _REMEMBERED:
            self._source_of.pop(next(iter(self._source_of)), None)

    def backdate_copy(self, copy: OpenFile, target: Path) -> None:
        source = self._source_of.get(target)
        if source is None:
            return
        with contextlib.suppress(StoreError), self._volume.open(source, allow_shared=True) as original:
            if same_bytes(copy, original):
                copy.set_attributes(Attributes(mtime_ns=original.opened.mtime_ns))
