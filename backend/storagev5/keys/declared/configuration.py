"""What sets the client up: settings, the user's own files and plugins."""

from storagev5.keys.declared.terms import ALWAYS, HIGH, IN_PLACE, MEDIUM, STAMP, VERY_HIGH, Tree, no_lock
from storagev5.keys.shapes import Namespace, Rule, Shape
from storagev5.keys.traits import Discipline

USER_AUTHORED = ("commands", "agents", "output-styles", "skills", "workflows", "routines", "themes", "rules")
USER_DATA = ("session-env", "uploads", "mcp-skill-archives", "usage-data", "mcp-discovery-cache")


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
    _state("keybindings", "keybindings.json", kept=True),
    _state("loop-file", "loop.md", kept=True),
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


DECLARED = (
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
        "identity",
        "The client's identity.",
        Shape("identity.json", "antproto.json", secret=ALWAYS, unconfirmed=True),
        sensitivity=VERY_HIGH,
    ),
    Namespace(
        "marketplaceCache",
        "What a plugin marketplace offers. Each has a manifest or a catalog, never both.",
        Shape(
            "{marketplace}/manifest.json",
            "plugins/marketplaces/{marketplace}/.claude-plugin/marketplace.json",
            {"form": "manifest"},
            [no_lock("marketplace")],
        ),
        Shape(
            "{marketplace}/catalog.json",
            "plugins/marketplaces/{marketplace}",
            {"form": "catalog"},
            [no_lock("marketplace")],
            unconfirmed=True,
        ),
        sensitivity=MEDIUM,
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
        "userConfigDir",
        "The user's own skills, commands, agents and rules, and a few data directories.",
        *(
            Tree(name + "/{rel_path+}", name + "/{rel_path+}", {"dir": name}, kept=name in USER_AUTHORED)
            for name in (*USER_AUTHORED, *USER_DATA)
        ),
        sensitivity=VERY_HIGH,
    ),
)
