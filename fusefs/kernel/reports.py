"""What the running mounts say of themselves."""

import hashlib
import json
import os
from typing import Any

from storagev5.volumes.mount_table import mounts

STATUS_XATTR = "user.statefs.status"


def log_path(mountpoint: str) -> str:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(state, "statefs", hashlib.sha256(os.fsencode(mountpoint)).hexdigest()[:16] + ".log")


def daemon_status(mountpoint: str) -> dict[str, Any] | None:
    """None if its daemon is dead, or another user's."""
    try:
        status: dict[str, Any] = json.loads(os.getxattr(mountpoint, STATUS_XATTR))
    except OSError:
        return None
    return status


def describe_mounts() -> list[dict[str, Any]]:
    described = []
    for mountpoint in dict.fromkeys(mount.mountpoint for mount in mounts() if mount.is_statefs):
        status = daemon_status(mountpoint)
        log = log_path(mountpoint)
        known = {
            "mountpoint": mountpoint,
            "answers": status is not None,
            "log": log if os.path.exists(log) else None,
        }
        described.append(known | (status or {}))
    return described
