"""Interleavings that load only sometimes gives, each made certain by a patch in the daemon."""

import contextlib
import fcntl
import itertools
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.mounts import eventually, patched, sh

CHANGE_BEFORE_REQUESTS = """
import contextlib, os, pathlib
from fusefs.kernel.operations import Operations

def changing_first(handler):
    async def handle(self, *arguments):
        plan = pathlib.Path({plan!r})
        thread, path, *steps = plan.read_text().split()
        concerned = not isinstance(arguments[1], bytes) or path.endswith(arguments[1].decode())
        if steps and arguments[-1].pid == int(thread) and concerned:
            plan.write_text(" ".join([thread, path, *steps[1:]]))
            pathlib.Path(path + "-new").write_text("x")
            os.rename(path + "-new", path)
            if steps[0] == "remove":
                os.unlink(path)
        return await handler(self, *arguments)
    return handle

for name in ("lookup", "open", "create"):
    setattr(Operations, name, changing_first(getattr(Operations, name)))
"""

PAUSE = """
import os, time
from storagev5.publish import publisher
from storagev5.volumes.disk import files, volume
from storagev5.volumes.waiting import about_to_wait

def pausing(method):
    def call(*arguments):
        if os.path.exists({armed!r}):
            about_to_wait()
            os.rename({armed!r}, {paused!r})
            while os.path.exists({paused!r}):
                time.sleep(0.005)
        return method(*arguments)
    return call

{method} = pausing({method})
"""
BEHIND_WITH_EVENTS = """
from storagev5.volumes.disk.watcher import DiskWatcher
DiskWatcher.read = lambda self, read=DiskWatcher.read: read(self)[:0]
"""
FILE_SYNC, DIRECTORY_SYNC = "files.DiskFile.sync", "volume.DiskVolume.sync_directory"


@pytest.fixture
def skills(root):
    (root / "skills").mkdir()
    return root / "skills"


def views(mount):
    return mount / "userConfigDir/skills", mount / ".claude/skills"


@pytest.fixture
def pausable(mounted, root, skills, tmp_path):
    """Gives both views, and `during(call)`: it runs the call, and holds the daemon inside the method."""
    armed, paused = tmp_path / "armed", tmp_path / "paused"

    @contextlib.contextmanager
    def during(call):
        armed.touch()
        with ThreadPoolExecutor() as threads:
            started = [threads.submit(call)]

            def start(other):
                """It may have to wait for the first call, and gets some time not to."""
                started.append(threads.submit(other))
                with contextlib.suppress(TimeoutError):
                    started[-1].result(0.3)

            try:
                eventually(paused.exists)
                yield start
            finally:
                paused.unlink(missing_ok=True)
        for future in started:
            future.result()

    def mount(method, more=""):
        patch = more + PAUSE.format(armed=str(armed), paused=str(paused), method=method)
        return *views(mounted(root, command=patched(patch))), during

    return mount


def test_an_open_that_may_create_succeeds_whatever_happens_to_the_name(mounted, root, skills, tmp_path):
    plan = tmp_path / "plan"
    plan.write_text("0 none")
    tree, _ = views(mounted(root, command=patched(CHANGE_BEFORE_REQUESTS.format(plan=str(plan)))))
    cases = itertools.product(
        ("md", "bin"),
        (os.O_WRONLY, os.O_WRONLY | os.O_TRUNC, os.O_WRONLY | os.O_APPEND, os.O_RDWR, os.O_RDONLY),
        itertools.product(("replace", "remove"), repeat=4),
    )
    failures = []
    for number, (suffix, flags, steps) in enumerate(cases):
        name = f"{number}.{suffix}"
        (tree / name).write_text("x")
        (tree / name).stat()
        plan.with_suffix(".new").write_text(" ".join([str(os.getpid()), str(skills / name), *steps]))
        plan.with_suffix(".new").rename(plan)
        try:
            os.close(os.open(tree / name, flags | os.O_CREAT))
        except OSError as error:
            failures.append((suffix, flags, steps, error.strerror))
    assert not failures


def test_an_open_that_ended_early_does_not_spoil_the_next(mount, skills):
    tree, _ = views(mount)
    for number in range(20):
        (tree / f"{number}").mkdir()
        for name in (f"{number}/a.md", "b.md"):
            (tree / name).write_text("old")
        with open(tree / "b.md") as reader:
            (tree / f"{number}/a.md").stat()
            (skills / f"{number}").rename(skills / f"{number}-moved")
            (skills / f"{number}").touch()
            with pytest.raises(NotADirectoryError):
                (tree / f"{number}/a.md").write_text("new")
            (tree / "b.md").write_text("something longer")
            assert (os.fstat(reader.fileno()).st_size, reader.read()) == (3, "old")


def test_a_failed_write_in_place_does_not_put_the_next_on_the_readers_inode(mounted, root, skills):
    tree, _ = views(mounted(root, command=patched(BEHIND_WITH_EVENTS)))
    (skills / "a.md").write_text("locked")
    with open(tree / "a.md") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (skills / "a.md").unlink()
        with pytest.raises(FileNotFoundError):
            os.open(tree / "a.md", os.O_WRONLY | os.O_TRUNC)
    with ThreadPoolExecutor() as elsewhere:
        elsewhere.submit((tree / "a.md").write_text, "old").result()
        (tree / "a.md").stat()
        with elsewhere.submit(open, tree / "a.md").result() as reader, open(tree / "a.md", "w"):
            assert (os.fstat(reader.fileno()).st_size, reader.read()) == (3, "old")


def test_a_directory_is_renamed_while_a_file_in_it_is_published(pausable, skills):
    here, _, during = pausable(FILE_SYNC)
    (here / "old").mkdir()
    with during(lambda: (here / "old/a.md").write_text("text")) as start:
        start(lambda: (here / "old").rename(here / "new"))
    assert (skills / "new/a.md").read_text() == "text"


@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_file_made_at_the_old_name_does_not_follow_a_rename(pausable, skills, mode):
    here, there, during = pausable(DIRECTORY_SYNC)
    (here / "a.md").write_text("moved")
    opened = []
    with during(lambda: (here / "a.md").rename(here / "b.md")) as start:
        start(lambda: opened.append(open(there / "a.md", mode)))  # noqa: SIM115
    with opened[0] as file:
        file.write("new")
    assert {path.name: path.read_text() for path in skills.iterdir()} == {"a.md": "new", "b.md": "moved"}


def test_a_writer_closes_while_its_file_is_renamed(pausable, skills):
    here, _, during = pausable(FILE_SYNC)
    (here / "a.md").write_text("old")
    with open(here / "a.md", "w") as writer:
        writer.write("new")
        writer.flush()
        os.fsync(writer.fileno())
        with during(lambda: (here / "a.md").rename(here / "b.md")) as start:
            start(writer.close)
    assert {path.name: path.read_text() for path in skills.iterdir()} == {"b.md": "new"}


def test_a_chmod_that_waits_for_a_closing_writer_still_applies(pausable, skills):
    here, _, during = pausable(FILE_SYNC)
    (here / "a.md").write_text("old")
    writer = os.open(here / "a.md", os.O_WRONLY | os.O_TRUNC)
    os.write(writer, b"new")
    with during(lambda: os.close(writer)) as start:
        start(lambda: (here / "a.md").chmod(0o640))
    assert ((skills / "a.md").read_text(), (skills / "a.md").stat().st_mode & 0o777) == ("new", 0o640)


def test_a_name_goes_while_a_create_truncates_its_file(pausable, skills):
    here, there, during = pausable("publisher.Publisher.keep_copy", BEHIND_WITH_EVENTS)
    assert not (here / "data.bin").exists()
    (skills / "data.bin").write_text("came unseen")

    def rewrite():
        with open(here / "data.bin", "wb", buffering=0) as file:
            os.fchmod(file.fileno(), 0o640)
            assert os.fstat(file.fileno()).st_mode == 0o100640

    with during(rewrite) as start:
        start((there / "data.bin").unlink)
        time.sleep(0.1)  # For the kernel's `forget`.


def test_an_unlinked_document_can_be_written_after_its_directory_has_gone(mount, skills):
    tree, _ = views(mount)
    (tree / "sub").mkdir()
    (tree / "sub/a.md").write_text("old")
    fd = os.open(tree / "sub/a.md", os.O_WRONLY)
    (tree / "sub/a.md").unlink()
    (tree / "sub").rmdir()
    os.pwrite(fd, b"more", 3)
    assert os.fstat(fd).st_size == 7
    os.close(fd)
    assert os.listdir(skills) == []


def test_a_file_takes_the_name_of_an_appenders_directory(mount, skills):
    tree, _ = views(mount)
    (tree / "logs").mkdir()
    with open(tree / "logs/log", "ab", buffering=0) as appender:
        (skills / "logs").rename(skills / "rotated")
        (skills / "logs").touch()
        appender.write(b"line\n")
    assert (skills / "rotated/log").read_text() == "line\n"


@pytest.mark.parametrize("change", ['mv "$1" "$1-moved"', 'mkdir "$1/a.md"'])
def test_a_draft_that_loses_its_place_is_kept(mount, root, skills, change):
    tree, _ = views(mount)
    (tree / "sub").mkdir()
    with pytest.raises((FileNotFoundError, IsADirectoryError)), open(tree / "sub/a.md", "w") as file:
        file.write("an hour's output")
        sh(change, skills / "sub")
    kept = eventually(lambda: re.search(r"what was written is kept in (.*)", mount.log()))
    assert (root / kept[1]).read_text() == "an hour's output"


def test_a_version_with_an_earlier_ones_inode_number_gets_its_own_inode(mounted, root, skills):
    tree, _ = views(mounted(root, command=patched(BEHIND_WITH_EVENTS)))
    (skills / "a.md").write_text("first")
    first = (skills / "a.md").stat().st_ino
    assert (tree / "a.md").read_text() == "first"
    cached = os.open(tree / "a.md", os.O_PATH)
    for _ in range(50):
        time.sleep(0.02)
        (skills / "next").write_text("a later one")
        (skills / "next").rename(skills / "a.md")
        if (skills / "a.md").stat().st_ino == first:
            break
    with open(tree / "a.md") as file:
        assert (file.read(), os.path.sameopenfile(file.fileno(), cached)) == ("a later one", False)
    os.close(cached)


def test_a_name_that_is_too_long_says_so_in_each_view(mount, skills):
    for tree in views(mount):
        with pytest.raises(OSError, match="File name too long"):
            (tree / ("n" * 256)).touch()


def test_a_directory_takes_the_name_of_a_file_in_use(mount, skills):
    tree, _ = views(mount)
    with open(tree / "log", "ab", buffering=0) as appender:
        (skills / "log").rename(skills / "rotated")
        (skills / "log").mkdir()
        appender.write(b"line\n")
    assert (skills / "rotated").read_text() == "line\n"
    for number, mode in enumerate("wa" * 5):
        assert not (tree / f"{number}.md").exists()
        (skills / f"{number}.md").mkdir()
        with pytest.raises(IsADirectoryError), open(tree / f"{number}.md", mode):
            pass
