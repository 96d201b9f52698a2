"""Keys of all 32 namespaces with their files, written by hand as a check on the declarations."""

from typing import NamedTuple


class Sample(NamedTuple):
    mount: str
    disk: str

    @property
    def namespace(self):
        return self.mount.partition("/")[0]


_ROWS = """
agentMemory/user/reviewer/notes/MEMORY.md         agent-memory/reviewer/notes/MEMORY.md
bridgePointer/-p.json                             projects/-p/bridge-pointer.json
cache/models/list.json                            cache/models/list.json
cache/changelog/changelog.md                      cache/changelog.md
cache/changelog/older.md                          cache/changelog/older.md
cache/gateway-models/gateway-models.json          cache/gateway-models.json
cache/team-discovery/team-discovery.json          cache/team-discovery.json
daemon/dispatch/one.json                          daemon/dispatch/one.json
feedbackDraft/d1.json                             feedback/drafts/d1.json
fileHistory/s1/0123456789abcdef@v2                file-history/s1/0123456789abcdef@v2
globalConfig/config.json                          .claude.json
globalConfig/backup/1700000000000.json            backups/.claude.json.backup.1700000000000
globalConfig/corrupted/1700000000001.json         backups/.claude.json.corrupted.1700000000001
history/history.jsonl                             history.jsonl
identity/identity.json                            antproto.json
job/ab12cd34/state.json                           jobs/ab12cd34/state.json
job/ab12cd34/tmp/timeline.jsonl                   jobs/ab12cd34/tmp/timeline.jsonl
jobTimeline/ab12cd34.jsonl                        jobs/ab12cd34/timeline.jsonl
jobsRoot/pins.json                                jobs/pins.json
jobsRoot/drafts/0a1b2c3d                          jobs/.draft-0a1b2c3d
log/debug/s1.txt                                  debug/s1.txt
log/debug/agents/a1/s1.txt                        debug/agents/a1/s1.txt
log/debug/runs/r1/s1.txt                          debug/runs/r1/s1.txt
log/telemetry/s1.json                             telemetry/s1.json
log/telemetry/runs/r1/s1.json                     telemetry/1p_failed_events.s1.r1.json
log/telemetry/agents/a1/runs/r1/s1.json           telemetry/agents/a1/runs/r1/s1.json
log/apiDump/s1.jsonl                              dump-prompts/s1.jsonl
mailbox/red/ann.json                              teams/red/inboxes/ann.json
marketplaceCache/cloned/manifest.json             plugins/marketplaces/cloned/.claude-plugin/marketplace.json
marketplaceCache/fetched/catalog.json             plugins/marketplaces/fetched
memory/-p/topics/aux.md                           projects/-p/memory/topics/aux.md
memory/-p/logs/2026/02/30/day.md                  projects/-p/memory/logs/2026/02/30/day.md
paste/00ff00ff00ff00ff.txt                        paste-cache/00ff00ff00ff00ff.txt
plan/launch.md                                    plans/launch.md
pluginCache/m/p/1.0/.claude-plugin/plugin.json    plugins/cache/m/p/1.0/.claude-plugin/plugin.json
pluginRegistry/installed.json                     plugins/installed_plugins.json
pluginRegistry/marketplaces.json                  plugins/known_marketplaces.json
pluginRegistry/flagged.json                       plugins/flagged-plugins.json
pluginRegistry/catalog.json                       plugins/plugin-catalog-cache.json
pluginRegistry/inUseSweep                         plugins/.last_inuse_sweep
recording/-p/s1/1700000000000.cast                projects/-p/s1/1700000000000.cast
scratch/s1/a/b.txt                                scratch/s1/a/b.txt
session/4242.json                                 sessions/4242.json
sessionAliases/-p.txt                             projects/-p/.session-aliases
sessionLog/-p/2026/02/28/day.md                   projects/-p/memory/logs/2026/02/28/day.md
settings/user.json                                settings.json
sidecar/-p/s1/tool-results/t1.txt                 projects/-p/s1/tool-results/t1.txt
sidecar/-p/s1/subagents/agent-a1.meta.json        projects/-p/s1/subagents/agent-a1.meta.json
state/user-memory.md                              CLAUDE.md
state/keybindings.json                            keybindings.json
state/loop-file.md                                loop.md
state/last-cleanup                                .last-cleanup
state/update-lock                                 .update.lock
state/last-update-result.json                     .last-update-result.json
state/daemon-config.json                          daemon.json
state/daemon-log                                  daemon.log
state/scheduled-status.json                       daemon.scheduled.status.json
state/active-time-ledger.json                     active-time.json
state/hfi-auth.json                               hfi-auth.json
state/anything-else.json                          state/anything-else.json
task/list/1.json                                  tasks/list/1.json
task/list/.meta.json                              tasks/list/.meta.json
task/list/.highwatermark                          tasks/list/.highwatermark
team/red.json                                     teams/red/config.json
transcript/-p/s1.jsonl                            projects/-p/s1.jsonl
transcript/-p/agent-old.jsonl                     projects/-p/agent-old.jsonl
transcript/-p/s1/agent-a1.jsonl                   projects/-p/s1/subagents/agent-a1.jsonl
transcript/-p/s1/workflows/w1/agent-a2.jsonl      projects/-p/s1/subagents/workflows/w1/agent-a2.jsonl
transcript/-p/s1/workflows/w1/journal.jsonl       projects/-p/s1/subagents/workflows/w1/journal.jsonl
userConfigDir/skills/tidy/SKILL.md                skills/tidy/SKILL.md
userConfigDir/session-env/s1/hook.sh              session-env/s1/hook.sh
"""

SAMPLES = [Sample(*row.split()) for row in _ROWS.strip().splitlines()]
"""Disk paths are relative to a root that holds its own `.claude.json`. All can exist at once."""


def project_samples(key):
    """Disk paths are relative to the directory of the project with this key."""
    return [
        Sample(f"settings/project/{key}.json", ".claude/settings.json"),
        Sample(f"settings/local/{key}.json", ".claude/settings.local.json"),
        Sample(f"agentMemory/project/{key}/reviewer/MEMORY.md", ".claude/agent-memory/reviewer/MEMORY.md"),
        Sample(
            f"agentMemory/local/{key}/reviewer/MEMORY.md", ".claude/agent-memory-local/reviewer/MEMORY.md"
        ),
    ]
