import contextlib

import pytest

from storagev5.volumes.postgres import open_postgres
from tests.support.postgres import Cluster, shared_cluster


@pytest.fixture
def cluster():
    return shared_cluster()


@pytest.fixture
def url(cluster):
    return cluster.new_root()


@pytest.fixture
def connect():
    """Opens a volume, as one more host would."""
    with contextlib.ExitStack() as volumes:
        yield lambda url: volumes.enter_context(contextlib.closing(open_postgres(url)))


@pytest.fixture
def here(connect, url):
    return connect(url)


@pytest.fixture
def there(connect, url):
    return connect(url)


@pytest.fixture(scope="session")
def spare_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def mortal(spare_cluster):
    """A cluster that the test may kill."""
    spare_cluster.start()
    return spare_cluster
