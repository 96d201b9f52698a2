"""What to mount, where and how."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from storagev5.volumes.roots import Root

if TYPE_CHECKING:
    from fusefs.views.tree import Directory, Reader
    from storagev5.publish.publisher import Publisher


@dataclass(frozen=True)
class MountOptions:
    mountpoint: str
    root: Root
    view: "Callable[[Publisher], Callable[[Reader], Directory]]"
    view_name: str
    read_only: bool = False
    allow_other: bool = False
    owner: tuple[int, int] | None = None
    """The uid and gid that every file shows."""
    check_permissions: bool = True
    """Off, whoever reaches the mountpoint is treated as the owner."""
    confined: bool = False
    """Callers learn nothing of the host: neither the root's path nor the refusals."""

    @property
    def covers_root(self) -> bool:
        return self.mountpoint == self.root.location
