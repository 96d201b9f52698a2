"""Private PostgreSQL clusters: in a temporary directory, on a Unix socket only."""

import atexit
import contextlib
import functools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path
from urllib.parse import quote

import psycopg

PASSWORD_ROLE = "guarded"
"""The one role that must give a password. A test that wants it creates it."""


def program(name):
    """Debian keeps the server's programs off PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda path: float(path.parts[-3]))
    path = str(found[-1]) if found else shutil.which(name)
    assert path, f"PostgreSQL's {name} is missing; scripts/test installs it"
    return path


class Cluster:
    """Without `durable` nothing is synced, which a killed server survives but a power cut would not."""

    def __init__(self, durable=False):
        # Not under pytest's directory: a socket's path is short, and the server may be another user.
        self.directory = Path(tempfile.mkdtemp(prefix="statefs-pg-", dir="/tmp"))
        self._server = None
        self._wrapper = ["setpriv", "--pdeathsig=QUIT"]
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            os.chown(self.directory, user.pw_uid, user.pw_gid)
            self._wrapper += [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        options = ["--username=statefs", "--auth=trust", "--no-sync", "--locale=C", "--encoding=UTF8"]
        subprocess.run(
            [*self._wrapper, program("initdb"), *options, "data"],
            cwd=self.directory,
            check=True,
            stdout=subprocess.DEVNULL,
        )
        (self.directory / "data/pg_hba.conf").write_text(
            f"local all {PASSWORD_ROLE} scram-sha-256\nlocal all all trust\n"
        )
        self._settings = ["--listen_addresses=", "--port=5432", f"--unix_socket_directories={self.directory}"]
        self._settings += ["--dynamic_shared_memory_type=mmap", "--max_connections=200", f"--fsync={durable}"]
        self.start()

    def url(self, store=None, login="statefs"):
        host = quote(str(self.directory), safe="")
        return f"postgresql://{login}@{host}:5432/postgres" + (f"?store={store}" if store else "")

    def new_root(self):
        """The URL of a store that nobody has used."""
        return self.url(uuid.uuid4().hex[:16])

    def connect(self, root=None):
        """As the administrator. With a root, that store's tables need no schema name."""
        options = f"-c search_path=statefs_{root.rpartition('store=')[2]}" if root else ""
        return psycopg.connect(self.url(), autocommit=True, options=options)

    def sql(self, query, root=None):
        with self.connect(root) as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else None

    def start(self):
        """Call it on the main thread: the server ends with the thread that started it."""
        deadline = time.monotonic() + 60
        while True:
            # A new server refuses to start until the last process of a killed one has gone.
            if self._server is None or self._server.poll() is not None:
                with open(self.directory / "log", "ab") as log:
                    command = [*self._wrapper, program("postgres"), "-D", "data", *self._settings]
                    self._server = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)
            with contextlib.suppress(psycopg.OperationalError):
                return self.connect().close()
            assert time.monotonic() < deadline, (self.directory / "log").read_text()
            time.sleep(0.02)

    def _signal_all(self, number):
        pid = self._server.pid
        os.kill(pid, signal.SIGSTOP)
        for child in [*Path(f"/proc/{pid}/task/{pid}/children").read_text().split(), pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(child), number)

    def kill(self):
        self._signal_all(signal.SIGKILL)
        self._server.wait()

    @contextlib.contextmanager
    def frozen(self):
        """The server keeps its connections and answers nothing, as behind a broken network."""
        self._signal_all(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal_all(signal.SIGCONT)

    def close(self):
        if self._server.poll() is None:
            self._server.send_signal(signal.SIGQUIT)
            self._server.wait()
        shutil.rmtree(self.directory)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()


@functools.cache
def shared_cluster():
    """Started on first use, for all the tests of this process. None of them may stop it."""
    cluster = Cluster()
    atexit.register(cluster.close)
    return cluster


def new_postgres_root():
    return shared_cluster().new_root()
