"""JSON and JSON Lines as people save them: a BOM, CRLF, blank lines, no final newline."""

import functools
import io
import json
import os
from codecs import BOM_UTF8
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn

import orjson

from storagev5.errors import InvalidArgument, Malformed, TooLarge
from storagev5.limits import MAX_RECORD_BYTES
from storagev5.volumes.protocol import OpenFile

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_BEYOND_64_BITS = b"0" * 19
_BRACE = ord("{")
_FIRST_READ_BYTES = 64 << 10
_LARGEST_READ_BYTES = 256 << 10


def parse_json(text: bytes | str, *, exact: bool = True) -> Any:
    """Raises `Malformed`. `exact=False` is faster, but may round integers beyond 64 bits."""
    if isinstance(text, str):
        text = text.encode(errors="backslashreplace")
    if not exact or _BEYOND_64_BITS not in text.translate(_DIGITS_TO_ZERO):
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError:
            pass
    # orjson rounds huge integers, and refuses a BOM and the lone surrogates that JavaScript writes.
    try:
        return json.loads(text.decode("utf-8-sig"), parse_int=_integer, parse_constant=_refuse_constant)
    except RecursionError:
        raise Malformed("JSON is nested too deeply") from None
    except ValueError as error:
        raise Malformed(f"not JSON: {str(error).partition(';')[0]}") from None


def _integer(digits: str) -> int | Decimal:
    """Python refuses the longest integers, which take quadratic time. A Decimal is exact too."""
    try:
        return int(digits)
    except ValueError:
        return Decimal(digits)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no JSON value")


def dump_json(value: Any, indent: bool = False) -> bytes:
    """UTF-8 with no final newline: one line, or indented by two spaces as the client does."""
    try:
        return orjson.dumps(value, option=orjson.OPT_INDENT_2 if indent else 0)
    except orjson.JSONEncodeError:
        pass
    try:
        text = json_text(
            value,
            ensure_ascii=False,
            allow_nan=False,
            indent=2 if indent else None,
            separators=(",", ": " if indent else ":"),
        )
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgument(f"cannot be written as JSON: {error}") from None
    return text.encode(errors="backslashreplace")


def json_text(value: Any, **options: Any) -> str:
    """`json.dumps` for what `parse_json` gives. It can write a Decimal only as a string, to unquote after."""
    mark = os.urandom(16).hex()

    def marked(number: object) -> str:
        if not (isinstance(number, Decimal) and number.is_finite()):
            raise TypeError(f"a {type(number).__name__} is no JSON value")
        return f"{mark}{number}{mark}"

    return json.dumps(value, default=marked, **options).replace(f'"{mark}', "").replace(f'{mark}"', "")


class Record(NamedTuple):
    """One line of a stream."""

    offset: int
    raw: bytes
    """As stored, with its line ending if it has one."""

    @property
    def end(self) -> int:
        """Where the next line starts."""
        return self.offset + len(self.raw)

    @property
    def data(self) -> bytes:
        """Without a BOM or the line ending."""
        return self.raw.removeprefix(BOM_UTF8).removesuffix(b"\n").removesuffix(b"\r")

    @property
    def terminated(self) -> bool:
        return self.raw.endswith(b"\n")

    def json(self) -> Any:
        return parse_json(self.raw)


_new_record = functools.partial(tuple.__new__, Record)


def lines_forward(
    file: OpenFile, start: int = 0, end: int | None = None, *, keep_blank: bool = False
) -> Iterator[Record]:
    """The lines between two offsets. The last may be unterminated: a whole record, or a torn one."""
    offset = start
    for lines in _runs_forward(file, start, file.stat().size if end is None else end):
        for line in lines:
            if line[0] == _BRACE or keep_blank or not _is_blank(line):
                yield _new_record((offset, line))
            offset += len(line)


def _runs_forward(file: OpenFile, position: int, end: int) -> Iterator[list[bytes]]:
    pending: list[bytes] = []
    sizes = _read_sizes()
    while position < end and (chunk := file.read(position, min(next(sizes), end - position))):
        position += len(chunk)
        lines = io.BytesIO(chunk).readlines()
        unfinished = [] if chunk.endswith(b"\n") else [lines.pop()]
        if lines:
            lines[0], pending = b"".join((*pending, lines[0])), []
            yield lines
        pending += unfinished
        _check_length(pending, position)
    if pending:
        yield [b"".join(pending)]


def lines_backward(
    file: OpenFile, start: int = 0, end: int | None = None, *, keep_blank: bool = False
) -> Iterator[Record]:
    """The same lines as `lines_forward`, last first."""
    size = file.stat().size
    for run_end, lines in _runs_backward(file, start, size if end is None else min(end, size)):
        offset = run_end
        for line in reversed(lines):
            offset -= len(line)
            if line[0] == _BRACE or keep_blank or not _is_blank(line):
                yield _new_record((offset, line))


def _runs_backward(file: OpenFile, start: int, position: int) -> Iterator[tuple[int, list[bytes]]]:
    """Runs of whole lines, each with the offset at which it ends."""
    pending: list[bytes] = []  # A line whose start is yet to be read, last piece first.
    sizes, run_end = _read_sizes(), position
    while position > start:
        wanted = min(next(sizes), position - start)
        position -= wanted
        chunk = file.read(position, wanted)
        if len(chunk) < wanted:
            run_end, pending = position + len(chunk), []  # The file was cut short meanwhile.
        lines = io.BytesIO(chunk).readlines()
        if lines and not chunk.endswith(b"\n"):
            pending.append(lines.pop())
        if lines:
            yield run_end, [*lines[1:], b"".join(reversed(pending))] if pending else lines[1:]
            run_end, pending = position + len(lines[0]), lines[:1]
        _check_length(pending, position)
    if pending:
        yield run_end, [b"".join(reversed(pending))]


def _read_sizes() -> Iterator[int]:
    """Small at first, since many callers want only a few lines."""
    size = _FIRST_READ_BYTES
    while True:
        yield size
        size = min(size * 2, _LARGEST_READ_BYTES)


def _is_blank(line: bytes) -> bool:
    return line.isspace() or (line[0] == BOM_UTF8[0] and not line.removeprefix(BOM_UTF8).strip())


def _check_length(pieces: list[bytes], offset: int) -> None:
    if sum(map(len, pieces)) > MAX_RECORD_BYTES:
        raise TooLarge(
            f"the line around byte {offset} is longer than a record's {MAX_RECORD_BYTES >> 20} MiB"
        )
