"""How to tell later that a stream has only grown."""

import contextlib
import re
import zlib
from dataclasses import dataclass
from typing import NamedTuple

from storagev5.errors import InvalidArgument, IoFailure, NotFound, VersionChanged
from storagev5.records import Record, lines_backward
from storagev5.text import is_json_object
from storagev5.volumes.protocol import OpenFile, Path, Stat, Volume, show

_SAMPLE_BYTES = 4096
_CHECKED_WHOLE_BYTES = 1 << 20
_TOKEN = re.compile(r"(([0-9a-f]+)(?:-+[0-9a-f]+){3})(?:\+([0-9a-f]+)-([0-9a-f]{8}))?")


class BadToken(InvalidArgument):
    """The caller's version or cursor is none that the store gave out."""

    code = "bad-token"


@dataclass(frozen=True, slots=True)
class IfUnchangedThrough:
    """The stream is as the witness with this `version` saw it up to byte `seq`. It may have grown."""

    seq: int
    version: str


class Witness(NamedTuple):
    size: int
    """Where the last whole record ends."""
    version: str
    torn_tail_bytes: int
    """What follows `size`: a record that is being written, or whose writer died."""

    @property
    def unchanged(self) -> IfUnchangedThrough:
        return IfUnchangedThrough(self.size, self.version)


def is_torn(path: Path, record: Record) -> bool:
    """A last line that lacks only its newline is whole. In plain text, nobody can tell."""
    return not record.terminated and path[-1].endswith((".jsonl", ".json")) and not is_json_object(record.raw)


def take_witness(file: OpenFile, path: Path) -> Witness:
    found = file.stat()
    size = found.size
    if size and file.read(size - 1, 1) != b"\n":
        last = next(lines_backward(file, 0, size), None)
        if last is not None and is_torn(path, last):
            size = last.offset
    return Witness(size, f"{found.version}+{size:x}-{_fingerprint(file, size)}", found.size - size)


def _fingerprint(file: OpenFile, size: int) -> str:
    if size <= _CHECKED_WHOLE_BYTES:
        return f"{zlib.crc32(file.read(0, size)):08x}"
    samples = (file.read(offset, _SAMPLE_BYTES) for offset in (0, size // 2, size - _SAMPLE_BYTES))
    # The epoch tells of statefs's own edits between the samples.
    return f"{zlib.crc32(b''.join((*samples, (file.epoch() or '').encode()))):08x}"


class Unchanged:
    """`IfUnchangedThrough` as a precondition on one volume."""

    def __init__(self, volume: Volume, wanted: IfUnchangedThrough) -> None:
        token = _TOKEN.fullmatch(wanted.version)
        if token is None or token[3] is None:
            raise BadToken(f"{wanted.version!r} is no witness's version; take one with Store.witness")
        self._volume = volume
        self._version, self._id, self._fingerprint = token[1], int(token[2], 16), token[4]
        self._stored_size = int(token[1].split("-")[1], 16)
        self.size = int(token[3], 16)
        if not 0 <= wanted.seq <= self.size:
            raise BadToken(f"byte {wanted.seq} is outside the {self.size} bytes that the witness saw")

    def check(self, path: Path, current: Stat | None) -> None:
        if current is None or current.id != self._id or not self._has_only_grown(path, current):
            raise VersionChanged(f"{show(path)}: was rewritten since it was read; read it again")

    def _has_only_grown(self, path: Path, current: Stat) -> bool:
        try:
            with self._volume.open(path) as file:
                if current.version != self._version and current.size <= self._stored_size:
                    # An append under way has changed the times, and not yet the size.
                    with contextlib.suppress(IoFailure):
                        file.wait_for_writes()
                    if file.opened.id != self._id or file.stat().size <= self._stored_size:
                        return False
                return _fingerprint(file, self.size) == self._fingerprint
        except NotFound:
            return False
