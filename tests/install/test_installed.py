"""statefs works when it is installed as users install it, away from the checkout."""

import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.mounts import require_fuse
from tests.support.npm import INSTALLER_ENV

CHECKOUT = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.timeout(600)  # pip may have to compile pyfuse3


def installer(*arguments):
    subprocess.run([sys.executable, "-m", *arguments], env=INSTALLER_ENV, check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source distribution, so that both are tried."""
    out = tmp_path_factory.mktemp("dist")
    installer("build", "--outdir", out, CHECKOUT)
    return next(out.glob("*.whl"))


@pytest.fixture
def git_url():
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{CHECKOUT.as_uri()}"


def test_the_wheel_holds_the_two_typed_packages_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"fusefs", "storagev5"}
    assert {"fusefs/py.typed", "storagev5/py.typed"} <= set(names)


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_an_installed_statefs_mounts(source, request, root, tmp_path):
    require_fuse()
    environment, mountpoint = tmp_path / "venv", tmp_path / "mount"
    venv.create(environment, symlinks=True)
    pip = ["pip", "--python", environment / "bin" / "python", "install", "--quiet", "--no-compile"]
    installer(*pip, "--constraint", CHECKOUT / "constraints.txt", request.getfixturevalue(source))

    def statefs(*arguments):
        subprocess.run([environment / "bin" / "statefs", *arguments], cwd=tmp_path, timeout=60, check=True)

    statefs("--help")  # imports every command, with none of the extras installed
    (root / "settings.json").write_text('{"model": "one"}')
    mountpoint.mkdir()
    statefs("mount", mountpoint, "--root", root)
    try:
        assert (mountpoint / "settings" / "user.json").read_text() == '{"model": "one"}'
        (mountpoint / "plan" / "next.md").write_text("# Next\n")
    finally:
        statefs("unmount", mountpoint)
    assert (root / "plans" / "next.md").read_text() == "# Next\n"
    assert not mountpoint.is_mount()
