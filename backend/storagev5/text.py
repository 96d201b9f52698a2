"""Keeps users' text from acting on a terminal or a log."""


def printable(text: str) -> str:
    """One line, with control characters and lone surrogates spelled as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
