"""`.sessions` on a real mount."""

import errno
import os
import threading

import pytest
from inotify_simple import INotify, flags

from tests.domains.samples import snapshot
from tests.sessions.logs import SESSION, append_log, custom_title, padding, prompt, reply, write_log
from tests.support.mounts import eventually, sh


def only_file(mount):
    (file,) = (mount / ".sessions/-work").glob("*.md")
    return file


def test_a_live_session_is_followed_at_its_exact_size_and_under_its_old_name(mounted, root, log):
    write_log(log, [prompt("hello")])
    mount = mounted(root)
    file = only_file(mount)
    for turn, target in enumerate([log, mount / f"transcript/-work/{SESSION}.jsonl"] * 2):
        append_log(target, [reply(f"réponse {turn}"), custom_title(f"title {turn}")])
        size, text = file.stat().st_size, file.read_bytes()
        assert size == len(text) and text.endswith(f"réponse {turn}\n\n".encode())
    assert "title 3" in only_file(mount).name
    assert sh('rg -l "réponse 2" "$1"', mount / ".sessions") == f"{only_file(mount)}\n"


def test_a_long_listing_renders_each_session_only_once(mounted, root, log):
    for number in range(70):
        write_log(log.with_name(f"{number:08}.jsonl"), [prompt("hello"), padding()])
    folder = mounted(root) / ".sessions/-work"
    first = sh('ls -l "$1"', folder)
    with INotify() as watcher:
        watcher.add_watch(log.parent, flags.ACCESS)
        assert sh('ls -l "$1"', folder) == first
        assert [event.name for event in watcher.read(0) if event.name] == []
        next(folder.iterdir()).read_text()
        assert [event.name for event in watcher.read(0) if event.name]


def test_a_descriptor_agrees_with_its_size_while_the_session_grows(mounted, root, log):
    write_log(log, [prompt("hello")])
    file, done = only_file(mounted(root)), threading.Event()

    def talk():
        while not done.wait(0.002):
            append_log(log, [reply("more")])

    talker = threading.Thread(target=talk)
    talker.start()
    try:
        for _ in range(30):
            with file.open("rb") as opened:
                assert os.fstat(opened.fileno()).st_size == len(opened.read()) > 0
    finally:
        done.set()
        talker.join()


def test_an_editor_s_watch_hears_of_an_append(mounted, root, log):
    write_log(log, [prompt("hello")])
    file = only_file(mounted(root))
    with INotify() as watcher:
        watcher.add_watch(file.parent, flags.MODIFY | flags.ATTRIB)
        append_log(log, [reply("more")])
        assert eventually(lambda: [event for event in watcher.read(100) if event.name == file.name])


def test_an_edit_in_place_through_the_mount_and_then_an_append(mounted, root, log):
    write_log(log, [prompt("hello"), padding(), custom_title("one"), padding()])
    mount = mounted(root)
    assert only_file(mount).read_text().startswith("# one")
    with (mount / f"transcript/-work/{SESSION}.jsonl").open("r+b") as file:
        os.pwrite(file.fileno(), b"two", log.read_bytes().index(b"one"))
    append_log(log, [reply("more")])
    assert only_file(mount).read_text().startswith("# two")


def test_nothing_can_be_written_and_a_read_only_mount_keeps_no_cache(mounted, root, log):
    write_log(log, [prompt("hello")])
    before = snapshot(root)
    assert "hello" in only_file(mounted(root, "--read-only")).read_text() and snapshot(root) == before
    file = only_file(mounted(root))
    for change in (file.unlink, lambda: file.write_text("x"), file.with_name("new.md").touch):
        with pytest.raises(OSError) as caught:
            change()
        assert caught.value.errno in (errno.EROFS, errno.EACCES, errno.EPERM)
