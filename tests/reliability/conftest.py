import pytest

from tests.support.faults import Plan


@pytest.fixture
def plan(tmp_path):
    return Plan(tmp_path / "plan")
