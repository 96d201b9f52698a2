"""What a sandbox gets of each name. Decided by the name alone, and private unless a rule says otherwise."""

import enum
import re
from typing import NamedTuple

from storagev5.keys.classify import ENV_STAGE


class Treatment(enum.Enum):
    SHARED = "shared, writable"
    SCREENED = "shared, writable, screened"
    HISTORY = "shared, this project's lines"
    OWNED = "shared if this sandbox created it"
    LOCK = "shared lock"
    READ_ONLY = "read-only"
    TRANSLATED = "read-only, translated"
    SHARED_FOLDER = "shared directory"
    FOLDER = "directory"
    ABSENT = "not there"
    PRIVATE = "private"


class Rule(NamedTuple):
    pattern: str
    """`*` is one name or part of one, `**` any number of names, `{a,b}` a choice."""
    treatment: Treatment
    what: str = ""
    """Empty for a directory that only leads to other rules."""
    needs_credentials: bool = False


_P = "projects/<project>"
_S = f"{_P}/<session>"
_AUTHORED = "{skills,commands,agents,rules,output-styles,hooks}"

POLICY = (
    # A remote's URL holds tokens, and git runs what a repository's config names.
    Rule("*/**/{.git,.env,.env.<stage>}/**", Treatment.ABSENT, "repositories and secrets in shared trees"),
    Rule(f"{_P}/*.jsonl", Treatment.SCREENED, "transcripts"),
    Rule(f"{_P}/memory/**", Treatment.SHARED, "memory"),
    Rule(f"{_S}/tool-results/**", Treatment.SHARED, "tool results"),
    Rule(f"{_S}/subagents/**/*.{{jsonl,json}}", Treatment.SCREENED, "subagent files"),
    Rule(f"{_S}/custom-title.json", Treatment.SCREENED, "session titles"),
    Rule(f"{_S}{{,/subagents/**}}", Treatment.SHARED_FOLDER),
    Rule("history.jsonl", Treatment.HISTORY, "prompt history"),
    # Nobody can foresee a session's id, so the list is the sandbox's with all that the host adds to it.
    Rule("tasks/<uuid>/*/**", Treatment.SHARED),
    Rule("tasks/*{,/*}", Treatment.OWNED, "task lists"),
    Rule("plans/*.md", Treatment.OWNED, "plans"),
    Rule("paste-cache/*.txt", Treatment.OWNED, "pastes"),
    Rule("settings.json", Treatment.TRANSLATED, "settings, without secrets"),
    Rule("plugins/{installed_plugins,known_marketplaces}.json", Treatment.TRANSLATED, "plugin registries"),
    Rule("{CLAUDE.md,keybindings.json}", Treatment.READ_ONLY, "instructions and keybindings"),
    Rule(f"{_AUTHORED}/**", Treatment.READ_ONLY, "what you wrote for the client"),
    Rule("plugins/cache/*/*/*/{.in_use,.orphaned_at}", Treatment.PRIVATE, "plugin leases"),
    Rule("plugins/cache/*/.claude-plugin", Treatment.PRIVATE, "stand-ins for local marketplaces"),
    Rule("plugins/{cache,marketplaces}/**", Treatment.READ_ONLY, "installed plugins"),
    Rule(".credentials.json", Treatment.SHARED, "the login", needs_credentials=True),
    Rule("{.credentials.json,.oauth_refresh,.storage-write}.lock", Treatment.LOCK, "its locks", True),
    Rule(f"{{projects,{_P},tasks,plans,paste-cache,plugins}}", Treatment.FOLDER),
)
OTHERWISE = Rule("anything else", Treatment.PRIVATE, "the host's own is not there")

_WILDCARDS = {
    "/**": "(?:/.+)?",
    "*": "[^/]+",
    "{": "(?:",
    ",": "|",
    "}": ")",
    "<session>": "[0-9A-Za-z_-]+",
    "<stage>": ENV_STAGE,
    "<uuid>": "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
}
_TOKEN = re.compile(r"/\*\*|<\w+>|.")


class Policy:
    def __init__(self, project_key: str, share_credentials: bool) -> None:
        self.rules = [rule for rule in POLICY if share_credentials or not rule.needs_credentials]
        wildcards = _WILDCARDS | {"<project>": re.escape(project_key)}
        patterns = (
            _TOKEN.sub(lambda token: wildcards.get(token[0]) or re.escape(token[0]), rule.pattern)
            for rule in self.rules
        )
        self._match = re.compile("|".join(f"({pattern})" for pattern in patterns), re.DOTALL).fullmatch

    def rule_for(self, view_path: str) -> Rule:
        """The first rule that fits. Below a private directory no rule is asked."""
        found = self._match(view_path)
        return self.rules[found.lastindex - 1] if found and found.lastindex else OTHERWISE
