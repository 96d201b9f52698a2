"""Each call of `Store` on a small root and on one a hundred times larger, with streams to match."""

import itertools
from functools import partial

from scripts.benchmarks.commands import GROWTH, filled_root
from scripts.benchmarks.kit import Table, Target, alternate, check, timed, trees
from storagev5 import open_store

_PLAN, _HISTORY = "plan/today.md", "history/history.jsonl"


def calls(store, fields, scale):
    """By name: the call, which gives something true, and whether its work grows with the root."""
    transcripts, serial = f"transcript/{fields['key']}", itertools.count()
    keys = [entry.key for entry in store.walk(transcripts)]

    def opened():
        with store.open(_PLAN) as file:
            return file.read(0, 1)

    def locked():
        with store.lock(_PLAN):
            return True

    def subscribed():
        store.subscribe(_PLAN, print).close()
        return True

    def reopened():
        with open_store(fields["root"]) as other:
            return other.exists(_PLAN)

    def rewritten():
        witness = store.witness(_HISTORY)
        records = (record.data for record in store.records(_HISTORY, end=witness.size))
        return store.replace_records(_HISTORY, records, witness.size, witness.unchanged)

    def new_scope(count):
        name = f"gone{next(serial)}"
        trees.write_files(fields["root"] / "skills" / name, [(f"{n}.md", b"x") for n in range(count)])
        return f"userConfigDir/skills/{name}"

    def doomed(count):
        return iter([new_scope(count) for _ in range(10)])

    singles, scopes = doomed(1), doomed(5 * scale)
    return {
        "open_store": (reopened, False),
        "read": (lambda: store.read(_PLAN), False),
        "get": (lambda: store.get(_PLAN), False),
        "open": (opened, False),
        "stat": (lambda: store.stat(_PLAN), False),
        "exists": (lambda: store.exists(_PLAN), False),
        "write": (lambda: store.write(_PLAN, "# Today\n"), False),
        "update": (lambda: store.update(_PLAN, lambda old: old + b"."), False),
        "update_text": (lambda: store.update_text(_PLAN, lambda old: old + "."), False),
        "delete": (lambda: store.delete(f"{next(singles)}/0.md"), False),
        "lock": (locked, False),
        "subscribe": (subscribed, False),
        "append": (lambda: store.append(_HISTORY, {"display": "new"}), False),
        "read_page": (lambda: store.read_page(_HISTORY, backward=True, limit=100), False),
        "witness": (lambda: store.witness(_HISTORY), True),
        "records": (lambda: list(store.records(_HISTORY)), True),
        "replace_records": (rewritten, True),
        "read_many": (lambda: all(store.read_many(keys)), True),
        "list": (lambda: store.list(transcripts), True),
        "list_subkeys": (lambda: store.list_subkeys(transcripts), True),
        "walk": (lambda: list(store.walk()), True),
        "delete_scope": (lambda: store.delete_scope(next(scopes)), True),
    }


def run(bench):
    growth = bench.size(GROWTH, 3)
    small, large = filled_root(bench, 1), filled_root(bench, growth)
    table = Table(
        f"Calls of `Store`, on the same root and on one {growth} times as large",
        ["Call", "Small, µs", "Large, µs", "Growth"],
    )
    growths = {True: [], False: []}

    def micros(name, call):
        return 1000 * timed(lambda: check(call(), f"{name} gave nothing"))

    with open_store(small["root"]) as one, open_store(large["root"]) as other:
        on_small, on_large = calls(one, small, 1), calls(other, large, growth)
        for name, (call, grows) in on_small.items():
            measures = {
                "small": partial(micros, name, call),
                "large": partial(micros, name, on_large[name][0]),
            }
            us = alternate(measures, min(bench.rounds, 10))
            table.rows.append([name, us["small"], us["large"], us["large"] / us["small"]])
            growths[grows].append((us["large"] / us["small"], name))
    for grows, kind, bound in ((False, "one thing", 1.5), (True, "a whole scope or stream", growth)):
        worst, name = max(growths[grows])
        table.targets.append(Target(f"Worst growth of a call on {kind} ({name})", worst, at_most=bound))
    yield table
