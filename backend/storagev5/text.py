"""Small judgements on users' text."""

import json


def printable(text: str) -> str:
    """One line, with control characters and lone surrogates spelled as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def is_json_object(text: bytes) -> bool:
    try:
        return isinstance(json.loads(text, parse_int=str), dict)
    except (ValueError, RecursionError):
        return False
