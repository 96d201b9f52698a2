"""Fixtures for what comes from outside the project: real transcripts, the real client, ccusage."""

import pytest

from tests.support import client, npm


@pytest.fixture(scope="session")
def shared():
    if not client.SHARED.is_dir():
        pytest.skip(f"the outside test material is not at {client.SHARED}")
    return client.SHARED


@pytest.fixture(scope="session")
def real_projects(shared):
    """A read-only `projects/` directory with 99 real transcripts."""
    return shared / "data" / "projects"


@pytest.fixture(scope="session")
def client_isolation():
    if reason := client.why_unavailable():
        pytest.skip(reason)


@pytest.fixture(scope="session")
def old_client(client_isolation):
    """The path of client 2.1.235. Run it only through `tests.support.client`."""
    return npm.old_client()


@pytest.fixture(scope="session")
def new_client(client_isolation):
    """The path of the newest client. Run it only through `tests.support.client`."""
    return npm.new_client()


@pytest.fixture(params=["old_client", "new_client"])
def each_client(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def ccusage():
    """The path of ccusage 20.0.24, for `tests.support.client.ccusage_report`."""
    return npm.ccusage()
