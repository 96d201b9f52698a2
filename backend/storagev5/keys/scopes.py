"""A scope names a set of keys, never one: it is a directory of the mount."""

from dataclasses import dataclass

from storagev5.errors import InvalidKey
from storagev5.keys.folders import folder_at
from storagev5.keys.rules import quote


@dataclass(frozen=True, slots=True)
class Scope:
    mount_path: str
    """Empty for everything."""

    def __post_init__(self) -> None:
        if self.mount_path and (fault := folder_at(self.mount_path).scope_fault):
            raise InvalidKey(f"{quote(self.mount_path)} is no scope: {fault}")

    @property
    def namespace(self) -> str | None:
        return self.mount_path.partition("/")[0] or None

    def holds(self, mount_path: str) -> bool:
        return not self.mount_path or mount_path.startswith(self.mount_path + "/")

    def __str__(self) -> str:
        return self.mount_path


def parse_scope(mount_path: str) -> Scope:
    """One final slash is accepted, as a shell completes it."""
    return Scope(mount_path if mount_path == "/" else mount_path.removesuffix("/"))
