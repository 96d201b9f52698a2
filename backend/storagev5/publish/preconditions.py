"""What must hold for a change to happen. Each is checked under the lock that the change is made under."""

from dataclasses import dataclass
from typing import Protocol

from storagev5.errors import AlreadyExists, VersionChanged
from storagev5.volumes.protocol import Path, Stat, show


class Precondition(Protocol):
    def check(self, path: Path, current: Stat | None) -> None:
        """Raise a `PreconditionFailed` unless it holds."""


@dataclass(frozen=True, slots=True)
class IfAbsent:
    def check(self, path: Path, current: Stat | None) -> None:
        if current is not None:
            raise AlreadyExists(f"{show(path)}: already exists; read it and update it instead")


@dataclass(frozen=True, slots=True)
class IfMatch:
    version: str

    def check(self, path: Path, current: Stat | None) -> None:
        if current is None or current.version != self.version:
            raise VersionChanged(f"{show(path)}: has changed since version {self.version}; read it again")
