"""What root's capabilities would hide: file modes, and other processes' entries in /proc."""

import os
import subprocess
import sys

import pytest

from tests.support.mounts import STATEFS, patched, require_fuse, statefs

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


def test_the_first_call_gets_in_while_the_root_is_changing(mounted, root):
    script = "os.mkdir(sys.argv[1]); os.stat(sys.argv[2]); os.rmdir(sys.argv[1])"
    for _ in range(4):
        done = run(script, root / "plugins", mounted(root) / ".claude")
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("ending", "left"), [("os.kill(os.getpid(), 9)", "old"), ("os._exit(0)", "new")])
def test_a_writer_that_hides_from_proc_is_published_unless_killed(mounted, root, ending, left):
    (root / "CLAUDE.md").write_text("old")
    value = mounted(root, command=[*ORDINARY, *STATEFS]) / "state/user-memory.md"
    not_dumpable = "import ctypes; ctypes.CDLL(None).prctl(4, 0)"
    run(f"{not_dumpable}; os.write(os.open(sys.argv[1], os.O_WRONLY | os.O_TRUNC), b'new'); {ending}", value)
    assert value.read_text() == left


def test_the_log_is_private_also_after_it_is_rotated(root, tmp_path):
    require_fuse()
    mountpoint, env = tmp_path / "mount", os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    small_log = patched("import fusefs.kernel.launch as launch; launch._LOG_BYTES = 100")
    subprocess.run([*small_log, "mount", mountpoint, "--root", root], env=env, timeout=60, check=True)
    try:
        for name in ("one", "two"):
            with pytest.raises(OSError, match="Invalid argument"):
                (mountpoint / "plan" / name).touch()
    finally:
        statefs("unmount", mountpoint)
    assert [log.stat().st_mode & 0o777 for log in (tmp_path / "statefs").iterdir()] == [0o600, 0o600]


def test_what_cannot_be_reached_gets_one_line_with_its_remedy(root, tmp_path):
    require_fuse()
    closed, free = tmp_path / "closed", tmp_path / "mount"
    closed.mkdir(mode=0)
    for arguments, expected in [
        ([closed, "--root", root], "directory that you own"),
        ([closed / "below", "--root", root], "directory that you own"),
        (["", "--root", root], "name an empty directory"),
        ([free, "--root", closed], "as its owner"),
        ([free, "--root", root, "--follow-links", tmp_path / "mistyped"], "no such directory"),
    ]:
        done = run("from fusefs.cli import main; main()", "mount", *arguments)
        statefs("unmount", free)
        (line,) = done.stderr.splitlines()
        assert expected in line
    assert not free.exists()
    closed.rmdir()
