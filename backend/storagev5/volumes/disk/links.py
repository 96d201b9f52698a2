"""Host paths and symlinks. Links are resolved here by name, so that access itself follows none."""

import os
from collections.abc import Iterable

from storagev5.errors import Refused
from storagev5.volumes.protocol import PRIVATE, Path, is_outside

_MAX_HOPS = 40


def is_under(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


class HostPaths:
    """`fence` is the caller's own mountpoint: a daemon that looked into it would wait for itself."""

    def __init__(self, root: str, root_fd: int, follow: Iterable[str], fence: str | None) -> None:
        self._root = root
        self._root_fd = root_fd
        self._fence = fence
        self.followed = [self.real(os.path.abspath(directory)) for directory in follow]

    def host(self, path: Path) -> str:
        return os.path.join(*path) if is_outside(path) else os.path.join(self._root, *path)

    def inside(self, real: str) -> Path | None:
        if not is_under(real, self._root):
            return None
        return tuple(name for name in real[len(self._root) :].split("/") if name)

    def check_fence(self, host: str) -> None:
        if self._fence is not None and is_under(host, self._fence):
            raise Refused(f"{host}: leads back into the mount; keep it outside {self._fence}")

    def real(self, host: str) -> str:
        """As `os.path.realpath`, but it reads a covered root by descriptor and stops at the fence."""
        real, pending, hops = "", host.split("/")[::-1], 0
        while pending:
            name = pending.pop()
            if name == "..":
                real = real.rpartition("/")[0]
            elif name not in ("", "."):
                target = self._link_target(f"{real}/{name}") if hops < _MAX_HOPS else None
                if target is None:
                    real = f"{real}/{name}"
                else:
                    hops += 1
                    real = "" if target.startswith("/") else real
                    pending += target.split("/")[::-1]
        return real or "/"

    def resolve(self, path: Path) -> Path:
        if not self.followed:
            return path
        resolved = path[:1] if is_outside(path) else ()
        left: list[str] = []
        for depth in range(len(resolved), len(path)):
            resolved = (*resolved, path[depth])
            if self._link_target(self.host(resolved)) is not None:
                target = self._allowed_target(resolved)
                left.append(self.host(resolved))
                # A link back to a directory on the way would make the tree endless.
                if target is None or any(is_under(link, self.host(target)) for link in left):
                    return resolved + path[depth + 1 :]
                resolved = target
        return resolved

    def shown_target(self, path: Path, target: str) -> str:
        """A relative link that leaves the root would lead elsewhere from a mountpoint."""
        if target.startswith("/"):
            return target
        if (
            not is_outside(path)
            and os.path.normpath(os.path.join(".", *path[:-1], target)).split("/")[0] != ".."
        ):
            return target
        return os.path.normpath(os.path.join(self.host(path[:-1]), target))

    def _allowed_target(self, link: Path) -> Path | None:
        real = self.real(self.host(link))
        if not any(is_under(real, directory) for directory in self.followed):
            return None
        inside = self.inside(real)
        if inside is None:
            return os.path.split(real)
        return inside if inside and inside[:1] != PRIVATE else None

    def _link_target(self, host: str) -> str | None:
        inside = self.inside(host)
        try:
            if inside is not None:
                return os.readlink(os.path.join(".", *inside), dir_fd=self._root_fd)
            self.check_fence(host)
            return os.readlink(host)
        except OSError:
            return None
