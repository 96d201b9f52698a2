"""The statefs mounts that this process can see."""

import os
import re
from typing import NamedTuple

SUBTYPE = "statefs"
_ESCAPE = re.compile(rb"\\([0-7]{3})")


class Mounted(NamedTuple):
    mountpoint: str
    device: int
    filesystem: str

    @property
    def is_statefs(self) -> bool:
        return self.filesystem == f"fuse.{SUBTYPE}"


def mounts() -> list[Mounted]:
    """In mount order, so that the last entry for a mountpoint is the visible one."""
    with open("/proc/self/mountinfo", "rb") as table:
        return [_parse(line.split()) for line in table]


def _parse(fields: list[bytes]) -> Mounted:
    mountpoint = _ESCAPE.sub(lambda escape: bytes([int(escape[1], 8)]), fields[4])
    major, minor = map(int, fields[2].split(b":"))
    return Mounted(
        os.fsdecode(mountpoint), os.makedev(major, minor), os.fsdecode(fields[fields.index(b"-") + 1])
    )


def mounted_at(mountpoint: str) -> Mounted | None:
    return next((mount for mount in reversed(mounts()) if mount.mountpoint == mountpoint), None)


def is_statefs(path: str) -> bool:
    device = os.stat(path).st_dev
    return any(mount.is_statefs and mount.device == device for mount in mounts())
