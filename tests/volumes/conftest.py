import contextlib

import pytest

from storagev5.volumes.disk.volume import DiskVolume
from storagev5.volumes.roots import find_root, open_volume
from tests.support.volumes import root_location  # noqa: F401


@pytest.fixture
def volume(root_location):  # noqa: F811
    with contextlib.closing(open_volume(find_root(root_location))) as opened:
        yield opened


@pytest.fixture
def open_disk(root):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(contextlib.closing(DiskVolume(str(root), **options)))


@pytest.fixture
def disk(open_disk):
    return open_disk()
