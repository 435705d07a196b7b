"""A throwaway PostgreSQL server on a Unix socket, for tests and benchmarks."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psycopg

MISSING = "PostgreSQL's programs (initdb, postgres) are not installed"


def find_programs():
    """The folder with the server's programs, or None. Debian keeps it off the PATH."""
    if sys.platform == "win32":  # The server would need a Unix socket.
        return None
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    found = shutil.which("initdb") or (debian and debian[-1])
    return Path(found).resolve().parent if found else None


class Server:
    """`with Server() as server:` makes and starts one. With `fsync=True` it syncs as a real one does.

    The user `postgres` needs no password, and every other user does.
    """

    def __init__(self, *, fsync=False):
        self._programs = find_programs()
        if not self._programs:
            raise FileNotFoundError(MISSING)
        self._fsync = fsync
        self._numbers = itertools.count(1)
        self._process = None
        self._account = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            import pwd

            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        # A socket's path must be short, and another user must be able to reach it.
        self.folder = Path(tempfile.mkdtemp(prefix="pg-", dir="/tmp"))
        try:
            if self._account:
                os.chown(self.folder, self._account["user"], self._account["group"])
            initdb = self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
            if initdb.wait():
                raise RuntimeError(f"initdb failed:\n{self.log()}")
            (self.folder / "data/pg_hba.conf").write_text("local all postgres trust\nlocal all all scram-sha-256\n")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def start(self):
        """Start the server unless it runs, and wait until it answers."""
        if self._process:
            return
        settings = {"listen_addresses": "", "port": 5432, "fsync": self._fsync, "max_connections": 200}
        self._process = self._run("postgres", "-k", self.folder, *(f"--{k}={v}" for k, v in settings.items()))
        deadline = time.monotonic() + 120
        while True:
            try:
                self.sql("SELECT 1")
                return
            except psycopg.OperationalError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"PostgreSQL did not start:\n{self.log()}") from None
                time.sleep(0.02)

    def stop(self, *, crash=False):
        """With `crash` the server quits at once, and must recover from its write-ahead log."""
        process, self._process = self._process, None
        if process:
            process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            process.wait()

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def url(self, database="postgres", login="postgres"):
        """A URL that any client understands."""
        return f"postgresql://{login}@/{database}?host={self.folder}&port=5432"

    def new_store(self):
        """The location of a store that does not exist yet. It is only a schema, which is cheap."""
        return f"{self.url()}&schema=store_{next(self._numbers)}"

    def new_database(self):
        """The plain URL of an empty database."""
        name = f"database_{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url(name)

    def sql(self, statement, *values):
        """Run one statement as the superuser. Returns its rows, if it has any."""
        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description is not None else None

    def log(self):
        return (self.folder / "log").read_text()

    def _run(self, program, *words):
        with open(self.folder / "log", "ab") as log:
            command = [self._programs / program, "-D", self.folder / "data", *words]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **self._account)
