import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)
    assert len(found) > 5
    return "".join(found)


@pytest.fixture
def environment(root):
    return os.environ | {
        "STATEFS_ROOT": str(root),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }


def test_the_api_page(environment):
    command = [sys.executable, "-W", "error", "-c", examples("api.md", "python")]
    assert subprocess.check_output(command, env=environment, text=True) == "Prefer tabs.\n\n"


def test_the_commands_page(environment):
    lines = examples("commands.md", "console").splitlines(keepends=True)
    script = "".join(line[2:] for line in lines if line.startswith(("$ ", "> ")))
    shown = "".join(line for line in lines if not line.startswith(("$ ", "> ")))
    assert subprocess.check_output(["bash", "-ec", script], env=environment, text=True) == shown
