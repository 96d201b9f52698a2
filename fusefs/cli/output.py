"""What every command prints the same way: errors, exit statuses, JSON, tables and sizes."""

import codecs
import re
import sys
from collections.abc import Iterable, Sequence

from storagev5 import errors
from storagev5.records import json_text
from storagev5.text import printable

_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")
_EXIT_STATUSES: dict[type[Exception], int] = {
    errors.InvalidKey: 2,
    errors.InvalidArgument: 2,
    errors.PreconditionFailed: 3,
    errors.NotFound: 4,
}


def exit_status(error: Exception) -> int:
    return next((status for kind, status in _EXIT_STATUSES.items() if isinstance(error, kind)), 1)


def print_error(error: object) -> None:
    print(f"statefs: {printable(str(error))}", file=sys.stderr)


def print_bytes(chunks: Iterable[bytes]) -> None:
    """As they are, except that a terminal gets control characters as escapes."""
    if sys.stdout.isatty():
        for text in codecs.iterdecode(chunks, "utf-8-sig", "backslashreplace"):
            sys.stdout.write(_CONTROLS.sub(lambda control: printable(control[0]), text))
    else:
        sys.stdout.buffer.writelines(chunks)
    sys.stdout.flush()


def print_json(value: object) -> None:
    print(json_text(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain aligned columns: a drawn table takes seconds for the thousands of rows that a root has."""
    from rich.cells import cell_len

    lines = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())


def human_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"
