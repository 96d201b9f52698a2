"""A disk image whose power can be cut."""

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import pytest


class Filesystem(NamedTuple):
    name: str
    megabytes: int
    making: str
    mounting: str
    """Nothing is committed unless it is synced, and ext4 does not rescue programs that forget to."""


EXT4 = Filesystem(
    "ext4", 16, "-b 4096 -E lazy_itable_init=0,lazy_journal_init=0", "commit=600,noauto_da_alloc"
)
XFS = Filesystem("xfs", 300, "", "nouuid")
BTRFS = Filesystem("btrfs", 128, "", "commit=600,nodiscard")


def _run(*command):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=60, check=True
    ).stdout


def require_loop_devices(filesystem):
    if os.geteuid() or not os.access("/dev/loop-control", os.W_OK):
        pytest.skip("mounting a loop image needs root")
    if filesystem != EXT4 and not shutil.which(f"mkfs.{filesystem.name}"):
        pytest.skip(f"mkfs.{filesystem.name} is not installed")


@contextlib.contextmanager
def attached(filesystem, image, mountpoint):
    """Yields the device's name. Mounting replays the journal, as a boot does."""
    mountpoint.mkdir(exist_ok=True)
    device = _run("losetup", "--find", "--show", image).strip()
    try:
        _run("mount", "-t", filesystem.name, "-o", filesystem.mounting, device, mountpoint)
        try:
            yield Path(device).name
        finally:
            _run("umount", "--lazy", mountpoint)
    finally:
        _run("losetup", "--detach", device)


def make_image(filesystem, image):
    image.touch()
    os.truncate(image, filesystem.megabytes << 20)
    _run(f"mkfs.{filesystem.name}", "-q", *filesystem.making.split(), image)


def _activity(device):
    """How many writes, discards and flushes have ended, and how many requests are under way."""
    fields = Path(f"/sys/block/{device}/stat").read_text().split()
    return (fields[4], fields[11], fields[15]), int(fields[8])


def copy_at_one_instant(device, image, copy):
    """Freezing the filesystem would sync it, so the copy is repeated until no write has overlapped it."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        before = _activity(device)
        # Not by `cp`: a child closes what it inherited, and would wait for a daemon that is stopped.
        shutil.copyfile(image, copy)
        if before == _activity(device) and not before[1]:
            return
    pytest.fail(f"{device} never came to rest")
