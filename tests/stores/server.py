"""A real PostgreSQL server of the tests' own, on loopback."""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from .processes import wait_until

PASSWORD = "Sesame4711open"
_HINT = "run the tests through `.ci/postgres`, with the `postgres` extra installed"


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, programs, folder, fsync):
        self._programs = Path(programs)
        self._folder = Path(folder)
        self._schemas = itertools.count()
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)
        self.port = _free_port()
        self.url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/postgres"

        (self._folder / "password").write_text(PASSWORD)
        self._call(
            "initdb", "-U", "tester", "--pwfile=password", "--auth=password", "-E", "UTF8", "--no-sync"
        )
        with open(self._folder / "data/postgresql.conf", "a") as settings:
            settings.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n"
                f"fsync = {fsync}\nmax_connections = 200\n"
            )

    def start(self):
        # Not through pg_ctl, whose server would outlive a test run that is killed.
        with open(self._folder / "log", "a") as log:
            command = [self._programs / "postgres", "-D", "data"]
            self._process = subprocess.Popen(command, cwd=self._folder, user=self._user, stderr=log)
        wait_until(self._is_ready, pause=0.02)

    def crash(self):
        """Ends the server with no checkpoint and no farewell to its clients."""
        self._call("pg_ctl", "stop", "--mode=immediate")
        self._process.wait()

    def copy_to_replica(self):
        """Takes a base backup, as a replica does that then receives nothing more."""
        command = [
            self._programs / "pg_basebackup",
            "-d",
            self.url,
            "-D",
            "replica",
            "-c",
            "fast",
            "--no-sync",
        ]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True)

    def fail_over(self):
        """The replica takes the server's place, without what was committed since."""
        self.crash()
        shutil.rmtree(self._folder / "data")
        (self._folder / "replica").rename(self._folder / "data")
        self.start()

    @contextmanager
    def pooled_store(self):
        """The URL of an empty database behind PgBouncer, which has two sessions for all transactions."""
        import psycopg

        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        if not program:
            pytest.skip(f"PgBouncer is not installed: {_HINT}")
        name, port = f"pooled{next(self._schemas)}", _free_port()
        sql(self.url, f"CREATE DATABASE {name}")
        (self._folder / "users").write_text(f'"tester" "{PASSWORD}"\n')
        (self._folder / "pooler.ini").write_text(
            f"[databases]\n{name} = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 2\n"
            "server_round_robin = 1\n"
        )
        url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}/{name}"

        def is_ready():
            with suppress(psycopg.OperationalError):
                return sql(url, "SELECT 1")

        with subprocess.Popen([program, "-q", "pooler.ini"], cwd=self._folder, user=self._user) as pooler:
            try:
                wait_until(is_ready, pause=0.02)
                yield url
            finally:
                pooler.kill()

    def _is_ready(self):
        import psycopg

        assert self._process.poll() is None, (self._folder / "log").read_text()
        with suppress(psycopg.OperationalError):
            return sql(self.url, "SELECT 1")

    def dump(self, schema):
        return subprocess.check_output([self._programs / "pg_dump", "-n", schema, self.url])

    def new_store(self):
        """The URL of an empty schema."""
        schema = f"store{next(self._schemas)}"
        sql(self.url, f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"

    def _call(self, program, *arguments):
        command = [self._programs / program, *arguments, "-D", "data"]
        subprocess.run(command, cwd=self._folder, user=self._user, stdout=subprocess.DEVNULL, check=True)


@contextmanager
def running_server(fsync="off"):
    """Skips the test if there is no PostgreSQL, unless `.ci/postgres` has promised one."""
    programs = os.environ.get("LOOPLEDGER_POSTGRES_BIN")
    if not programs:
        pytest.importorskip("psycopg", reason=f"psycopg is not installed: {_HINT}")
        found = [shutil.which("initdb"), *glob.glob("/usr/lib/postgresql/*/bin/initdb")]
        programs = next((Path(path).resolve().parent for path in found if path), None)
    if not programs:
        pytest.skip(f"PostgreSQL's server is not installed: {_HINT}")
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = Server(programs, folder, fsync)
        server.start()
        try:
            yield server
        finally:
            server.crash()


def sql(where, statement):
    """Runs one statement in a store of either kind, behind loopledger's back."""
    if where.startswith("postgresql://"):
        import psycopg

        connection = psycopg.connect(where, autocommit=True)
    else:
        import sqlite3

        connection = sqlite3.connect(where, isolation_level=None)
    try:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None
    finally:
        connection.close()
