"""How the file at a volume path is to be treated, whichever way it was reached."""

import enum
from typing import NamedTuple


class Discipline(enum.StrEnum):
    ATOMIC = "atomic"
    IN_PLACE = "inPlace"
    FOLLOW_ATOMIC = "followAtomic"


class Traits(NamedTuple):
    namespace: str | None
    """None for a file that has no key."""
    discipline: Discipline
    """What a write that is no append gets by default."""
    stream: bool = False
    """Grows by lines, and has no size limit."""
    json_lines: bool = False
    working: bool = False
    """A temporary, lock or backup name that is no key; of keys, only the unmistakable (`X~`, `.X.swp`)."""
    secret: bool = False
    kept: bool = False
    """Earlier versions are kept for undo."""
    checkpoint: bool = False
    """The client hard-links these between sessions."""
    global_config: bool = False
    """`.claude.json` itself."""
