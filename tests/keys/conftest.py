import pytest

from tests.support.layouts import Site


@pytest.fixture
def site(root):
    with Site(root) as site:
        yield site
