"""What happens to each type of record when it is appended, and when its transcript is compacted."""

import enum
from collections.abc import Mapping
from typing import Any


class AppendPolicy(enum.StrEnum):
    DEDUP_TRANSCRIPT = "dedup-transcript"
    ALWAYS = "always"
    ROUTE_BY_AGENT = "route-by-agent"


class CompactionPolicy(enum.StrEnum):
    TRANSCRIPT = "transcript"
    BOUNDARY_CLEARED = "boundary-cleared"
    ACCUMULATE = "accumulate"
    LAST_WINS = "last-wins"


_CONVERSATION = ("user", "assistant", "system", "attachment")
_AGENT_REFERENCES = ("content-replacement", "fork-context-ref", "observer-ref")
_SESSION_METADATA = (
    *("custom-title", "ai-title", "tag", "mode", "permission-mode", "worktree-state", "bridge-session"),
    *("agent-name", "agent-color", "agent-setting"),
)

APPEND_POLICIES = {
    **dict.fromkeys((*_CONVERSATION, "progress"), AppendPolicy.DEDUP_TRANSCRIPT),
    **dict.fromkeys(_AGENT_REFERENCES, AppendPolicy.ROUTE_BY_AGENT),
}
COMPACTION_POLICIES = {
    **dict.fromkeys(_CONVERSATION, CompactionPolicy.TRANSCRIPT),
    **dict.fromkeys(("progress", "file-history-delta", "last-prompt"), CompactionPolicy.BOUNDARY_CLEARED),
    **dict.fromkeys((*_AGENT_REFERENCES, "frame-link", "file-history-snapshot"), CompactionPolicy.ACCUMULATE),
    **dict.fromkeys(_SESSION_METADATA, CompactionPolicy.LAST_WINS),
}
"""A type that is not listed is kept, like those that accumulate."""


def append_policy(record_type: object) -> AppendPolicy:
    return APPEND_POLICIES.get(str(record_type), AppendPolicy.ALWAYS)


def is_boundary(entry: Mapping[str, Any]) -> bool:
    return entry.get("subtype") == "compact_boundary" and entry.get("type") == "system"
