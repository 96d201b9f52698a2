import pytest

from tests.support.volumes import root_location, store  # noqa: F401

# The same three files by their path in each view, and by key.
VIEWS = {
    "namespaces": {
        "value": "settings/user.json",
        "stream": "history/history.jsonl",
        "tree": "userConfigDir/skills",
    },
    "legacy": {"value": ".claude/settings.json", "stream": ".claude/history.jsonl", "tree": ".claude/skills"},
}


class Paths:
    def __init__(self, mount, view):
        self.mount = mount
        self.value, self.stream, self.tree = (
            mount / VIEWS[view][kind] for kind in ("value", "stream", "tree")
        )


@pytest.fixture
def anywhere(mounted, root_location):  # noqa: F811
    """A mount on each volume."""
    mount = mounted(root_location)
    (mount / ".claude/skills").mkdir()
    return mount


@pytest.fixture
def here(anywhere):
    return Paths(anywhere, "namespaces")


@pytest.fixture
def there(anywhere):
    return Paths(anywhere, "legacy")


@pytest.fixture(params=VIEWS)
def either(request, anywhere):
    return Paths(anywhere, request.param)
