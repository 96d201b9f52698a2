"""Random operations on a real mount, its volume and the store API, each checked against a reference model."""

import contextlib
import itertools
import os
import time

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.reliability import model_reference as model
from tests.reliability.model_calls import Held, get, outcome, put
from tests.reliability.model_world import PROJECT, TREE, VIEWS, World, becomes, key_of
from tests.support.soak import report, sized
from tests.support.volumes import root_location  # noqa: F401

TREE_PATHS = [
    (*TREE, *path.split("/"))
    for path in ("a.md", "b.md", "x", "x/a.md", "s.jsonl", "a.md~", "y", "y/a.md", "x/s.jsonl", "x/y")
]
STREAMS = [(*PROJECT, "s.jsonl"), (*PROJECT, "t.jsonl")]
WORKING = [(*PROJECT, "s.jsonl.tmp.1.0123abcd"), ("settings.json~",)]
PATHS = [*TREE_PATHS, *STREAMS, ("settings.json",), *WORKING]

CREATE, WRITE, BOTH = os.O_CREAT, os.O_WRONLY, os.O_RDWR
WRITES = {
    "w": WRITE | CREATE | os.O_TRUNC,
    "a": WRITE | CREATE | os.O_APPEND,
    "x": WRITE | CREATE | os.O_EXCL,
    "over": WRITE | CREATE,
    "r+": BOTH,
    "w+": BOTH | CREATE | os.O_TRUNC,
    "c+": BOTH | CREATE,
    "a+": BOTH | CREATE | os.O_APPEND,
}
OPENS = {"r": os.O_RDONLY} | WRITES

# Each run keeps to a few paths, so that its operations meet.
THEMES = [
    [(*TREE, *path.split("/")) for path in theme.split()]
    for theme in (
        "a.md b.md",
        "a.md a.md~ s.jsonl",
        "x y x/a.md y/a.md",
        "x x/a.md x/s.jsonl a.md",
        "x x/y y b.md",
    )
] + [[*STREAMS, WORKING[0]], [("settings.json",), WORKING[1], TREE_PATHS[0]], PATHS]
paths = st.integers(0, len(PATHS) - 1)
views = st.sampled_from(VIEWS)
routes = st.sampled_from((*VIEWS, *VIEWS, "disk"))
slots = st.integers(0, 3)
sizes = st.sampled_from((0, 3, 20, 5000))
holding = precondition(lambda self: self.held)


class Machine(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        self.world = world
        world.clear()
        self.files = model.Files({"skills": {}, "projects": {"-p": {}}})
        self.held = []
        self.numbers = itertools.count()
        self.may_restart = True

    def teardown(self):
        for held in self.held:
            with contextlib.suppress(OSError):
                held("close")

    def line(self):
        number = next(self.numbers)
        return b'{"n":%d,"p":"%s"}\n' % (number, b"." * (number * 7 % 23))

    @initialize(theme=st.sampled_from(THEMES))
    def choose_paths(self, theme):
        self.paths = theme
        if any(len(path) > 2 and path in TREE_PATHS for path in theme):
            self.mkdir("legacy", "x")

    def pick(self, number):
        return self.paths[number % len(self.paths)]

    def route(self, route):
        return route if self.world.on_disk or route != "disk" else "legacy"

    def expected(self):
        walked = self.files.walk()
        return {path: None if isinstance(it, dict) else (it.data, it.mode) for path, it in walked}

    def identities(self):
        """With the real `stat`, since a change that changes nothing still sets a time."""
        stat = self.world.volume.stat
        return {
            path: id(it) if isinstance(it, dict) else (it, it.data, it.mode, stat(path)[:-1])
            for path, it in self.files.walk()
        }

    @contextlib.contextmanager
    def step(self, route, *, late=False):
        """Afterwards the volume must hold just what the model does."""
        before = self.identities()
        yield
        self.world.operations += 1
        if late:
            becomes(self.world.stored, self.expected())
        assert self.world.stored() == self.expected()
        after = self.identities()
        for path in before.keys() | after.keys():
            old, new = before.get(path), after.get(path)
            if old != new:
                self.world.changed(route, path, renamed=not (type(old) is type(new) is tuple))

    def both(self, route, real, modelled, paths, *arguments):
        for path in paths:
            self.world.catch_up(route, path)
        names = [self.world.path(route, path) for path in paths]
        assert outcome(real, *names, *arguments) == outcome(modelled, *paths, *arguments)

    def disturbs_a_draft(self, directory):
        """Its staging file keeps a directory from being empty, and it cannot follow a move on the disk."""
        found = self.files.find(directory)
        inside = [it for path, it in self.files.walk() if model.is_under(path, directory)]
        staged = [draft.staged_in for draft in self.files.drafts()]
        below = [draft for draft in self.files.drafts(directory) if draft.path != directory]
        return isinstance(found, dict) and (below or any(it is home for it in inside for home in staged))

    @rule(route=routes, path=paths, how=st.sampled_from(list(WRITES)), hasty=st.booleans(), empty=slots)
    def write_file(self, route, path, how, hasty, empty):
        route, path, data = self.route(route), self.pick(path), b"" if empty == 3 else self.line()
        with self.step(route):
            self.world.catch_up(route, path, names_only=hasty)
            real = outcome(put, self.world.path(route, path), WRITES[how], data)
            assert real == outcome(self.files.put, path, WRITES[how], data, route != "disk")

    @rule(view=views, path=paths)
    def read_file(self, view, path):
        path = self.pick(path)
        with self.step(view):
            self.world.catch_up(view, path, names_only=True)
            real = outcome(get, self.world.path(view, path))
            assert real == outcome(lambda: self.files.existing(path, model.Version).data)

    @rule(view=views, path=paths)
    def stat_and_list(self, view, path):
        path = self.pick(path)
        with self.step(view):
            self.world.catch_up(view, path)
            self.world.check_stat(view, path)
            if len(path) > 1 and isinstance(directory := self.files.find(path[:-1]), dict):
                self.world.check_listing(view, path[:-1], directory)

    @rule(route=routes, path=paths, size=sizes)
    def truncate(self, route, path, size):
        route, path = self.route(route), self.pick(path)
        if self.files.is_open_in_place(current := self.files.find(path)) and current.moved_on_disk:
            return
        with self.step(route):
            self.both(route, os.truncate, lambda *a: self.files.truncate(*a, route != "disk"), [path], size)

    @rule(route=routes, path=paths, mode=st.sampled_from((0o600, 0o640, 0o755)))
    def chmod(self, route, path, mode):
        route, path = self.route(route), self.pick(path)
        if not isinstance(self.files.find(path), dict):
            with self.step(route):
                self.both(route, os.chmod, lambda *a: self.files.chmod(*a, route != "disk"), [path], mode)

    @rule(route=routes, path=paths)
    def remove(self, route, path):
        route, path = self.route(route), self.pick(path)
        if self.disturbs_a_draft(path):
            return
        with self.step(route):
            if isinstance(self.files.find(path), dict):
                self.both(route, os.rmdir, self.files.rmdir, [path])
            else:
                self.both(route, os.unlink, lambda *a: self.files.unlink(*a, route != "disk"), [path])

    @rule(route=routes, name=st.sampled_from(("x", "y", "x/y", "b.md")))
    def mkdir(self, route, name):
        route, path = self.route(route), (*TREE, *name.split("/"))
        if not self.files.drafts(path) and not isinstance(self.files.find(path), dict):
            with self.step(route):
                self.both(route, os.mkdir, self.files.mkdir, [path])

    @rule(route=routes, source=paths, onto=paths)
    def rename(self, route, source, onto):
        route, source, target = self.route(route), self.pick(source), self.pick(onto)
        if isinstance(self.files.find(source), dict) and (
            target not in TREE_PATHS
            or self.files.drafts(target)
            or self.disturbs_a_draft(target)
            or (route == "disk" and self.disturbs_a_draft(source))
        ):
            return
        with self.step(route):
            self.both(route, os.rename, lambda *a: self.files.rename(*a, route != "disk"), [source, target])

    @rule(path=paths, how=st.sampled_from(("atomic", "inPlace", "delete", "read")))
    def use_the_store(self, path, how):
        path, store, data = self.pick(path), self.world.store, self.line()
        current = self.files.find(path)
        if path in WORKING or not self.files.can_hold_a_file(path):
            return
        with self.step("store"):
            if how == "read":
                value = store.get(key_of(path))
                assert (value and value.data) == (current and current.data)
            elif how == "delete":
                assert store.delete(key_of(path), missing_ok=True) == bool(current)
                outcome(self.files.unlink, path, False)
            else:
                store.write(key_of(path), data, publish=how)
                if how == "atomic":
                    self.files.replace(path, data)
                else:
                    self.files.put(path, WRITES["w"], data, False)

    @rule(path=st.sampled_from(STREAMS), how=st.sampled_from(("append", "compact")))
    def use_a_stream(self, path, how):
        store, data, current = self.world.store, self.line(), self.files.find(path)
        with self.step("store"):
            if how == "append" or current is None:
                store.append(key_of(path), data.rstrip(), sync=False)
                self.files.put(path, WRITES["a"], data, True)
            elif not any(
                d.version is current and d.flags and not d.flags & os.O_APPEND for d in self.files.descriptors
            ):
                witness = store.witness(key_of(path))
                store.replace_records(key_of(path), [data.rstrip()], witness.size, witness.unchanged)
                self.files.replace(path, data + current.data[witness.size :])

    @precondition(lambda self: len(self.held) < len(self.world.holders))
    @rule(view=views, path=paths, how=st.sampled_from(("r", "w", *OPENS)), hasty=st.booleans())
    def open(self, view, path, how, hasty):
        path = self.pick(path)
        if isinstance(self.files.find(path), dict):
            return
        holder = next(it for it in self.world.holders if all(it is not held.holder for held in self.held))
        with self.step(view):
            self.world.catch_up(view, path, names_only=hasty)
            real = outcome(holder, "open", self.world.path(view, path), OPENS[how], model.NEW_MODE)
            modelled = outcome(self.files.open, path, OPENS[how])
            if isinstance(real, int):
                self.held.append(Held(holder, real, view, modelled))
            assert isinstance(modelled, model.Descriptor) if isinstance(real, int) else real == modelled

    # Hypothesis weighs all rules alike, and turns some off in each run.
    open_second = open_third = open

    def descriptor(self, slot):
        """With the view that must see its changes at once, if its name is still the one that it opened."""
        held = self.held[slot % len(self.held)]
        modelled = held.modelled
        same_file = type(modelled) is model.Draft or self.files.find(held.opened_at) is held.opened_version
        return held, held.view if modelled.path == held.opened_at and same_file else None

    @holding
    @rule(slot=slots, offset=sizes)
    def write(self, slot, offset):
        (held, view), data = self.descriptor(slot), self.line()
        if held.modelled.flags:
            with self.step(view):
                assert held("pwrite", data, offset) == len(data)
                held.modelled.write(offset, data)

    @holding
    @rule(slot=slots, size=sizes)
    def ftruncate(self, slot, size):
        held, view = self.descriptor(slot)
        if held.modelled.flags:
            with self.step(view):
                held("ftruncate", size)
                held.modelled.truncate(size)

    @holding
    @rule(slot=slots)
    def read(self, slot):
        held, _ = self.descriptor(slot)
        if held.modelled.flags & os.O_ACCMODE != os.O_WRONLY:
            data = held.modelled.version.data
            with self.step(None):
                # A change in place by another route reaches an open descriptor as it does `stat`.
                becomes(lambda: held("pread", 1 << 20, 0), data)
                # `fstat` names no descriptor, so one that has moved on cannot be told from one that stayed.
                has_moved = type(held.modelled) is model.Appender and held.modelled.has_followed
                if not has_moved or len(self.held) == 1:
                    becomes(lambda: held("fstat"), len(data))

    @holding
    @rule(slot=slots, how=st.sampled_from(("close", "close", "fsync", "dup", "kill")))
    def finish(self, slot, how):
        held, view = self.descriptor(slot)
        with self.step(None if how == "kill" else view, late=how == "kill"):
            if how == "fsync":
                held("fsync")
                held.modelled.sync()
            elif how == "dup":
                held.holder("close", held("dup"))
            elif how == "close":
                self.held.remove(held)
                held("close")
                self.files.close(held.modelled)
            else:
                self.held.remove(held)
                held.holder.restart()
                held.modelled.abandon()
                self.files.descriptors.remove(held.modelled)
                # The daemon decides after the kill. An open waits for that; a writer on the disk would not.
                for route in VIEWS if held.modelled.path else ():
                    outcome(
                        lambda name: os.close(os.open(name, 0)), self.world.path(route, held.modelled.path)
                    )

    @holding
    @rule(slot=slots, how=st.sampled_from(("fchmod", "rename", "unlink")), onto=paths)
    def change_own_file(self, slot, how, onto):
        """Its creator can do so before anyone else can see the name."""
        (held, view), target = self.descriptor(slot), self.pick(onto)
        modelled, path = held.modelled, held.modelled.path
        if how == "fchmod" and (type(modelled) is model.Draft or not self.files.drafts()):
            with self.step(view):
                held("fchmod", 0o700)
                modelled.version.mode = 0o700
        elif view and type(modelled) is model.Draft and self.files.drafts(path) == [modelled]:
            names = [self.world.path(view, it) for it in (path, target)]
            if modelled.is_hidden and how == "unlink":
                with self.step(view):
                    held.holder("unlink", names[0])
                    modelled.path = None
            elif modelled.is_hidden and target != path and self.files.can_hold_a_file(target):
                with self.step(view):
                    self.world.catch_up(view, target)
                    held.holder("rename", *names)
                    modelled.path = target

    write_more, read_more, finish_another = write, read, finish

    @precondition(lambda self: self.may_restart and self.held)
    @rule(killed=st.booleans(), chance=st.integers(0, 9))
    def restart_the_daemon(self, killed, chance):
        if chance != 7:
            return
        self.may_restart = False
        with self.step(None):
            self.world.restart(killed=killed)
            for held in self.held:
                outcome(held, "close")
                if not killed:
                    held.modelled.abandon()
            self.held, self.files.descriptors = [], []


@pytest.mark.parametrize("first_seed", sized([0], [0, 1000]))
def test_a_mount_behaves_as_the_model_does(mounted, root_location, first_seed):  # noqa: F811
    started = time.monotonic()
    with contextlib.closing(World(mounted(root_location), root_location)) as world:
        wanted = sized(1000, 50_000 if world.on_disk else 10_000)
        # No shrinking: each failing run may wait for a view that never catches up.
        limits = settings(max_examples=sized(25, 100), stateful_step_count=80, phases=[Phase.generate])
        seeds = itertools.count(first_seed)
        while world.operations < wanted:
            run_state_machine_as_test(seed(next(seeds))(lambda: Machine(world)), settings=limits)
    report(operations=world.operations, restarts=world.restarts, seconds=round(time.monotonic() - started))
