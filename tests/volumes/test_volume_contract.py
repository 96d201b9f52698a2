import select
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from storagev5 import errors
from storagev5.volumes.protocol import Attributes, Change, ChangeKind, Rename, walk

A, B, D = ("a",), ("b",), ("d",)


def put(volume, path, data):
    with volume.stage(path, 0o600) as staged:
        staged.write(0, data)
        staged.publish(path)


def read(volume, path):
    return volume.read(path, 1000)[0]


def hear(watcher, change):
    while change not in watcher.read():
        assert select.select([watcher], [], [], 10)[0]


def test_a_staged_file_is_unseen_until_published_and_gone_if_not(volume):
    with volume.stage(A, 0o640) as staged, volume.stage(B, 0o600):
        staged.write(0, b"value")
        assert (volume.names(()), volume.scan(()), volume.stat(A)) == ([], {}, None)
        staged.publish(A)
        assert staged.read(1, 100) == b"alue"
        assert staged.stat().version == volume.stat(A).version
    assert (volume.names(()), volume.leftovers(()), volume.stat(A).permissions) == (["a"], [], 0o640)


def test_an_open_file_outlives_its_name(volume):
    put(volume, A, b"old")
    with volume.open(A) as file:
        put(volume, A, b"new")
        volume.remove(A)
        assert file.read_all() == b"old"


def test_renames(volume):
    for path in (A, B):
        put(volume, path, path[0].encode())
    with pytest.raises(errors.AlreadyExists):
        volume.rename(A, B, Rename.NO_REPLACE)
    volume.mkdir(D)
    volume.rename(A, B, keep_as=(*D, "kept"))
    volume.rename(B, A, keep_as=(*D, "nothing"))
    assert [path for path, _ in walk(volume, ())] == [A, D, (*D, "kept")]
    assert (read(volume, A), read(volume, (*D, "kept"))) == (b"a", b"b")


def test_changes_in_place(volume):
    with pytest.raises(errors.NotFound):
        volume.open_in_place(A)
    with volume.open_in_place(A, create=0o600) as file:
        file.write(2, b"cdef")
        file.truncate(4)
    with pytest.raises(errors.AlreadyExists):
        volume.open_in_place(A, create=0o600, exclusive=True)
    with volume.open_in_place(A, append=True) as file:
        file.append(b"!")
    assert read(volume, A) == b"\0\0cd!"
    with pytest.raises(errors.TooLarge):
        volume.read(A, 4)


def test_attributes_never_take_setuid(volume):
    put(volume, A, b"")
    volume.mkdir(D)
    for path in (A, D):
        volume.set_attributes(path, Attributes(0o6750, mtime_ns=10**18 + 1))
        assert (volume.stat(path).mode & 0o7777, volume.stat(path).mtime_ns) == (0o750, 10**18 + 1)


def test_errors_are_of_the_family(volume):
    volume.mkdir(D)
    put(volume, (*D, "a"), b"")
    for call, kind in [
        (lambda: volume.mkdir(D), errors.AlreadyExists),
        (lambda: volume.rmdir(D), errors.IoFailure),
        (lambda: volume.remove(D), errors.IoFailure),
        (lambda: volume.open(D), errors.NotRegularFile),
        (lambda: volume.names(A), errors.NotFound),
        (lambda: volume.stage((*A, "b"), 0o600), errors.NotFound),
        (lambda: volume.rename(A, B), errors.NotFound),
        (lambda: volume.open(("..", "a")), errors.StoreError),
        (lambda: volume.open(("d/a",)), errors.StoreError),
        (lambda: volume.mkdir(("a\0",)), errors.StoreError),
    ]:
        with pytest.raises(kind):
            call()


def test_the_lock_is_reentrant_and_excludes_other_threads(volume):
    volume.mkdir(D)
    inside = threading.Lock()

    def hold(turn):
        with volume.lock(*[A, (*D, "b")][:: 1 if turn % 2 else -1]), volume.lock(A):
            assert inside.acquire(blocking=False)
            volume.stat(A)
            inside.release()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(hold, range(100)))


def test_a_watcher_tells_of_entries(volume):
    watcher = volume.watch()
    with pytest.raises(errors.NotFound):
        watcher.add(D)
    assert watcher.add(())
    put(volume, A, b"")
    hear(watcher, Change(ChangeKind.CREATED, A))
    with volume.open_in_place(A, append=True) as file:
        file.append(b"x")
    hear(watcher, Change(ChangeKind.MODIFIED, A))
    volume.remove(A)
    hear(watcher, Change(ChangeKind.REMOVED, A))
    watcher.close()
