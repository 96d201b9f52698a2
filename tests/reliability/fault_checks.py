"""What must hold of a root after any fault."""

import os

from storagev5.consumers.doctor import examine
from tests.support.mounts import staging_files
from tests.support.publishing import kept

OLD = b'{"value":"the old one"}\n'
NEW = b'{"value":"the new one, which is longer"}\n'


def content(file):
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return None


def earlier_values(store, path):
    return [data for name, why, data in kept(store.publisher) if name == path and why != "unfinished"]


def let_time_pass(root):
    """A dead holder's lock goes stale after some seconds."""
    for lock in root.rglob("*.lock"):
        os.utime(lock, (0, 0))


def check_doctor_mends(store, root):
    let_time_pass(root)
    report = examine(store, fix=True)
    assert report.remaining == []
    assert not report.findings or examine(store).findings == []
    # An empty one is spared for a second, since its writer may be about to lock it.
    for file in staging_files(root):
        assert not file.stat().st_size
        file.unlink()
