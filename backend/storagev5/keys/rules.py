"""The rules that every segment of every key obeys. Nothing is ever cleaned up into something valid."""

import re

from storagev5.errors import InvalidKey
from storagev5.keys.working import is_working_name
from storagev5.limits import MAX_SEGMENT_BYTES
from storagev5.text import printable
from storagev5.volumes.protocol import ASIDE

__all__ = ["check_segment", "is_working_name", "length_fault", "quote", "segment_fault"]

_DEVICES = frozenset(
    ["con", "prn", "aux", "nul", *(f"{port}{digit}" for port in ("com", "lpt") for digit in range(10))]
)
_SEPARATOR = re.compile(r"[/\\\0]")


def quote(name: str) -> str:
    return f"'{printable(name if len(name) <= 120 else name[:117] + '...')}'"


def length_fault(name: str) -> str | None:
    try:
        size = len(name) if name.isascii() else len(name.encode(errors="surrogateescape"))
    except UnicodeEncodeError:
        return "holds a lone surrogate, which no file name can"
    return f"is longer than {MAX_SEGMENT_BYTES} bytes" if size > MAX_SEGMENT_BYTES else None


def segment_fault(name: str) -> str | None:
    """The rule that `name` breaks, as the end of a sentence."""
    stem = name.rstrip(". ").lower()
    if not stem:
        return "consists only of dots and spaces" if name else "is empty"
    if _SEPARATOR.search(name):
        return "holds a slash, a backslash or NUL"
    if stem in _DEVICES:
        return "is a reserved device name"
    if stem[0] == "." and ASIDE.fullmatch(stem):
        return "has the shape of a staging name (.<16 hex>.aside)"
    return length_fault(name)


def check_segment(name: str) -> None:
    if fault := segment_fault(name):
        raise InvalidKey(f"the name {quote(name)} {fault}; choose another")
