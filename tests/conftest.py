import os

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.mounts", "tests.support.outside"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def scratch_home(tmp_path_factory):
    """The default root is the real ~/.claude, so no test may see the real HOME."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        for name in list(os.environ):
            if name.startswith(("CLAUDE", "ANTHROPIC", "XDG_")) or name == "STATEFS_ROOT":
                patch.delenv(name)
        yield


@pytest.fixture
def root(tmp_path):
    path = tmp_path / "root"
    path.mkdir(mode=0o700)
    return path
