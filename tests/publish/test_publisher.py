import errno
import os
import subprocess
import sys
import threading

import pytest

from storagev5 import errors, open_store
from storagev5.publish.preconditions import IfAbsent, IfMatch
from storagev5.publish.versions import Reason
from storagev5.volumes.disk import renames
from storagev5.volumes.protocol import Rename
from storagev5.volumes.waiting import WouldWait, forbid_waiting
from tests.support.publishing import at, kept, plant, put

SETTINGS = ("settings.json",)
TRANSCRIPT = "projects/p/s.jsonl"


def failing(number):
    def fail(*args, **kwargs):
        raise OSError(number, os.strerror(number))

    return fail


def test_preconditions_leave_the_value_and_keep_nothing(publisher, root):
    first = put(publisher, SETTINGS, b"1", IfAbsent())
    with pytest.raises(errors.AlreadyExists):
        put(publisher, SETTINGS, b"2", IfAbsent())
    second = put(publisher, SETTINGS, b"3", IfMatch(first.version))
    with pytest.raises(errors.VersionChanged):
        put(publisher, SETTINGS, b"4", IfMatch(first.version))
    with pytest.raises(errors.VersionChanged):
        publisher.remove(SETTINGS, IfMatch(first.version))
    assert second.version == publisher.volume.stat(SETTINGS).version
    assert kept(publisher) == [("settings.json", "replaced", b"1")]
    assert sorted(os.listdir(root)) == [".statefs", "settings.json"]


def test_of_racing_conditional_writers_one_wins(publisher):
    version, won = put(publisher, SETTINGS, b"0").version, []

    def race(data):
        try:
            put(publisher, SETTINGS, data, IfMatch(version))
            won.append(data)
        except errors.VersionChanged:
            pass

    threads = [threading.Thread(target=race, args=(b"%d" % n,)) for n in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(won) == 1


def test_links_are_refused_as_targets(publisher, root):
    other = plant(root, "other", b"theirs")
    (root / "settings.json").symlink_to(other)
    with pytest.raises(errors.SymlinkRefused):
        put(publisher, SETTINGS, b"{}")
    os.link(other, root / "CLAUDE.md")
    with pytest.raises(errors.SharedInode):
        put(publisher, "CLAUDE.md", b"new")
    put(publisher, "CLAUDE.md", b"new", allow_shared=True)
    assert other.stat().st_nlink == 1
    other.write_bytes(b"later")
    assert kept(publisher) == [("CLAUDE.md", "replaced", b"theirs")]


def test_a_followed_link_survives_a_publish_and_an_editor(open_publisher, root, tmp_path):
    real = plant(tmp_path, "dots/s.json", b"1")
    (root / "settings.json").symlink_to(real)
    publisher = open_publisher(follow_links=[str(real.parent)])
    put(publisher, SETTINGS, b"2")
    publisher.rename(SETTINGS, ("settings.json~",))
    put(publisher, SETTINGS, b"3")
    assert (root / "settings.json").is_symlink()
    assert [data for _, _, data in kept(publisher)] == [b"1", b"2"]
    publisher.remove(SETTINGS)
    assert real.read_bytes() == b"3"


def test_broken_text_never_replaces_a_good_global_config(publisher, root):
    put(publisher, ".claude.json", b'{"a": 1}')
    with pytest.raises(errors.Malformed):
        put(publisher, ".claude.json", b'{"a"')
    plant(root, ".claude.json.tmp.1.abcdef012345", b"")
    with pytest.raises(errors.Malformed):
        publisher.rename((".claude.json.tmp.1.abcdef012345",), (".claude.json",))
    assert (root / ".claude.json").read_bytes() == b'{"a": 1}'
    assert sorted(file.read_bytes() for file in (root / "backups").iterdir()) == [b"", b'{"a"']


def test_a_failure_says_which_value_stands(publisher, root, monkeypatch):
    put(publisher, SETTINGS, b"old")
    with monkeypatch.context() as patch, pytest.raises(errors.PublishFailed):
        patch.setattr(renames, "renameat2", failing(errno.EIO))
        put(publisher, SETTINGS, b"new")
    assert ((root / "settings.json").read_bytes(), kept(publisher)) == (b"old", [])

    def cannot_sync(directory):
        raise errors.IoFailure("bad sector")

    monkeypatch.setattr(publisher.volume, "sync_directory", cannot_sync)
    with pytest.raises(errors.NotDurable):
        put(publisher, SETTINGS, b"new")
    assert (root / "settings.json").read_bytes() == b"new"


def test_without_exchange_versions_are_copied(publisher, root, monkeypatch):
    monkeypatch.setattr(renames, "renameat2", failing(errno.EINVAL))
    put(publisher, SETTINGS, b"1")
    put(publisher, SETTINGS, b"2")
    plant(root, "settings.json.tmp", b"3")
    publisher.rename(("settings.json.tmp",), SETTINGS)
    publisher.remove(SETTINGS)
    assert [data for _, _, data in kept(publisher)] == [b"1", b"2", b"3"]
    assert os.listdir(root) == [".statefs"]


def test_renames_that_change_nothing_keep_nothing(publisher, root):
    plant(root, "settings.json", b"1")
    plant(root, "taken", b"2")
    publisher.rename(SETTINGS, SETTINGS)
    with pytest.raises(errors.AlreadyExists):
        publisher.rename(SETTINGS, ("taken",), Rename.NO_REPLACE)
    with pytest.raises(errors.NotFound):
        publisher.rename(("absent",), SETTINGS)
    assert ((root / "settings.json").read_bytes(), kept(publisher)) == (b"1", [])


def test_on_an_event_loop_a_call_is_done_or_has_changed_nothing(publisher, root):
    paths = [at(f"plans/{n}.md") for n in range(300)]
    for path in paths:
        plant(root, "/".join(path))
    waits = 0
    for path in paths:
        forbid_waiting()
        try:
            publisher.remove(path)
        except WouldWait:
            forbid_waiting(False)
            waits += 1
            assert publisher.volume.stat(path) is not None
            publisher.remove(path)
        finally:
            forbid_waiting(False)
    assert 0 < waits < 15
    assert len(kept(publisher)) == 300


def test_unsharing_spares_the_other_name(publisher, root):
    other = plant(root, "other", b"a\n")
    os.link(other, root / "history.jsonl")
    with pytest.raises(errors.SharedInode):
        publisher.appender(("history.jsonl",))
    appender = publisher.appender(("history.jsonl",), allow_shared=True)
    appender.append(b"b\n")
    appender.close()
    assert (other.read_bytes(), (root / "history.jsonl").read_bytes()) == (b"a\n", b"a\nb\n")


def test_an_appender_follows_a_rewrite_and_never_glues_records(publisher, root):
    file = plant(root, TRANSCRIPT, b'{"torn')
    appender = publisher.appender(at(TRANSCRIPT))
    appender.append(b'{"a":1}\n')
    assert file.read_bytes() == b'{"torn\n{"a":1}\n'
    put(publisher, TRANSCRIPT, b"x")
    appender.append(b"y\n")
    assert file.read_bytes() == b"xy\n"
    publisher.remove(at(TRANSCRIPT))
    publisher.rmdir(("projects", "p"))
    appender.append(b"z\n")
    appender.close()
    assert kept(publisher)[-1] == (TRANSCRIPT, Reason.DELETED, b"xy\nz\n")


@pytest.mark.parametrize(("data", "backdated"), [(b"same", True), (b"same and more", False)])
def test_a_checkpoint_copied_after_a_refused_link_gets_its_sources_mtime(publisher, root, data, backdated):
    source, target = "file-history/a/0123456789abcdef@v1", "file-history/b/0123456789abcdef@v1"
    os.utime(plant(root, source, b"same"), (1000, 1000))
    publisher.refused_links.remember(at(source), at(target))
    put(publisher, target, data)
    assert ((root / target).stat().st_mtime == 1000) is backdated


def test_a_leftover_does_not_block_rmdir(publisher, root):
    plant(root, "plans/.0123456789abcdef.aside", b"half")
    publisher.rmdir(("plans",))
    assert kept(publisher) == [("plans/.0123456789abcdef.aside", "unfinished", b"half")]


def test_an_append_beside_a_bypassing_writer_adds_no_blank_line(root):
    script = """
import os, sys
fd = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
for _ in range(60):
    os.write(fd, b'{"fill": "%s"}\\n' % (b"x" * 500_000))
"""
    (root / "history.jsonl").touch()
    with (
        open_store(root) as store,
        subprocess.Popen([sys.executable, "-c", script, root / "history.jsonl"]) as writer,
    ):
        appender = store.publisher.appender(("history.jsonl",))
        while writer.poll() is None:
            appender.append(b"{}\n")
        appender.close()
    assert b"\n\n" not in (root / "history.jsonl").read_bytes()
