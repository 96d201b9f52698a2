import select
import time

from storagev5.errors import Unavailable
from storagev5.volumes.protocol import ChangeKind


def put(volume, path, data, mode=0o600):
    with volume.stage(path, mode) as staged:
        staged.write(0, data)
        staged.sync()
        staged.publish(path)


def get(volume, path):
    return volume.read(path, 1 << 30)[0]


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := condition():
                return result
        except (Unavailable, OSError):
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline
        time.sleep(0.01)


def next_changes(watcher):
    assert select.select([watcher], [], [], 20)[0]
    return watcher.read()


def is_lost(changes):
    return any(change.kind is ChangeKind.LOST for change in changes)
