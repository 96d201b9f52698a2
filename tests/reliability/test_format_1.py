"""A root as the first release left it. Every later release must open it: never make the archive anew.

Its retention is 100 years, so nothing in it expires. Its sandbox is of /usr, which every machine has.
"""

import json
import subprocess
from pathlib import Path

import pytest

from storagev5 import open_store, undo
from storagev5.consumers.doctor import examine
from storagev5.domains import Domains, JsonBackend
from storagev5.domains.inspection import check_domains
from storagev5.domains.projcache.schema import SESSION_PROJCACHE, TABLE, stored_title
from tests.domains.samples import Note, notes_spec
from tests.sessions.logs import OTHER, SESSION, listed
from tests.support.publishing import kept

ARCHIVE = Path(__file__).parents[1] / "fixtures/format-1.tar.gz"
LONG_NAME = f"{'long-' * 48}/50%+é,.md"
TASKS = "tasks/11111111-aaaa-4aaa-8aaa-aaaaaaaaaaac"


@pytest.fixture
def store(root):
    subprocess.run(
        ["tar", "-xpf", ARCHIVE, "--no-same-owner", "-C", root.parent], capture_output=True, check=True
    )
    with open_store(root) as opened:
        yield opened


def test_its_earlier_versions_are_listed(store):
    versions = store.publisher.versions
    assert versions.retention() == undo.Retention(True, 36_500, 5 << 20)
    assert versions.prune() == []
    assert [("/".join(v.path), v.reason, v.mode, v.program) for v in reversed(versions.all())] == [
        ("settings.json", "replaced", 0o644, "editor"),
        ("plans/a.md", "changed", 0o600, "editor"),
        ("plans/a.md", "moved", 0o600, "vim"),
        (f"projects/-app/memory/{LONG_NAME}", "deleted", 0o600, "editor"),
        (f"projects/-app/{OTHER}.jsonl", "deleted", 0o600, "editor"),
        ("history.jsonl", "repaired", 0o600, "statefs doctor"),
        ("CLAUDE.md", "unfinished", 0o600, "tee"),
        ("plans/b.md", "unfinished", 0o600, "editor"),
    ]
    assert examine(store).findings == []


def test_its_earlier_versions_come_back(store):
    for key, text in [
        ("settings/user.json", '{"model":"opus","theme":"dark"}\n'),
        ("plan/a.md", "second\n"),
        (f"memory/-app/{LONG_NAME}", "remembered\n"),
    ]:
        undo.restore(store.publisher, key)
        assert store.read(key).text == text
    assert store.stat("settings/user.json").stat.permissions == 0o644
    undo.restore(store.publisher, "transcript/-app")
    assert store.read(f"transcript/-app/{OTHER}.jsonl").json()["message"]["content"] == "a deleted session"


def test_a_directory_that_was_renamed_away_is_still_known(store):
    store.publisher.remove(("elsewhere", "greet", "SKILL.md"))
    assert ("skills/greet/SKILL.md", "deleted", b"greet\n") in kept(store.publisher)


def test_its_domains_and_session_cache_open(store):
    assert check_domains(store.volume) == []
    domains = Domains({"json": JsonBackend(store.publisher)}, "json")
    with domains.open(notes_spec(layout="per-record")) as notes:
        assert (notes.table("notes").entries(), notes.get_global()) == ({"a": Note(text="one")}, {"count": 1})
    with domains.open(SESSION_PROJCACHE) as cache:
        assert (stored_title(cache.table(TABLE).get(SESSION)), list(cache.skipped)) == ("A kept session", [])
    assert [session.summary.title for session in listed(store, project="-app")] == ["A kept session"]


def test_its_sandbox_resumes(store, root, mounted):
    view = mounted(root, "--project", "/usr", "--as", "/workspace")
    assert (view / "shell-snapshots/s.sh").read_text() == "private\n"
    assert json.loads((view / TASKS / "1.json").read_text()) == {"id": "1"}
    record = json.loads((view / "projects/-workspace/s.jsonl").read_text())
    assert record["toolUseResult"]["filePath"] == "/workspace/a"
    # The ledger names a plan by inode and birth time, so an unpacked copy is the host's alone.
    assert (root / "plans/boxed.md").exists() and not (view / "plans/boxed.md").exists()
