"""JSON and JSON Lines as people save them: a BOM, CRLF, blank lines, no final newline."""

import io
import json
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import orjson

from storagev5.errors import InvalidArgument, Malformed, TooLarge
from storagev5.limits import MAX_RECORD_BYTES
from storagev5.volumes.protocol import OpenFile

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_BEYOND_64_BITS = b"0" * 19
_FIRST_READ_BYTES = 64 << 10
_LARGEST_READ_BYTES = 1 << 20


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
        return json.loads(text.decode("utf-8-sig"), parse_constant=_refuse_constant)
    except RecursionError:
        raise Malformed("JSON is nested too deeply") from None
    except ValueError as error:
        raise Malformed(f"not JSON: {str(error).partition(';')[0]}") from None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no JSON value")


def dump_json(value: Any, indent: bool = False) -> bytes:
    """UTF-8 with no final newline: one line, or indented by two spaces as the client does."""
    try:
        return orjson.dumps(value, option=orjson.OPT_INDENT_2 if indent else 0)
    except orjson.JSONEncodeError:
        pass
    try:
        text = json.dumps(
            value,
            ensure_ascii=False,
            allow_nan=False,
            indent=2 if indent else None,
            separators=(",", ": " if indent else ":"),
        )
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgument(f"cannot be written as JSON: {error}") from None
    return text.encode(errors="backslashreplace")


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


def lines_forward(
    file: OpenFile, start: int = 0, end: int | None = None, *, keep_blank: bool = False
) -> Iterator[Record]:
    """The lines between two offsets. The last may be unterminated: a whole record, or a torn one."""
    end = file.stat().size if end is None else end
    offset, pending, sizes = start, [], _read_sizes()
    while start < end and (chunk := file.read(start, min(next(sizes), end - start))):
        start += len(chunk)
        for raw in io.BytesIO(chunk):
            if raw[-1] != 10 and start < end:
                pending.append(raw)
                _check_length(start - offset, offset)
                continue
            line = b"".join((*pending, raw)) if pending else raw
            pending.clear()
            if keep_blank or not _is_blank(line):
                yield Record(offset, line)
            offset += len(line)
    if pending and (keep_blank or not _is_blank(b"".join(pending))):
        yield Record(offset, b"".join(pending))


def lines_backward(
    file: OpenFile, start: int = 0, end: int | None = None, *, keep_blank: bool = False
) -> Iterator[Record]:
    """The same lines as `lines_forward`, last first."""
    size = file.stat().size
    line_end = position = size if end is None else min(end, size)
    pending: list[bytes] = []
    sizes = _read_sizes()
    while position > start:
        wanted = min(next(sizes), position - start)
        position -= wanted
        chunk, stop = file.read(position, wanted), wanted
        if len(chunk) < wanted:
            line_end, pending, stop = position + len(chunk), [], len(chunk)  # Cut short meanwhile.
        while stop:
            cut = chunk.rfind(b"\n", 0, stop if pending else stop - 1) + 1
            pending.append(chunk[cut:stop])
            if not cut and position > start:
                _check_length(line_end - position, position)
                break
            line, line_end, stop = b"".join(reversed(pending)), position + cut, cut
            pending.clear()
            if keep_blank or not _is_blank(line):
                yield Record(line_end, line)


def _read_sizes() -> Iterator[int]:
    """Small at first, since many callers want only a few lines."""
    size = _FIRST_READ_BYTES
    while True:
        yield size
        size = min(size * 2, _LARGEST_READ_BYTES)


def _is_blank(line: bytes) -> bool:
    return line.isspace() or (line[0] == BOM_UTF8[0] and not line.removeprefix(BOM_UTF8).strip())


def _check_length(length: int, offset: int) -> None:
    if length > MAX_RECORD_BYTES:
        raise TooLarge(f"the line at byte {offset} is longer than a record's {MAX_RECORD_BYTES >> 20} MiB")
