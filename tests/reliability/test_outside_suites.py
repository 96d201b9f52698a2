"""Other projects' filesystem tests, in a free-form tree of each view: see docs/outside-suites.md."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.soak import SOAKING, report, sized

# Only those that keep to their directory. Each has the options that keep its files small.
STRESSORS = {
    **dict.fromkeys(
        """access aio aiol chmod chown dirdeep dirmany dnotify fcntl filename flock fpunch
        inotify lease locka lockf lockofd msync rename touch utime""".split(),  # noqa: SIM905
        "",
    ),
    **{name: f"--{name}-bytes 2m" for name in ("fallocate", "hdd", "readahead", "revio", "sync-file")},
    "chdir": "--chdir-dirs 64",
    "copy-file": "--copy-file-bytes 128m",
    "dentry": "--dentries 64",
    "dir": "--dir-dirs 64",
    "mmap": "--mmap-file --mmap-bytes 1m",
    "seek": "--seek-size 2m",
}
if SOAKING:
    # Their stand-in for fallocate writes nothing once time is up, and they then fail. So they must end first.
    STRESSORS |= {"fsize": "--fsize-ops 20", "file-ioctl": "--file-ioctl-ops 200"}
if os.geteuid():
    del STRESSORS["chown"]  # In an ordinary user's jail, no other id exists.

EXPECTED_COMPLAINTS = {"dirdeep: mkdir failed, errno=22 (Invalid argument)"}
EXPECTED_FAILURES = set() if os.geteuid() else {"test_chown_with_root"}
EXPECTED_SKIPS = re.compile(r"sym(bolic )?link|os\.link\(\)|os\.mkfifo\(\)|S_ISGID|extended attribute")


@pytest.fixture(params=["userConfigDir/skills", ".claude/skills"])
def tree(request, mount):
    (mount / ".claude/skills").mkdir()
    return mount / request.param


def jailed(directory, *command):
    """The suites try things as root, so they can write nowhere else."""
    jail = "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-net --unshare-ipc --die-with-parent"
    if subprocess.run([*jail.split(), "true"], capture_output=True, check=False).returncode:
        pytest.skip("bubblewrap cannot make namespaces here")
    inside = ["--bind", directory, directory, "--chdir", directory, "--setenv", "TMPDIR", directory]
    return subprocess.run(
        [*jail.split(), *inside, *command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=110,
        check=False,
    )


def test_stress_ng(tree):
    """In CI all at once; in the soak, each by itself."""
    workers, seconds, operations = sized(1, 2), sized(2, 5), {}
    for names in [[name] for name in STRESSORS] if SOAKING else [STRESSORS]:
        options = " ".join(f"--{name} {workers} {STRESSORS[name]}" for name in names).split()
        done = jailed(tree, "stress-ng", "--verify", "--metrics-brief", "--timeout", str(seconds), *options)
        output = done.stdout + done.stderr
        assert done.returncode == 0, output
        assert set(re.findall(r" fail: +\[\d+\] (.*)", output)) <= EXPECTED_COMPLAINTS, output
        operations |= dict(re.findall(r"\] (\S+) +(\d+) +\d+\.\d", output))
    assert operations.keys() == STRESSORS.keys()
    assert not SOAKING or "0" not in operations.values(), operations
    report(stressors=len(operations), operations=sum(map(int, operations.values())))


def run_cpython_tests(directory):
    modules = ["test.test_os", "test.test_tempfile", "test.test_shutil"]
    output = jailed(directory, sys.executable, "-B", "-m", "unittest", "--verbose", *modules).stderr
    ran = int(re.search(r"^Ran (\d+) tests", output, re.MULTILINE)[1])
    failed = set(re.findall(r"^(?:ERROR|FAIL): (\w+)", output, re.MULTILINE))
    return ran, failed, re.findall(r"skipped (['\"].*)", output)


@pytest.fixture(scope="module")
def on_the_disk(tmp_path_factory):
    return run_cpython_tests(tmp_path_factory.mktemp("plain"))


def test_cpython(tree, on_the_disk):
    ran, failed, skips = run_cpython_tests(tree)
    ran_on_disk, failed_on_disk, skips_on_disk = on_the_disk
    report(ran=ran, failed=sorted(failed), skipped=len(skips), skipped_on_the_disk=len(skips_on_disk))
    assert ran == ran_on_disk > 500
    assert failed - failed_on_disk == EXPECTED_FAILURES
    assert not [reason for reason in set(skips) - set(skips_on_disk) if not EXPECTED_SKIPS.search(reason)]
