"""The volumes on which the contract suites run. A test module imports the fixtures that it uses."""

import pytest

from storagev5 import open_store

# For each volume, the name of a fixture that gives the location of a new, empty root.
ROOT_FIXTURES = {"disk": "root"}


@pytest.fixture(params=ROOT_FIXTURES)
def root_location(request):
    return str(request.getfixturevalue(ROOT_FIXTURES[request.param]))


@pytest.fixture
def store(root_location):
    with open_store(root_location) as opened:
        yield opened


@pytest.fixture
def other(root_location):
    """A second store on the same root, as another process would have."""
    with open_store(root_location) as opened:
        yield opened
