"""Where earlier versions are kept."""

import enum
import hashlib
import os
import time

from storagev5.keys.traits import Traits
from storagev5.publish.files import make_directories
from storagev5.volumes.protocol import PRIVATE, Path, Volume, show


class Reason(enum.StrEnum):
    REPLACED = "replaced"
    DELETED = "deleted"
    CHANGED = "changed"
    """Copied before a write in place."""
    UNFINISHED = "unfinished"
    """What a killed writer had written. It was never the value."""


class Versions:
    def __init__(self, volume: Volume) -> None:
        self._volume = volume

    def keeps(self, traits: Traits) -> bool:
        return traits.kept

    def slot(self, path: Path, reason: Reason, program: str | None) -> Path:
        """A free name, in a directory that exists, for one earlier version of `path`."""
        directory = (*PRIVATE, "versions", hashlib.sha256(os.fsencode(show(path))).hexdigest()[:32])
        make_directories(self._volume, directory)
        return (*directory, f"{time.time_ns()}.{reason}")

    def filled(self, slot: Path) -> None:
        """Called once the change is made and its lock released. Must neither wait nor raise."""
