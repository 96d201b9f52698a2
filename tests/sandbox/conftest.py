import pytest

from tests.sandbox.host import Host


@pytest.fixture
def host(tmp_path, root):
    return Host(tmp_path, root)


@pytest.fixture
def sandboxed(mounted, host):
    """Mounts the project's sandbox, with the project at /workspace."""
    return lambda *options: mounted(host.root, *host.options, *options)


@pytest.fixture
def view(sandboxed):
    return sandboxed()
