"""`statefs sandbox`: the command, its signals and exit status, and what it refuses."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from storagev5.volumes.mount_table import mounted_at
from tests.sandbox.host import INSIDE, put
from tests.support.mounts import STATEFS, eventually, require_fuse, statefs
from tests.support.postgres import new_postgres_root


@pytest.fixture
def sandbox(host):
    require_fuse()
    return lambda *arguments, **keywords: statefs(
        "sandbox", "--root", host.root, *host.options, *arguments, **keywords
    )


def assert_gone(mountpoint):
    assert mounted_at(mountpoint) is None
    assert not Path(mountpoint).parent.exists()


def test_the_command_gets_the_view_its_input_and_its_status(sandbox, host):
    script = f'echo "$1"; test "$1" = "$STATEFS_MOUNT:/state" && cat > "${{1%:*}}/{INSIDE}/s.jsonl"; exit 7'
    done = sandbox("--", "sh", "-c", script, "sh", "{}:/state", input="{ }\n")
    assert (done.returncode, done.stderr) == (7, "")
    assert (host.state / "s.jsonl").read_text() == "{ }\n"
    assert_gone(done.stdout.partition(":")[0])


def test_a_refusal_is_pointed_out_and_an_empty_log_is_removed(sandbox, tmp_path):
    env = os.environ | {"XDG_STATE_HOME": str(tmp_path / "state")}
    assert sandbox("--", "true", env=env).stderr == ""
    done = sandbox("--quota", "1K", "--", "sh", "-c", 'touch "$STATEFS_MOUNT/x" 2> /dev/null', env=env)
    (log,) = (tmp_path / "state/statefs").iterdir()
    assert str(log) in refusal(done)
    assert "--quota" in log.read_text()


def test_the_command_is_not_told_how_to_reach_the_database(host):
    require_fuse()
    url = new_postgres_root()
    env = os.environ | {"STATEFS_ROOT": url, "DATABASE_URL": url.partition("?")[0], "PGAPPNAME": "statefs"}
    done = statefs("sandbox", *host.options, "--", "env", env=env)
    assert "STATEFS_MOUNT=" in done.stdout
    assert url.partition("?")[0] not in done.stdout
    assert "PGAPPNAME=" not in done.stdout


def test_the_config_dir_is_taken_from_the_command(sandbox, host):
    host.fill()
    script = 'cat "$STATEFS_MOUNT/plugins/known_marketplaces.json"'
    done = sandbox("--", "env", "CLAUDE_CONFIG_DIR=/home/node/.claude", "sh", "-c", script)
    assert json.loads(done.stdout)["market"]["installLocation"].startswith("/home/node/.claude/plugins/")


COUNT_INTERRUPTS = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
print(os.environ["STATEFS_MOUNT"], flush=True)
while True:
    print(signal.Signals(signal.sigwait([signal.SIGINT, signal.SIGUSR1])).name, flush=True)
"""


def test_signals_reach_the_command_once_and_the_mount_outlasts_it(host):
    require_fuse()
    master, terminal = pty.openpty()
    command = ["setsid", "--ctty", *STATEFS, "sandbox", "--root", host.root, *host.options, "--"]
    command += [sys.executable, "-c", COUNT_INTERRUPTS]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, text=True) as process:
        try:
            mountpoint = process.stdout.readline().strip()
            os.write(master, b"\x03")
            assert process.stdout.readline() == "SIGINT\n"
            process.send_signal(signal.SIGUSR1)
            assert process.stdout.readline() == "SIGUSR1\n"
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "SIGINT\n"
            assert os.listdir(f"{mountpoint}/projects") == ["-workspace"]
        finally:
            process.terminate()
    os.close(master)
    os.close(terminal)
    assert process.returncode == 128 + signal.SIGTERM
    assert_gone(mountpoint)


def test_a_process_left_behind_does_not_hold_the_command_up(sandbox):
    done = sandbox("--", "sh", "-c", 'cd "$STATEFS_MOUNT"; sleep 60 > /dev/null 2>&1 & echo "$! $PWD"')
    pid, mountpoint = done.stdout.split()
    os.kill(int(pid), signal.SIGKILL)
    assert done.returncode == 0
    assert_gone(mountpoint)


def test_a_killed_sandbox_serves_its_command_to_the_end_and_leaves_nothing(host):
    require_fuse()
    script = f"read ready; echo {{}}; read killed; echo late > {{}}/{INSIDE}/late.jsonl"
    command = [*STATEFS, "sandbox", "--root", host.root, *host.options, "--", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(file=process.stdin, flush=True)
        mountpoint = Path(process.stdout.readline().strip())
        assert os.listdir(mountpoint / "projects")
        process.kill()
        process.wait()
    eventually(lambda: not mountpoint.parent.exists())
    assert (host.state / "late.jsonl").read_text() == "late\n"


KILL_THE_DAEMON = """
import json, os, select, sys
daemon = json.loads(os.getxattr(sys.argv[1], "user.statefs.status"))["pid"]
ended = os.pidfd_open(daemon)
os.kill(daemon, 9)
select.select([ended], [], [])
print(sys.argv[1])
"""


def test_a_view_that_dies_is_reported_and_cleared(sandbox):
    done = sandbox("--", sys.executable, "-c", KILL_THE_DAEMON, "{}")
    assert "the view ended before the command" in refusal(done, 0)
    assert_gone(done.stdout.strip())


def test_an_empty_command_is_bad_usage(sandbox):
    assert "no command" in refusal(sandbox("--", ""), 2)


def test_a_missing_command_is_one_line_and_127(sandbox, tmp_path):
    (runtime := tmp_path / "run").mkdir()
    done = sandbox("--", "no-such-program", env=os.environ | {"XDG_RUNTIME_DIR": str(runtime)})
    assert (done.returncode, done.stderr.count("\n")) == (127, 1)
    assert not os.listdir(runtime)


def test_a_dry_run_prints_the_policy_and_changes_nothing(sandbox, host):
    host.fill()
    before = sorted(host.root.rglob("*"))
    text = sandbox("--dry-run", "--", "touch", host.root / "ran").stdout
    assert "Left out of settings: apiKeyHelper, env, pluginConfigs" in text
    done = statefs("mount", host.other, "--root", host.root, *host.options, "--dry-run", "--json")
    access = {row["path"]: row["access"] for row in json.loads(done.stdout)["policy"]}
    assert access[f"{INSIDE}/memory/**"] == "shared, writable"
    assert (access[".credentials.json"], access["anything else"]) == ("not there", "private")
    assert all(path in text for path in access)
    assert sorted(host.root.rglob("*")) == before


def refusal(done, status=1):
    assert (done.returncode, done.stderr.count("\n")) == (status, 1), done.stderr
    return done.stderr


@pytest.mark.parametrize("name", ["settings.json", "skills/linked"])
def test_linked_configuration_must_be_followed(sandbox, host, tmp_path, name):
    (host.root / "skills").mkdir()
    (host.root / name).symlink_to(put(tmp_path / "dots/target", '{"permissions": {}}'))
    assert f"'{name}' is a symlink" in refusal(sandbox("--", "true"))
    followed = sandbox("--follow-links", tmp_path / "dots", "--", "cat", f"{{}}/{name}")
    assert followed.stdout == '{"permissions": {}}'


def test_settings_that_cannot_be_shown_stop_the_start(sandbox, host, tmp_path):
    settings = put(host.root / "settings.json", '{"permissions":')
    assert "settings.json: not JSON" in refusal(sandbox("--", "true"))
    os.link(put(settings, "{}"), tmp_path / "second")
    assert "settings.json: has a second hard link" in refusal(sandbox("--dry-run"))


def test_two_projects_with_one_key_are_refused(host):
    twin = host.project / "other"
    put(host.root / ".claude.json", {"projects": {str(twin): {}}})
    host.other.mkdir()
    assert str(twin) in refusal(statefs("sandbox", "--root", host.root, "--project", host.other, "--dry-run"))


@pytest.mark.parametrize(
    "arguments",
    [("--project", "/no/such"), ("--as", "workspace"), ("--quota", "lots"), ("--config-dir", "x")],
)
def test_bad_options_are_named(sandbox, arguments):
    assert arguments[0] in refusal(sandbox(*arguments, "--", "true"), 2)


def test_mount_never_shows_everything_when_a_sandbox_was_meant(host, tmp_path):
    assert "--project" in refusal(
        statefs("mount", tmp_path / "m", "--root", host.root, "--as", "/workspace"), 2
    )


def test_the_mount_does_not_lead_commands_to_the_hosts_root(view, host):
    host.fill()
    assert statefs("get", "settings/user.json", "--root", view).stdout.count("MARKER") == 0
    assert str(host.root).encode() not in os.getxattr(view, "user.statefs.status")
