"""Has the earlier versions pruned by a child process, one at a time.

A listing of them all would hold the interpreter for seconds, and take memory that is never given back.
"""

import json
import logging
import os
import subprocess
import sys
import threading

from fusefs.kernel.options import MountOptions
from storagev5.publish.tally import Need
from storagev5.publish.versions import Versions
from storagev5.text import printable
from storagev5.volumes.disk.volume import DiskVolume
from storagev5.volumes.protocol import Volume

log = logging.getLogger("statefs")

# -B, because the daemon has no umask.
_COMMAND = [sys.executable, "-B", "-P", "-m", "storagev5.publish.prune_once"]
# Without the directory that Python puts first: it may be a project in which a sandbox writes.
_IMPORT_PATH = os.pathsep.join(sys.path if sys.flags.safe_path else sys.path[1:])
_REST_SECONDS = 1
_LONGEST_REST_SECONDS = 60
_WRITER_WAITS_SECONDS = 30
_CLOSE_WAITS_SECONDS = 2


class Pruner:
    def __init__(self, options: MountOptions, volume: Volume, versions: Versions) -> None:
        self._options = options
        self._volume = volume
        self._versions = versions
        self._changed = threading.Condition()
        self._asked = Need.NONE
        self._rounds = 0
        self._failing = self._closed = False
        self._thread = threading.Thread(target=self._run, name="pruner", daemon=True)
        self._thread.start()
        versions.prune_elsewhere = self._ask

    def _ask(self, need: Need) -> None:
        """On a writer's thread. It waits only far over the size bound, and not while prunes fail."""
        with self._changed:
            if self._asked is not Need.URGENT:
                self._asked = need
                self._changed.notify_all()
            if need is Need.URGENT and not self._failing:
                rounds = self._rounds
                self._changed.wait_for(lambda: self._rounds > rounds, _WRITER_WAITS_SECONDS)

    def _run(self) -> None:
        rest = 0
        while self._await_turn(rest):
            # What was asked for during the last prune may have been done by it.
            failure = None if self._versions.need() is Need.NONE else self._prune()
            if failure and not self._failing:
                log.warning("earlier versions could not be pruned: %s", printable(failure))
            rest = min(2 * rest, _LONGEST_REST_SECONDS) if failure and self._failing else _REST_SECONDS
            with self._changed:
                self._failing = failure is not None
                self._rounds += 1
                self._changed.notify_all()

    def _await_turn(self, rest: float) -> bool:
        """False once the mount has ended, and nothing is left to do."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._closed or (self._asked is Need.URGENT and not self._failing), rest
            )
            self._changed.wait_for(lambda: self._closed or self._asked is not Need.NONE)
            asked, self._asked = self._asked, Need.NONE
            return asked is not Need.NONE and not (self._closed and self._failing)

    def _prune(self) -> str | None:
        """Returns why it failed."""
        root, passed = self._options.root, []
        if isinstance(self._volume, DiskVolume):
            # The root's name may be covered by the mount, or have gone to another directory.
            passed = [self._volume.root_fd]
            root = root._replace(via=f"/proc/self/fd/{self._volume.root_fd}")
        try:
            with subprocess.Popen(
                _COMMAND,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=passed,
                env=os.environ | {"PYTHONPATH": _IMPORT_PATH},
                start_new_session=True,
            ) as child:
                assert child.stdin is not None and child.stderr is not None
                child.stdin.write(json.dumps([root, self._options.mountpoint]).encode() + b"\n")
                complaints = os.fsdecode(child.stderr.read()).splitlines()
        except (OSError, ValueError) as error:
            return str(error)
        if not child.returncode:
            return None
        return complaints[-1] if complaints else f"its process ended with status {child.returncode}"

    def close(self) -> None:
        """A prune that takes longer goes on alone."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join(_CLOSE_WAITS_SECONDS)
