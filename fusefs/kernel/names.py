"""File names as the kernel passes them, and as Python's `os` spells them."""

import sys

ENCODING = sys.getfilesystemencoding()


def decode(name: bytes) -> str:
    return name.decode(ENCODING, "surrogateescape")


def encode(name: str) -> bytes:
    return name.encode(ENCODING, "surrogateescape")
