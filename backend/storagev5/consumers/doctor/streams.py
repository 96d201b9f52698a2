"""Finds and mends torn and glued records and runs of NUL."""

from collections.abc import Callable, Iterator
from functools import partial

from storagev5.consumers.doctor.findings import BY_FIX, PROGRAM, Finding
from storagev5.consumers.doctor.salvage import is_whole, salvage
from storagev5.errors import Refused
from storagev5.publish.client_locks import client_lock
from storagev5.publish.keeper import Keep
from storagev5.publish.preconditions import IfMatch
from storagev5.publish.publisher import Publisher
from storagev5.publish.retention import charge
from storagev5.publish.streams import replace_stream
from storagev5.publish.version_names import Reason
from storagev5.publish.writes import Write
from storagev5.records import lines_forward
from storagev5.volumes.protocol import COPY_BYTES, Attributes, OpenFile, Path, show

_WORDS = {"torn": "a torn record", "glued": "a record glued to what precedes it", "nul": "a run of NUL"}
_LINES_NAMED = 5


def check_stream(publisher: Publisher, path: Path, advance: Callable[[int], None]) -> Iterator[Finding]:
    lines: dict[str, list[int]] = {}
    with publisher.volume.open(path, allow_shared=True) as file:
        for number, record in enumerate(lines_forward(file, keep_blank=True), 1):
            if not number % 1024:
                advance(record.offset)
            if is_whole(record.raw) or not record.data.strip():
                continue
            if not record.terminated and file.stat().size != record.end:
                break  # It is being written.
            for problem in salvage(record.data).problems:
                lines.setdefault(problem, []).append(number)
    if junk := lines.pop("not-json", None):
        yield Finding("not-json", path, f"no JSON on {_name_lines(junk)}", "correct or remove it by hand")
    if lines:
        problem = "; ".join(f"{_WORDS[kind]} on {_name_lines(numbers)}" for kind, numbers in lines.items())
        remedy = f"{BY_FIX}, which saves every whole record and keeps the original"
        yield Finding("damaged-records", path, problem, remedy, partial(_mend, publisher, path))


def _name_lines(numbers: list[int]) -> str:
    more = f" and {len(numbers) - _LINES_NAMED} more" if len(numbers) > _LINES_NAMED else ""
    return f"line{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers[:_LINES_NAMED]))}{more}"


def _mend(publisher: Publisher, path: Path) -> None:
    traits, retention = publisher.layout.traits(path), publisher.versions.retention()
    with publisher.volume.open(path) as file:
        size = file.opened.size
        if charge(size) > retention.max_bytes:
            raise Refused(
                f"{show(path)}: undo has no room for the original; raise `statefs retention --size`"
            )
        if not (traits.kept and retention.enabled):
            publisher.keep_copy(path, Reason.REPAIRED, PROGRAM, keep=Keep.ALWAYS)
        if file.read(size - 1, 1) == b"\n":
            write = Write(publisher, path, traits, None, None, False, PROGRAM)
            replace_stream(write, file, _mended(file, size), size, keep_mtime=True)
        else:
            _replace_if_idle(publisher, path, file)


def _replace_if_idle(publisher: Publisher, path: Path, file: OpenFile) -> None:
    """What is appended to an open last line may complete it, so nothing may be appended meanwhile."""
    opened = file.opened
    with publisher.volume.stage(path, opened.permissions) as staged:
        offset = 0
        for chunk in _mended(file, opened.size):
            staged.write(offset, chunk)
            offset += len(chunk)
        staged.set_attributes(Attributes(mtime_ns=opened.mtime_ns))
        staged.sync()
        staged.take_over(file, opened.size)
        with client_lock(publisher.volume, path):
            publisher.publish(staged, path, IfMatch(opened.version), program=PROGRAM)


def _mended(file: OpenFile, size: int) -> Iterator[bytes]:
    batch = bytearray()
    for record in lines_forward(file, 0, size, keep_blank=True):
        if is_whole(record.raw) or (found := salvage(record.data)).problems == ["not-json"]:
            batch += record.raw
        else:
            ending = b"\r\n" if record.raw.endswith(b"\r\n") else b"\n"
            batch += b"".join(whole + ending for whole in found.records)
        if len(batch) >= COPY_BYTES:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)
