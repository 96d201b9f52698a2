"""The traps of docs/traps.md that no test of a promise covers."""

import errno
import os
import re
import sys
from pathlib import Path

import pytest

from fusefs.kernel.checks import mount_failure
from tests.support.mounts import STATEFS, eventually, sh
from tests.support.volumes import running

CHECKOUT = Path(__file__).parents[2]

BUSY = """
import itertools, mmap, select
print(flush=True)
for number in itertools.count():
    if select.select([sys.stdin], [], [], 0)[0]:
        break
    os.path.exists(f"{args[0]}/{number % 50}.md")
    os.listdir(args[0])
    with open(f"{args[0]}/big.bin", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        assert len(file.read()) == len(mapped[:]) == 1 << 20
"""


def test_invalidations_do_not_deadlock_with_lookups_and_reads(mount, root):
    (root / "big.bin").write_bytes(bytes(1 << 20))
    with running(BUSY, mount / ".claude") as one, running(BUSY, mount / ".claude") as other:
        for process in (one, other):
            process.stdout.readline()
        for round_ in range(1, 21):
            for number in range(50):
                (root / f"{number}.md").unlink() if round_ % 2 == 0 else (root / f"{number}.md").touch()
            with open(root / "big.bin", "r+b") as file:
                file.write(b"%d" % round_)
            eventually(lambda there=bool(round_ % 2): (mount / ".claude/49.md").exists() == there)
        for process in (one, other):
            process.stdin.close()
            assert process.wait(30) == 0


@pytest.mark.parametrize("attempt", range(3))
def test_unmounting_with_invalidations_queued_logs_nothing(mount, root, attempt):
    for number in range(3000):
        (root / f"{number}.md").touch()
    eventually(lambda: len(os.listdir(mount / ".claude")) == 3000)
    for number in range(3000):
        (root / f"{number}.md").unlink()
    mount.stop()
    assert mount.process.returncode == 0
    assert "Error" not in mount.log()


def test_every_xattr_call_on_every_kind_of_entry_is_answered(mount, root):
    (root / "settings.json").touch()
    (root / "link").symlink_to("nowhere")
    os.mkfifo(root / "fifo")
    names = ("", "plan", ".sessions", "settings/user.json", ".claude", ".claude/link", ".claude/fifo")
    for path in (mount / name for name in names):
        assert os.listxattr(path, follow_symlinks=False) == []
        for name in ("user.other", "user.statefs.other", b"user.statefs.\xff", "security.selinux"):
            for call, value in ((os.getxattr, ()), (os.setxattr, (b"\xff",)), (os.removexattr, ())):
                with pytest.raises(OSError) as refused:
                    call(path, name, *value, follow_symlinks=False)
                assert refused.value.errno in (errno.ENODATA, errno.ENOTSUP, errno.EPERM)


@pytest.mark.parametrize("name", ["sedAb12Cd", "user.json.tmp.1.0123abcd", "user.json"])
def test_a_file_made_with_mode_0_is_given_its_owner_and_mode_and_renamed(mount, root, name):
    fd = os.open(mount / "settings" / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0)
    os.write(fd, b"{}")
    os.fchown(fd, os.geteuid(), os.getegid())
    os.fchmod(fd, 0o640)
    os.rename(mount / "settings" / name, mount / "settings/user.json")
    os.close(fd)
    assert ((root / "settings.json").read_text(), (root / "settings.json").stat().st_mode) == ("{}", 0o100640)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs mount namespaces")
def test_a_slave_bind_of_the_parent_gets_the_next_mount(root, tmp_path):
    script = """
        cd "$1"; root=$2; shift 2
        mkdir parent inside; mount --bind parent parent; mount --make-shared parent
        mount --rbind parent inside; mount --make-rslave inside
        "$@" mount parent/view --root "$root"
        echo before > inside/view/plan/a.md
        kill -9 "$("$PYTHON" -c "$DAEMON_PID" parent/view)"
        until ! stat -f inside/view > /dev/null 2>&1; do sleep 0.01; done
        "$@" mount parent/view --root "$root"
        cat inside/view/plan/a.md
        "$@" unmount parent/view
    """
    pid = "import json, os, sys; print(json.loads(os.getxattr(sys.argv[1], 'user.statefs.status'))['pid'])"
    env = os.environ | {"PYTHON": sys.executable, "DAEMON_PID": pid}
    assert "before" in sh('unshare -m bash -ec "$1" - "${@:2}"', script, tmp_path, root, *STATEFS, env=env)


def test_a_denied_mount_names_apparmor_where_it_has_a_profile(monkeypatch):
    for has_profile in (True, False):
        monkeypatch.setattr(os.path, "exists", lambda path, answer=has_profile: answer)
        message = str(mount_failure("/data/view", "fusermount3: mount failed: Permission denied\n"))
        monkeypatch.undo()
        assert ("AppArmor" in message) == has_profile


def test_each_trap_is_listed_with_tests_that_exist():
    table = (CHECKOUT / "docs/traps.md").read_text().partition("\n## ")[0]
    rows = re.findall(r"^\| (\d+) \|(.*)", table, re.MULTILINE)
    assert [int(number) for number, _ in rows] == list(range(1, 26))
    sources = "".join(path.read_text() for path in (CHECKOUT / "tests").rglob("test_*.py"))
    for _, row in rows:
        named = re.findall(r"`(test_\w+)`", row)
        assert named and all(f"def {name}(" in sources for name in named), row
