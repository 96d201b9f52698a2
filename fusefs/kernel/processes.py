"""All that the daemon reads from /proc. It never follows a link there: one may lead into its own mount."""

import contextlib
import enum
import errno
import os
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from storagev5.errors import OUTAGE_ERRNOS, IoFailure

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PF_EXITING = 0x4
_PF_SIGNALED = 0x400
# Fields of /proc/PID/stat, counted from the one after the name.
_FLAGS, _START_TIME, _EXIT_SIGNAL, _EXIT_CODE = 6, 19, 35, 49


class Process(NamedTuple):
    pid: int
    started: bytes
    name: str


class Moment(NamedTuple):
    ticks: int
    """On the clock of process start times."""
    last_pid: bytes | None


class Close(enum.Enum):
    """What one `close` of a file means."""

    LAST = enum.auto()
    NOT_LAST = enum.auto()
    KILLED = enum.auto()
    UNKNOWN = enum.auto()


class _Executing(Exception):
    """A process is in the middle of exec, where most of its /proc files would block until it is done."""


def _raise_own_failure(error: Exception) -> None:
    """It tells nothing about the other process, and a guess could let a failing publish pass unreported."""
    if isinstance(error, OSError) and error.errno in OUTAGE_ERRNOS:
        raise IoFailure(f"/proc: {error.strerror}", error.errno) from error


def _read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 65536)
    finally:
        os.close(fd)


def _status(pid: int) -> tuple[bytes, list[bytes]]:
    head, _, tail = _read(f"/proc/{pid}/stat").rpartition(b")")
    return head.partition(b"(")[2], tail.split()


def proc_is_ours() -> bool:
    """False where /proc shows another pid namespace, whose numbers mean other processes."""
    try:
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False


_USABLE = proc_is_ours()


def now(*, count_forks: bool = False) -> Moment:
    last_pid = None
    if count_forks:
        with contextlib.suppress(OSError):
            last_pid = _read("/proc/sys/kernel/ns_last_pid")
    return Moment(int(time.clock_gettime(time.CLOCK_BOOTTIME) * _TICKS_PER_SECOND) - 1, last_pid)


def _may_have_forked(since: Moment) -> bool:
    """Process numbers come round again, though not within a second."""
    if since.last_pid is None:
        return True
    ticks, last_pid = now(count_forks=True)
    return last_pid != since.last_pid or ticks - since.ticks > _TICKS_PER_SECOND


def identify(thread: int) -> Process | None:
    """The process of a thread that is waiting for the daemon's answer."""
    if not thread or not _USABLE:
        return None
    try:
        pid = thread
        name, fields = _status(pid)
        if fields[_EXIT_SIGNAL] == b"-1":
            pid = int(_read(f"/proc/{thread}/status").partition(b"\nTgid:")[2].split()[0])
            name, fields = _status(pid)
    except (OSError, IndexError) as error:
        _raise_own_failure(error)
        return None
    return Process(pid, fields[_START_TIME], os.fsdecode(name))


def program(thread: int) -> str | None:
    with contextlib.suppress(IoFailure):
        process = identify(thread)
        return process and process.name
    return None


def is_writing(pid: int, inodes: Collection[int]) -> bool:
    """Whether a process has one of these inodes open for writing. Raises OSError if that is hidden."""
    directory = os.open(f"/proc/{pid}/fd", os.O_RDONLY | os.O_DIRECTORY)
    try:
        seen: set[str] = set()
        # Until no new descriptor turns up: a shell moves them while this looks.
        while fresh := set(os.listdir(directory)) - seen:
            if any(_writes_to(pid, directory, fd, inodes) for fd in sorted(fresh, key=int, reverse=True)):
                return True
            seen |= fresh
            if len(seen) > 4 * len(fresh) + 64:
                break
        return False
    finally:
        os.close(directory)


def _writes_to(pid: int, directory: int, fd: str, inodes: Collection[int]) -> bool:
    try:
        target = os.readlink(fd, dir_fd=directory)
        if not target.startswith("/") or target == os.devnull:
            return False
        info = _read(f"/proc/{pid}/fdinfo/{fd}").split()
    except FileNotFoundError:
        return False
    if not int(info[3], 8) & os.O_ACCMODE:
        return False
    if info[6:7] != [b"ino:"]:
        raise OSError("before Linux 5.14, fdinfo does not name the inode")
    return int(info[7]) in inodes


def _children(pid: int) -> Iterator[int]:
    for thread in os.listdir(f"/proc/{pid}/task"):
        try:
            yield from map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
        except (FileNotFoundError, ProcessLookupError):
            if thread == str(pid):
                raise


def _checked_status(pid: int) -> list[bytes]:
    size, _, _, text = _read(f"/proc/{pid}/statm").split()[:4]
    if size != b"0" and text == b"0":
        raise _Executing
    return _status(pid)[1]


def _family_is_writing(pid: int, fields: list[bytes], inodes: Collection[int], since: Moment) -> bool:
    if not int(fields[_FLAGS]) & _PF_EXITING and is_writing(pid, inodes):
        return True
    if not _may_have_forked(since):
        return False
    since = since._replace(last_pid=None)  # Or each descendant would ask again.
    for child in _children(pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            child_fields = _checked_status(child)
            # A child that is older than the open cannot have inherited it.
            if int(child_fields[_START_TIME]) >= since.ticks and _family_is_writing(
                child, child_fields, inodes, since
            ):
                return True
    return False


def classify_close(opener: Process, inodes: Collection[int], opened_at: Moment) -> Close:
    """May block while a process execs, and exec may wait for the daemon: so call it on a thread."""
    try:
        fields = _checked_status(opener.pid)
        if fields[_START_TIME] != opener.started:
            return Close.UNKNOWN
        if _is_dying_of_a_signal(opener.pid, fields):
            return Close.KILLED
        return Close.NOT_LAST if _family_is_writing(opener.pid, fields, inodes, opened_at) else Close.LAST
    except (OSError, IndexError, ValueError, _Executing) as error:
        _raise_own_failure(error)
        return Close.UNKNOWN


def _is_dying_of_a_signal(pid: int, fields: list[bytes]) -> bool:
    if not int(fields[_FLAGS]) & _PF_SIGNALED:
        return False
    if int(fields[_EXIT_CODE]):
        return bool(int(fields[_EXIT_CODE]) & 0x7F)
    # The flag is also set when another thread calls exit. Zero means that, unless the code is hidden.
    return _is_hidden(pid)


def _is_hidden(pid: int) -> bool:
    """Another user's, or not dumpable. The kernel guards this link as it does the exit code."""
    try:
        os.readlink(f"/proc/{pid}/cwd")
    except OSError as error:
        return error.errno == errno.EACCES
    return False


def is_locked(inodes: Collection[int]) -> bool:
    """Whether a flock or fcntl lock is held on one of these. Their numbers are too sparse to collide."""
    try:
        with open("/proc/locks", "rb") as table:
            locks = table.read()
    except OSError as error:
        _raise_own_failure(error)
        return False
    return any(b":%d " % ino in locks for ino in inodes)


def are_processors_crowded() -> bool:
    """Whether more threads want to run, this one included, than it has processors."""
    try:
        return int(_read("/proc/loadavg").split()[3].partition(b"/")[0]) > len(os.sched_getaffinity(0))
    except OSError:
        return True


def own_descriptors() -> list[int]:
    return [int(fd) for fd in os.listdir("/proc/self/fd")]
