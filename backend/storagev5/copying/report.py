"""What a copy did, and what it left."""

from dataclasses import dataclass, field
from typing import NamedTuple

from storagev5.volumes.protocol import Path, show


class Note(NamedTuple):
    path: str
    reason: str

    @classmethod
    def on(cls, path: Path, reason: object) -> "Note":
        return cls(show(path), str(reason).removeprefix(f"{show(path)}: "))


@dataclass
class CopyReport:
    copied: int = 0
    """Files written, then read back and compared."""
    copied_bytes: int = 0
    identical: int = 0
    """Files that were there already, with the same bytes."""
    left_out: list[Note] = field(default_factory=list)
    """Secrets, links and special files."""
    conflicts: list[Note] = field(default_factory=list)
    """The destination has something else there, and keeps it."""
    failures: list[Note] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return not (self.conflicts or self.failures)
