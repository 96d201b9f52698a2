"""Real mounts, each served by another process.

`mounted(root, *options)` mounts until the test ends. A mount then fails its test on a warning in its log,
a descriptor that it leaked, or a staging file that it left.
"""

import contextlib
import itertools
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from fusefs.kernel.unmount import is_dead
from storagev5.volumes.mount_table import mounted_at
from storagev5.volumes.protocol import ASIDE

STATEFS = [sys.executable, "-m", "fusefs"]
_PROBLEM = re.compile(r"^\S+ \S+ (?:WARNING|ERROR|CRITICAL) .*|^Traceback.*|.*Warning: .*", re.MULTILINE)


def statefs(*arguments, **keywords):
    keywords = {"capture_output": True, "text": True, "timeout": 60} | keywords
    return subprocess.run([*STATEFS, *map(str, arguments)], check=False, **keywords)


def patched(patch):
    """A `command` for a mount, which runs this source first."""
    return [sys.executable, "-c", f"{patch}\nfrom fusefs.cli import main; main()"]


def sh(script, *arguments, shell="bash", **keywords):
    """Runs a script that must succeed, and returns what it printed."""
    command = [shell, "-ec", script, shell, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout


def eventually(condition, seconds=10):
    """Generous: how soon is the benchmark's business, and a stale cache would last a day."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


def resident_mib(process):
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") >> 20


def require_fuse():
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("/dev/fuse cannot be used")


class Mounted(os.PathLike):
    """`mount / "settings/user.json"` is a path in the mount. `command` replaces `python -m fusefs`."""

    def __init__(self, root, path, *options, command=STATEFS, env=None, log=None):
        require_fuse()
        self.root, self.path = root, Path(path)
        self._log = Path(log or f"{path}.log")
        self._command = [
            *command,
            "mount",
            str(path),
            "--root",
            str(root),
            "--foreground",
            *map(str, options),
        ]
        self._env = env
        self._expected = []
        self._log.write_text("")
        self.start()

    def start(self):
        """Also after `kill`, on the same mountpoint."""
        started = self.log().count("mounted at")
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stderr=log, env=self._env
            )
        eventually(lambda: self.log().count("mounted at") > started or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.log()
        os.statvfs(self.path)
        self._files_at_start = self.open_files()

    def __fspath__(self):
        return str(self.path)

    def __str__(self):
        return str(self.path)

    def __truediv__(self, name):
        return self.path / name

    def log(self):
        return self._log.read_text(errors="replace")

    def expect_warning(self, pattern):
        self._expected.append(re.compile(pattern))

    def open_files(self):
        """The daemon's descriptors on files and directories."""
        targets = []
        for link in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets.append(os.readlink(link))
        return [target for target in targets if target.startswith("/")]

    def kill(self):
        self.process.kill()
        self.process.wait(30)

    def stop(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            try:
                self.process.wait(20)
            except subprocess.TimeoutExpired:
                self.kill()
                self._clear()
                pytest.fail(f"the daemon ignored SIGTERM:\n{self.log()}")
        self._clear()

    def _clear(self):
        if mounted_at(str(self.path)) and is_dead(str(self.path)):
            subprocess.run(["fusermount3", "-uz", self.path], check=False, timeout=30)

    def check_and_stop(self):
        alive = self.process.poll() is None
        try:
            if alive:
                with contextlib.suppress(AssertionError):
                    eventually(lambda: len(self.open_files()) <= len(self._files_at_start), 5)
                assert len(self.open_files()) <= len(self._files_at_start), f"leaked: {self.open_files()}"
        finally:
            self.stop()
        problems = _PROBLEM.findall(self.log())
        assert not [line for line in problems if not any(p.search(line) for p in self._expected)], self.log()
        if alive:
            assert self.process.returncode == 0, self.log()
            assert not staging_files(self.root)


def staging_files(root):
    return [Path(top, name) for top, _, names in os.walk(root) for name in names if ASIDE.fullmatch(name)]


@pytest.fixture
def mounted(tmp_path):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def mount(root, *options, at=None, **keywords):
            name = tmp_path / f"mount{next(numbers)}"
            started = Mounted(root, at or name, *options, log=f"{name}.log", **keywords)
            stack.callback(started.check_and_stop)
            return started

        yield mount


@pytest.fixture
def mount(mounted, root):
    """Both views of an empty root on disk."""
    return mounted(root)
