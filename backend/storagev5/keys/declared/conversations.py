"""What sessions leave behind: transcripts, memory, checkpoints and prompts."""

import datetime

from storagev5.keys.declared.terms import (
    HIGH,
    MEDIUM,
    STAMP,
    VERY_HIGH,
    Stream,
    Tree,
    no_lock,
)
from storagev5.keys.shapes import Namespace, Rule, Shape, Values, excluding, matching

P = "projects/{project_key}"
S = P + "/{session_id}"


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
    no_lock("session_id"),
)
AGENT_DIRECTORY = (
    *SESSION_DIRECTORY,
    excluding("agent_rel_path", r".*\.jsonl(/.*)?", "must have no segment that ends in .jsonl"),
    no_lock("agent_rel_path"),
)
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


DECLARED = (
    Namespace(
        "bridgePointer",
        "A project's Remote Control session.",
        Shape("{project_key}.json", P + "/bridge-pointer.json"),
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
        "history", "Every prompt typed.", Stream("history.jsonl", "history.jsonl"), sensitivity=VERY_HIGH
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
)
