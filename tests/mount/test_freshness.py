"""Promise 5: never stale for long, and watchers hear of every change."""

import os

import pytest
from inotify_simple import INotify, flags

from tests.support.mounts import eventually, patched


def test_an_open_sees_an_outside_change_at_once(here, store):
    store.write("settings/user.json", b"start")
    eventually(here.value.exists)
    for number in range(60):
        text = b"%d" % (number * 37)
        store.write("settings/user.json", text, publish="inPlace" if number % 3 else "atomic")
        assert here.value.read_bytes() == text
    store.delete("settings/user.json")
    with pytest.raises(FileNotFoundError):
        here.value.read_bytes()


def test_stat_listings_and_misses_follow_outside_changes(here, there, store):
    key, files = "userConfigDir/skills/a/b/doc.md", [paths.tree / "a/b/doc.md" for paths in (here, there)]
    for _ in range(2):
        assert not any(file.exists() for file in files)
        store.write(key, b"one")
        eventually(lambda: all(file.exists() and os.listdir(file.parent) == ["doc.md"] for file in files))
        store.write(key, b"three", publish="inPlace")
        eventually(lambda: all(file.stat().st_size == 5 for file in files))
        store.delete(key)
        eventually(lambda: not any(file.exists() or os.listdir(file.parent) for file in files))


def test_each_view_follows_the_other(here, there):
    for writer, reader in ((here, there), (there, here)):
        assert not reader.value.exists()
        writer.value.write_text("text")
        eventually(reader.value.exists)
        writer.value.chmod(0o640)
        assert reader.value.stat().st_mode & 0o777 == 0o640
        writer.value.unlink()
        eventually(lambda reader=reader: not reader.value.exists())


def test_a_file_renamed_in_one_view_is_not_reached_by_its_old_name_in_the_other(here, there):
    for number in range(20):
        (here.tree / "doc.md").write_text(f"old {number}")
        eventually((there.tree / "doc.md").exists)
        (there.tree / "doc.md").read_text()
        (here.tree / "doc.md").rename(here.tree / "doc.md~")
        with (there.tree / "doc.md").open("a") as file:
            file.write("new")
        assert (here.tree / "doc.md~").read_text() == f"old {number}"


def test_a_directory_swapped_on_disk_is_followed(mount, root):
    for name in "ab":
        (root / f"plugins/{name}/deep").mkdir(parents=True)
        (root / f"plugins/{name}/deep/{name}.txt").write_text(name)
    deep = mount / ".claude/plugins/a/deep"
    eventually(deep.exists)
    assert os.listdir(deep) == ["a.txt"] and not (deep / "b.txt").exists()
    (root / "plugins/a").rename(root / "plugins/gone")
    (root / "plugins/b").rename(root / "plugins/a")
    eventually(lambda: os.listdir(deep) == ["b.txt"] and (deep / "b.txt").exists())
    (root / "plugins/a/deep/b.txt").write_text("longer")
    eventually(lambda: (deep / "b.txt").stat().st_size == 6)


def test_a_directory_renamed_through_the_mount_is_still_followed(here, store):
    (here.tree / "a/deep").mkdir(parents=True)
    (here.tree / "a/deep/doc.md").write_text("one")
    assert not (here.tree / "a/deep/new.md").exists()
    (here.tree / "a").rename(here.tree / "b")
    store.write("userConfigDir/skills/b/deep/doc.md", b"three")
    store.write("userConfigDir/skills/b/deep/new.md", b"")
    eventually(
        lambda: (here.tree / "b/deep/doc.md").stat().st_size == 5 and (here.tree / "b/deep/new.md").exists()
    )


def heard(watch, mask, name, then=lambda: True):
    """An event comes, and after one of them the change can be seen."""
    eventually(lambda: any(event.mask & mask and event.name == name for event in watch.read(50)) and then())


def test_a_watcher_of_a_directory_hears_of_outside_changes(either, store):
    value = either.value
    with INotify() as watch:
        watch.add_watch(value.parent, flags.CREATE | flags.MODIFY | flags.DELETE)
        store.write("settings/user.json", b"one")
        heard(watch, flags.CREATE, value.name, lambda: value.read_text() == "one")
        store.write("settings/user.json", b"three", publish="inPlace")
        heard(watch, flags.MODIFY, value.name, lambda: value.stat().st_size == 5)
        store.delete("settings/user.json")
        heard(watch, flags.DELETE, value.name, lambda: not value.exists())


def test_a_watcher_hears_of_files_that_nobody_has_looked_up(mounted, root):
    (root / "plans").mkdir()
    (root / "plans/a.md").write_text("text")
    (root / "plans/no-key").write_text("text")
    with INotify() as watch:
        watch.add_watch(mounted(root) / "plan", flags.DELETE)
        (root / "plans/no-key").unlink()
        (root / "plans/a.md").unlink()
        assert [event.name for event in watch.read(10_000, read_delay=200)] == ["a.md"]


def test_a_watcher_hears_of_a_publish_after_it_can_be_read(here):
    here.value.write_text("old")
    with INotify() as watch, here.value.open("wb", buffering=0) as file:
        file.write(b"new")
        watch.add_watch(here.value.parent, flags.MODIFY)
        file.close()
        heard(watch, flags.MODIFY, here.value.name)


@pytest.mark.parametrize("route", ["same view", "other view", "outside"])
def test_a_watcher_of_a_file_hears_that_it_is_replaced(here, there, store, route):
    here.value.write_text("old")
    with INotify() as watch:
        watch.add_watch(here.value, flags.ATTRIB | flags.DELETE_SELF)
        if route == "outside":
            store.write("settings/user.json", b"new")
        else:
            (here if route == "same view" else there).value.write_text("new")
        heard(watch, flags.DELETE_SELF, "")
    assert here.value.read_text() == "new"


def test_a_read_only_mount_raises_events_and_changes_nothing(mounted, root):
    plans = mounted(root, "--read-only") / "plan"
    with INotify() as watch:
        watch.add_watch(plans, flags.CREATE)
        (root / "plans").mkdir()
        (root / "plans/a.md").write_text("text")
        before = (root / "plans/a.md").stat()
        heard(watch, flags.CREATE, "a.md")
    assert (root / "plans/a.md").stat().st_ctime_ns == before.st_ctime_ns


def test_a_change_made_while_a_draft_is_open_is_told_when_that_is_closed(here, store):
    here.value.write_text("old")
    with INotify() as watch:
        with open(os.open(here.value, os.O_WRONLY), "wb"):
            watch.add_watch(here.value.parent, flags.CREATE | flags.MODIFY)
            store.write("settings/user.json", b"newer")
            watch.read(300)
        heard(watch, flags.CREATE | flags.MODIFY, here.value.name, lambda: here.value.read_text() == "newer")


def test_the_mount_follows_the_mode_of_the_root(mount, root):
    shown = [mount.path, mount / ".claude", mount / "paste"]
    for mode in (0o755, 0o700, 0o750):
        root.chmod(mode)
        eventually(lambda mode=mode: [path.stat().st_mode & 0o777 for path in shown] == [mode] * 3)


def test_raising_a_late_event_leaves_no_miss_behind(mounted, root):
    """The event for a file that has gone again must not hide the next one of its name."""
    (root / "plans").mkdir()
    by_hand = """
import trio
from fusefs.kernel import changes, events
async def run(self):
    while not (plan := self._tree.root.children.get("plan")) or not plan.lookups:
        await trio.sleep(0.01)
    self._events.add(plan, "a.md", events.Event.MODIFIED)
    self._events.add(plan, "b.md", events.Event.CREATED)
    self._events.send_soon()
    while self._events._queued or self._events._running:
        await trio.sleep(0.01)
    changes.log.info("raised")
    await trio.sleep_forever()
changes.Changes.run = run
"""
    mount = mounted(root, command=patched(by_hand))
    (mount / "plan").stat()
    eventually(lambda: "raised" in mount.log())
    for name in ("a.md", "b.md"):
        (root / "plans" / name).write_text("text")
        assert (mount / "plan" / name).read_text() == "text"


@pytest.mark.parametrize("mode", ["r", "a"])
@pytest.mark.parametrize("swap", ["second link", "symlink", "linked directory", "fifo"])
def test_a_file_that_was_opened_before_is_checked_again_once_it_has_changed(mounted, root, mode, swap):
    stream = root / "projects/-p/s.jsonl"
    stream.parent.mkdir(parents=True)
    stream.write_text("{}\n")
    unaware = "from storagev5.volumes.disk.watcher import DiskWatcher as W\n"
    unaware += "W.read = lambda self, read=W.read: read(self)[:0]"
    shown = mounted(root, command=patched(unaware)) / "transcript/-p/s.jsonl"
    for _ in range(2):
        with shown.open(mode) as file:
            assert file.write("{}\n") if mode == "a" else file.read()
    if swap == "second link":
        os.link(stream, root / "other")
    elif swap == "linked directory":
        stream.parent.symlink_to(stream.parent.rename(root / "other"))
    else:
        stream.rename(root / "other")
        stream.symlink_to(root / "other") if swap == "symlink" else os.mkfifo(stream)
    with pytest.raises(OSError, match=r"not permitted|symbolic links|No such file"):
        shown.open(mode).close()
