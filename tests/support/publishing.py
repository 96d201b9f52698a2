"""A publisher on a scratch root, and the few steps that its tests share."""

import subprocess

import pytest

from storagev5.keys.layout import Layout
from storagev5.publish.files import make_directories, stamp
from storagev5.publish.publisher import Publisher
from storagev5.volumes.disk.volume import DiskVolume
from tests.support.mounts import statefs


@pytest.fixture
def open_publisher(root):
    volumes = []

    def open_one(location=root, **options):
        volumes.append(DiskVolume(str(location), **options))
        return Publisher(volumes[-1], Layout(volumes[-1]))

    yield open_one
    for volume in volumes:
        volume.close()


@pytest.fixture
def publisher(open_publisher):
    return open_publisher()


def at(path):
    return tuple(path.split("/")) if isinstance(path, str) else path


def put(publisher, path, data, precondition=None, mode=0o600, **options):
    make_directories(publisher.volume, at(path)[:-1])
    with publisher.volume.stage(at(path), mode) as staged:
        staged.write(0, data)
        stamp(staged)
        return publisher.publish(staged, at(path), precondition, **options)


def plant(root, path, data=b"x", mode=0o600):
    """Write straight to the disk."""
    file = root / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)
    file.chmod(mode)
    return file


def kept(publisher):
    """Each earlier version as (path, reason, bytes), oldest first."""
    found = []
    for version in reversed(publisher.versions.all()):
        with publisher.volume.open(version.stored) as file:
            found.append(("/".join(version.path), version.reason, file.read_all()))
    return found


def private_bytes(root):
    return b"".join(file.read_bytes() for file in (root / ".statefs").rglob("*") if file.is_file())


def run_statefs(root, *args, status=0):
    done = statefs(*args, "--root", root, stdin=subprocess.DEVNULL)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done
