"""What the store's calls return."""

from typing import Any, NamedTuple

from storagev5.errors import Malformed
from storagev5.records import Record, parse_json
from storagev5.volumes.protocol import Path, Stat


class Value(NamedTuple):
    key: str
    """As its path in the mount."""
    data: bytes
    stat: Stat

    @property
    def version(self) -> str:
        return self.stat.version

    @property
    def text(self) -> str:
        """UTF-8, without a BOM."""
        try:
            return self.data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise Malformed(f"{self.key}: byte {error.start} is not UTF-8; read it as bytes") from None

    def json(self) -> Any:
        try:
            return parse_json(self.data)
        except Malformed as error:
            raise Malformed(f"{self.key}: {error}") from None


class Entry(NamedTuple):
    key: str
    """As its path in the mount. `parse_key` gives its fields."""
    path: Path
    """Where it lies on the volume."""
    stat: Stat

    @property
    def version(self) -> str:
        return self.stat.version

    @property
    def size(self) -> int:
        return self.stat.size


class Listing(NamedTuple):
    entries: list[Entry]
    after: str | None
    """Pass this for the next page. None on the last."""


class Page(NamedTuple):
    records: list[Record]
    """In the order of reading: newest first when paging backward."""
    cursor: str
    """Pass this for the next page, also later, when the stream has grown."""
    more: bool
