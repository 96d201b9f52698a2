"""Short forms that the declarations share."""

from functools import partial

from storagev5.keys.shapes import Kind, Rule, Shape, excluding, matching
from storagev5.keys.traits import Discipline

Stream = partial(Shape, kind=Kind.STREAM)
Tree = partial(Shape, kind=Kind.TREE)
IN_PLACE = Discipline.IN_PLACE
MEDIUM, HIGH, VERY_HIGH = "medium", "high", "very high"
ALWAYS = ".*"

STAMP = matching("stamp", r"[0-9]{1,16}", "must be 1 to 16 ASCII digits")


def no_lock(name: str) -> Rule:
    return excluding(name, r".*\.lock(/.*)?", "must not end in .lock, which marks a lock directory")
