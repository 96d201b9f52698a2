"""Whether the process that left a marker still runs."""

_STATE, _START_TIME = 0, 19


def start_time(pid: int) -> str | None:
    """What the client records as `procStart`: clock ticks since boot. None if it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:
            fields = status.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[_STATE] == b"Z" else fields[_START_TIME].decode()


def is_running(pid: int, started: object = None) -> bool:
    """A pid is given out again, so `started` must match too, where the marker has it."""
    try:
        found = start_time(pid)
    except PermissionError:
        return True
    return found is not None and (started is None or str(started) == found)
