"""Runs one command beside a mount that lasts as long as it does."""

import contextlib
import dataclasses
import os
import select
import signal
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fusefs.kernel.launch import detach_descriptors, mount_in_background
from fusefs.kernel.options import MountOptions
from fusefs.kernel.reports import log_path
from fusefs.kernel.unmount import unmount
from storagev5.errors import NotFound, StoreError, Unavailable
from storagev5.volumes.roots import is_url

PLACEHOLDER = "{}"
_FROM_TERMINAL = {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH}
_ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_PASSED_ON = _FROM_TERMINAL | _ENDING | {signal.SIGUSR1, signal.SIGUSR2}
_SI_KERNEL = 0x80


class CannotRun(StoreError):
    """The command was not found, or is no program."""

    code = "cannot-run"

    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"{program}: {error.strerror}; give a command that can be run, after --")
        self.status = 127 if isinstance(error, FileNotFoundError) else 126


@contextlib.contextmanager
def private_mountpoint(guest: int | None) -> Iterator[str]:
    """Inside a directory that other users of the host cannot enter. Root lets the uid `guest` in."""
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    gate = tempfile.mkdtemp(prefix="statefs-", dir=runtime if runtime and os.path.isdir(runtime) else None)
    mountpoint = os.path.join(os.path.realpath(gate), "state")
    try:
        os.mkdir(mountpoint)
        if guest is not None and os.geteuid() == 0:
            # In a user namespace the uid may be unmapped, and then nobody has it.
            with contextlib.suppress(OSError):
                os.chown(gate, guest, -1)
                os.chmod(gate, 0o110)
        yield mountpoint
    finally:
        _remove_with_gate(mountpoint)


def _remove_with_gate(mountpoint: str) -> None:
    for directory in (mountpoint, os.path.dirname(mountpoint)):
        with contextlib.suppress(OSError):
            os.rmdir(directory)


def behind_gate(options: MountOptions, insist: bool) -> MountOptions:
    """The directory above the mountpoint keeps strangers out, so whoever is handed the mount may enter."""
    return dataclasses.replace(options, allow_other=insist or _may_allow_other(), check_permissions=False)


def _may_allow_other() -> bool:
    with contextlib.suppress(OSError), open("/etc/fuse.conf", "rb") as lines:
        if any(line.strip() == b"user_allow_other" for line in lines):
            return True
    return os.geteuid() == 0


class Outcome(NamedTuple):
    status: int
    """The command's exit status, or 128 and the number of the signal that ended it."""
    lost_mount: bool = False


def run_beside_mount(options: MountOptions, command: Sequence[str]) -> Outcome:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # They stay blocked, so that none comes between the mount and the command, or the command and the unmount.
    unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON | {signal.SIGCHLD})
    os.register_at_fork(after_in_child=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, unblocked))
    with _heir(options.mountpoint) as to_heir:
        daemon = mount_in_background(options)
        try:
            early = signal.sigpending() & _ENDING
            if early:
                return Outcome(128 + min(early))
            child = _spawn(options, command, unblocked)
            os.write(to_heir, b"%d" % child)
            return Outcome(_wait(child), os.waitpid(daemon, os.WNOHANG)[0] == daemon)
        finally:
            _take_down(options.mountpoint)


@contextlib.contextmanager
def _heir(mountpoint: str) -> Iterator[int]:
    """A process that clears up if this one is killed. Write the command's pid to the descriptor."""
    supervisor, (told, tell) = os.pidfd_open(os.getpid()), os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    if not (heir := os.fork()):
        try:
            os.setsid()
            os.chdir("/")
            detach_descriptors(told)
            select.select([supervisor], [], [])
            # A command that lives on keeps its view.
            with contextlib.suppress(OSError):
                select.select([os.pidfd_open(int(os.read(told, 32)))], [], [])
            _take_down(mountpoint)
            _remove_with_gate(mountpoint)
            refusal_log(mountpoint)
        finally:
            os._exit(0)
    try:
        yield tell
    finally:
        os.kill(heir, signal.SIGKILL)
        os.waitpid(heir, 0)
        for fd in (supervisor, told, tell):
            os.close(fd)


def _spawn(options: MountOptions, command: Sequence[str], mask: Iterable[int]) -> int:
    arguments = [argument.replace(PLACEHOLDER, options.mountpoint) for argument in command]
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        return os.posix_spawnp(
            arguments[0], arguments, _environment(options), setsigmask=mask, setsigdef=ignored_by_python
        )
    except OSError as error:
        raise CannotRun(arguments[0], error) from None


def _environment(options: MountOptions) -> dict[str, str]:
    """Without what leads to the whole store: bubblewrap hands the environment on."""
    kept, root = dict(os.environ), options.root.location
    kept.pop("STATEFS_ROOT", None)
    if is_url(root):
        server = root.partition("?")[0]
        kept = {name: value for name, value in kept.items() if not (name.startswith("PG") or server in value)}
    return kept | {"STATEFS_MOUNT": options.mountpoint}


def _wait(child: int) -> int:
    while True:
        received = signal.sigwaitinfo(_PASSED_ON | {signal.SIGCHLD})
        if received.si_signo == signal.SIGCHLD:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                code = os.waitstatus_to_exitcode(status)
                return code if code >= 0 else 128 - code
        elif received.si_signo not in _FROM_TERMINAL or received.si_code != _SI_KERNEL:
            # What the terminal sends, the command has had already.
            os.kill(child, received.si_signo)


def _take_down(mountpoint: str) -> None:
    with contextlib.suppress(NotFound):
        try:
            unmount(mountpoint, lazy=False)
        except Unavailable:
            # Something that the command left running still has a file open, and may finish with it.
            unmount(mountpoint, lazy=True)


def refusal_log(mountpoint: str) -> str | None:
    """The finished mount's log, if it has anything to say. Otherwise it goes: each run has its own."""
    path = log_path(mountpoint)
    with contextlib.suppress(OSError):
        if os.path.getsize(path):
            return path
        os.remove(path)
    return None
