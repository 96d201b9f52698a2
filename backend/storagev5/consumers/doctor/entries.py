"""Checks that need only a name and its `stat`."""

import contextlib
import re
import time
from collections.abc import Iterator
from functools import partial

from storagev5.consumers.doctor.findings import BY_FIX, PROGRAM, Finding
from storagev5.consumers.processes import Processes
from storagev5.errors import LockTimeout, Malformed, Refused
from storagev5.keys.rules import segment_fault
from storagev5.keys.traits import Traits
from storagev5.keys.working import LOCK
from storagev5.publish.client_locks import STALE_SECONDS, client_lock
from storagev5.publish.keeper import Keep
from storagev5.publish.preconditions import IfMatch
from storagev5.publish.publisher import Publisher
from storagev5.records import parse_json
from storagev5.volumes.protocol import Attributes, Path, Stat, Volume

_CLIENT_STAGING = re.compile(r"(.+)\.tmp\.(?:[0-9]{1,9}\.[0-9a-f]{12}|[0-9a-f]{8})", re.DOTALL)
_PID_LOCKS = (("daemon.lock",), ("computer-use.lock",), (".update.lock",))
_LARGEST_LOCK_FILE = 64 << 10


def is_installed(path: Path) -> bool:
    """Put there by git, npm or a job's own commands, with whatever links and names they use."""
    return (
        (path[0] == "plugins" and len(path) > (5 if path[1:2] == ("cache",) else 3))
        or (path[0] == "local" and len(path) > 1)
        or (path[0] == "jobs" and path[2:3] == ("tmp",))
        or "node_modules" in path[:-1]
    )


def _is_old(found: Stat) -> bool:
    return abs(time.time() - found.mtime_ns / 1e9) > STALE_SECONDS


def check_name(path: Path) -> Iterator[Finding]:
    if fault := segment_fault(path[-1]):
        yield Finding("bad-name", path, f"its name {fault}, so it has no key", "rename it")


def check_other(volume: Volume, path: Path, found: Stat) -> Iterator[Finding]:
    """Neither a file nor a directory."""
    if not found.is_symlink:
        yield Finding(
            "special-file", path, "a FIFO, socket or device, which cannot be opened", "move it away"
        )
    elif path != ("debug", "latest"):
        problem = f"a symlink to {volume.readlink(path)}, which the namespaces and the store do not follow"
        remedy = "put a copy here, or give --follow-links its target's directory unless that leads back here"
        yield Finding("symlink", path, problem, remedy)


def check_file(publisher: Publisher, path: Path, found: Stat, traits: Traits) -> Iterator[Finding]:
    if found.links > 1 and not traits.checkpoint:
        problem = "has a second hard link, so the namespaces and the store refuse it"
        yield Finding("hard-link", path, problem, "replace it with a copy, or remove the other name")
    if traits.checkpoint and traits.namespace is None:
        yield Finding(
            "bad-name", path, "its name is no checkpoint's (<hex>@v<N>), so it has no key", "move it away"
        )
    if traits.secret or traits.namespace == "globalConfig":
        yield from check_exposure(publisher.volume, path, found)
    if ".tmp." in path[-1] and (staging := _CLIENT_STAGING.fullmatch(path[-1])):
        # Not by the pid in its name, which may be that of a live client in a container.
        if _is_old(found):
            yield _client_leftover(publisher, path, found, (*path[:-1], staging[1]))
    elif path in _PID_LOCKS and found.size <= _LARGEST_LOCK_FILE:
        yield from _check_pid_lock(publisher, path)


def check_exposure(volume: Volume, path: Path, found: Stat) -> Iterator[Finding]:
    if found.mode & 0o066:
        problem = f"holds secrets, and its mode {found.permissions:04o} lets others in"
        mend = partial(volume.set_attributes, path, Attributes(mode=found.mode & 0o700))
        yield Finding("exposed-secret", path, problem, f"{BY_FIX}, or chmod go= it", mend)


def _client_leftover(publisher: Publisher, path: Path, found: Stat, target: Path) -> Finding:
    problem = "a staging file whose writer is gone"
    if publisher.layout.traits(path).secret and found.size:
        return Finding(
            "leftover", path, problem, "remove it by hand: it may hold a credential, which is never kept"
        )

    def mend() -> None:
        if found.size:
            with publisher.volume.open(path, allow_shared=True) as file:
                if publisher.keep_unfinished(target, file, keep=Keep.ALWAYS) is None:
                    raise Refused("it may hold a credential, which is never kept; remove it by hand")
        publisher.remove(path, IfMatch(found.version), program=PROGRAM)

    return Finding("leftover", path, problem, mend=mend)


def _check_pid_lock(publisher: Publisher, path: Path) -> Iterator[Finding]:
    text, found = publisher.volume.read(path, _LARGEST_LOCK_FILE, True)
    try:
        holder = parse_json(text)
    except Malformed:
        return
    pid, started = (
        (holder.get("pid"), holder.get("procStart")) if isinstance(holder, dict) else (holder, None)
    )
    processes = Processes(publisher.volume)
    if type(pid) is int and 0 < pid < 1 << 31 and not processes.may_be_running(found, pid, started):
        mend = partial(publisher.remove, path, IfMatch(found.version), program=PROGRAM, keep=Keep.ALWAYS)
        yield Finding("stale-lock", path, f"a lock of process {pid}, which has ended", mend=mend)


def check_lock(volume: Volume, path: Path, found: Stat) -> Iterator[Finding]:
    if path[-1].endswith(LOCK) and found.is_directory and _is_old(found) and not volume.names(path):
        problem = f"a lock that nobody has refreshed for over {STALE_SECONDS:.0f} s"
        yield Finding("stale-lock", path, problem, mend=partial(_take_over, volume, path))


def _take_over(volume: Volume, lock: Path) -> None:
    with (
        contextlib.suppress(LockTimeout),
        client_lock(volume, (*lock[:-1], lock[-1].removesuffix(LOCK)), timeout=0),
    ):
        pass


def check_leftovers(publisher: Publisher, directory: Path) -> Iterator[Finding]:
    mend = partial(publisher.clear_leftovers, directory, keep=Keep.ALWAYS)
    for name in sorted(publisher.volume.leftovers(directory)):
        yield Finding(
            "leftover", (*directory, name), "a staging file of a write that never finished", mend=mend
        )
