"""Programs from npm, installed once into a cache outside the checkout ($STATEFS_TEST_CACHE)."""

import fcntl
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

# Taken at import, before HOME becomes a scratch directory: npm and pip keep their configuration there.
INSTALLER_ENV = dict(os.environ)
CACHE = Path(os.environ.get("STATEFS_TEST_CACHE") or Path.home() / ".cache" / "statefs-tests")
_LATEST_KEEPS_SECONDS = 24 * 3600


@contextmanager
def cache_folder(name):
    """A folder of the cache, locked against other test processes."""
    folder = CACHE / name
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


def install(package, version, command):
    with cache_folder(f"{command}-{version}") as folder:
        done = folder / "installed"
        if not done.exists() or (
            version == "latest" and time.time() - done.stat().st_mtime > _LATEST_KEEPS_SECONDS
        ):
            print(f"statefs: installing {package}@{version} with npm into {folder}", file=sys.stderr)
            npm = ["npm", "install", "--prefix", folder, "--no-audit", "--no-fund", f"{package}@{version}"]
            subprocess.run(npm, env=INSTALLER_ENV, stdout=subprocess.DEVNULL, check=True)
            done.touch()
    return folder / "node_modules" / ".bin" / command


def old_client():
    return install("@anthropic-ai/claude-code", "2.1.235", "claude")


def new_client():
    return install("@anthropic-ai/claude-code", "latest", "claude")


def ccusage():
    return install("ccusage", "20.0.24", "ccusage")


if __name__ == "__main__":
    for program in (old_client, new_client, ccusage):
        program()
