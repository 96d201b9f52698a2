"""Real containers, an ordinary user, and the shipped examples."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.sandbox.containers import bubblewrap, require
from tests.sandbox.host import INSIDE, MARKER, SESSION, Host
from tests.support.mounts import STATEFS, eventually, require_fuse, sh, statefs

CHECKOUT = Path(__file__).resolve().parents[2]
PYTHON_HOMES = sorted({str(CHECKOUT), sys.prefix, sys.base_prefix} - {"/usr"})
NOBODY = 65534
USE_THE_VIEW = f"""
cat /state/{INSIDE}/{SESSION}.jsonl
echo noted > /state/{INSIDE}/memory/new.md
! echo planted 2> /dev/null > /state/settings.json
! grep -r {MARKER} /state
stat -c %u /state/{INSIDE}/memory/new.md
"""

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def assert_used(done, host, uid):
    assert done.returncode == 0, done.stderr
    assert done.stdout == f"{host.transcript.read_text()}{uid}\n"
    assert (host.state / "memory/new.md").stat().st_uid == host.root.stat().st_uid


@needs_root
@pytest.mark.parametrize(("options", "shown"), [(["--uid", 1000], 1000), ([], 0)], ids=["--uid", "no --uid"])
def test_podman_as_another_uid(host, tmp_path, options, shown):
    require_fuse()
    host.root.chmod(0o700)
    rootfs = tmp_path / "rootfs"
    rootfs.mkdir()
    for name in ("bin", "lib", "lib64"):
        (rootfs / name).symlink_to(f"usr/{name}")
    with tempfile.TemporaryDirectory() as storage:
        podman = ["podman", "--runtime", "runc", "--storage-driver", "vfs", "--root", f"{storage}/root"]
        podman += ["--runroot", f"{storage}/run", "run", "--rm", "--network=none", "-v", "/usr:/usr:ro"]
        podman += ["--ulimit", "nofile=1024", "--ulimit", "nproc=1024"]
        require(*podman, "--rootfs", rootfs, "true")
        podman += ["--user", "1000", "-v", "{}:/state", "--rootfs", rootfs, "sh", "-ec", USE_THE_VIEW]
        done = statefs("sandbox", "--root", host.fill().root, *host.options, *options, "--", *podman)
    assert_used(done, host, shown)


AS_ORDINARY_USER = f"""
mount -t tmpfs tmpfs "$HOME/dev"
mknod -m 666 "$HOME/dev/fuse" c 10 229
mount --bind "$HOME/dev/fuse" /dev/fuse
mount --bind "$HOME/fuse.conf" /etc/fuse.conf
exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups "$@"
"""


@pytest.fixture
def as_ordinary_user():
    """A host that is nobody's, and a way to run its sandbox."""
    require_fuse()
    # The interpreter of the tests may lie in root's home, so the system's runs the same packages.
    python = f"/usr/bin/python3.{sys.version_info.minor}"
    packages = os.pathsep.join([str(CHECKOUT), str(CHECKOUT / "backend"), sysconfig.get_path("platlib")])
    as_nobody = ["unshare", "--mount", "setpriv", f"--reuid={NOBODY}", "env", f"PYTHONPATH={packages}"]
    require(*as_nobody, python, "-c", "import fusefs, pyfuse3")
    require(*as_nobody, *bubblewrap("--unshare-user", "true"))
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        for name in (".claude", "dev"):
            (home / name).mkdir(0o700)
        host = Host(home, home / ".claude").fill()
        sh(f'chown -R {NOBODY}:{NOBODY} "$1"', home)

        def run(*arguments, fuse_conf=""):
            (home / "fuse.conf").write_text(fuse_conf)
            command = ["unshare", "--mount", "sh", "-ec", AS_ORDINARY_USER, "sh", python, "-m", "fusefs"]
            command += ["sandbox", *host.options, *arguments]
            env = {"PATH": os.environ["PATH"], "HOME": scratch, "PYTHONPATH": packages}
            return subprocess.run(
                command, env=env, cwd=home, capture_output=True, text=True, timeout=60, check=False
            )

        yield host, run


@needs_root
@pytest.mark.parametrize("options", [[], ["--uid", "4321"]], ids=["own uid", "another uid shown"])
def test_an_ordinary_user_with_bubblewrap(as_ordinary_user, options):
    host, run = as_ordinary_user
    inside = ["--unshare-user", "--uid", "1234", "--bind", "{}", "/state", "sh", "-ec", USE_THE_VIEW]
    # A uid that the user namespace does not map is shown as nobody's.
    assert_used(run(*options, "--", *bubblewrap(*inside)), host, NOBODY if options else 1234)


@needs_root
def test_an_ordinary_user_lets_an_engine_in_or_is_told_how(as_ordinary_user):
    _, run = as_ordinary_user
    failing_engine = ["--", "sh", "-c", "grep -F ' {} ' /proc/mounts; exit 126", "podman"]
    refused, allowed = run(*failing_engine), run(*failing_engine, fuse_conf="user_allow_other\n")
    assert "allow_other" not in refused.stdout and "user_allow_other" in refused.stderr
    assert "allow_other" in allowed.stdout and not allowed.stderr


@needs_root
def test_mounting_inside_a_container_as_process_1(host):
    require_fuse()
    require(*bubblewrap("true"))
    binds = [argument for home in PYTHON_HOMES for argument in ("--ro-bind", home, home)]
    binds += ["--dev-bind", "/dev/fuse", "/dev/fuse", "--bind", host.fill().root, "/data"]
    mount = [*STATEFS, "mount", "/mnt/state", "--root", "/data", "--view", "legacy", "--foreground"]
    command = bubblewrap("--as-pid-1", "--cap-add", "CAP_SYS_ADMIN", *binds, "--info-fd", "1", *mount)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as container:
        try:
            assert "mounted at" in container.stderr.readline()
            pid = json.loads(os.read(container.stdout.fileno(), 4096))["child-pid"]
            assert Path(f"/proc/{pid}/status").read_text().split("NSpid:")[1].split()[1] == "1"
            Path(f"/proc/{pid}/root/mnt/state/CLAUDE.md").write_text("through the container")
            eventually(lambda: (host.root / "CLAUDE.md").read_text() == "through the container")
            os.kill(pid, 15)
            assert (container.wait(30), container.stderr.read()) == (0, "")
        finally:
            container.kill()


@needs_root
def test_the_devcontainers_command_mounts_once(host, tmp_path):
    require_fuse()
    example = (CHECKOUT / "docs/examples/devcontainer.json").read_text()
    for variable, value in (("localEnv:HOME", tmp_path), ("localWorkspaceFolder", host.project)):
        example = example.replace(f"${{{variable}}}", str(value))
    config = json.loads(example)
    bind = dict(option.split("=") for option in config["mounts"][0].split(","))
    view = Path(config["containerEnv"]["CLAUDE_CONFIG_DIR"].replace(bind["target"], bind["source"], 1))
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    assert shutil.which("statefs", path=path)
    env = os.environ | {"PATH": path, "STATEFS_ROOT": str(host.fill().root)}
    try:
        for _ in range(2):
            subprocess.run(config["initializeCommand"], env=env, timeout=60, check=True)
        assert "/statefs/state/plugins/" in (view / "plugins/installed_plugins.json").read_text()
    finally:
        assert statefs("unmount", view).returncode == 0
