"""Small judgements on users' text."""

import json
import unicodedata


def printable(text: str) -> str:
    """One line, with control characters and lone surrogates spelled as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def composed(text: str) -> str:
    """For searches: macOS spells the accents in file names as characters of their own."""
    return unicodedata.normalize("NFC", text)


def is_json_object(text: bytes) -> bool:
    """As the client judges it. Left alone, `json` would also take UTF-16 and NaN, which `int` refuses."""
    try:
        return isinstance(json.loads(text.decode("utf-8-sig"), parse_int=str, parse_constant=int), dict)
    except (ValueError, RecursionError):
        return False
