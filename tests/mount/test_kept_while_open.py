"""A descriptor that outlives its file's name must not reach the version that undo keeps."""

import mmap
import os

from storagev5 import undo
from tests.support.mounts import eventually


def write_by_mapping(fd):
    with mmap.mmap(fd, 0) as mapped:
        mapped[:3] = b"new"
        mapped.flush()


CHANGES = {
    "write": (os.O_RDWR, lambda fd: os.pwrite(fd, b"new", 0), b"new text"),
    "mapping": (os.O_RDWR, write_by_mapping, b"new text"),
    "truncate": (os.O_RDWR | os.O_APPEND, lambda fd: os.ftruncate(fd, 3), b"old"),
}
LOSSES = {
    "rm": lambda path, store: path.unlink(),
    "save": lambda path, store: path.write_text("saved"),
    "api": lambda path, store: store.delete(f"plan/{path.name}"),
}


def test_the_kept_version_stays_as_it_was_and_the_descriptor_works(anywhere, store):
    for loss, lose in LOSSES.items():
        for name, (flags, change, changed) in CHANGES.items():
            # An appender follows a saved file instead.
            if (loss, name) == ("save", "truncate"):
                continue
            key = f"plan/{loss}-{name}.md"
            store.write(key, "old text")
            eventually((anywhere / key).exists)
            with open(os.open(anywhere / key, flags), "rb", 0) as held:
                lose(anywhere / key, store)
                change(held.fileno())
                assert os.pread(held.fileno(), 99, 0) == changed, key
            undo.restore(store.publisher, key)
            assert store.read(key).data == b"old text", key
