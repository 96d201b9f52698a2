"""Sizes as people write them."""

import re

from storagev5.errors import InvalidArgument


def parse_size(option: str, text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,19}(?:\.[0-9]+)?) ?([KMGT]?)(?:I?B)?", text.strip().upper())
    if found is None:
        raise InvalidArgument(f"{option} {text}: not a size; write it like 500M or 2GiB")
    return int(float(found[1]) * (1 << 10 * " KMGT".index(found[2] or " ")))
