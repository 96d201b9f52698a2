"""The contenders, each served from a process of its own."""

import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from scripts.benchmarks.kit.bench import STATEFS, check
from scripts.benchmarks.kit.trees import Place
from tests.support.npm import INSTALLER_ENV, cache_folder

# `--contenders` takes the names; the tables show the labels.
LABELS = {
    "ext4": "ext4",
    "namespaces": "statefs",
    "legacy": "statefs legacy",
    "sandbox": "statefs sandbox",
    "bindfs": "bindfs",
    "cached": "bindfs, long caches",
    "overlay": "fuse-overlayfs",
    "rclone": "rclone mount",
    "passthrough": "pyfuse3 example",
}
VIEWS = ("namespaces", "legacy")
OURS = (*VIEWS, "sandbox")
_LONG_CACHES = "entry_timeout=3600,attr_timeout=3600,negative_timeout=3600,kernel_cache"


@dataclass(frozen=True)
class Site:
    """A root as one contender shows it."""

    name: str
    top: Path
    shown: Place
    stored: Place  # where a finished write must be found
    pid: int | None = None
    ready_ms: float | None = None


@contextmanager
def mounted(bench, name, root):
    if name == "ext4":
        yield Site(name, root.path, root.disk, root.disk)
        return
    top = bench.scratch(name)
    shown = root.by_namespaces(top) if name == "namespaces" else root.by_old_paths(top)
    with served(_command(bench, name, root, top), top) as (pid, ready_ms):
        # rclone writes back some seconds after the close.
        yield Site(name, top, shown, shown if name == "rclone" else root.disk, pid, ready_ms)


@contextmanager
def served(command, top):
    """Run a foreground FUSE daemon. Gives its pid and the time until the mount answered."""
    log = top.with_suffix(".log")
    start = time.perf_counter()
    with log.open("wb") as output:
        daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        while not top.is_mount():
            if daemon.poll() is not None or time.perf_counter() - start > 30:
                check(False, f"{command} did not mount: {log.read_text()[-1000:]}")
            time.sleep(0.002)
        yield daemon.pid, (time.perf_counter() - start) * 1000
    finally:
        subprocess.run(["fusermount3", "-uzq", top], check=False)
        try:
            daemon.wait(10)
        except subprocess.TimeoutExpired:
            daemon.kill()
            daemon.wait()


def _command(bench, name, root, top):
    statefs = [STATEFS, "mount", top, "--root", root.path, "--foreground"]
    bindfs = ["bindfs", "-f", "--no-allow-other", root.path, top]
    match name:
        case "namespaces":
            return statefs
        case "legacy":
            return [*statefs, "--view", "legacy"]
        case "sandbox":
            return [*statefs, "--project", root.project, "--as", root.project]
        case "bindfs":
            return bindfs
        case "cached":
            return [*bindfs, "-o", _LONG_CACHES]
        case "overlay":  # The root is the upper layer, so that nothing is copied up.
            layers = f"lowerdir={bench.scratch()},upperdir={root.path},workdir={bench.scratch()}"
            return ["fuse-overlayfs", "-f", "-o", layers, top]
        case "rclone":  # Without a write cache it cannot append.
            return [
                "rclone",
                "mount",
                root.path,
                top,
                "--vfs-cache-mode=writes",
                f"--cache-dir={bench.scratch()}",
            ]
        case "passthrough":
            return [sys.executable, _passthrough_example(), root.path, top]
    raise ValueError(f"no contender named {name}; there are: {', '.join(LABELS)}")


def _passthrough_example():
    release = version("pyfuse3")
    with cache_folder(f"pyfuse3-{release}") as folder:
        example = folder / "passthroughfs.py"
        if not example.exists():
            pip = [sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "--no-binary=pyfuse3"]
            subprocess.run([*pip, f"--dest={folder}", f"pyfuse3=={release}"], env=INSTALLER_ENV, check=True)
            with tarfile.open(folder / f"pyfuse3-{release}.tar.gz") as archive:
                example.write_bytes(archive.extractfile(f"pyfuse3-{release}/examples/{example.name}").read())
    return example
