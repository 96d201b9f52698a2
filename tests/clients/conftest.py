import pytest


@pytest.fixture
def legacy(mounted, root):
    """The path of a mount of the legacy view alone."""
    return mounted(root, "--view", "legacy").path
