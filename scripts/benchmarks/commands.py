"""Each command on a small root and on one a hundred times larger."""

import json
import os
import random
from dataclasses import dataclass
from functools import partial

from scripts.benchmarks.kit import STATEFS, Table, Target, alternate, check, run_child, trees

GROWTH = 100
_PLAN, _SPARE = "plan/today.md", "plan/spare.md"


@dataclass(frozen=True)
class Command:
    """In `line` and `shows`, {key}, {session}, {project}, {root} and {new} are filled in."""

    line: str
    shows: str = ""  # in its output, or in that of `then`
    input: str = ""
    first: str = ""  # an untimed command that makes it possible
    then: str = ""
    reads_everything: bool = False


COMMANDS = {
    "get": Command("get settings/user.json", "{{}}"),
    "stat": Command("stat settings/user.json --json", '"size"'),
    "put": Command(f"put {_PLAN}", "{new}", input="{new}", then=f"get {_PLAN}"),
    "append": Command(
        "append transcript/{key}/live.jsonl",
        "{new}",
        input='{{"a":"{new}"}}\n',
        then="get transcript/{key}/live.jsonl",
    ),
    "rm": Command(
        f"rm {_SPARE}", "spare.md", input="spare", first=f"put {_SPARE}", then=f"versions {_SPARE}"
    ),
    "versions": Command(f"versions {_PLAN}", "today.md", input="{new}", first=f"put {_PLAN}"),
    "restore": Command(f"restore {_PLAN}", "today.md", input="{new}", first=f"put {_PLAN}"),
    "purge": Command(f"purge {_PLAN}", input="{new}", first=f"put {_PLAN}"),
    "mailbox": Command("mailbox send team bob {new}", "{new}", then="mailbox read team bob"),
    "task": Command("task add list {new}", "{new}", then="task list list"),
    "history": Command("history", "prompt 0"),
    "domain": Command("domain list"),
    "sandbox": Command("sandbox --project {project} -- cat {{}}/settings.json", "{{"),
    "ls": Command("ls transcript/{key}", "{session}", reads_everything=True),
    "status": Command("status --root {root}", "transcript", reads_everything=True),
    "sessions": Command("sessions --json", "{session}", reads_everything=True),
    "search": Command("sessions --search kernel --json", "{session}", reads_everything=True),
    "compact": Command("compact transcript --dry-run", reads_everything=True),
    "doctor": Command("doctor", reads_everything=True),
    "sweep": Command("sweep --dry-run", reads_everything=True),
    "copy": Command(
        "copy {root} {new}", "{{}}", then="get settings/user.json --root {new}", reads_everything=True
    ),
}


def run(bench):
    commands, growth = bench.chosen_loads(COMMANDS), bench.size(GROWTH, 3)
    small, large = filled_root(bench, 1), filled_root(bench, growth)
    table = Table(
        f"Commands, on a root of 60 files and 0.6 MB and on one {growth} times as large",
        ["Command", "Small, ms", "Large, ms", "Growth"],
    )
    growths = {True: [], False: []}
    for name, command in commands.items():
        measures = {
            "small": partial(measure, bench, command, small),
            "large": partial(measure, bench, command, large),
        }
        ms = alternate(measures, min(bench.rounds, 3), enough=1500)
        table.rows.append([name, ms["small"], ms["large"], ms["large"] / ms["small"]])
        growths[command.reads_everything].append((ms["large"] / ms["small"], name))
    for everything, kind, bound in ((False, "one thing", 1.5), (True, "the whole root", growth)):
        if growths[everything]:
            worst, name = max(growths[everything])
            table.targets.append(
                Target(f"Worst growth of a command on {kind} ({name})", worst, at_most=bound)
            )
    yield table


def filled_root(bench, scale):
    """The fields for a command's line."""
    rng, root = random.Random(bench.seed), trees.Root.create(bench)
    sessions = dict(trees.transcripts(rng, 10 * scale, 50_000))
    prompts = (
        {"display": f"prompt {age}", "pastedContents": {}, "timestamp": 1_800_000_000_000 - age}
        | {"project": str(root.project), "sessionId": trees.new_id(rng)}
        for age in reversed(range(200 * scale))
    )
    history = "".join(json.dumps(prompt) + "\n" for prompt in prompts).encode()
    trees.write_files(root.path, [("history.jsonl", history), ("plans/today.md", b"# Today\n")])
    trees.write_files(root.disk.notes, trees.notes(rng, "notes", 50 * scale).items())
    trees.write_files(root.disk.transcripts, sessions.items())
    session = next(iter(sessions)).removesuffix(".jsonl")
    return {"root": root.path, "project": root.project, "key": root.key, "session": session}


def measure(bench, command, fields):
    fields = fields | {"new": bench.scratch("new")}

    def statefs(line):
        words = [word.format(**fields) for word in line.split()]
        env = os.environ | {"STATEFS_ROOT": str(fields["root"])}
        return run_child([STATEFS, *words], command.input.format(**fields).encode(), env=env)

    if command.first:
        statefs(command.first)
    child = statefs(command.line)
    output = (statefs(command.then) if command.then else child).stdout.decode()
    check(command.shows.format(**fields) in output, f"`{command.line}` gave: {output[:300]}")
    return child.ms
