"""Past a stated limit, input is refused within a memory cap. Below it, cost grows with the work."""

import errno
import os
import re
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from storagev5.limits import MAX_PATH_SEGMENTS, MAX_RECORD_BYTES, MAX_SEGMENT_BYTES, MAX_VALUE_BYTES
from tests.sessions.logs import SESSION, lines, prompt, reply
from tests.support.mounts import STATEFS, staging_files
from tests.support.publishing import plant
from tests.support.soak import SOAKING, report

SMALL_CAP = 256 << 20
RECORD_CAP = SMALL_CAP + 2 * MAX_RECORD_BYTES
VALUE_CAP = SMALL_CAP + MAX_VALUE_BYTES  # The caller's own copy, and no second one.
HUGE = 64 << 30
STREAM, STREAM_KEY = f"projects/p/{SESSION}.jsonl", f"transcript/p/{SESSION}.jsonl"
only_soaking = pytest.mark.skipif(not SOAKING, reason="scripts/soak runs it")


def capped(cap, *command, **keywords):
    limit = partial(resource.setrlimit, resource.RLIMIT_DATA, (cap, cap))
    return subprocess.run(
        command, preexec_fn=limit, capture_output=True, text=True, timeout=60, check=False, **keywords
    )


def huge(root, path):
    """Sparse, so that whoever tried to read it all would run out of memory or time."""
    os.truncate(file := plant(root, path, b""), HUGE)
    return file


def check_one_line(done, words):
    assert done.returncode > 0 and done.stderr.count("\n") == 1 and len(done.stderr) < 500, done.stderr[
        -1000:
    ]
    assert words in done.stderr


@pytest.mark.parametrize(
    ("cap", "call", "code"),
    [
        (SMALL_CAP, "store.read('plan/huge.md')", "too-large"),
        (SMALL_CAP, "store.update('plan/huge.md', bytes)", "too-large"),
        (VALUE_CAP, f"store.write('plan/a.md', bytes({MAX_VALUE_BYTES + 1}))", "too-large"),
        (
            VALUE_CAP,
            f"store.write('plan/a.md', bytes({MAX_VALUE_BYTES + 1}), publish='inPlace')",
            "too-large",
        ),
        (
            SMALL_CAP + MAX_RECORD_BYTES,
            f"store.append('{STREAM_KEY}', bytes({MAX_RECORD_BYTES + 1}))",
            "too-large",
        ),
        (RECORD_CAP, f"next(store.records('{STREAM_KEY}'))", "too-large"),
        (RECORD_CAP, f"store.read_page('{STREAM_KEY}', backward=True)", "too-large"),
        (SMALL_CAP, "store.write('memory/p/' + 'a/' * 1_000_000 + 'a.md', '')", "invalid-key"),
        (SMALL_CAP, "store.list('memory/p/' + 'a/' * 1_000_000)", "invalid-key"),
        (SMALL_CAP, "store.write('plan/' + 'a.' * 5_000_000 + 'md', '')", "invalid-key"),
    ],
)
def test_the_api_refuses(root, cap, call, code):
    huge(root, "plans/huge.md"), huge(root, STREAM)
    script = f"""
import sys, storagev5
store = storagev5.open_store(sys.argv[1])
try:
    {call}
except storagev5.errors.StoreError as error:
    sys.exit(f"{{error.code}}: {{error}}")
"""
    check_one_line(capped(cap, sys.executable, "-c", script, root), code)
    assert (os.listdir(root / "plans"), (root / STREAM).stat().st_size) == (["huge.md"], HUGE)


@pytest.mark.parametrize(
    ("cap", "arguments", "source", "words"),
    [
        (SMALL_CAP, ["put", "plan/a.md"], "file", "at most 1 GiB"),
        (SMALL_CAP, ["put", "plan/a.md", "--publish", "inPlace"], "file", "at most 1 GiB"),
        pytest.param(SMALL_CAP, ["put", "plan/a.md"], "/dev/zero", "at most 1 GiB", marks=only_soaking),
        pytest.param(
            2 * SMALL_CAP + MAX_VALUE_BYTES,
            ["put", "plan/a.md", "--publish", "inPlace"],
            "/dev/zero",
            "at most 1 GiB",
            marks=only_soaking,
        ),
        (RECORD_CAP, ["append", STREAM_KEY], "/dev/zero", "at most 256 MiB"),
        (SMALL_CAP, ["get", "plan/huge.md", "--json"], "file", "too large"),
        (SMALL_CAP, ["put", "memory/p/" + "a/" * 50_000 + "a.md"], "file", f"{MAX_PATH_SEGMENTS} segments"),
        (SMALL_CAP, ["put", "plan/" + "a" * 100_000 + ".md"], "file", f"{MAX_SEGMENT_BYTES} bytes"),
    ],
)
def test_a_command_refuses(root, cap, arguments, source, words):
    file = huge(root, "plans/huge.md")
    plant(root, "plans/a.md", b"old")
    with open(file if source == "file" else source, "rb") as stdin:
        check_one_line(capped(cap, *STATEFS, *arguments, "--root", root, stdin=stdin), words)
    assert ((root / "plans/a.md").read_bytes(), staging_files(root)) == (b"old", [])


@pytest.mark.parametrize(
    ("path", "arguments"),
    [
        (STREAM, ["sessions"]),
        (STREAM, ["doctor"]),
        (STREAM, ["compact", STREAM_KEY]),
        (".claude.json", ["ls", "settings"]),
        (".claude.json", ["put", "globalConfig/config.json"]),
        (".statefs/retention.json", ["retention"]),
        (".statefs/domains/notes.json", ["domain", "check"]),
        (".statefs/versions/18c0ffee00000000,replaced,600,,settings.json,kept", ["versions"]),
    ],
)
def test_a_huge_file_on_disk_is_never_read_whole(root, path, arguments):
    huge(root, path)
    done = capped(RECORD_CAP, *STATEFS, *arguments, "--root", root, input="[")
    assert done.returncode >= 0 and "Traceback" not in done.stderr, done.stderr[-1500:]


def refusal(action, *arguments):
    with pytest.raises(OSError) as raised:
        action(*arguments)
    return raised.value.errno


def test_the_mount_refuses(mount, root):
    value = plant(root, "plans/a.md", b"old")
    for flags in (os.O_WRONLY, os.O_RDWR):
        fd = os.open(mount / "plan/a.md", flags)
        assert refusal(os.pwrite, fd, b"x", MAX_VALUE_BYTES) == errno.EFBIG
        assert refusal(os.ftruncate, fd, MAX_VALUE_BYTES + 1) == errno.EFBIG
        assert refusal(os.close, fd) == errno.EFBIG if flags == os.O_WRONLY else not os.close(fd)
    assert refusal(os.truncate, mount / "plan/a.md", HUGE) == errno.EFBIG
    assert value.read_bytes() == b"old"

    stream, piece = plant(root, STREAM, b"{}\n"), bytes(1 << 20)
    with open(mount / STREAM_KEY, "ab", 0) as file:
        assert refusal(lambda: [file.write(piece) for _ in range(2 * MAX_RECORD_BYTES >> 20)]) == errno.EFBIG
    assert stream.read_bytes() == b"{}\n"
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{mount.process.pid}/status").read_text())
    assert int(peak[1]) << 10 < SMALL_CAP + MAX_RECORD_BYTES

    (root / "skills").mkdir()
    for tree in (mount / "userConfigDir/skills", mount / ".claude/commands"):
        assert refusal(os.makedirs, tree / ("a/" * MAX_PATH_SEGMENTS)) == errno.EINVAL
        assert refusal(os.mkdir, tree / ("a" * (MAX_SEGMENT_BYTES + 1))) in (errno.EINVAL, errno.ENAMETOOLONG)


def _exchanges(count):
    return lines(
        event
        for n in range(count)
        for event in (
            prompt(f"question {n}", uuid=f"q{n}"),
            reply("x" * 500, f"m{n}", uuid=f"r{n}", parentUuid=f"q{n}"),
        )
    )


def _transcript(root, size):
    plant(root, STREAM, _exchanges(10_000 * size))


def _files(root, size, name="plans/{}.md"):
    for number in range(2000 * size):
        plant(root, name.format(number))


_VERSION = ".statefs/versions/7000000000{:06x},replaced,600,,plans+a.md,kept"
_RENDER = f"""
import sys, storagev5
from fusefs.views.sessions.markdown import Conversation
conversation = Conversation("s", is_subagent=False)
for record in storagev5.open_store(sys.argv[-1]).records("{STREAM_KEY}"):
    conversation.render(record)
"""
# How to fill a root for a size, and the command. Its standard input is the transcript.
WORK = {
    "put": (_transcript, [*STATEFS, "put", "plan/a.md"]),
    "append": (_transcript, [*STATEFS, "append", "history/history.jsonl"]),
    "sessions": (_transcript, [*STATEFS, "sessions"]),
    "markdown": (_transcript, [sys.executable, "-c", _RENDER]),
    "compact": (_transcript, [*STATEFS, "compact", STREAM_KEY]),
    "doctor": (_transcript, [*STATEFS, "doctor"]),
    "mend": (
        lambda root, size: plant(root, STREAM, _exchanges(2000 * size).replace(b"\n", b"")),
        [*STATEFS, "doctor", "--fix"],
    ),
    "ls": (_files, [*STATEFS, "ls", "plan"]),
    "rm": (_files, [*STATEFS, "rm", "plan", "--yes"]),
    "versions": (partial(_files, name=_VERSION), [*STATEFS, "versions"]),
}


def cost(root, command):
    """CPU seconds and peak KiB. `time` measures, since a fork of this process would start with its memory."""
    with open(root / STREAM if (root / STREAM).exists() else os.devnull, "rb") as stdin:
        measured = ["time", "--format=%U %S %M", *command, "--root", root]
        done = subprocess.run(
            measured, stdin=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False
        )
    assert done.returncode == 0, done.stderr
    user, system, memory = map(float, done.stderr.splitlines()[-1].split())
    return user + system, memory


@only_soaking
@pytest.mark.parametrize("name", WORK)
def test_ten_times_the_input_costs_at_most_ten_times_as_much(tmp_path, name):
    fill, command = WORK[name]
    costs = []
    for size in (1, 10):
        fill(tmp_path / str(size), size)
        costs.append(cost(tmp_path / str(size), command))
    time, memory = (large / small for small, large in zip(*costs, strict=True))
    report(
        time=f"{time:.1f}x", memory=f"{memory:.1f}x", seconds=f"{costs[1][0]:.1f}", MiB=int(costs[1][1]) >> 10
    )
    assert time < 13 and memory < 10  # CPU time varies by a third between runs.
