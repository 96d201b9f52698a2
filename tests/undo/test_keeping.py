import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagev5.keys.classify import ROOT_SECRETS
from storagev5.publish.keeper import Keep
from storagev5.publish.version_names import VERSIONS, NewerFormat, Reason, read_name, stored_path
from storagev5.undo import Retention
from storagev5.volumes.protocol import Stat, new_aside_name
from tests.support.publishing import at, kept, plant, private_bytes, put

KEPT = ["settings.json", "CLAUDE.md", "plans/a.md", "projects/p/s.jsonl", "projects/p/s/tool-results/t.txt"]
KEPT += ["projects/p/memory/m.md", "skills/a/run", "commands/c.md", "agents/a.md", "rules/r.md"]
KEPT += ["keybindings.json", "loop.md", "hooks/lib/guard", "statusline.sh", "STYLE.md", "settings.local.json"]
KEPT += ["skills/a/.env.local.example", "skills/a/.env.md"]
SECRETS = [".credentials.json", ".credentials.json.tmp.1.abcdef012345", "ide/1.lock", "channels/c/.env"]
SECRETS += ["daemon/control.key", "daemon/auth/t", "sessions/1.key", "hfi-auth.json", "antproto.json"]
SECRETS += ["skills/backup/.credentials.json", "skills/a/.env", "skills/a/.env.local", "hooks/.env"]
SECRETS += ["skills/a/.env.distributed"]


@pytest.mark.parametrize("path", KEPT)
def test_replacing_and_deleting_keep_the_very_file(publisher, root, path):
    inode = plant(root, path, b"1").stat().st_ino
    put(publisher, path, b"2", program="vim")
    publisher.remove(at(path))
    assert kept(publisher) == [(path, "replaced", b"1"), (path, "deleted", b"2")]
    oldest = publisher.versions.all()[-1]
    assert (root.joinpath(*oldest.stored).stat().st_ino, oldest.program) == (inode, "vim")
    assert (root / ".statefs").stat().st_mode & 0o777 == 0o700


def test_other_kinds_are_not_kept(publisher, root):
    beside_hooks = [
        f"hooks/{name}" for name in ("events.db", "secrets.env", ".envrc", "token.json", "id_rsa")
    ]
    for path in ("debug/s.txt", "history.jsonl", "todos/t.json", "settings.json~", *beside_hooks):
        plant(root, path)
        put(publisher, path, b"2")
        publisher.remove(at(path))
    assert not (root / ".statefs").exists()


def test_every_way_of_saving_keeps_the_old_text(publisher, root):
    plant(root, "settings.json", b"1")
    for source, data in (("settings.json.tmp.7.abcdef012345", b"2"), ("t", b"3")):
        plant(root, source, data)
        publisher.rename((source,), ("settings.json",))
    publisher.rename(("settings.json",), ("settings.json~",))
    put(publisher, "settings.json", b"4")
    publisher.remove(("settings.json~",))
    publisher.keep_copy(("settings.json",), Reason.CHANGED)
    assert [(reason, data) for _, reason, data in kept(publisher)] == [
        ("replaced", b"1"),
        ("replaced", b"2"),
        ("moved", b"3"),
        ("changed", b"4"),
    ]


def test_settings_are_kept_private(publisher, root):
    for path in ("settings.json", ".claude.json"):
        plant(root, path, b"{}", 0o644)
        publisher.keep_copy((path,), Reason.CHANGED)
        put(publisher, path, b"{ }", mode=0o644)
        publisher.remove((path,))
    assert [file.stat().st_mode & 0o777 for file in (root / ".statefs/versions").iterdir()] == [0o600] * 6


@pytest.mark.parametrize("path", SECRETS)
def test_secrets_are_never_kept(publisher, root, path):
    plant(root, path, b"TOKEN")
    publisher.keep_copy(at(path), Reason.CHANGED)
    put(publisher, path, b"TOKEN", keep=Keep.ALWAYS)
    assert publisher.keep_unfinished(at(path), b"TOKEN") is None
    publisher.remove(at(path))
    assert b"TOKEN" not in private_bytes(root)


def clear_leftover_of(publisher, root, path, data):
    leftover = plant((root / path).parent, new_aside_name(at(path)), data)
    publisher.clear_leftovers(at(path)[:-1])
    assert not leftover.exists()


@pytest.mark.parametrize(
    "path",
    [
        *ROOT_SECRETS,
        *("hfi-auth.json", "antproto.json", "ide/7.lock", "channels/c/.env", "skills/s/.env"),
        *("daemon/control.key", "daemon/auth/token.json", "sessions/7.abc.key"),
    ],
)
def test_a_leftover_of_a_secret_is_not_kept(publisher, root, path):
    clear_leftover_of(publisher, root, path, b"TOKEN")
    assert b"TOKEN" not in private_bytes(root)


@pytest.mark.parametrize("path", ["CLAUDE.md", "settings.json", ".claude.json", "mine.md", "sessions/7.json"])
def test_any_other_leftover_is_kept_under_the_name_it_was_for(publisher, root, path):
    plant(root, path)
    clear_leftover_of(publisher, root, path, b"half")
    assert kept(publisher) == [(path, "unfinished", b"half")]


def test_a_leftover_of_a_new_file_in_the_root_is_kept(publisher, root):
    clear_leftover_of(publisher, root, "new.md", b"half")
    assert [data for _, _, data in kept(publisher)] == [b"half"]


def test_a_secret_stays_one_under_another_name(open_publisher, root):
    first = open_publisher(follow_links=[str(root)])
    plant(root, "daemon/auth/token.json", b"TOKEN")
    plant(root, ".api_key", b"TOKEN")
    (root / "skills").mkdir()
    first.rename(at("daemon/auth"), at("skills/auth"))
    first.rename((".api_key",), ("between",))
    first.rename(("between",), at("skills/key.md"))
    os.link(plant(root, ".credentials.json", b"TOKEN"), root / "skills/hard.md")
    (root / "skills/soft.md").symlink_to(plant(root, ".oauth_token", b"TOKEN"))
    put(first, "skills/soft.md", b"new")
    second = open_publisher()
    for path in ("skills/auth/token.json", "skills/key.md", "skills/hard.md"):
        second.remove(at(path))
    assert b"TOKEN" not in private_bytes(root)


def test_a_directory_renamed_away_and_removed_is_kept_under_its_old_name(open_publisher, root):
    publisher = open_publisher()
    plant(root, "skills/a/SKILL.md", b"skill")
    plant(root, "skills/b/SKILL.md", b"other")
    (root / "trash").mkdir()
    publisher.rename(("skills",), ("skills.old",))
    publisher.rename(at("skills.old/a"), at("trash/a"))
    publisher.rename(("trash",), ("bin",))
    assert kept(publisher) == []
    os.utime(plant(root, "skills.old/b/later.md", b"later"), (2**32, 2**32))
    publisher = open_publisher()
    for path in ("bin/a/SKILL.md", "skills.old/b/SKILL.md", "skills.old/b/later.md"):
        publisher.remove(at(path))
    assert kept(publisher) == [
        ("skills/a/SKILL.md", "deleted", b"skill"),
        ("skills/b/SKILL.md", "deleted", b"other"),
        ("skills.old/b/later.md", "deleted", b"later"),
    ]
    for directory in ("bin/a", "bin", "skills.old/b", "skills.old"):
        publisher.rmdir(at(directory))
    assert publisher.versions.policy()[1].moves == ()


def test_turning_it_off_reaches_a_running_process_at_once(open_publisher, root):
    daemon = open_publisher()
    for data in (b"1", b"2"):
        put(daemon, "CLAUDE.md", data)
    open_publisher().versions.set_retention(Retention(enabled=False))
    put(daemon, "CLAUDE.md", b"3")
    assert daemon.keep_unfinished(("CLAUDE.md",), b"half") is None
    open_publisher().versions.set_retention(Retention())
    put(daemon, "CLAUDE.md", b"4")
    assert [data for _, _, data in kept(daemon)] == [b"1", b"3"]


def test_its_directory_may_be_removed_under_a_running_process(publisher, root):
    for data in (b"1", b"2"):
        put(publisher, "CLAUDE.md", data)
    shutil.rmtree(root / ".statefs")
    put(publisher, "CLAUDE.md", b"3")
    assert kept(publisher) == [("CLAUDE.md", "replaced", b"2")]
    assert (root / ".statefs/format-1").exists()


def test_a_newer_format_is_refused(open_publisher, publisher, root):
    plant(root, "CLAUDE.md")
    plant(root, ".statefs/format-2")
    with pytest.raises(NewerFormat, match="upgrade statefs"):
        open_publisher()
    with pytest.raises(NewerFormat):
        publisher.remove(("CLAUDE.md",))
    assert (root / "CLAUDE.md").exists()


def test_format_1_stays_readable(publisher, root):
    name = "18c0ffee00000000,deleted,644,my%2Cprog,projects+p+s%2B1.jsonl,kept"
    plant(root, f".statefs/versions/{name}", b"{}\n")
    plant(root, ".statefs/format-1", b"")
    (version,) = publisher.versions.all()
    assert version[:6] == (0x18C0FFEE00000000, ("projects", "p", "s+1.jsonl"), "deleted", 0o644, "my,prog", 3)


names = st.one_of(
    st.binary(min_size=1, max_size=255).map(os.fsdecode), st.text("%,+/2Cé🙂.", min_size=1, max_size=255)
).filter(lambda name: "\0" not in name)


@given(st.lists(names, min_size=1, max_size=4).map(tuple), st.none() | st.text("a%,/+ é", min_size=1))
def test_any_path_survives_its_name(path, program):
    stored = stored_path(1, path, Reason.DELETED, 0o755, program)
    assert all(len(os.fsencode(name)) <= 235 and "/" not in name for name in stored[len(VERSIONS) :])
    version = read_name(stored, Stat(1, 0o100600, 0, 1, 0, 0, 0, 0, 0))
    assert (version.path, version.program, version.mode) == (path, program and program[:64], 0o755)
