"""Real transcripts look the same through the mount as on disk, to diff and to ccusage."""

import shutil
import subprocess
from collections import Counter

import pytest

from tests.support.client import ccusage_report


@pytest.fixture
def root(root, real_projects):
    shutil.copytree(real_projects, root / "projects")
    subprocess.run(["chmod", "-R", "u+w", root], check=True)
    return root


def test_the_legacy_view_equals_the_disk(root, legacy):
    diff = subprocess.run(
        ["diff", "-r", "-x", ".statefs", root, legacy], capture_output=True, text=True, check=False
    )
    assert (diff.returncode, diff.stdout, diff.stderr) == (0, "", "")


def test_each_transcript_appears_once_in_its_namespace(root, mount):
    def contents(paths):
        return Counter((path.name, path.read_bytes()) for path in paths if path.is_file())

    on_disk = contents((root / "projects").rglob("*.jsonl"))
    assert on_disk.total() == 99
    assert contents((mount / "transcript").rglob("*")) == on_disk


@pytest.mark.parametrize("report", ["daily", "session"])
def test_ccusage_reports_the_same(report, root, legacy, ccusage):
    on_disk = ccusage_report(ccusage, root, report)
    assert on_disk["totals"]["outputTokens"] > 0
    assert ccusage_report(ccusage, legacy, report) == on_disk
