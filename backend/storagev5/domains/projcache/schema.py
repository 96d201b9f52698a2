"""The records of `session_projcache`, as versions 3 to 6 wrote them."""

from typing import Annotated, Any, NotRequired

from pydantic import AfterValidator, Field, StrictBool, StrictFloat, StrictInt, StrictStr
from typing_extensions import TypedDict

from storagev5.domains.backends.protocol import as_integer
from storagev5.domains.spec import DomainSpec

TABLE = "sessions"


def _whole(number: float) -> int:
    whole = as_integer(number)
    if whole is None:
        raise ValueError("must be an integer")
    return whole


_Integer = Annotated[StrictInt | StrictFloat, AfterValidator(_whole)]
_Count = Annotated[_Integer, Field(ge=0)]


class Identity(TypedDict):
    createdAt: _Count
    cwd: NotRequired[StrictStr]
    isSeeded: NotRequired[StrictBool]
    inheritedEventCount: NotRequired[_Count]


class Row(TypedDict):
    ver: _Count
    seq: Annotated[_Integer, Field(ge=-1)]
    val: Any


class Checkpoint(TypedDict):
    identity: Identity
    rows: dict[str, Row]


SESSION_PROJCACHE = DomainSpec(
    "session_projcache",
    6,
    {TABLE: Checkpoint},
    layout="per-record",
    compatible_versions=(3, 4, 5),
    invalid_records="backup-and-skip",
)


def with_lineage(identity: Identity) -> Identity:
    """A record from before lineage was written is of a session that is no fork."""
    return {
        **identity,
        "isSeeded": identity.get("isSeeded", False),
        "inheritedEventCount": identity.get("inheritedEventCount", 0),
    }


def stored_title(checkpoint: Checkpoint) -> str | None:
    row = checkpoint["rows"].get("title")
    return row["val"] if row and row["ver"] == 1 and isinstance(row["val"], str) and row["val"] else None
