"""A host's root with two projects. All that a sandbox must never see holds `MARKER`."""

import json
import os
import stat

from storagev5.keys.projects import project_key

MARKER = "MARKER-7f3a"
SESSION = "11111111-1111-4111-8111-111111111111"
OTHER_SESSION = "22222222-2222-4222-8222-222222222222"
INSIDE = "projects/-workspace"

SECRETS = [
    *[".credentials.json", ".oauth_token", ".api_key", ".session_ingress_token", ".device-keys.json"],
    *["ide/4242.lock", "channels/chat/.env", "daemon/control.key", "daemon/auth/token", "sessions/7.ab.key"],
    *["hfi-auth.json", "antproto.json", "backups/.claude.json.backup.1", "plugins/data/tool/token.json"],
    *["plugins/marketplaces/market/.git/config", "skills/greet/.env", "skills/greet/.git/config"],
    "skills/greet/.env.local",
]
OF_OTHERS = [
    *[
        f"file-history/{OTHER_SESSION}/0123456789abcdef@v1",
        f"tasks/{OTHER_SESSION}/1.json",
        "plans/theirs.md",
    ],
    *[
        "paste-cache/0123456789abcdef.txt",
        f"debug/{OTHER_SESSION}.txt",
        "todos/theirs.json",
        "tasks/team/1.json",
    ],
    *["teams/team/config.json", "agent-memory/helper/notes.md", "unknown.bin", "unknown/deep/file.txt"],
    f"plans/{MARKER}.md",
]
OBEYED = [
    *["CLAUDE.md", "keybindings.json", "hooks/stop.sh", "skills/greet/SKILL.md", "commands/ship.md"],
    *["agents/helper.md", "rules/style.md", "output-styles/terse.md", "plugins/cache/market/tool/1.0/run.sh"],
    "plugins/marketplaces/market/.claude-plugin/marketplace.json",
]
OBEYED_AND_UNSEEN = [
    *[
        "statusline.sh",
        "shell-snapshots/snapshot-bash-1.sh",
        "local/claude",
        "workflows/w.js",
        "routines/r.md",
    ],
    *[f"session-env/{SESSION}/hook-0.sh", "jobs/0123abcd/state.json", "daemon/roster.json", "daemon.json"],
    *[
        "settings.local.json",
        "remote-settings.json",
        "loop.md",
        f"file-history/{SESSION}/0123456789abcdef@v1",
    ],
]
CONFIGURATION = [
    "settings.json",
    ".claude.json",
    "plugins/installed_plugins.json",
    "plugins/known_marketplaces.json",
]
IN_PROJECT_AND_OBEYED = [f"{SESSION}/workflows/scripts/w.js", ".session-aliases", "bridge-pointer.json"]


def line(**fields):
    return json.dumps(fields, separators=(",", ":")) + "\n"


def records(path):
    return [json.loads(text) for text in path.read_text().splitlines()]


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def read_everything(top):
    """Every name and every byte below a directory."""
    seen = []
    for directory, directories, files in os.walk(top, onerror=_raise):
        seen += map(os.fsencode, directories + files)
        for name in files:
            with open(os.path.join(directory, name), "rb") as file:
                seen.append(file.read())
    return b"\n".join(seen)


def _raise(error):
    raise error


class Host:
    def __init__(self, scratch, root):
        self.root, self.project, self.other = root, scratch / "app", scratch / "app-other"
        self.project.mkdir()
        self.state = root / "projects" / project_key(self.project)
        self.transcript = self.state / f"{SESSION}.jsonl"
        self.options = ["--project", self.project, "--as", "/workspace"]

    def fill(self):
        root, other = self.root, f"projects/{project_key(self.other)}"
        theirs = [f"{other}/{name}" for name in (f"{OTHER_SESSION}.jsonl", "memory/MEMORY.md", f"{MARKER}/x")]
        for name in (*SECRETS, *OF_OTHERS, *OBEYED_AND_UNSEEN, *theirs):
            put(root / name, MARKER)
        for name in IN_PROJECT_AND_OBEYED:
            put(self.state / name, MARKER)
        for name in OBEYED:
            put(root / name, "from the host\n")
        put(self.transcript, line(type="user", message="begun on the host"))
        put(self.state / "memory/MEMORY.md", "remembered\n")
        put(self.state / SESSION / "tool-results/big.txt", "output\n")
        put(self.state / SESSION / "subagents/agent-a1.jsonl", line(type="user"))
        mine, others = ({"project": str(project)} for project in (self.project, self.other))
        put(root / "history.jsonl", line(display=MARKER, **others) + line(display="mine", **mine))
        self._fill_configuration()
        return self

    def _fill_configuration(self):
        root, servers = self.root, {"db": {"command": "db", "args": [MARKER], "env": {"KEY": MARKER}}}
        hooks = [{"type": "command", "command": f"{root}/hooks/stop.sh"}, {"headers": {"Key": MARKER}}]
        settings = {
            "env": {"TOKEN": MARKER},
            "apiKeyHelper": f"echo {MARKER}",
            "pluginConfigs": {"tool": {"options": {"key": MARKER}}},
            "later": {"accessToken": MARKER},
            "hooks": {"Stop": [{"hooks": hooks}]},
            "permissions": {"deny": [f"Read(/{self.project}/vault/**)", f"Read(/{self.project}2/**)"]},
        }
        put(root / "settings.json", settings)
        entry = {"hasTrustDialogAccepted": True, "mcpServers": servers, "history": [MARKER]}
        projects = {str(self.project): entry, str(self.other): {"allowedTools": [MARKER]}}
        account = {"oauthAccount": {"emailAddress": MARKER}, "primaryApiKey": MARKER, "userID": MARKER}
        put(root / ".claude.json", {"theme": "dark", "mcpServers": servers, "projects": projects, **account})
        installs = {
            "tool@market": [{"scope": "user", "installPath": f"{root}/plugins/cache/market/tool/1.0"}],
            f"{MARKER}@market": [{"scope": "project", "projectPath": str(self.other)}],
        }
        put(root / "plugins/installed_plugins.json", {"version": 2, "plugins": installs})
        source = {"source": "git", "url": f"https://me:{MARKER}@example.com/market.git"}
        market = {"source": source, "installLocation": f"{root}/plugins/marketplaces/market"}
        put(root / "plugins/known_marketplaces.json", {"market": market})

    def beyond_reach(self):
        """The state of everything that no sandbox may change."""
        shared = (self.root / ".statefs", self.root / "history.jsonl")
        state = {}
        for path in self.root.rglob("*"):
            found = path.lstat()
            if not any(path.is_relative_to(top) for top in shared) and not self._is_writable(path):
                is_file = stat.S_ISREG(found.st_mode)
                state[path] = (found.st_mode, *((found.st_mtime_ns, path.read_bytes()) if is_file else ()))
        return state

    def _is_writable(self, path):
        """Spelled out apart from the policy, so that the two check each other."""
        top, *below = path.relative_to(self.root).parts
        if top in ("tasks", "plans", "paste-cache"):
            named = "/".join((top, *below))
            return not below or not any(f"{other}/".startswith(f"{named}/") for other in OF_OTHERS)
        if not path.is_relative_to(self.state):
            return path == self.state.parent
        first, second, *rest = (*path.relative_to(self.state).parts, "", "")
        if {".git", ".env", ".env.local"} & set(rest):
            return False
        if first == "memory" or second == "tool-results" or (not second and first.endswith(".jsonl")):
            return True
        if second == "subagents":
            return path.is_dir() or path.suffix in (".json", ".jsonl")
        return second == "custom-title.json" or (not second and path.is_dir())
