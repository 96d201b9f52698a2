"""The same random steps on both volumes must give the same answers."""

import contextlib
import random

import pytest

from storagev5.errors import StoreError
from storagev5.volumes.disk.volume import DiskVolume
from storagev5.volumes.postgres.contents import CHUNK_BYTES
from storagev5.volumes.protocol import Attributes, Rename, walk
from tests.postgres.steps import get, put

NAMES = ["a", "b", "%41 '\\\n\udcff"]


def outcome(step, volume):
    try:
        return step(volume)
    except StoreError as error:
        return type(error), getattr(error, "errno", None)


def tree(volume):
    return {path: (found.mode, found.is_file and get(volume, path)) for path, found in walk(volume, ())}


def random_step(chance):
    path, other = (tuple(chance.choices(NAMES, k=chance.choice([1, 1, 2, 2, 3]))) for _ in range(2))
    data, how = chance.randbytes(chance.randrange(4)), chance.choice(list(Rename))
    exclusive, append = chance.random() < 0.5, chance.random() < 0.5

    def create(volume):
        with volume.open_in_place(path, create=0o640, exclusive=exclusive, append=append) as file:
            file.append(data) if append else file.write(1, data)

    def rename(volume):
        # Where several refusals apply, which one is given is the kernel's own affair.
        with contextlib.suppress(StoreError):
            return volume.rename(path, other, how) or "renamed"

    return chance.choice(
        [
            create,
            rename,
            lambda volume: put(volume, path, data),
            lambda volume: get(volume, path),
            lambda volume: volume.mkdir(path),
            lambda volume: volume.mkdir(path),
            lambda volume: volume.rmdir(path),
            lambda volume: volume.remove(path),
            lambda volume: sorted(volume.names(path)),
            lambda volume: volume.set_attributes(path, Attributes(0o6750)),
        ]
    )


@pytest.mark.parametrize("locked", [False, True])
def test_names_behave_as_on_disk(here, root, locked):
    chance = random.Random(9)
    with contextlib.closing(DiskVolume(str(root))) as disk:
        for _ in range(30):
            with here.lock(("a",), ("b",)) if locked else contextlib.nullcontext():
                for step in [random_step(chance) for _ in range(20)]:
                    assert outcome(step, here) == outcome(step, disk)
            assert tree(here) == tree(disk)


@pytest.mark.parametrize("staged", [False, True])
def test_bytes_behave_as_in_memory(here, staged):
    chance, model = random.Random(9), bytearray()

    def near_an_edge():
        return max(0, chance.randrange(3) * CHUNK_BYTES + chance.choice([-9000, -1, 0, 1, 5, 9000]))

    with here.stage(("f",), 0o600) if staged else here.open_in_place(("f",), create=0o600) as file:
        for _ in range(120):
            offset, data = near_an_edge(), chance.randbytes(chance.choice([1, 7, near_an_edge() + 1]))
            match chance.choice(["write", "write", "append", "truncate", "sync"]):
                case "write":
                    file.write(offset, data)
                    model[:] = model.ljust(offset, b"\0")
                    model[offset : offset + len(data)] = data
                case "append":
                    file.append(data)
                    model += data
                case "truncate":
                    file.truncate(offset)
                    model[:] = model.ljust(offset, b"\0")[:offset]
                case "sync":
                    file.sync()
            offset, size = near_an_edge(), near_an_edge()
            assert file.read(offset, size) == model[offset : offset + size]
            assert file.stat().size == len(model)
        if staged:
            file.publish(("f",))
        assert file.read_all() == get(here, ("f",)) == model


def test_holes_read_as_zeros_and_are_not_stored(here, cluster, url):
    data = bytes(9 << 20) + b"x" + bytes(CHUNK_BYTES)
    put(here, ("f",), data)
    assert get(here, ("f",)) == data
    assert cluster.sql("SELECT count(*) FROM chunks", url) == [(1,)]
