import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from fusefs.cli import build_app

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)
    assert found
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


def test_the_consumers_and_undo_pages(environment, root, disk_store):
    for text in ('{"hooks": {}}', "{}"):
        disk_store.write("settings/user.json", text)
    script = examples("consumers.md", "python") + examples("undo.md", "python")
    assert "['hooks']" in subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert (root / "settings.json").read_text() == '{"hooks": {}}'
    assert (root / "teams/my-team/inboxes/team-lead.json").read_text() == "[]"


def test_the_commands_page_links_to_every_command():
    links = " ".join(re.findall(r"\[(`.*?`)\]\(", (DOCS / "commands.md").read_text()))
    assert set(re.findall(r"`(\w+)`", links)) == set(typer.main.get_command(build_app()).commands)
