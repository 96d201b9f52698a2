import contextlib
import os
import socket
import time

import pytest

from storagev5 import errors, open_store
from tests.support.volumes import running

KEY = "memory/p/dir/a.md"
SECRET = b"outside the root\n"

CALLS = {
    "read": lambda store: store.read(KEY).data,
    "page": lambda store: b"".join(record.raw for record in store.read_page(KEY).records),
    "stat": lambda store: store.stat(KEY) and None,
    "atomic": lambda store: store.write(KEY, "mine\n", mode=0o640) and None,
    "inPlace": lambda store: store.write(KEY, "mine\n", publish="inPlace", mode=0o640) and None,
    "append": lambda store: store.append(KEY, "mine", sync=False) and None,
    "update": lambda store: store.update(KEY, lambda old: (old or b"")[:20] + b"mine\n").data,
}

SWAPPER = """
    import contextlib, ctypes, itertools
    directory, outside, what = args
    exchange = lambda one, other: ctypes.CDLL(None).renameat2(-100, one.encode(), -100, other.encode(), 2)
    leaf, spare = f"{directory}/a.md", f"{directory}.spare"
    plain = lambda path: os.close(os.open(path, os.O_CREAT | os.O_EXCL))
    secret = f"{outside}/a.md"
    makers = [lambda path: os.symlink(secret, path), lambda path: os.link(secret, path), os.mkfifo]
    print(flush=True)
    for make in itertools.cycle(makers):
        with contextlib.suppress(OSError):
            if what == "leaf":
                for step in (make, plain):
                    step(spare)
                    os.rename(spare, leaf)
            else:
                os.mkfifo(spare) if make is os.mkfifo else os.symlink(outside, spare)
                exchange(spare, directory)
                os.sched_yield()
                exchange(spare, directory)
        with contextlib.suppress(OSError):
            os.unlink(spare)
"""


@pytest.fixture
def outside(tmp_path):
    directory = tmp_path / "outside"
    directory.mkdir()
    (directory / "a.md").write_bytes(SECRET)
    before = (directory / "a.md").stat()
    yield directory
    after = (directory / "a.md").stat()
    assert os.listdir(directory) == ["a.md"]
    assert (directory / "a.md").read_bytes() == SECRET
    assert (after.st_mode, after.st_mtime_ns) == (before.st_mode, before.st_mtime_ns)


@pytest.fixture
def directory(root):
    path = root / "projects/p/memory/dir"
    path.mkdir(parents=True)
    return path


def make_socket(path):
    with contextlib.chdir(path.parent), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path.name)


@pytest.mark.parametrize("call", [*CALLS.values(), lambda store: store.replace_records(KEY, ["mine"])])
def test_what_is_no_plain_file_of_its_own_is_refused_by_class(disk_store, directory, outside, call):
    leaf = directory / "a.md"
    for plant, refusal in [
        (lambda: leaf.symlink_to(outside / "a.md"), errors.SymlinkRefused),
        (lambda: leaf.symlink_to(outside / "new.md"), errors.SymlinkRefused),
        (lambda: leaf.hardlink_to(outside / "a.md"), errors.SharedInode),
        (lambda: os.mkfifo(leaf), errors.NotRegularFile),
        (lambda: make_socket(leaf), errors.NotRegularFile),
    ]:
        plant()
        with pytest.raises(refusal):
            call(disk_store)
        assert os.listdir(directory) == ["a.md"]
        leaf.unlink()
    directory.rmdir()
    directory.symlink_to(outside)
    with pytest.raises(errors.SymlinkRefused, match="--follow-links"):
        call(disk_store)


@pytest.mark.parametrize("what", ["leaf", "directory"])
def test_no_byte_outside_is_touched_while_another_process_swaps(disk_store, root, directory, outside, what):
    (directory / "a.md").write_text("mine\n")
    outcomes, deadline = {"done": 0, "refused": 0}, time.monotonic() + 60
    rounds = int(os.environ.get("STATEFS_SWAP_ROUNDS", "150"))
    with running(SWAPPER, directory, outside, what) as swapper:
        swapper.stdout.readline()
        while min(outcomes.values()) < rounds and time.monotonic() < deadline:
            for call in CALLS.values():
                try:
                    assert b"outside" not in (call(disk_store) or b"")
                    outcomes["done"] += 1
                except errors.StoreError:
                    outcomes["refused"] += 1
    assert min(outcomes.values()) > 0
    kept = [file for file in (root / ".statefs").rglob("*") if file.is_file() and not file.is_symlink()]
    assert not any(b"outside" in file.read_bytes() for file in kept)


@pytest.mark.parametrize("step", ["keep_copy", "_keeper.copy"])
def test_a_hard_link_swapped_in_is_not_copied_for_undo(disk_store, directory, outside, monkeypatch, step):
    disk_store.write(KEY, "mine")
    owner = disk_store.publisher._keeper if "." in step else disk_store.publisher
    name = step.rpartition(".")[2]
    real = getattr(owner, name)

    def swap_first(*args, **options):
        (directory / "a.md").unlink()
        (directory / "a.md").hardlink_to(outside / "a.md")
        real(*args, **options)

    monkeypatch.setattr(owner, name, swap_first)
    with pytest.raises(errors.SharedInode):
        disk_store.write(KEY, "new", publish="inPlace")
    assert disk_store.publisher.versions.all() == []


def test_deleting_a_hard_link_brings_no_outside_bytes_into_undo(disk_store, directory, outside, monkeypatch):
    leaf, slot = directory / "a.md", disk_store.publisher._keeper.slot
    leaf.hardlink_to(outside / "a.md")
    for remove, target in ((disk_store.delete, KEY), (disk_store.delete_scope, "memory/p")):
        with pytest.raises(errors.SharedInode):
            remove(target)

    def swap_after(*args):
        leaf.unlink()
        leaf.hardlink_to(outside / "a.md")
        return slot(*args)

    leaf.unlink()
    leaf.write_text("mine")
    monkeypatch.setattr(disk_store.publisher._keeper, "slot", swap_after)
    disk_store.delete(KEY)
    assert (leaf.exists(), disk_store.publisher.versions.all()) == (False, [])


def test_a_leaf_that_never_stays_is_leaf_moved(disk_store, directory, monkeypatch):
    disk_store.write(KEY, "x")
    real_open = os.open

    def open_then_swap(name, *args, **options):
        fd = real_open(name, *args, **options)
        if name == "a.md":
            (directory / "next").write_text("x")
            (directory / "next").rename(directory / "a.md")
        return fd

    monkeypatch.setattr(os, "open", open_then_swap)
    with pytest.raises(errors.LeafMoved):
        disk_store.read(KEY)


def test_a_filesystem_without_inode_numbers_is_hardening_unavailable(disk_store, monkeypatch):
    disk_store.write(KEY, "x")
    real_lstat = os.lstat

    def without_inode(*args, **options):
        fields = list(real_lstat(*args, **options))
        return os.stat_result([fields[0], 0, *fields[2:]])

    monkeypatch.setattr(os, "lstat", without_inode)
    with pytest.raises(errors.HardeningUnavailable):
        disk_store.read(KEY)


def test_a_forked_checkpoint_can_be_read(disk_store, root):
    name = "0123456789abcdef@v1"
    disk_store.write(f"fileHistory/s/{name}", "source")
    (root / "file-history/fork").mkdir()
    (root / "file-history/fork" / name).hardlink_to(root / "file-history/s" / name)
    assert disk_store.read(f"fileHistory/fork/{name}").text == "source"


def test_deleting_a_link_or_its_scope_leaves_the_target(disk_store, directory, outside):
    (directory / "a.md").symlink_to(outside / "a.md")
    disk_store.delete(KEY)
    (directory / "linked").symlink_to(outside)
    disk_store.delete_scope("memory/p")
    assert not directory.exists()


@pytest.mark.parametrize("publish", ["atomic", "inPlace", "followAtomic"])
def test_an_allowed_link_is_written_through_and_survives(root, tmp_path, publish):
    dotfiles = tmp_path / "dotfiles"
    dotfiles.mkdir()
    (dotfiles / "settings.json").write_text("{}")
    (root / "settings.json").symlink_to(dotfiles / "settings.json")
    with open_store(root, follow_links=[dotfiles]) as store, store.subscribe("settings/user.json") as events:
        value = store.update_text("settings/user.json", lambda text: text + "\n", publish=publish)
        while events.get(10).version != value.version:
            pass
    assert (root / "settings.json").is_symlink()
    assert [(file.name, file.read_text()) for file in dotfiles.iterdir()] == [("settings.json", "{}\n")]


def test_one_directory_given_as_a_string_allows_no_other(root, tmp_path, outside):
    (root / "CLAUDE.md").symlink_to(outside / "a.md")
    with (
        open_store(root, follow_links=str(tmp_path / "dotfiles")) as store,
        pytest.raises(errors.SymlinkRefused),
    ):
        store.read("state/user-memory.md")
