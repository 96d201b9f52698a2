"""Streams: append whole records, page through them, and rewrite them beside appenders."""

import contextlib
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from storagev5.errors import InvalidArgument, IoFailure, Malformed, NotFound, VersionChanged
from storagev5.publish.appends import check_record_size
from storagev5.publish.files import sync_name
from storagev5.publish.preconditions import IfAbsent, IfMatch, Precondition
from storagev5.publish.publisher import check_value_size
from storagev5.publish.streams import replace_stream
from storagev5.publish.witness import BadToken, IfUnchangedThrough, Unchanged, Witness, is_torn, take_witness
from storagev5.publish.writes import (
    NEW_FILE_MODE,
    Write,
    check_mode,
    sync_written,
    with_parents,
)
from storagev5.records import Record, dump_json, lines_backward, lines_forward, parse_json
from storagev5.store.base import KeyLike
from storagev5.store.results import Page
from storagev5.store.values import Values, plain_precondition, to_bytes
from storagev5.volumes.protocol import COPY_BYTES, OpenFile, Path, publish_failed

RecordLike = Record | bytes | str | Mapping[str, Any]
StreamPrecondition = IfAbsent | IfMatch | IfUnchangedThrough

_CURSOR = re.compile(r"([0-9a-f]{1,15})-[0-9a-f]{8}")
_CURSOR_CONTEXT_BYTES = 4096


def _line(path: Path, record: RecordLike) -> bytes:
    if isinstance(record, Record):
        line = record.raw
    elif isinstance(record, bytes):
        line = record
    else:
        line = dump_json(record) if isinstance(record, Mapping) else to_bytes(record)
    ending = b"" if line.endswith(b"\n") else b"\n"
    check_record_size(path, len(line) + len(ending))
    return line + ending


def _batches(path: Path, records: Iterable[RecordLike]) -> Iterator[bytes]:
    lines, size = [], 0
    for record in records:
        lines.append(line := _line(path, record))
        size += len(line)
        if size >= COPY_BYTES:
            yield b"".join(lines)
            lines, size = [], 0
    yield b"".join(lines)


def _several(records: RecordLike | Iterable[RecordLike]) -> Iterable[RecordLike]:
    return (records,) if isinstance(records, Record | bytes | str | Mapping) else records


def _cursor(file: OpenFile, offset: int) -> str:
    """Offsets mean nothing after a rewrite, so a cursor also vouches for the bytes before it."""
    start = max(0, offset - _CURSOR_CONTEXT_BYTES)
    return f"{offset:x}-{zlib.crc32(file.read(start, offset - start)):08x}"


def _offset(name: str, file: OpenFile, cursor: str) -> int:
    if (token := _CURSOR.fullmatch(cursor)) is None:
        raise BadToken(f"{cursor!r} is no cursor; pass that of an earlier page")
    if _cursor(file, offset := int(token[1], 16)) != cursor:
        raise VersionChanged(f"{name}: was rewritten since the last page; start again without a cursor")
    return offset


def _whole_records(file: OpenFile, path: Path, start: int, end: int, backward: bool) -> Iterator[Record]:
    for record in (lines_backward if backward else lines_forward)(file, start, end):
        if record.raw[-1] == 10 or not is_torn(path, record):
            yield record


class Streams(Values):
    def _condition(self, precondition: StreamPrecondition | None) -> Precondition | None:
        if isinstance(precondition, IfUnchangedThrough):
            return Unchanged(self.volume, precondition)
        return plain_precondition(precondition)

    def append(
        self,
        key: KeyLike,
        records: RecordLike | Iterable[RecordLike],
        *,
        precondition: StreamPrecondition | None = None,
        mode: int = NEW_FILE_MODE,
        make_parents: bool = True,
        sync: bool = True,
    ) -> str:
        """Add one record or several, all or none, and return the version. `mode` is for a new stream."""
        name, path, traits = self._place(key)
        check_mode(path, mode)
        if name.endswith(".json") and not traits.stream:
            raise InvalidArgument(f"{name}: is one JSON document, which an append would break; update it")
        # The first line of a file may bring a BOM, which readers accept nowhere else.
        lines = [_line(path, record).removeprefix(BOM_UTF8) for record in _several(records)]
        for number, line in enumerate(lines, 1):
            _check_appendable(f"{name}: record {number}", line, traits.json_lines)
        condition = self._condition(precondition)

        def add() -> str:
            data = b"".join(lines)
            with contextlib.ExitStack() as stack:
                with self.volume.lock(path):
                    current = self.volume.stat(path)
                    if condition is not None:
                        condition.check(path, current)
                    check_value_size(path, len(data) + (current.size if current else 0), traits)
                    appender = self.publisher.appender(path, create=mode)
                    stack.callback(appender.close)
                    size = appender.file.opened.size
                    if data and size and appender.file.read(size - 1, 1) != b"\n":
                        data = b"\n" + data
                    try:
                        added = appender.append(data)
                    except IoFailure as error:
                        raise publish_failed(error) from error
                if sync:
                    sync_written(appender.file, path)
                    if not size:
                        sync_name(self.volume, path)
                return added.version

        if condition is not None and not self.exists(key):
            condition.check(path, None)
        return with_parents(self.volume, path, add) if make_parents else add()

    def records(
        self, key: KeyLike, *, backward: bool = False, start: int = 0, end: int | None = None
    ) -> Iterator[Record]:
        """The whole records between two offsets of one version, in bounded memory."""
        path = self._place(key)[1]
        with self.open(key) as file:
            yield from _whole_records(file, path, start, file.opened.size if end is None else end, backward)

    def read_page(
        self,
        key: KeyLike,
        cursor: str | None = None,
        *,
        backward: bool = False,
        limit: int = 1000,
        max_bytes: int = 1 << 20,
    ) -> Page:
        """At most `limit` records in `max_bytes`, but always one if there is one."""
        name, path, _ = self._place(key)
        if limit < 1:
            raise InvalidArgument(f"a page needs a limit of at least 1, not {limit}")
        with self.open(key) as file:
            size = file.opened.size
            position = _offset(name, file, cursor) if cursor is not None else size if backward else 0
            start, end = (0, position) if backward else (position, size)
            records: list[Record] = []
            for record in _whole_records(file, path, start, end, backward):
                max_bytes -= len(record.raw)
                if records and (len(records) == limit or max_bytes < 0):
                    return Page(records, _cursor(file, position), True)
                records.append(record)
                position = record.offset if backward else record.end
            return Page(records, _cursor(file, position), False)

    def witness(self, key: KeyLike) -> Witness:
        """Take this before reading the records that `replace_records` is to replace."""
        with self.open(key) as file:
            return take_witness(file, self._place(key)[1])

    def replace_records(
        self,
        key: KeyLike,
        records: Iterable[RecordLike],
        preserve_from: int | None = None,
        precondition: StreamPrecondition | None = None,
        *,
        mode: int | None = None,
        make_parents: bool = False,
        keep_mtime: bool = False,
    ) -> str:
        """Atomically put `records` in place of the bytes before `preserve_from`, and return the version.

        `preserve_from` defaults to the `seq` of an `IfUnchangedThrough`, else to the present end.
        `records` may be a generator that reads this very stream. `keep_mtime` is for a rewrite that
        is no activity: the client orders and expires sessions by that time.
        """
        _, path, traits = self._place(key)
        if preserve_from is None and isinstance(precondition, IfUnchangedThrough):
            preserve_from = precondition.seq
        condition, chunks = self._condition(precondition), _batches(path, _several(records))
        write = Write(self.publisher, path, traits, condition, mode, make_parents, self.program)
        try:
            source = self.open(key)
        except NotFound:
            if condition is not None:
                condition.check(path, None)
            if preserve_from:
                raise
            write.precondition = IfAbsent()
            return write.atomically(chunks).version
        with source:
            return replace_stream(write, source, chunks, preserve_from, keep_mtime).version


def _check_appendable(what: str, line: bytes, json_lines: bool) -> None:
    if line.index(b"\n") != len(line) - 1:
        raise InvalidArgument(f"{what} holds a newline; give one line for each record")
    if json_lines:
        try:
            parse_json(line, exact=False)
        except Malformed as error:
            raise InvalidArgument(f"{what} is {error}; give one JSON value on each line") from None
