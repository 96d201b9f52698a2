"""Promises 1 to 3: whole values, closed means stored, and a crash damages no value."""

import errno
import fcntl
import json
import mmap
import os
import signal
import subprocess
import sys
import threading

import pytest

from tests.support.mounts import eventually, sh, staging_files

WRITER = """
import json, os, sys, time
end, n = time.monotonic() + 1.5, 0
while time.monotonic() < end:
    n += 1
    text = json.dumps({"fill": sys.argv[2] * (20000 + n % 7 * 9000)}).encode()
    fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if n % 2 else 0))
    for start in range(0, len(text), 16384):
        os.write(fd, text[start:start + 16384])
    os.ftruncate(fd, len(text))
    os.close(fd)
print(n)
"""
READER = """
import json, os, sys, time
end, n = time.monotonic() + 1.5, 0
while time.monotonic() < end:
    n += 1
    os.stat(sys.argv[1])
    fd = os.open(sys.argv[1], os.O_RDONLY)
    size = os.fstat(fd).st_size
    text = os.read(fd, 1 << 20)
    assert len(text) == size == os.fstat(fd).st_size, (len(text), size)
    assert len(set(json.loads(text)["fill"])) == 1
    os.close(fd)
print(n)
"""
HALFWAY = """
import os, sys, threading
threading.Thread(target=sys.stdin.read, daemon=True).start()
fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
os.write(fd, b"half")
print(flush=True)
threading.Event().wait()
"""


def python(script, *arguments, prefix=()):
    command = [*prefix, sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def seen_by_another(path):
    return sh('cat "$1" 2>/dev/null || echo absent', path)


def test_racing_writers_and_readers_see_no_torn_value(here, there):
    here.value.write_text('{"fill": "x"}')
    racers = [python(WRITER, here.value, "a"), python(WRITER, there.value, "b")]
    racers += [python(READER, here.value), python(READER, there.value)]
    counts = [racer.communicate(timeout=60)[0] for racer in racers]
    assert [racer.returncode for racer in racers] == [0] * 4
    assert all(int(count) > 1 for count in counts)


def test_a_descriptor_keeps_its_version(here):
    here.value.write_text("the first version")
    with here.value.open("rb", buffering=0) as old:
        here.value.write_text("second")
        assert here.value.stat().st_size == 6
        os.truncate(here.value, 3)
        assert here.value.read_text() == "sec"
        assert os.fstat(old.fileno()).st_size == 17
        assert old.read() == b"the first version"
        with open(f"/proc/self/fd/{old.fileno()}") as reopened:
            assert reopened.read() == "the first version"


def test_truncate_by_path_spares_readers_and_is_seen_at_once(here):
    here.value.write_text("0123456789")
    with here.value.open("rb", buffering=0) as old:
        os.truncate(here.value, 4)
        assert here.value.stat().st_size == 4
        assert old.read() == b"0123456789"
    assert here.value.read_text() == "0123"


def test_closed_means_stored(here, store):
    for number in range(100):
        text = str(number) * (number % 5 + 1)
        here.value.write_text(text)
        assert here.value.stat().st_size == len(text)
        assert store.read("settings/user.json").data == text.encode()
        assert here.value.read_text() == text


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_shell_redirections(here, there, shell):
    script = """
        f=$1
        echo x > "$f"; cat "$f"
        { echo a; /bin/echo b; cat "$f" >&2; echo c; } > "$f" 2> "$2"; cat "$f" "$2"
        : > "$f"; wc -c < "$f"
        echo '{"a":  1}' > "$f"; jq -c . "$f" > "$f"; cat "$f"
        { echo 1; echo 2 >> "$f"; } > "$f"; cat "$f"
        { echo lost; echo kept > /dev/stdout; } > "$f"; cat "$f"
    """
    for paths in (here, there):
        printed = sh(script, paths.value, paths.tree / "seen", shell=shell)
        assert printed.split() == ["x", "a", "b", "c", "x", "0", '{"a":1}', "1", "2", "kept"]


def test_a_child_that_inherits_the_file_finishes_it(here):
    here.value.write_text("old")
    with here.value.open("w") as output:
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=output)
    assert here.value.read_text() == "old"
    child.communicate(b"new")
    assert here.value.read_text() == "new"


def test_a_writer_that_outlives_the_opener_is_published_at_release(here):
    here.value.write_text("old")
    sh('exec 3>"$1"; { sleep 0.2; echo new >&3; } >/dev/null 2>&1 &', here.value)
    eventually(lambda: here.value.read_text() == "new\n")


def test_exec_with_the_file_open_does_not_hang(here):
    script = (
        "import os, sys; f = open(sys.argv[1], 'w'); f.write('new'); f.flush(); os.execvp('true', ['true'])"
    )
    python(script, here.value).communicate(timeout=30)
    assert here.value.read_text() == "new"


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_killed_writer_leaves_the_old_value(here, death):
    here.value.write_text("old")
    with python("import signal; signal.signal(2, signal.SIG_DFL)" + HALFWAY, here.value) as writer:
        writer.stdout.readline()
        writer.send_signal(death)
        writer.wait()
    assert here.value.read_text() == "old"
    eventually(lambda: "what was written is kept in .statefs/" in here.mount.log())


def test_a_killed_writer_of_a_new_name_is_published(here):
    with python(HALFWAY, here.value) as writer:
        writer.stdout.readline()
        assert not here.value.exists()
        writer.kill()
        writer.wait()
    assert here.value.read_text() == "half"


def test_exit_from_another_thread_is_no_kill(here):
    here.value.write_text("old")
    script = HALFWAY.replace("sys.stdin.read", "lambda: (sys.stdin.read(), os._exit(0))")
    with python(script, here.value) as writer:
        writer.stdout.readline()
        writer.communicate()
    assert here.value.read_text() == "half"


def test_a_killed_daemon_leaves_the_old_value(mount, root):
    value = mount / "settings/user.json"
    value.write_text("old")
    with python(HALFWAY, value) as writer:
        writer.stdout.readline()
        mount.kill()
        writer.kill()
    assert (root / "settings.json").read_text() == "old"
    assert [path.read_text() for path in staging_files(root)] == ["half"]


def test_a_stopped_daemon_keeps_what_was_being_written(mount, root):
    (mount / "settings/user.json").write_text("old")
    with python(HALFWAY, mount / "settings/user.json") as writer:
        writer.stdout.readline()
        mount.stop()
        writer.kill()
    assert (root / "settings.json").read_text() == "old"
    assert not staging_files(root)
    assert "what was written is kept" in mount.log()


def test_a_new_name_is_its_creators_until_published(here):
    path = here.tree / "new.md"
    with path.open("wb", buffering=0) as file:
        file.write(b"text")
        assert seen_by_another(path) == "absent\n"
        assert sh('ls "$1"', here.tree) == ""
        assert path.stat().st_size == os.fstat(file.fileno()).st_size == 4
        assert os.listdir(here.tree) == ["new.md"]
        path.chmod(0o640)
        path.rename(here.tree / "renamed.md")
        file.write(b" more")
        os.utime(file.fileno(), ns=(1, 1234567890123456789))
    assert os.listdir(here.tree) == ["renamed.md"]
    published = (here.tree / "renamed.md").stat()
    assert (published.st_mode & 0o777, published.st_mtime_ns) == (0o640, 1234567890123456789)
    assert seen_by_another(here.tree / "renamed.md") == "text more"


def test_exclusive_create_claims_the_name_at_once(here):
    with here.value.open("xb", buffering=0) as file:
        file.write(b"text")
        assert seen_by_another(here.value) == ""
        with pytest.raises(FileExistsError):
            here.value.open("x")
    assert seen_by_another(here.value) == "text"


@pytest.mark.parametrize("existing", [False, True])
def test_a_directory_can_go_once_its_open_file_was_renamed_out_of_it(here, existing):
    path = here.tree / "directory/doc.md"
    path.parent.mkdir()
    if existing:
        path.write_text("old")
    with path.open("wb", buffering=0) as file:
        file.write(b"text")
        path.rename(here.tree / "doc.md")
        path.parent.rmdir()
        file.write(b" more")
    assert seen_by_another(here.tree / "doc.md") == "text more"


def test_a_claimed_name_renamed_while_open_never_shows_as_empty(here):
    (here.tree / "b.md").write_text("old")
    with (here.tree / "a.md").open("xb", buffering=0) as file:
        (here.tree / "a.md").rename(here.tree / "b.md")
        file.write(b"new")
        assert seen_by_another(here.tree / "b.md") == "old"
    assert os.listdir(here.tree) == ["b.md"]
    assert (here.tree / "b.md").read_text() == "new"


@pytest.mark.parametrize("existing", [False, True])
def test_unlinked_while_open_is_never_published(here, existing):
    path = here.tree / "directory/doc.md"
    path.parent.mkdir()
    if existing:
        path.write_text("old")
    with path.open("w+b", buffering=0) as file:
        path.unlink()
        path.parent.rmdir()
        file.write(b"text")
        os.fchmod(file.fileno(), 0o600)
        os.fsync(file.fileno())
        assert (os.fstat(file.fileno()).st_size, os.fstat(file.fileno()).st_nlink) == (4, 0)
        assert os.pread(file.fileno(), 9, 0) == b"text"
    assert os.listdir(here.tree) == []


def test_a_draft_follows_its_directory(here):
    (here.tree / "a").mkdir()
    with (here.tree / "a/doc.md").open("w") as file:
        (here.tree / "a").rename(here.tree / "b")
        file.write("text")
    assert (here.tree / "b/doc.md").read_text() == "text"


def test_fsync_publishes_a_version_that_never_changes(here):
    with here.value.open("wb", buffering=0) as file:
        file.write(b"one")
        os.fsync(file.fileno())
        with python(
            "import sys; f = open(sys.argv[1]); print(flush=True); input(); print(f.read())", here.value
        ) as reader:
            reader.stdout.readline()
            os.pwrite(file.fileno(), b"two!", 0)
            assert seen_by_another(here.value) == "one"
            file.close()
            assert reader.communicate("\n")[0] == "one\n"
    assert here.value.read_text() == "two!"


def test_a_mapping_that_outlives_its_descriptor_makes_the_next_version(here):
    with here.value.open("w+b", buffering=0) as file:
        file.write(b"aaaa")
        mapping = mmap.mmap(file.fileno(), 4)
    mapping[:2] = b"bb"
    mapping.close()
    eventually(lambda: here.value.read_text() == "bbaa")


def test_a_write_without_truncation_starts_from_the_old_bytes(here):
    here.value.write_text("0123456789")
    here.value.chmod(0o640)
    before = here.value.stat()
    os.close(os.open(here.value, os.O_WRONLY))
    assert here.value.stat() == before
    fd = os.open(here.value, os.O_WRONLY)
    assert (os.fstat(fd).st_ino, os.fstat(fd).st_size) == (before.st_ino, 10)
    os.write(fd, b"ab")
    assert seen_by_another(here.value) == "0123456789"
    os.close(fd)
    assert (here.value.read_text(), here.value.stat().st_mode) == ("ab23456789", before.st_mode)


def test_a_lock_survives_a_rewrite(here, there):
    here.value.write_text("0")
    script = 'for i in $(seq 15); do flock "$1" sh -c \'n=$(cat "$1"); echo $((n + 1)) > "$1"\' - "$1"; done'
    counters = [threading.Thread(target=sh, args=(script, paths.value)) for paths in (here, there, here)]
    for counter in counters:
        counter.start()
    for counter in counters:
        counter.join()
    assert here.value.read_text() == "45\n"


def test_a_lock_on_a_draft_excludes_the_next_writer(here):
    here.value.write_text("old")
    with here.value.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert sh('{ flock -n 9 || echo excluded; } 9> "$1"', here.value) == "excluded\n"
        file.write("new")
    assert here.value.read_text() == "new"


def test_the_writers_proc_link_names_its_file_under_contention(here):
    """The client reads the link. Another process's lookup marks it "(deleted)", and nothing else may."""
    here.value.write_text('{"fill": "x"}')
    for contended in (False, True):
        reader = python(READER, here.value) if contended else None
        for _ in range(30):
            with here.value.open("w") as file:
                link = os.readlink(f"/proc/self/fd/{file.fileno()}")
                file.write('{"fill": "y"}')
            assert link.removesuffix(" (deleted)" if contended else "") == str(here.value)
        if reader:
            reader.communicate()
            assert reader.returncode == 0


def test_a_conditional_write(here):
    here.value.write_text("one")
    assert os.getxattr(here.value, "user.statefs.key") == b"settings/user.json"
    assert os.getxattr(here.value, "user.statefs.publish") == b"atomic"
    assert os.listxattr(here.value) == []
    version = os.getxattr(here.value, "user.statefs.version")

    def write(text):
        with here.value.open("w") as file:
            os.setxattr(file.fileno(), "user.statefs.ifMatch", version)
            file.write(text)

    write("two")
    with pytest.raises(OSError) as refused:
        write("three")
    assert refused.value.errno == errno.ESTALE
    assert here.value.read_text() == "two"


@pytest.mark.parametrize("mode", ["w", "a", "r+"])
def test_broken_text_never_replaces_the_global_config(anywhere, mode):
    config = anywhere / ".claude/.claude.json"
    config.write_text('{"a": 1}')
    with pytest.raises(OSError, match="Invalid argument"), config.open(mode) as file:
        file.write("broken")
    assert json.loads(config.read_text()) == {"a": 1}
    (copy,) = (anywhere / "globalConfig/corrupted").iterdir()
    assert "broken" in copy.read_text()


def test_a_value_past_the_limit_is_refused_and_the_old_one_stays(here):
    here.value.write_text("old")
    fd = os.open(here.value, os.O_WRONLY | os.O_TRUNC)
    for call in (lambda: os.pwrite(fd, b"x", 1 << 30), lambda: os.close(fd)):
        with pytest.raises(OSError, match="File too large"):
            call()
    assert here.value.read_text() == "old"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs namespaces")
def test_opens_that_cannot_be_moved_to_another_inode(mounted, root, tmp_path):
    (root / "settings.json").write_text("old")
    value, alone = mounted(root) / "settings/user.json", tmp_path / "alone"
    alone.touch()
    script = 'mount --bind "$1" "$2"; echo one > "$2"; cat "$2"; echo two > "$1"; cat "$2"; echo three > "$2"'
    assert sh(f"unshare -m sh -ec '{script}' - \"$@\"", value, alone).split() == ["one", "two"]
    assert (root / "settings.json").read_text() == "three\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs namespaces")
def test_callers_outside_the_daemons_pid_namespace(mounted, root):
    # Without its own /proc, which would take a mount namespace and hide the mount.
    mount = mounted(root, command=["unshare", "-pf", "--kill-child=TERM", sys.executable, "-m", "fusefs"])
    value = mount / "settings/user.json"
    for text in ("first", "2nd", "the third"):
        value.write_text(text)
        assert value.read_text() == text
        assert (root / "settings.json").read_text() == text
    sh('fusermount3 -uz "$1"', mount)
    mount.process.wait(30)
