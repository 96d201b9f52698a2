"""The 32 namespaces. Parsing, listing, scopes, traits and the manual's table all derive from here.

The rules keep keys one to one with files: where two patterns overlap on disk, one of them steps back.
"""

import datetime
import re
from functools import partial

from storagev5.keys.shapes import Kind, Namespace, Rule, ScopeRule, Shape, Values, excluding, matching
from storagev5.keys.traits import Discipline

Stream = partial(Shape, kind=Kind.STREAM)
Tree = partial(Shape, kind=Kind.TREE)
IN_PLACE = Discipline.IN_PLACE
MEDIUM, HIGH, VERY_HIGH = "medium", "high", "very high"
ALWAYS = ".*"

P = "projects/{project_key}"
S = P + "/{session_id}"

FLAT_CACHES = {"changelog": "changelog.md"} | {
    store: f"{store}.json"
    for store in (
        "gateway-models",
        "model-capabilities",
        "org-memory-discovery",
        "my-closed-issues",
        "team-discovery",
    )
}
USER_AUTHORED = ("commands", "agents", "output-styles", "skills", "workflows", "routines", "themes", "rules")
USER_DATA = ("session-env", "uploads", "mcp-skill-archives", "usage-data", "mcp-discovery-cache")


def _no_lock(name: str) -> Rule:
    return excluding(name, r".*\.lock(/.*)?", "must not end in .lock, which marks a lock directory")


def _is_date(values: Values) -> bool:
    try:
        datetime.date(int(values["year"]), int(values["month"]), int(values["day"]))
    except ValueError:
        return False
    return True


def _is_no_session_log(values: Values) -> bool:
    if values["rel_path"][0] != "logs":
        return True
    found = SESSION_LOG.disk.match(("projects", values["project_key"], "memory", *values["rel_path"]))
    return found is None or SESSION_LOG.fault(found) is not None


SESSION_DIRECTORY = (
    excluding(
        "session_id",
        r"memory|bridge-pointer\.json|\.session-aliases|.*\.jsonl",
        "must not be memory, bridge-pointer.json, .session-aliases or *.jsonl, which lie beside sessions",
    ),
    _no_lock("session_id"),
)
AGENT_DIRECTORY = (
    *SESSION_DIRECTORY,
    excluding("agent_rel_path", r".*\.jsonl(/.*)?", "must have no segment that ends in .jsonl"),
    _no_lock("agent_rel_path"),
)
JOB_ID = (
    excluding("job_id", r"pins\.json|\.draft-[0-9a-f]{8}", "must not be the name of a jobsRoot file"),
    _no_lock("job_id"),
)
STAMP = matching("stamp", r"[0-9]{1,16}", "must be 1 to 16 ASCII digits")
SESSION_LOG = Stream(
    "{project_key}/{year}/{month}/{day}/{log_name}.md",
    P + "/memory/logs/{year}/{month}/{day}/{log_name}.md",
    rules=[
        matching("year", r"(?!0000)[0-9]{4}", "must be four digits"),
        matching("month", r"0[1-9]|1[0-2]", "must be 01 to 12"),
        matching("day", r"[0-9]{2}", "must be two digits"),
        Rule("day", "must make a real date", _is_date),
        matching("log_name", r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}", "must be 1 to 128 letters, digits, - or _"),
    ],
    kept=True,
    unconfirmed=True,
)


def _log_shapes(channel: str, directory: str, suffix: str, *, unconfirmed: bool) -> list[Shape]:
    shapes = []
    for middle in ("", "agents/{agent_id}/", "agents/{agent_id}/runs/{run_id}/", "runs/{run_id}/"):
        tail = disk_tail = middle + "{session_id}" + suffix
        rules = []
        if channel == "telemetry" and not middle:
            rules = [
                excluding("session_id", r"1p_failed_events\..*", "must not start with 1p_failed_events.")
            ]
        elif channel == "telemetry" and middle.startswith("runs"):
            disk_tail = "1p_failed_events.{session_id}.{run_id}.json"
            rules = [excluding("run_id", r".*\..*", "must hold no dot in telemetry without an agentId")]
        disk = f"{directory}/{disk_tail}"
        shapes.append(Stream(f"{channel}/{tail}", disk, {"channel": channel}, rules, unconfirmed=unconfirmed))
    return shapes


def _state(
    state_id: str, file: str, *, kept: bool = False, secret: str | None = None, unconfirmed: bool = False
) -> Shape:
    suffix = next((suffix for suffix in (".json", ".md") if file.endswith(suffix)), "")
    # The files that are neither JSON nor Markdown are locks, markers and the log.
    discipline = Discipline.ATOMIC if suffix else IN_PLACE
    return Shape(
        state_id + suffix,
        file,
        {"id": state_id},
        discipline=discipline,
        kept=kept,
        secret=secret,
        unconfirmed=unconfirmed,
    )


NAMED_STATE = (
    _state("user-memory", "CLAUDE.md", kept=True),
    _state("keybindings", "keybindings.json"),
    _state("loop-file", "loop.md"),
    _state("stats-cache", "stats-cache.json"),
    _state("remote-settings", "remote-settings.json"),
    _state("policy-limits", "policy-limits.json"),
    _state("last-cleanup", ".last-cleanup"),
    _state("update-lock", ".update.lock"),
    _state("last-update-result", ".last-update-result.json"),
    _state("gh-pr-status-cache", "gh-pr-status-cache.json"),
    _state("mcp-needs-auth-cache", "mcp-needs-auth-cache.json"),
    _state("daemon-config", "daemon.json"),
    _state("daemon-status", "daemon.status.json"),
    _state("daemon-lock", "daemon.lock"),
    _state("daemon-log", "daemon.log"),
    _state("daemon-auth-status", "daemon-auth-status.json", unconfirmed=True),
    _state("scheduled-status", "daemon.scheduled.status.json", unconfirmed=True),
    _state("computer-use-lock", "computer-use.lock"),
    _state("active-time-ledger", "active-time.json"),
    _state("deep-link-register-failed", ".deep-link-register-failed"),
    _state("hfi-auth", "hfi-auth.json", secret=ALWAYS),
)
_NAMED_STATE_IDS = frozenset(shape.fixed["id"] for shape in NAMED_STATE)

GLOBAL_CONFIG = Shape("config.json", "<config>/.claude.json", discipline=Discipline.FOLLOW_ATOMIC, kept=True)

_DECLARED = (
    Namespace(
        "agentMemory",
        "What subagents remember, for the user or for one project.",
        Tree(
            "user/{agent_type}/{rel_path+}",
            "agent-memory/{agent_type}/{rel_path+}",
            {"layer": "user"},
            kept=True,
        ),
        *(
            Tree(
                layer + "/{project_key}/{agent_type}/{rel_path+}",
                "<project>/{project_key}/.claude/" + directory + "/{agent_type}/{rel_path+}",
                {"layer": layer},
                kept=True,
            )
            for layer, directory in (("project", "agent-memory"), ("local", "agent-memory-local"))
        ),
        sensitivity=HIGH,
    ),
    Namespace(
        "bridgePointer",
        "A project's Remote Control session.",
        Shape("{project_key}.json", P + "/bridge-pointer.json"),
        sensitivity=HIGH,
    ),
    Namespace(
        "cache",
        "Answers that the client can fetch again.",
        Shape(
            "{store}/{id}",
            "cache/{store}/{id}",
            unconfirmed=True,
            rules=[
                excluding(
                    "store",
                    "|".join(map(re.escape, FLAT_CACHES.values())),
                    "must not be the name of a flat cache file",
                ),
                _no_lock("store"),
                Rule(
                    "id",
                    "lies flat in cache/ if it is its store's own file",
                    lambda values: FLAT_CACHES.get(values["store"]) != values["id"],
                ),
            ],
        ),
        *(
            Shape(f"{store}/{file}", f"cache/{file}", {"store": store, "id": file})
            for store, file in FLAT_CACHES.items()
        ),
        sensitivity=MEDIUM,
        scope_rule=ScopeRule("cache", "a cache scope needs its store, as in cache/changelog"),
    ),
    Namespace(
        "daemon",
        "The background service's roster and queues.",
        Tree(
            "{rel_path+}",
            "daemon/{rel_path+}",
            discipline=IN_PLACE,
            secret=r"daemon/(control\.key|auth(/.*)?)",
        ),
        sensitivity=HIGH,
    ),
    Namespace(
        "feedbackDraft",
        "Feedback that has not been sent.",
        Shape("{draft_id}.json", "feedback/drafts/{draft_id}.json", unconfirmed=True),
        sensitivity=HIGH,
    ),
    Namespace(
        "fileHistory",
        "Checkpoints of edited files, for rewind.",
        Shape(
            "{session_id}/{backup_file_name}",
            "file-history/{session_id}/{backup_file_name}",
            checkpoint=True,
            rules=[
                matching(
                    "backup_file_name", r"([0-9a-f]{16}|[0-9a-f]{64})@v[0-9]+", "must be <16 or 64 hex>@v<N>"
                ),
            ],
        ),
        sensitivity=VERY_HIGH,
    ),
    Namespace(
        "globalConfig",
        "The account, the list of projects, and recovery copies of them.",
        GLOBAL_CONFIG,
        *(
            Shape(
                kind + "/{stamp}.json", "backups/.claude.json." + kind + ".{stamp}", {"kind": kind}, [STAMP]
            )
            for kind in ("backup", "corrupted")
        ),
        sensitivity=VERY_HIGH,
    ),
    Namespace(
        "history", "Every prompt typed.", Stream("history.jsonl", "history.jsonl"), sensitivity=VERY_HIGH
    ),
    Namespace(
        "identity",
        "The client's identity.",
        Shape("identity.json", "antproto.json", secret=ALWAYS, unconfirmed=True),
        sensitivity=VERY_HIGH,
    ),
    Namespace(
        "job",
        "A background job's files.",
        Tree(
            "{job_id}/{rel_path+}",
            "jobs/{job_id}/{rel_path+}",
            rules=[
                *JOB_ID,
                excluding(
                    "rel_path", r"timeline\.jsonl(/.*)?", "must not be timeline.jsonl: use jobTimeline"
                ),
            ],
        ),
        sensitivity=HIGH,
    ),
    Namespace(
        "jobTimeline",
        "A background job's events.",
        Stream("{job_id}.jsonl", "jobs/{job_id}/timeline.jsonl", rules=JOB_ID),
        sensitivity=HIGH,
    ),
    Namespace(
        "jobsRoot",
        "Pinned jobs, and drafts of new ones.",
        Shape("pins.json", "jobs/pins.json", {"file": "pins"}),
        Shape(
            "drafts/{draft_key}",
            "jobs/.draft-{draft_key}",
            unconfirmed=True,
            rules=[matching("draft_key", r"[0-9a-f]{8}", "must be 8 lower-case hex digits")],
        ),
        sensitivity=MEDIUM,
    ),
    Namespace(
        "log",
        "Debug logs, unsent telemetry and dumps of requests.",
        *_log_shapes("debug", "debug", ".txt", unconfirmed=False),
        *_log_shapes("telemetry", "telemetry", ".json", unconfirmed=True),
        *_log_shapes("apiDump", "dump-prompts", ".jsonl", unconfirmed=True),
        sensitivity=VERY_HIGH,
        scope_rule=ScopeRule(
            "log/[^/]+/.+", "agentId and runId name one stream, so a scope stops at the channel"
        ),
    ),
    Namespace(
        "mailbox",
        "Messages between the agents of a team.",
        Shape("{team}/{teammate}.json", "teams/{team}/inboxes/{teammate}.json"),
        sensitivity=VERY_HIGH,
    ),
    Namespace(
        "marketplaceCache",
        "What a plugin marketplace offers. Each has a manifest or a catalog, never both.",
        Shape(
            "{marketplace}/manifest.json",
            "plugins/marketplaces/{marketplace}/.claude-plugin/marketplace.json",
            {"form": "manifest"},
            [_no_lock("marketplace")],
        ),
        Shape(
            "{marketplace}/catalog.json",
            "plugins/marketplaces/{marketplace}",
            {"form": "catalog"},
            [_no_lock("marketplace")],
            unconfirmed=True,
        ),
        sensitivity=MEDIUM,
    ),
    Namespace(
        "memory",
        "What the client remembers about a project.",
        Tree(
            "{project_key}/{rel_path+}",
            P + "/memory/{rel_path+}",
            kept=True,
            rules=[Rule("rel_path", "must not be a dated log: use sessionLog", _is_no_session_log)],
        ),
        sensitivity=VERY_HIGH,
    ),
    Namespace("paste", "Long pasted text.", Shape("{id}.txt", "paste-cache/{id}.txt"), sensitivity=VERY_HIGH),
    Namespace(
        "plan", "Plans from plan mode.", Shape("{name}.md", "plans/{name}.md", kept=True), sensitivity=HIGH
    ),
    Namespace(
        "pluginCache",
        "Installed plugins, with their markers of use.",
        Tree(
            "{marketplace}/{plugin}/{version}/{rel_path+}",
            "plugins/cache/{marketplace}/{plugin}/{version}/{rel_path+}",
            in_place=r"([^/]+/){5}(\.in_use/[^/]+|\.orphaned_at)",
        ),
        sensitivity=HIGH,
    ),
    Namespace(
        "pluginRegistry",
        "Which plugins and marketplaces are installed.",
        Shape("installed.json", "plugins/installed_plugins.json", {"file": "installed"}),
        Shape("marketplaces.json", "plugins/known_marketplaces.json", {"file": "marketplaces"}),
        Shape("flagged.json", "plugins/flagged-plugins.json", {"file": "flagged"}, unconfirmed=True),
        Shape("catalog.json", "plugins/plugin-catalog-cache.json", {"file": "catalog"}, unconfirmed=True),
        Shape("inUseSweep", "plugins/.last_inuse_sweep", {"file": "inUseSweep"}),
        sensitivity=HIGH,
    ),
    Namespace(
        "recording",
        "Terminal recordings.",
        Stream(
            "{project_key}/{session_id}/{stamp}.cast",
            S + "/{stamp}.cast",
            rules=[*SESSION_DIRECTORY, STAMP],
            unconfirmed=True,
        ),
        sensitivity=VERY_HIGH,
    ),
    Namespace(
        "scratch",
        "A session's intermediate files.",
        Tree("{session_id}/{rel_path+}", "scratch/{session_id}/{rel_path+}", unconfirmed=True),
        sensitivity=HIGH,
    ),
    Namespace(
        "session",
        "The register of running clients.",
        Shape("{file}", "sessions/{file}", secret=r".*\.key"),
        sensitivity=HIGH,
    ),
    Namespace(
        "sessionAliases",
        "Other names for a project's sessions.",
        Shape("{project_key}.txt", P + "/.session-aliases"),
        sensitivity=MEDIUM,
    ),
    Namespace("sessionLog", "Dated logs inside a project's memory.", SESSION_LOG, sensitivity=VERY_HIGH),
    Namespace(
        "settings",
        "Permissions, hooks and options, in three layers.",
        Shape("user.json", "settings.json", {"layer": "user"}, kept=True),
        Shape(
            "project/{project_key}.json",
            "<project>/{project_key}/.claude/settings.json",
            {"layer": "project"},
            kept=True,
        ),
        Shape(
            "local/{consent_root_key}.json",
            "<project>/{consent_root_key}/.claude/settings.local.json",
            {"layer": "local"},
            kept=True,
        ),
        sensitivity=VERY_HIGH,
    ),
    Namespace(
        "sidecar",
        "Files that belong to a session, such as large tool results.",
        Tree(
            "{project_key}/{session_id}/{rel_path+}",
            S + "/{rel_path+}",
            kept=True,
            rules=[
                *SESSION_DIRECTORY,
                excluding(
                    "rel_path", r".*\.jsonl(/.*)?", "must have no segment that ends in .jsonl: use transcript"
                ),
                excluding("rel_path", r"[0-9]{1,16}\.cast(/.*)?", "must not be <stamp>.cast: use recording"),
            ],
        ),
        sensitivity=VERY_HIGH,
    ),
    Namespace(
        "state",
        "Single files, each with a life of its own.",
        *NAMED_STATE,
        Shape(
            "{id}.json",
            "state/{id}.json",
            unconfirmed=True,
            rules=[
                Rule(
                    "id",
                    "must not be an id that has a file of its own",
                    lambda values: values["id"] not in _NAMED_STATE_IDS,
                ),
            ],
        ),
        sensitivity=HIGH,
    ),
    Namespace(
        "task",
        "Task lists.",
        Shape(
            "{list_id}/{task_id}.json",
            "tasks/{list_id}/{task_id}.json",
            rules=[excluding("task_id", r"\.meta", "must not be .meta, which is the list's own file")],
        ),
        Shape("{list_id}/.meta.json", "tasks/{list_id}/.meta.json", {"meta": True}),
        Shape(
            "{list_id}/.highwatermark",
            "tasks/{list_id}/.highwatermark",
            {"high_water_mark": True},
            discipline=IN_PLACE,
        ),
        sensitivity=HIGH,
    ),
    Namespace(
        "team", "A team's members.", Shape("{team}.json", "teams/{team}/config.json"), sensitivity=HIGH
    ),
    Namespace(
        "transcript",
        "Conversations of sessions and subagents, and journals of runs.",
        Stream("{project_key}/{session_id}.jsonl", S + ".jsonl", kept=True),
        Stream(
            "{project_key}/{session_id}/agent-{agent_id}.jsonl",
            S + "/subagents/agent-{agent_id}.jsonl",
            rules=SESSION_DIRECTORY,
            kept=True,
        ),
        Stream(
            "{project_key}/{session_id}/{agent_rel_path+}/agent-{agent_id}.jsonl",
            S + "/subagents/{agent_rel_path+}/agent-{agent_id}.jsonl",
            rules=AGENT_DIRECTORY,
            kept=True,
        ),
        Stream(
            "{project_key}/{session_id}/{agent_rel_path+}/journal.jsonl",
            S + "/subagents/{agent_rel_path+}/journal.jsonl",
            {"journal": True},
            AGENT_DIRECTORY,
            kept=True,
        ),
        sensitivity=VERY_HIGH,
    ),
    Namespace(
        "userConfigDir",
        "The user's own skills, commands, agents and rules, and a few data directories.",
        *(
            Tree(name + "/{rel_path+}", name + "/{rel_path+}", {"dir": name}, kept=name in USER_AUTHORED)
            for name in (*USER_AUTHORED, *USER_DATA)
        ),
        sensitivity=VERY_HIGH,
    ),
)

NAMESPACES = {namespace.name: namespace for namespace in _DECLARED}
