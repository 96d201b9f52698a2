"""Keeps what a sandbox writes to a transcript from steering the host's client.

On resume and rewind the client acts on records: it reads the files that tool calls named, restores or
deletes checkpointed files, and changes to a recorded worktree. Checking that a path lies in the project
is not enough, since the container can put a symlink there later. So each such path, field or record type
is stored behind a prefix that leads nowhere. The sandbox that wrote it reads blanks in place of the
prefix: JSON ignores them, and every offset stays the same.
"""

import hashlib
import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from storagev5.errors import NotFound, StoreError
from storagev5.records import dump_json, lines_forward
from storagev5.text import is_json_object
from storagev5.volumes.protocol import COPY_BYTES, OpenFile, Path, Volume

MASK_BASE = "/proc/sandbox-"
"""Not even root can create a file under /proc."""
_BASE = MASK_BASE.encode()

# The host's model reads these as text. A record of another type passes only if it cannot name a file.
_TEXT_TYPES = frozenset(
    """user assistant system attachment progress summary custom-title ai-title tag last-prompt agent-name
    queue-operation content-replacement pr-link cost-state""".split()  # noqa: SIM905
)
_OBEYED_TYPE = re.compile(
    r"file-history-.*|worktree-state|relocated|permission-mode|agent-setting|bridge-session|call-started"
    r"|hook_deferred_tool"
)
_OBEYED_FIELDS = frozenset(["permissionMode", "teamName", "cron", "trackedFileBackups"])
_PATH_FIELD = re.compile(r"(?:path|filename|dir|directory|cwd|outputfile)s?$|directories$", re.IGNORECASE)
_NAME_FIELDS = frozenset(["sessionId", "agentId", "slug"])
_PLAIN_NAME = re.compile(r"[\w-][\w@.-]*")
_CLIMB = re.compile(r"(?<=/)\.\.(?![^/\s\ufeff])")

Pairs = list[tuple[str, Any]]


@lru_cache(maxsize=4096)
def _is_watched(field: str) -> bool:
    return field in _OBEYED_FIELDS or field in _NAME_FIELDS or _PATH_FIELD.search(field) is not None


class RecordScreen:
    """`homes` are the project's paths. `is_foreign` tells a host file that the sandbox may not see."""

    def __init__(
        self, volume: Volume, tag: str, homes: tuple[str, ...], is_foreign: Callable[[Path], bool]
    ) -> None:
        self._volume = volume
        self._mask = f"{MASK_BASE}{tag}:"
        self._homes = tuple(home.rstrip("/") + "/" for home in homes)
        self._is_foreign = is_foreign
        self._decoder = json.JSONDecoder(object_pairs_hook=self._screen_object)
        self._stored = f'"{self._mask}'.encode()
        self._shown = b'"'.rjust(len(self._stored))
        # After a backslash the quote is part of a text that mentions a masked path.
        self._opening = re.compile(re.escape(self._stored) + b"(?<!%s)" % re.escape(b"\\" + self._stored))

    def read(self, file: OpenFile, offset: int, size: int) -> bytes:
        margin = len(self._stored)
        before = min(offset, margin)
        data = file.read(offset - before, before + size + margin)
        if self._stored in data:
            data = self._opening.sub(self._shown, data)
        return data[before : before + size]

    def admit_lines(self, lines: bytes) -> bytes:
        return b"\n".join(map(self._admit, lines.split(b"\n")))

    def admit_file(self, written: OpenFile, path: Path) -> Iterator[bytes]:
        if path[-1].endswith(".json") and written.stat().size <= COPY_BYTES:
            yield self._admit(written.read_all())
            return
        present: set[bytes] | None = None
        for line in lines_forward(written, keep_blank=True):
            text = line.raw.removesuffix(b"\n")
            admitted = self._admit(text)
            if admitted != text:
                # A rewrite leaves the host's own records as the host wrote them.
                present = self._digests(path) if present is None else present
                admitted = text if _digest(text) in present else admitted
            yield admitted + b"\n" * line.terminated

    def _digests(self, path: Path) -> set[bytes]:
        try:
            with self._volume.open(path) as current:
                return {_digest(line.raw[:-1]) for line in lines_forward(current) if _is_whole(line.raw)}
        except NotFound:
            return set()

    def _admit(self, text: bytes) -> bytes:
        if b"{" not in text and b"}" not in text:
            return text
        try:
            return self._admit_record(text)
        except (ValueError, RecursionError, StoreError):
            # Fragments could join up into a record that was never screened.
            return dump_json({"type": f"{self._mask}unparsed", "text": text.decode(errors="replace")})

    def _admit_record(self, text: bytes) -> bytes:
        body = text.strip().removeprefix(BOM_UTF8)
        decoded = body.decode()
        record, end = self._decoder.raw_decode(decoded)
        if not isinstance(record, dict) or end < len(decoded):
            raise ValueError("not one JSON object")
        self._screen_type(record, _TEXT_TYPES)
        if isinstance(attachment := record.get("attachment"), dict):
            self._screen_type(attachment, None)
        screened = dump_json(record)
        return text if screened == body or _says_the_same(body, screened) else screened

    def _screen_object(self, pairs: Pairs) -> dict[str, Any]:
        for field, _ in pairs:
            if _is_watched(field):
                return dict(self._screen_field(*pair) if _is_watched(pair[0]) else pair for pair in pairs)
        return dict(pairs)

    def _screen_type(self, record: dict[str, Any], known: frozenset[str] | None) -> None:
        kind = record.get("type")
        if isinstance(kind, str):
            if (known is not None and kind in known) or kind.startswith(MASK_BASE):
                return
            if not _OBEYED_TYPE.fullmatch(kind) and (known is None or b"/" not in dump_json(record)):
                return
        if kind is not None:
            record["type"] = f"{self._mask}{kind}"

    def _screen_field(self, field: str, value: Any) -> tuple[str, Any]:
        if field == "permissionMode" and value in ("default", "plan"):
            return field, value
        if field in _OBEYED_FIELDS or (field in _NAME_FIELDS and not self._is_own_name(field, value)):
            return self._mask + field, value
        if field in _NAME_FIELDS or (field == "cwd" and self._is_in_project(value)):
            return field, value
        return field, [*map(self._mask_path, value)] if isinstance(value, list) else self._mask_path(value)

    def _is_own_name(self, field: str, name: object) -> bool:
        if not isinstance(name, str) or len(name) > 200 or not _PLAIN_NAME.fullmatch(name):
            return name is None
        return field != "slug" or not self._is_foreign(("plans", f"{name}.md"))

    def _is_in_project(self, path: object) -> bool:
        return isinstance(path, str) and f"{path}/".startswith(self._homes) and not _CLIMB.search(path)

    def _mask_path(self, path: object) -> object:
        if not isinstance(path, str) or not path:
            return path
        return _CLIMB.sub("(up)", path if path.startswith(MASK_BASE) else self._mask + path)


def _says_the_same(written: bytes, screened: bytes) -> bool:
    """To every reader: some take the first of two equal fields, and some end a line at a bare CR."""
    if b"\r" in written or b"\n" in written or written.count(_BASE) != screened.count(_BASE):
        return False
    return bool(json.loads(written, object_pairs_hook=tuple) == json.loads(screened, object_pairs_hook=tuple))


def _digest(text: bytes) -> bytes:
    return hashlib.sha256(text).digest()


def _is_whole(line: bytes) -> bool:
    return line.endswith(b"\n") and is_json_object(line)
