import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.soak import report, sized

TARGETS = ["key_paths", "record_lines", "transcripts", "domain_documents", "undo_settings", "version_names"]


@pytest.mark.skipif(not importlib.util.find_spec("atheris"), reason="atheris has no build for this platform")
@pytest.mark.parametrize("target", TARGETS)
def test_no_input_breaks_a_parser(tmp_path, target):
    size = sized(["-seed=1", "-runs=400"], ["-max_total_time=60"])
    limits = ["-max_len=2048", "-timeout=20", "-rss_limit_mb=1024"]
    command = [sys.executable, "-m", "tests.reliability.fuzz_targets", target, tmp_path, *size, *limits]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, errors="replace", check=False
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    report(inputs=int(re.search(r"Done (\d+) runs", done.stderr)[1]))
