import pytest

from storagev5 import open_store


@pytest.fixture
def disk(root):
    with open_store(root) as store:
        yield store
