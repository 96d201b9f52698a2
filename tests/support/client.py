"""Runs the real Claude Code client with no network, a scratch HOME, a dummy key and a mock API."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

SHARED = Path(__file__).resolve().parents[3] / "shared"
HARNESS = SHARED / "tools" / "client"
_UNSHARE = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
_PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def why_unavailable():
    """The reason why the client cannot be run here, or None."""
    if not HARNESS.is_dir():
        return f"the client harness is not at {HARNESS}"
    trial = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True, check=False)
    return f"no network namespace: {trial.stderr.strip()}" if trial.returncode else None


def run_session(binary, config_dir):
    """The scripted session: write, edit, resume, fork, rewind. Prints `ok   STEP` for each."""
    command = [sys.executable, "-B", HARNESS / "run_session.py", binary, config_dir]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)


def ccusage_report(binary, config_dir, report="daily"):
    """ccusage's `daily` or `session` report on a config directory."""
    command = [binary, "claude", report, "--offline", "--json", "--timezone", "UTC"]
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "CLAUDE_CONFIG_DIR": str(config_dir)}
        return json.loads(subprocess.check_output(command, env=env, timeout=300))


@dataclass
class Turn:
    returncode: int
    stdout: str
    stderr: str
    requests: list  # the bodies that the mock API received

    @property
    def result(self):
        """The client's JSON output, with `result` and `session_id`."""
        assert self.returncode == 0, self.stderr or self.stdout
        return json.loads(self.stdout)

    @property
    def sent(self):
        """The conversation in the last request for a reply, as JSON text."""
        return json.dumps([request for request in self.requests if request.get("tools")][-1]["messages"])


class Client:
    """One client and one config directory. With `config_dir` None it uses `home`/.claude."""

    def __init__(self, binary, config_dir, scratch):
        self.binary, self.config_dir = binary, config_dir
        self.scratch = Path(tempfile.mkdtemp(prefix="client-", dir=scratch))
        self.home, self.work, self.tmp = (self.scratch / name for name in ("home", "work", "tmp"))
        for directory in (self.home, self.work, self.tmp):
            directory.mkdir()
        self._log = self.scratch / "requests.jsonl"

    def turn(self, name, *args, calls=(), prefix=(), **options):
        """One prompt, `script:NAME`. The mock makes each tool call in `calls`, then says `done NAME`.

        `args` are the client's, such as "--resume", ID. `prefix` is a command to run it under.
        """
        flags = ["--output-format", "json", "--permission-mode", "acceptEdits"]
        command = [*prefix, self.binary, "-p", f"script:{name}", *flags, *args]
        return self.run(command, scripts={name: list(calls)}, **options)

    def run(self, command, timeout=90, **options):
        """Any command in the client's isolation, to its end. `options` are those of `start`."""
        with self.start(command, **options) as process:
            stdout, stderr = process.communicate("", timeout=timeout)
        return Turn(process.returncode, stdout, stderr, self.requests())

    @contextmanager
    def start(self, command, scripts=None, cwd=None, env=None):
        """The running command, with pipes. Whatever is left of it is killed on leaving."""
        self._log.write_text("")
        driver = Path(__file__).with_name("client_driver.py")
        isolated = [*_UNSHARE, sys.executable, "-BP", driver, self._log, json.dumps(scripts or {}), *command]
        env = self._environment() | (env or {})
        with subprocess.Popen(isolated, cwd=cwd or self.work, env=env, process_group=0, **_PIPES) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def requests(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()]

    def _environment(self):
        return {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "PYTHONPATH": str(HARNESS),
            "HOME": str(self.home),
            **dict.fromkeys(("TMPDIR", "XDG_RUNTIME_DIR", "CLAUDE_CODE_TMPDIR"), str(self.tmp)),
            **({"CLAUDE_CONFIG_DIR": str(self.config_dir)} if self.config_dir else {}),
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
            "CLAUDE_CODE_ENABLE_SDK_FILE_CHECKPOINTING": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
