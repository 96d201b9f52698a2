"""Command lines for real containers, made of this machine's own /usr."""

import os
import shutil
import subprocess

import pytest


def require(*trial):
    """Skips where a container cannot be made, as on Ubuntu with user namespaces restricted."""
    if shutil.which(trial[0]) is None:
        pytest.skip(f"{trial[0]} is not installed")
    done = subprocess.run(trial, capture_output=True, text=True, timeout=60, check=False)
    if done.returncode:
        pytest.skip(f"{trial[0]} cannot run here: {done.stderr.strip()}")


def bubblewrap(*options):
    system = ["--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for name in ("bin", "lib", "lib64"):
        system += ["--symlink", f"usr/{name}", f"/{name}"]
    return ["bwrap", "--unshare-pid", "--die-with-parent", *system, *map(os.fspath, options)]
