"""The changes that the store's API makes, each with what it finds and what it leaves."""

import json
import os
import shutil
from collections.abc import Callable
from typing import NamedTuple

from storagev5 import IfMatch, errors, undo
from storagev5.consumers.doctor import examine
from storagev5.consumers.global_config import GlobalConfig
from storagev5.consumers.tasks import TaskList
from storagev5.domains import Domains, JsonBackend
from storagev5.keys.projects import project_key
from storagev5.records import dump_json
from tests.domains.samples import Note, harness_text, notes_spec, single
from tests.reliability.fault_checks import NEW, OLD, content
from tests.support.publishing import at, kept, plant, put

PLAN, PLAN_KEY = "plans/a.md", "plan/a.md"
STREAM, STREAM_KEY = "projects/p/s.jsonl", "transcript/p/s.jsonl"
LATE = b'{"value":"appended meanwhile"}\n'


class Scenario(NamedTuple):
    change: Callable
    path: str = PLAN
    old: object = OLD
    new: object = NEW
    prepare: Callable = lambda store, root: None
    observe: Callable | None = None
    """In place of the bytes at `path`."""
    keeps_old: bool = True
    may_leave: Callable = lambda value: False
    """A third state that a kill, or a fault that also defeats the undoing, may leave."""
    says_what_stands: bool = True
    """Any error but `NotDurable` means the old state. Not so for what goes on after its change."""


def _rename_from(source):
    def observe(store, root):
        """The exchange takes the source away a moment early, to the earlier versions."""
        if content(root / PLAN) == OLD and not (root / source).exists():
            assert source.endswith(".tmp") and kept(store.publisher) == [(PLAN, "unfinished", NEW)]
            plant(root, source, NEW)
        return content(root / PLAN)

    def change(store):
        store.publisher.rename(at(source), at(PLAN))

    return Scenario(change, prepare=lambda store, root: plant(root, source, NEW), observe=observe)


def _without_second_name(store, root):
    assert content(root.with_suffix(".link")) in (OLD, None)
    root.with_suffix(".link").unlink(missing_ok=True)
    return content(root / PLAN)


def _records(store, root):
    """A stream with no file and an empty one hold the same, and a torn tail is no record."""
    return b"".join(record.raw for record in store.records(STREAM_KEY)) if store.exists(STREAM_KEY) else b""


def _replace_records(store):
    store.replace_records(STREAM_KEY, [NEW], len(OLD), store.witness(STREAM_KEY).unchanged)


def _break_config(store):
    try:
        store.write("globalConfig/config.json", b'{"value":"cut sho')
    except errors.Malformed:
        return
    raise AssertionError("the text was accepted")


def _with_earlier_version(store, root):
    plant(root, PLAN, NEW)
    put(store.publisher, PLAN, OLD)


def _deleted(store, root):
    plant(root, STREAM, NEW)
    plant(root, "projects/p/s/subagents/agent-a.jsonl", LATE)
    store.delete_scope("transcript/p")


def _session(store, root):
    """None until all of it is back, which repeating the restore must achieve."""
    files = content(root / STREAM), content(root / "projects/p/s/subagents/agent-a.jsonl")
    return None if None in files else files


def _four_versions(store, root):
    for number in range(4):
        put(store.publisher, PLAN, b"%d" % number)
    put(store.publisher, PLAN, OLD)


def _bounds(store, root):
    """Whatever else is pruned, the newest version fits either bound."""
    assert kept(store.publisher)[-1] == (PLAN, "replaced", b"3")
    assert content(root / PLAN) == OLD
    return store.publisher.versions.retention().max_bytes


def _notes(store, layout="per-record", **options):
    spec = notes_spec(layout=layout, compatible_versions=[2])
    return Domains({"json": JsonBackend(store.publisher, **options)}, "json").open(spec)


def _domain_state(layout):
    def observe(store, root):
        with _notes(store, layout, read_only=True) as domain:
            return {
                key: note.text for key, note in domain.table("notes").entries().items()
            }, domain.get_global()

    return observe


def _single_file(version):
    document = single(version, {"a": {"text": "a"}, "b": {"text": "b"}}, {"count": 2})
    return lambda store, root: plant(root, ".statefs/domains/notes.json", harness_text(document).encode())


def _transaction(layout):
    def prepare(store, root):
        _single_file(3)(store, root)
        _notes(store, layout).close()

    def change(store):
        with _notes(store, layout) as domain, domain.transaction():
            domain.table("notes").delete("a")
            domain.table("notes").put("c", Note(text="c"))
            domain.set_global({"count": 3})

    new = ({"b": "b", "c": "c"}, {"count": 3})
    return Scenario(change, "", _TWO_NOTES, new, prepare, _domain_state(layout), False)


def _mend(store):
    if remaining := examine(store, fix=True).remaining:
        raise errors.StoreError(remaining[0].remedy)


def _with_backups(store, root):
    for stamp, text in enumerate((OLD, NEW), 1):
        plant(root, f"backups/.claude.json.backup.{stamp}", text)


def _in_project(store, root):
    project = root.with_suffix(".project")
    shutil.rmtree(project, ignore_errors=True)
    plant(project, ".claude/settings.json", OLD)
    plant(root, ".claude.json", json.dumps({"projects": {str(project): {}}}).encode())


def _project_key(store):
    return f"settings/project/{project_key(store.volume.name + '.project')}.json"


def _project_settings(store, root):
    value = store.read(_project_key(store)).data
    assert value == OLD or OLD in [data for _, why, data in kept(store.publisher) if why == "replaced"]
    return value


_TWO_NOTES = ({"a": "a", "b": "b"}, {"count": 2})
SCENARIOS = {
    "replace": Scenario(lambda store: store.write(PLAN_KEY, NEW)),
    "create": Scenario(lambda store: store.write("memory/p/a/b.md", NEW), "projects/p/memory/a/b.md", None),
    "if-match": Scenario(
        lambda store: store.write(PLAN_KEY, NEW, precondition=IfMatch(store.stat(PLAN_KEY).version))
    ),
    "update": Scenario(lambda store: store.update("settings/user.json", lambda old: NEW), "settings.json"),
    "global-config": Scenario(lambda store: store.write("globalConfig/config.json", NEW), ".claude.json"),
    "broken-config": Scenario(_break_config, ".claude.json", new=OLD, keeps_old=False),
    "recover-config": Scenario(
        lambda store: GlobalConfig(store).merge({"added": 1}),
        ".claude.json",
        b"[",
        dump_json(json.loads(NEW) | {"added": 1}, indent=True),
        _with_backups,
    ),
    "project": Scenario(
        lambda store: store.write(_project_key(store), NEW),
        "",
        prepare=_in_project,
        observe=_project_settings,
    ),
    "add-task": Scenario(
        lambda store: TaskList(store, "l").add("new"),
        "",
        [],
        ["new"],
        observe=lambda store, root: [task["subject"] for task in TaskList(store, "l").tasks()],
    ),
    "in-place": Scenario(
        lambda store: store.write(PLAN_KEY, NEW, publish="inPlace"), may_leave=lambda value: True
    ),
    "rename-working-file": _rename_from("plans/a.md.tmp"),
    "rename-value": _rename_from("plans/b.md"),
    "hard-linked": Scenario(
        lambda store: put(store.publisher, PLAN, NEW, allow_shared=True),
        prepare=lambda store, root: os.link(root / PLAN, root.with_suffix(".link")),
        observe=_without_second_name,
    ),
    "delete": Scenario(lambda store: store.delete(PLAN_KEY), new=None),
    "append": Scenario(
        lambda store: store.append(STREAM_KEY, [NEW, LATE]),
        STREAM,
        new=OLD + NEW + LATE,
        observe=_records,
        keeps_old=False,
        may_leave=lambda value: value == OLD + NEW,
    ),
    "append-new": Scenario(lambda store: store.append(STREAM_KEY, NEW), "", b"", NEW, observe=_records),
    "replace-records": Scenario(_replace_records, STREAM, OLD + LATE, NEW + LATE),
    "mend": Scenario(_mend, STREAM, OLD + b"\0\0\0" + LATE, OLD + LATE, says_what_stands=False),
    "restore": Scenario(lambda store: undo.restore(store.publisher, PLAN_KEY), prepare=_with_earlier_version),
    "restore-session": Scenario(
        lambda store: _raise_failures(undo.restore(store.publisher, STREAM_KEY)),
        "",
        None,
        (NEW, LATE),
        _deleted,
        _session,
    ),
    "retention": Scenario(
        lambda store: store.publisher.versions.set_retention(undo.Retention(max_bytes=8192)),
        "",
        1 << 30,
        8192,
        _four_versions,
        _bounds,
        says_what_stands=False,
    ),
    "bootstrap": Scenario(
        lambda store: _notes(store).close(),
        "",
        _TWO_NOTES,
        _TWO_NOTES,
        _single_file(2),
        _domain_state("per-record"),
    ),
    "transaction": _transaction("per-record"),
    "single-file-transaction": _transaction("single"),
}


def _raise_failures(restoration):
    for _, error in restoration.failed:
        raise error
