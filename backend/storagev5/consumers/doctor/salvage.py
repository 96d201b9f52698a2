"""Takes a damaged line of JSON Lines apart, into the whole records in it and the rest."""

import json
import re
from typing import NamedTuple

from storagev5.errors import Malformed
from storagev5.records import parse_json

# Read as Latin-1, every byte is one character: positions are offsets, and bytes come back unchanged.
_decode = json.JSONDecoder(parse_int=str).raw_decode
_RECORD_ONLY_FIELDS = frozenset(("sessionId", "leafUuid", "messageId", "pastedContents"))
_START = re.compile(r'\{\s*"')
_FOLLOWED_BY_RECORD = re.compile(r"\s*(?:\{|\Z)")
_MOST_FALSE_STARTS = 200
_LONGEST_CUT_TOKEN = 6


class Salvage(NamedTuple):
    records: list[bytes]
    problems: list[str]
    """Any of "nul", "glued" and "torn"; or "not-json" alone, for a line that must stay as it is."""


def is_whole(line: bytes) -> bool:
    try:
        parse_json(line, exact=False)
    except Malformed:
        try:
            # The client reads bytes that are no UTF-8.
            json.loads(line.decode("utf-8-sig", "replace"), parse_int=str)
        except (ValueError, RecursionError):
            return False
    return True


def salvage(line: bytes) -> Salvage:
    """`line` is not whole, and has no BOM or line ending."""
    records: list[str] = []
    fragments: list[str] = []
    pieces = re.split("\0+", line.decode("latin-1"))
    for piece in pieces:
        _take_apart(piece, records, fragments)
    if len(pieces) > 1:
        problems = ["nul", *(["torn"] if fragments else [])]
    elif all(_is_cut_short(fragment) or (records and fragment == "{") for fragment in fragments):
        problems = [*(["torn"] if fragments else []), *(["glued"] if records else [])]
    else:
        return Salvage([], ["not-json"])
    return Salvage([record.encode("latin-1") for record in records], problems or ["not-json"])


def _take_apart(text: str, records: list[str], fragments: list[str]) -> None:
    taken = position = false_starts = 0
    while false_starts < _MOST_FALSE_STARTS and (found := _START.search(text, position)):
        start = found.start()
        try:
            value, position = _decode(text, start)
        except (ValueError, RecursionError):
            position, false_starts = start + 1, false_starts + 1
            continue
        # A record may be cut right after an object inside it, and that object is no record.
        before = text[max(taken, start - 16) : start].rstrip()
        nested = before.endswith((":", ",", "[")) and not _RECORD_ONLY_FIELDS & value.keys()
        if not nested and (start == taken or _FOLLOWED_BY_RECORD.match(text, position)):
            if fragment := text[taken:start].strip():
                fragments.append(fragment)
            records.append(text[start:position])
            taken = position
    if fragment := text[taken:].strip():
        fragments.append(fragment)


def _is_cut_short(fragment: str) -> bool:
    """Whether it is the start of a record, unlike a line that someone mistyped or laid out."""
    if not _START.match(fragment):
        return False
    try:
        _decode(fragment)
    except json.JSONDecodeError as error:
        near_end = len(fragment) - error.pos <= _LONGEST_CUT_TOKEN and fragment[-1] not in "}]"
        return error.pos == len(fragment) or near_end or error.msg.startswith("Unterminated string")
    except RecursionError:
        pass
    return False
