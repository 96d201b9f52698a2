"""What a domain does on every medium."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from storagev5 import open_store
from storagev5.domains import Changed, Domains, DomainSpec, GlobalSpec, JsonBackend, SqliteBackend, errors
from storagev5.errors import InvalidArgument, ReadOnly
from tests.domains.samples import Note, notes_spec, open_json
from tests.support.postgres import new_postgres_root

MEDIA = ["single", "per-record", "single on postgres", "per-record on postgres", "sqlite"]


@pytest.fixture(params=MEDIA)
def medium(request):
    return request.param


@pytest.fixture
def location(medium, root):
    return new_postgres_root() if "postgres" in medium else str(root)


@pytest.fixture
def open_notes(medium, location):
    """Each call stands for another process."""
    with ExitStack() as stack:

        def open_one(*args, **options):
            spec = notes_spec(*args, layout="per-record" if "per-record" in medium else "single", **options)
            if medium == "sqlite":
                return stack.enter_context(
                    Domains({"db": SqliteBackend(f"{location}/a.db")}, "db").open(spec)
                )
            return stack.enter_context(open_json(stack.enter_context(open_store(location)), spec))

        yield open_one


@pytest.mark.parametrize(
    "fault",
    [
        {"name": "Notes"},
        {"name": "notes\n"},
        {"version": -1},
        {"version": True},
        {"tables": {"a-b": Note}},
        {"tables": {"notes": object()}},
        {"compatible_versions": [3]},
        {"compatible_versions": [-1]},
        {"compatible_versions": [1.5]},
        {"layout": "rows"},
        {"invalid_records": "skip"},
        {"global_value": GlobalSpec(int | None, 0)},
        {"global_value": GlobalSpec(int, "many")},
    ],
)
def test_a_bad_spec_is_refused_at_definition(fault):
    with pytest.raises(errors.InvalidSpec):
        DomainSpec(**{"name": "notes", "version": 3} | fault)


def test_records_and_the_global_survive_a_reopen(open_notes):
    domain = open_notes()
    notes = domain.table("notes")
    assert domain.get_global() == {"count": 0}
    notes.put("a", Note(text="é\ud83d"))
    notes.put("b", {"text": "two"})
    assert notes.update("b", lambda note: note.model_copy(update={"stars": 5})).stars == 5
    notes.put("c", Note(text="three"))
    assert (notes.delete("c"), notes.delete("c")) == (True, False)
    domain.set_global({"count": 2})
    again = open_notes()
    assert again.table("notes").entries() == {"a": Note(text="é\ud83d"), "b": Note(text="two", stars=5)}
    assert (len(notes), sorted(notes.keys()), again.get_global()) == (2, ["a", "b"], {"count": 2})
    with pytest.raises(errors.MissingKey):
        notes.update("c", lambda note: note)
    with pytest.raises(InvalidArgument):
        domain.table("other")


def test_writes_are_validated_and_values_are_not_shared(open_notes):
    domain = open_notes()
    notes = domain.table("notes")
    notes.put("a", Note(text="one"))
    spoiled = notes.get("a")
    spoiled.tags.append(7)
    for bad in ({"stars": 1}, spoiled):
        with pytest.raises(errors.InvalidRecord, match="nothing was written"):
            notes.put("a", bad)
    with pytest.raises(errors.InvalidRecord):
        domain.set_global({"count": float("nan")})
    domain.get_global()["count"] = 9
    assert (notes.get("a"), domain.get_global()) == (Note(text="one"), {"count": 0})


def test_events_come_once_and_in_order_whatever_listeners_do(open_notes, caplog):
    domain, heard = open_notes(), []
    notes = domain.table("notes")
    domain.subscribe(lambda event: 1 / 0)
    domain.subscribe(lambda event: event.operation == "deleted" and domain.set_global({"count": 1}))
    stop = domain.subscribe(heard.append)
    notes.put("a", Note(text="one"))
    notes.delete("a")
    notes.delete("a")
    stop()
    notes.put("b", Note(text="unheard"))
    assert heard == [
        Changed("notes", "notes", "a", "put", Note(text="one")),
        Changed("notes", "notes", "a", "deleted"),
        Changed("notes", "", "", "put", {"count": 1}),
    ]
    assert "a listener failed" in caplog.text


def test_a_transaction_lands_whole_or_not_at_all(open_notes):
    domain, heard = open_notes(), []
    notes = domain.table("notes")
    domain.subscribe(heard.append)
    with pytest.raises(errors.InvalidRecord), domain.transaction():
        notes.put("a", Note(text="one"))
        assert notes.keys() == ["a"]
        notes.put("b", {})
    assert (notes.keys(), heard) == ([], [])
    with domain.transaction():
        notes.put("a", Note(text="one"))
        domain.set_global({"count": 1})
    assert (open_notes().table("notes").keys(), len(heard)) == (["a"], 2)


def test_handles_and_threads_lose_no_update(open_notes):
    tables = [open_notes().table("notes") for _ in range(2)]
    tables[0].put("a", Note(text=""))

    def add(turn):
        tables[turn % 2].update("a", lambda note: Note(text="", stars=note.stars + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(24)))
    assert [table.get("a").stars for table in tables] == [24, 24]


COUNTER = """
import sys
from storagev5 import open_store
from storagev5.domains import *
medium, root = sys.argv[1:]
backend = SqliteBackend(root + "/a.db") if medium == "sqlite" else JsonBackend(open_store(root).publisher)
spec = DomainSpec("counts", 1, {"t": int}, layout="single" if medium == "sqlite" else medium)
with Domains({"b": backend}, "b").open(spec) as domain:
    for _ in range(15):
        with domain.transaction():
            domain.table("t").put("n", n := domain.table("t").get("n", 0) + 1)
        print(n)
"""


@pytest.mark.parametrize("medium", ["single", "per-record", "sqlite"])
def test_processes_create_and_share_a_domain(medium, root):
    command = [sys.executable, "-c", COUNTER, medium, root]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    assert sorted(int(n) for worker in workers for n in worker.communicate()[0].split()) == list(range(1, 46))


def test_a_newer_release_s_record_is_never_overwritten(open_notes):
    old = open_notes(3).table("notes")
    new = open_notes(4, compatible_versions=[3]).table("notes")
    new.put("a", Note(text="new"))
    with pytest.raises(errors.VersionMismatch, match="version 4"):
        old.put("a", Note(text="old"))
    assert new.get("a").text == "new"


def test_compatible_versions_are_read_and_the_current_one_is_written(open_notes, medium):
    open_notes(2).table("notes").put("a", Note(text="old"))
    if "single" in medium:
        with pytest.raises(errors.VersionMismatch):
            open_notes(3, compatible_versions=[2])
        return
    notes = open_notes(3, compatible_versions=[2]).table("notes")
    assert (notes.get("a").text, notes.stamp("a")) == ("old", 2)
    notes.put("a", Note(text="new"))
    assert notes.stamp("a") == 3


def test_routes_names_and_closing(disk, root):
    backends = {"json": JsonBackend(disk.publisher, ()), "db": SqliteBackend(root / "a.db")}
    with pytest.raises(errors.BackendNotFound):
        Domains(backends, "json", {"notes": "redis"})
    domains = Domains(backends, "json", {"notes": "db"})
    with domains.open(notes_spec()) as notes, domains.open(DomainSpec("other", 0, {"t": int})) as other:
        notes.table("notes").put("a", Note(text="one"))
        other.table("t").put("a", 1)
        with pytest.raises(errors.AlreadyOpen):
            domains.open(notes_spec())
    notes.close()
    with pytest.raises(errors.Closed):
        notes.table("notes").put("a", Note(text="late"))
    assert sorted(path.name for path in root.iterdir()) == ["a.db", "other.json"]
    domains.open(notes_spec()).close()


def test_a_read_only_backend_refuses_writes(disk, root):
    with pytest.raises(ReadOnly):
        open_json(disk, notes_spec(), read_only=True).set_global({})
    assert not list(root.iterdir())
