"""Tells what a person typed from what the client wrapped in tags and recorded as their message."""

import re

from fusefs.views.sessions.quoting import folded, output

_OUTPUTS = {
    "bash-stdout": "Output",
    "bash-stderr": "Error output",
    "local-command-stdout": "Output",
    "local-command-stderr": "Error output",
    "ide_opened_file": "Context",
    "ide_selection": "Context",
    "system-reminder": "Context",
    "task-notification": "Notice from a background task",
}
_TYPED = ("command-name", "command-message", "command-args", "bash-input")
_OPENING = re.compile(rf"\s*<({'|'.join([*_OUTPUTS, *_TYPED])})>")


def split_prompt(text: str) -> tuple[str, str]:
    """The text as it was typed, and folded Markdown for the rest."""
    parts: dict[str, str] = {}
    position = 0
    while (opening := _OPENING.match(text, position)) and (tag := opening[1]) not in parts:
        end = text.find(f"</{tag}>", opening.end())
        if end < 0:
            break
        parts[tag], position = text[opening.end() : end], end + len(f"</{tag}>")
    if not parts:
        return text, ""
    typed = [
        parts.get("command-name") or parts.get("command-message", ""),
        parts.get("command-args", ""),
        f"! {parts['bash-input'].strip()}" if "bash-input" in parts else "",
        text[position:],
    ]
    added = (folded(_OUTPUTS[tag], output(part)) for tag, part in parts.items() if tag in _OUTPUTS and part)
    return " ".join(filter(None, map(str.strip, typed))), "".join(added)
