"""The volumes on which the contract suites run. A conftest imports the fixtures that it uses."""

import contextlib
import subprocess
import sys
import textwrap

import pytest

from storagev5 import open_store


def _postgres(request):
    from tests.support.postgres import new_postgres_root

    return new_postgres_root()


# For each volume, what gives the location of a new, empty root.
NEW_ROOTS = {"disk": lambda request: str(request.getfixturevalue("root")), "postgres": _postgres}


@pytest.fixture(params=NEW_ROOTS)
def root_location(request):
    return NEW_ROOTS[request.param](request)


@pytest.fixture
def store(root_location):
    with open_store(root_location) as opened:
        yield opened


@pytest.fixture
def other(root_location):
    """A second store on the same root, as another process would have."""
    with open_store(root_location) as opened:
        yield opened


@pytest.fixture
def disk_store(root):
    with open_store(root) as opened:
        yield opened


@contextlib.contextmanager
def running(script, *arguments):
    """Another Python process, with `args` and pipes. It is killed on leaving if it still runs."""
    source = "import os, sys, time\nargs = sys.argv[1:]\n" + textwrap.dedent(script)
    command = [sys.executable, "-c", source, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()
