"""A transcript as Markdown. Each line's part depends only on the lines before it."""

import copy
import re
import time
from typing import Self

from fusefs.views.sessions.prompts import split_prompt
from fusefs.views.sessions.quoting import fenced, folded, inline, link, output, prose
from storagev5.domains.projcache.events import (
    Event,
    as_message,
    blocks_of,
    object_of,
    parse_event,
    text_of,
    time_of,
)
from storagev5.domains.projcache.projections import Summary
from storagev5.domains.sessions.transcripts import SUBAGENTS
from storagev5.errors import InvalidArgument
from storagev5.records import Record, dump_json

_ID = re.compile(r"[A-Za-z0-9_@-]{1,200}")
_GIST_FIELDS = ("description", "command", "file_path", "pattern", "url", "query", "prompt")
_BAD_LINE_BYTES = 2000


def _clock(milliseconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(milliseconds // 1000))


def header(summary: Summary, session: str, file_name: str) -> bytes:
    facts = {
        "Session": session,
        "Subagent": file_name.removesuffix(".jsonl") if file_name != f"{session}.jsonl" else None,
        "Forked from": summary.forked_from,
        "Directory": summary.cwd,
        "Branch": summary.branch,
        "Started": summary.started and _clock(summary.started),
        "Models": ", ".join(summary.models),
        "Output tokens, without subagents": summary.tokens[1] and f"{summary.tokens[1]:,}",
    }
    lines = "".join(f"- {name}: {inline(value)}\n" for name, value in facts.items() if value)
    title = split_prompt(summary.title or "")[0] or summary.title or "Untitled"
    return f"# {inline(title)}\n\n{lines}\n".encode()


def footer(session: str, agents: list[str]) -> bytes:
    links = "".join(f"- {link(name.removesuffix('.md'), SUBAGENTS, session, name)}\n" for name in agents)
    return f"## Subagents\n\n{links}".encode() if agents else b""


class Conversation:
    def __init__(self, session: str, *, is_subagent: bool) -> None:
        self._session = session
        self._to_subagents = ".." if is_subagent else SUBAGENTS
        self._line = 0
        self._speaker = ""
        self._tools: dict[str, str] = {}
        """The names of calls that have no result yet."""

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._tools = dict(self._tools)
        return twin

    def render(self, record: Record) -> bytes:
        self._line += 1
        event = parse_event(record.raw)
        if event is None:
            return self._bad_line(record).encode()
        if message := as_message(event):
            return self._message(message).encode()
        if event.get("type") == "system" and event.get("subtype") == "compact_boundary":
            self._speaker = ""
            return b"---\n\n*The conversation was compacted here.*\n\n"
        return b""

    def _bad_line(self, record: Record) -> str:
        if not record.data.strip():
            return ""
        fault = "is not a JSON record" if record.terminated else "is unfinished"
        start = record.data[:_BAD_LINE_BYTES].decode(errors="backslashreplace")
        return f"> **Line {self._line} {fault}.**\n\n" + folded("How it starts", fenced(start))

    def _message(self, event: Event) -> str:
        blocks = blocks_of(object_of(event, "message"))
        if event.get("isCompactSummary") or event.get("isMeta"):
            label = "Summary of the earlier conversation" if event.get("isCompactSummary") else "Context"
            return folded(label, "".join(map(self._block, blocks)))
        speaker, last = "User" if event["type"] == "user" else "Assistant", self._speaker
        body, has_spoken = "", False
        for block in blocks:
            if speaker == "User" and block.get("type") == "text":
                typed, added = split_prompt(text_of(block, "text"))
                said = prose(typed)
            elif block.get("type") == "tool_result":
                said, added = "", self._result(block)
            else:
                said, added = self._block(block), ""
            body += said + added
            has_spoken |= bool(said)
        body += self._subagent(event)
        if not has_spoken:
            return body
        self._speaker = speaker
        if speaker == last == "Assistant":
            return body
        moment = time_of(event)
        return f"## {speaker}{'' if moment is None else ', ' + _clock(moment)}\n\n{body}"

    def _block(self, block: Event) -> str:
        kind = text_of(block, "type")
        if kind == "text":
            return prose(text_of(block, "text"))
        if kind == "thinking":
            thinking = prose(text_of(block, "thinking"))
            return thinking and folded("Thinking", thinking)
        if kind.endswith("tool_use"):
            return self._call(block)
        if kind == "tool_result":
            return self._result(block)
        return f"({inline(kind) or 'content'} not shown)\n\n"

    def _call(self, block: Event) -> str:
        name, arguments = text_of(block, "name") or "Tool", object_of(block, "input")
        self._tools[text_of(block, "id")] = name
        gist = next(filter(None, (text_of(arguments, field) for field in _GIST_FIELDS)), "")
        lines = "\n".join(_argument(field, value) for field, value in arguments.items())
        return folded(f"{name}: {gist}" if gist else name, fenced(lines))

    def _result(self, block: Event) -> str:
        name = self._tools.pop(text_of(block, "tool_use_id"), "a tool")
        parts = [
            text_of(part, "text") if part.get("type") == "text" else f"({text_of(part, 'type')} not shown)"
            for part in blocks_of(block)
        ]
        return folded(
            f"{'Error from' if block.get('is_error') else 'Result of'} {name}", output("\n".join(parts))
        )

    def _subagent(self, event: Event) -> str:
        agent = text_of(object_of(event, "toolUseResult"), "agentId")
        # A fork copies its parent's messages, but not its subagents.
        session = text_of(object_of(event, "forkedFrom"), "sessionId") or self._session
        if not _ID.fullmatch(agent) or not _ID.fullmatch(session):
            return ""
        return link(f"Subagent {agent}", self._to_subagents, session, f"agent-{agent}.md") + "\n\n"


def _argument(field: str, value: object) -> str:
    """Strings are shown as they are, since most are commands or a file's text."""
    try:
        text = value if isinstance(value, str) else dump_json(value, indent=True).decode()
    except InvalidArgument as error:
        text = f"({error})"
    return f"{field}:\n{text}" if "\n" in text else f"{field}: {text}"
