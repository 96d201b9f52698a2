"""The temporary, lock and backup names that editors and the client put beside real files."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from storagev5.volumes.protocol import PRIVATE, Path

WORKING_HOME: Path = (*PRIVATE, "working")
"""Holds, by mount path, the working files that cannot lie beside a real file."""

LOCK = ".lock"

_TRANSIENT_SUFFIX = r"\.tmp(?:\.[0-9A-Za-z]+){1,2}|~|-journal|-wal|-shm"
_SWAP_SUFFIX = r"\.sw[a-px]|\.swpx"
# GNU patch, VS Code and JetBrains editors.
_TOOL_SUFFIX = r"\.o[0-9A-Za-z]{6}|\.orig|\.vsctmp|___jb_(?:tmp|old)___"
# `mktemp X.XXXXXX` and Python's mkstemp. After any other name, so long a suffix is a file's own.
_RANDOM_SUFFIXED = r"()([^.].*\.(?:jsonl?|md|txt))(\.[0-9A-Za-z_]{6,10})"
_DECORATED = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        rf"()(.+?)({_TRANSIENT_SUFFIX}|\.tmp|\.lock|\.bak|\.[0-9]+|{_TOOL_SUFFIX})",
        rf"(\.)(.+)({_SWAP_SUFFIX}|\.[0-9A-Za-z]{{6}}|\.[0-9]+\.tmp)",
        _RANDOM_SUFFIXED,
        r"(#)(.+)(#)",
        r"(\.#)(.+)()",
    )
]
# vim probes a directory with 4913, then with each 123rd number.
_VIM_PROBE = r"4913|5036|5159|5282"
_ANONYMOUS = re.compile(
    rf"{_VIM_PROBE}|sed[0-9A-Za-z]{{6}}|tmp[0-9A-Za-z_]{{8}}(?:\.tmp)?|tmp\.[0-9A-Za-z]{{10}}"
    r"|(?:\.#-emacs|\.goutputstream-|XX)[0-9A-Za-z]{6}|(?:\.lock){1,2}"
)
_TRANSIENT = re.compile(
    rf".+(?:\.tmp(?:\.[0-9]+)?\.[0-9a-f]{{8,}}|~|\.(?:db|sqlite3?)-(?:journal|wal|shm))"
    rf"|\..+(?:{_SWAP_SUFFIX})|#.+#|\.#.+|{_VIM_PROBE}",
    re.DOTALL,
)


class Decoration(NamedTuple):
    """A working name, split around the name of the file that it serves."""

    prefix: str
    base: str
    suffix: str

    def around(self, base: str) -> str:
        return self.prefix + base + self.suffix


def decorations(name: str) -> Iterator[Decoration]:
    """Each way to read `name` as the working name of another file."""
    for pattern in _DECORATED:
        if found := pattern.fullmatch(name):
            yield Decoration(*found.groups())


def served_names(name: str) -> Iterator[str]:
    """The files that `name` may serve. vim and rsync add no second dot to a dot-file's name."""
    for prefix, base, _ in decorations(name):
        yield base
        if prefix == ".":
            yield prefix + base


def has_only_a_random_suffix(name: str) -> bool:
    """It fits words too, so it may as well be a file of the user's, such as `settings.json.secret`."""
    return [pattern.pattern for pattern in _DECORATED if pattern.fullmatch(name)] == [_RANDOM_SUFFIXED]


def is_anonymous(name: str) -> bool:
    """A working name that does not tell which file it serves."""
    return _ANONYMOUS.fullmatch(name) is not None


def is_working_name(name: str) -> bool:
    return is_anonymous(name) or any(decorations(name))


def is_transient(name: str) -> bool:
    """A working name that nobody gives to a file of their own, as they do `yarn.lock` or `1.0`."""
    return _TRANSIENT.fullmatch(name) is not None
