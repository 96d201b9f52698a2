"""Puts a transcript's text into Markdown so that it stays text, there and in a terminal."""

import html
import re
from urllib.parse import quote

from storagev5.text import printable

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ASCII_CONTROL = bytes([*range(9), *range(11, 32), 127])
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_BACKTICKS = re.compile(r"`+")
_INLINE_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$@#{]|://|www\.")
_BLOCK_MARKUP = re.compile(r"^([ \t+=:-]|[0-9]+[.)])", re.MULTILINE)


def _visible(text: str) -> str:
    if text.isascii() and len(text.encode().translate(None, _ASCII_CONTROL)) == len(text):
        return text
    return _CONTROL.sub(lambda found: printable(found[0]), text.replace("\r\n", "\n"))


def _ticks_around(text: str, least: int) -> str:
    longest = max(map(len, _BACKTICKS.findall(text))) if "`" * least in text else 0
    return "`" * max(least, longest + 1)


def fenced(text: str, language: str = "text") -> str:
    text = _visible(text).strip("\n")
    fence = _ticks_around(text, 3)
    return f"{fence}{language}\n{text}\n{fence}\n\n"


def output(text: str) -> str:
    """What a program printed, without its colours."""
    return fenced(_COLOUR.sub("", text))


def prose(text: str) -> str:
    """Plain paragraphs as they are. Anything else in a fence: escapes would spoil it for an editor."""
    if not text.strip():
        return ""
    if _INLINE_MARKUP.search(text) or _BLOCK_MARKUP.search(text) or _visible(text) != text:
        return fenced(text, "markdown")
    return text.strip("\n") + "\n\n"


def one_line(text: str, limit: int) -> str:
    line = " ".join(text[: limit * 4].split())
    return printable(line if len(line) <= limit else line[: limit - 1] + "…")


def inline(text: str, limit: int = 300) -> str:
    """For the middle of a line."""
    line = one_line(text, limit)
    if not _INLINE_MARKUP.search(line):
        return line
    ticks, pad = _ticks_around(line, 1), " " * ("`" in line)
    return f"{ticks}{pad}{line}{pad}{ticks}"


def folded(label: str, body: str) -> str:
    """`body` is Markdown. Inside the summary's line only HTML has meaning."""
    summary = html.escape(one_line(label, 100), quote=False)
    return f"<details><summary>{summary}</summary>\n\n{body}</details>\n\n"


def link(label: str, *segments: str) -> str:
    target = "/".join(quote(segment, safe="", errors="backslashreplace") for segment in segments)
    return f"[{inline(label)}]({target})"
