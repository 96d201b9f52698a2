"""What the running mounts say of themselves."""

import hashlib
import json
import os
import threading
import time
from typing import Any

from storagev5.volumes.mount_table import mounts

STATUS_XATTR = "user.statefs.status"
_PATIENCE_SECONDS = 3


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


def _ask_all(mountpoints: list[str]) -> dict[str, dict[str, Any] | None]:
    """On threads that can be left behind: a stopped daemon never answers."""
    answers: dict[str, dict[str, Any] | None] = dict.fromkeys(mountpoints)

    def ask(mountpoint: str) -> None:
        answers[mountpoint] = daemon_status(mountpoint)

    threads = [threading.Thread(target=ask, args=(mountpoint,), daemon=True) for mountpoint in answers]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return answers


def describe_mounts() -> list[dict[str, Any]]:
    described = []
    for mountpoint, status in _ask_all([mount.mountpoint for mount in mounts() if mount.is_statefs]).items():
        log = log_path(mountpoint)
        known = {
            "mountpoint": mountpoint,
            "answers": status is not None,
            "log": log if os.path.exists(log) else None,
        }
        described.append(known | (status or {}))
    return described
