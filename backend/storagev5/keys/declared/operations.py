"""What a running client works with: jobs, teams, tasks, logs and caches."""

import re

from storagev5.keys.declared.terms import HIGH, IN_PLACE, MEDIUM, VERY_HIGH, Stream, Tree, no_lock
from storagev5.keys.shapes import Namespace, Rule, ScopeRule, Shape, excluding, matching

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
JOB_ID = (
    excluding("job_id", r"pins\.json|\.draft-[0-9a-f]{8}", "must not be the name of a jobsRoot file"),
    no_lock("job_id"),
)


def _log_shapes(channel: str, directory: str, suffix: str, *, unconfirmed: bool) -> list[Shape]:
    shapes = []
    for middle in ("", "agents/{agent_id}/", "agents/{agent_id}/runs/{run_id}/", "runs/{run_id}/"):
        tail = disk_tail = middle + "{session_id}" + suffix
        rules = []
        if channel == "telemetry" and not middle:
            rules = [
                excluding(
                    "session_id",
                    r"1p_failed_events\..*",
                    "must not start with 1p_failed_events and a dot in telemetry",
                )
            ]
        elif channel == "telemetry" and middle.startswith("runs"):
            disk_tail = "1p_failed_events.{session_id}.{run_id}.json"
            rules = [excluding("run_id", r".*\..*", "must hold no dot in telemetry without an agentId")]
        disk = f"{directory}/{disk_tail}"
        shapes.append(Stream(f"{channel}/{tail}", disk, {"channel": channel}, rules, unconfirmed=unconfirmed))
    return shapes


DECLARED = (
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
                no_lock("store"),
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
)
