"""The host's prompt history, narrowed to one project."""

import contextlib
import re
import threading
from typing import Any

from fusefs.views.sandbox.ledger import Ledger
from fusefs.views.sandbox.spec import SandboxSpec
from storagev5.errors import Malformed, NotFound
from storagev5.publish.client_locks import client_lock
from storagev5.publish.publisher import Publisher
from storagev5.records import Record, dump_json, lines_forward, parse_json
from storagev5.volumes.protocol import OpenFile, Path

HISTORY: Path = ("history.jsonl",)
_PLAIN_NAME = re.compile(r"[\w-]{1,128}")


class ProjectHistory:
    def __init__(self, publisher: Publisher, spec: SandboxSpec, ledger: Ledger) -> None:
        self._publisher = publisher
        self._spec = spec
        self._ledger = ledger
        self._spelled = dump_json(spec.recorded_project)
        self._reading = threading.Lock()
        self._lines = bytearray()
        self._last: tuple[int, Record] | None = None
        """The file and the line that were read last. The history can be large, and mostly just grows."""

    def render(self) -> bytes:
        try:
            file = self._publisher.volume.open(HISTORY)
        except NotFound:
            return b""
        with file, self._reading:
            for line in lines_forward(file, self._unread_from(file)):
                if not line.terminated:
                    return bytes(self._lines) + self._shown(line)
                self._lines += self._shown(line)
                self._last = file.opened.id, line
            return bytes(self._lines)

    def _unread_from(self, file: OpenFile) -> int:
        if self._last is not None:
            file_id, line = self._last
            if file_id == file.opened.id and file.read(line.offset, len(line.raw)) == line.raw:
                return line.end
        self._lines, self._last = bytearray(), None
        return 0

    def _shown(self, line: Record) -> bytes:
        if self._spelled in line.raw or b"\\u" in line.raw or b"\\/" in line.raw:
            with contextlib.suppress(Malformed):
                entry = line.json()
                if isinstance(entry, dict) and self._spec.is_project(entry.get("project")):
                    return dump_json(entry | {"project": self._spec.shown_as}) + b"\n"
        return b""

    def stored_form(self, lines: bytes) -> bytes:
        """Each entry as this project's, whatever it claims to be."""
        return b"".join(self._stored(parse_json(line)) for line in lines.split(b"\n") if line.strip())

    def _stored(self, entry: Any) -> bytes:
        if not isinstance(entry, dict):
            raise Malformed("history.jsonl: takes one JSON object on each line")
        if pastes := entry.get("pastedContents"):
            pastes = pastes if isinstance(pastes, dict) else {}
            entry["pastedContents"] = {n: paste for n, paste in pastes.items() if self._may_name(paste)}
        return dump_json(entry | {"project": self._spec.recorded_project}) + b"\n"

    def _may_name(self, paste: object) -> bool:
        """Recalling a prompt on the host reads the pastes that it names."""
        name = paste.get("contentHash") if isinstance(paste, dict) else None
        if not isinstance(name, str) or not _PLAIN_NAME.fullmatch(name):
            return name is None
        return not self._ledger.is_foreign(("paste-cache", f"{name}.txt"))

    def append(self, stored: bytes) -> None:
        with (
            client_lock(self._publisher.volume, HISTORY),
            contextlib.closing(self._publisher.appender(HISTORY, create=0o600)) as appender,
        ):
            appender.append(stored)
