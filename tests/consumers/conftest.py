import json

import pytest

from tests.support.mounts import statefs
from tests.support.volumes import disk_store  # noqa: F401


@pytest.fixture
def store(disk_store):  # noqa: F811
    return disk_store


@pytest.fixture
def put(root):
    """Write a file straight to the disk: bytes, text, or else JSON."""

    def write(name, content):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, bytes | str) else json.dumps(content)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write


@pytest.fixture
def earlier_versions(root):
    """The bytes of everything that undo has kept."""
    return lambda: [path.read_bytes() for path in root.glob(".statefs/versions/**/*") if path.is_file()]


@pytest.fixture
def command(root):
    def run(*args, status=0, input=None):
        done = statefs(*args, "--root", root, input=input)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout) if "--json" in args else done

    return run
