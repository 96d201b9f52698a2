"""URLs, passwords and the schema."""

import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from storagev5.errors import InvalidArgument, IoFailure, ReadOnly, Refused, StoreError, Unavailable
from storagev5.volumes.postgres import open_postgres
from storagev5.volumes.postgres.address import parse_address
from storagev5.volumes.protocol import walk
from tests.postgres.steps import get, put
from tests.support.mounts import statefs
from tests.support.postgres import PASSWORD_ROLE, program

VERSION_1 = Path(__file__).with_name("version_1.sql")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://me:hunter2@db:5/x?store=a", "postgresql://me@db:5/x?store=a"),
        ("postgres://me:hun?t#er:2@[::1],b/x", "postgres://me@[::1],b/x"),
        ("postgresql://:hunter2@db", "postgresql://db"),
        ("postgresql:///x?pass%77ord=hunter2&host=/run&sslpassword=hunter2", "postgresql:///x?host=/run"),
    ],
)
def test_the_shown_url_has_no_password(url, shown):
    address = parse_address(url)
    assert address.shown == shown
    assert "hun" not in repr(address)


@pytest.mark.parametrize(
    ("login", "query"),
    [
        ("me:hun@ter2", ""),
        ("me:hun/ter2", ""),
        ("me:hun%ter2", ""),
        ("me:hunter2", "&colour=red"),
        ("me:hunter2", "&store=a;b"),
        ("me", "&password=hun&ter2"),
        ("me", "&password=hun&ter2=x"),
    ],
)
def test_a_malformed_url_is_refused_without_being_repeated(cluster, login, query):
    with pytest.raises(InvalidArgument) as refusal:
        open_postgres(cluster.url("s", login) + query)
    assert "ter2" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    "arguments",
    [
        ["ls", "--root", "postgresql+psycopg://me:hunter2@/x"],
        ["status", "--root", "Postgresql://me:hunter2@/x"],
        ["mount", "postgresql://me:hunter2@/x", "--root", "."],
    ],
)
def test_a_url_that_is_misspelt_or_misplaced_is_not_taken_for_a_directory(arguments, tmp_path):
    (tmp_path / "here").mkdir()
    done = statefs(*arguments, cwd=tmp_path / "here")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "hunter2" not in done.stderr
    assert not any((tmp_path / "here").iterdir())


def test_a_password_is_used_and_never_shown(cluster, connect, monkeypatch):
    cluster.sql(f"CREATE ROLE {PASSWORD_ROLE} LOGIN PASSWORD 'hunter@2'")
    with pytest.raises(Unavailable, match=r"password authentication failed.*PGPASSWORD") as refusal:
        connect(cluster.url("guarded", f"{PASSWORD_ROLE}:hunter3"))
    assert "hunter" not in str(refusal.value)
    url = cluster.url("guarded", f"{PASSWORD_ROLE}:hunter%402")
    with pytest.raises(IoFailure, match=r"permission denied.*grant"):
        connect(url)
    cluster.sql(f"CREATE SCHEMA statefs_guarded AUTHORIZATION {PASSWORD_ROLE}")
    volume = connect(url)
    put(volume, ("f",), b"1")
    assert "hunter" not in volume.name
    monkeypatch.setenv("PGPASSWORD", "hunter@2")
    assert get(connect(volume.name), ("f",)) == b"1"


def test_an_absent_server_is_one_line(tmp_path):
    with pytest.raises(Unavailable, match="server is running") as refusal:
        open_postgres(f"postgresql:///x?host={tmp_path}")
    assert "\n" not in str(refusal.value)


def test_without_psycopg_the_error_names_the_extra(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(StoreError, match=r"statefs\[postgres\]"):
        open_postgres(url)


def test_many_first_users_make_one_store(url, connect):
    with ThreadPoolExecutor(6) as hosts:
        list(hosts.map(lambda n: put(connect(url), (str(n),), b""), range(6)))
    assert len(connect(url).names(())) == 6


def test_stores_in_one_database_share_nothing(cluster, connect, here):
    other = connect(cluster.new_root())
    watcher = other.watch()
    watcher.add(())
    with here.lock(("f",)):
        put(here, ("f",), b"1")
        other.mkdir(("f",))
    other.mkdir(("g",))
    assert [change.path for change in watcher.read()] == [("f",), ("g",)]
    assert here.names(()) == ["f"]
    watcher.close()


def test_a_newer_schema_is_refused(cluster, url, here):
    cluster.sql("UPDATE store SET version = 2", url)
    with pytest.raises(Refused, match="upgrade statefs"):
        open_postgres(url)


def test_a_schema_with_other_tables_is_left_alone(cluster):
    cluster.sql("CREATE SCHEMA statefs_taken; CREATE TABLE statefs_taken.mine ()")
    with pytest.raises(Refused, match="other tables"):
        open_postgres(cluster.url("taken"))


def test_a_read_only_server_can_be_read(url, here, connect):
    put(here, ("f",), b"1")
    reader = connect(url + "&options=-cdefault_transaction_read_only%3Don")
    assert get(reader, ("f",)) == b"1"
    with pytest.raises(ReadOnly):
        put(reader, ("f",), b"2")


def test_the_frozen_dump_of_version_1_still_works(cluster, connect):
    load = [program("psql"), "-qX", "-v", "ON_ERROR_STOP=1", "-f", VERSION_1, cluster.url()]
    subprocess.run(load, check=True, stdout=subprocess.DEVNULL)
    volume = connect(cluster.url("frozen"))
    assert {
        path: (oct(found.mode), found.is_file and get(volume, path)) for path, found in walk(volume, ())
    } == {
        ("history.jsonl",): ("0o100600", b'{"n":1}\n{"n":2}\n'),
        ("plans",): ("0o40750", False),
        ("plans", "café \udcff.md"): ("0o100644", b"a\0\0\0b"),
        ("settings.json",): ("0o100600", b'{"new":true}'),
    }
    assert volume.stat(("settings.json",)).mtime_ns == 1_700_000_000_123_456_789
    with volume.open_in_place(("history.jsonl",), append=True) as file:
        file.append(b"3\n")
        assert file.read(14, 9) == b"}\n3\n"
    volume.rename(("plans",), ("moved",))
    put(volume, ("settings.json",), b"{}")
    assert get(volume, ("settings.json",)) == b"{}"
