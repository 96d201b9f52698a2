"""What root's capabilities would hide: file modes, and other processes' entries in /proc."""

import os
import subprocess
import sys

from tests.support.mounts import STATEFS

_POWERS = "-dac_override,-dac_read_search,-fowner,-sys_ptrace"
ORDINARY = ["setpriv", f"--bounding-set={_POWERS}", f"--inh-caps={_POWERS}"] if os.geteuid() == 0 else []


def run(script, *arguments):
    command = [*ORDINARY, sys.executable, "-c", f"import os, sys\n{script}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def test_the_first_call_gets_in_although_the_root_has_changed_since_the_mount(mounted, root):
    mount = mounted(root, command=[*ORDINARY, *STATEFS])
    (root / "CLAUDE.md").write_text("text")
    done = run("print(open(sys.argv[1]).read())", mount / "state/user-memory.md")
    assert done.stdout == "text\n", done.stderr
