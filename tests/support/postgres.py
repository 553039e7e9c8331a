"""Throwaway PostgreSQL clusters on loopback, for tests, drills and benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from tests.support.waiting import wait_until


def find_programs():
    """The folder in QL3_TEST_PG_BIN, else that of `initdb` on PATH, else Debian's newest."""
    if named := os.environ.get("QL3_TEST_PG_BIN"):
        return Path(named)
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    return max(
        (path.parent for path in Path("/usr/lib/postgresql").glob("*/bin/initdb")), default=None
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Cluster:
    """Use as a context manager, which removes its processes and its folder."""

    def __init__(self, **settings):
        self.programs = find_programs()
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="ql3-pg-"))
        self.data = self.folder / "data"
        self.log = self.folder / "server.log"
        self._settings = {"dynamic_shared_memory_type": "mmap", **settings}
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        shutil.rmtree(self.folder)

    @property
    def pid(self):
        return int((self.data / "postmaster.pid").read_text().split()[0])

    @property
    def is_running(self):
        return subprocess.run([self.programs / "pg_isready", "-qd", self.url()]).returncode == 0

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def run(self, program, *arguments):
        finished = subprocess.run(
            [self.programs / program, *map(str, arguments)],
            user=self._user,
            cwd=self.folder,
            capture_output=True,
            text=True,
        )
        assert finished.returncode == 0, f"{program}: {finished.stderr}"
        return finished.stdout

    def create(self):
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        self.run("initdb", *options, "--no-sync", "--data-checksums", self.data)
        # In the file, so that copies have them, and so does the recovery that pg_rewind runs.
        with (self.data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in self._settings.items())
        return self.start()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k ''"
        self.run("pg_ctl", "start", "-D", self.data, "-l", self.log, "-o", options)
        return self

    def follow(self, primary):
        """Become the primary's synchronous standby, from a copy of it if this one has no data."""
        if not self.data.exists():
            copy = ["--checkpoint=fast", "--no-sync", "--write-recovery-conf"]
            self.run("pg_basebackup", *copy, "--dbname", primary.url(), "--pgdata", self.data)
        primary.require_synchronous_standby()
        self.start()
        wait_until(lambda: primary.sql("SELECT sync_state FROM pg_stat_replication") == [("sync",)])

    def require_synchronous_standby(self):
        self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.sql("SELECT pg_reload_conf()")

    def stop(self):
        self.run("pg_ctl", "stop", "-D", self.data, "--mode=fast")

    def kill(self):
        """As a power cut would: every process at once, with no chance to clean up."""
        pid_file = self.data / "postmaster.pid"
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            postmaster = psutil.Process(self.pid)
            postmaster.suspend()
            processes = [postmaster, *postmaster.children()]
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(processes, timeout=0.5)
            self._remove_shared_memory(pid_file)
            pid_file.unlink()

    def sql(self, statement, parameters=None, *, database="postgres"):
        with psycopg.connect(self.url(database), autocommit=True) as session:
            cursor = session.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None

    @staticmethod
    def _remove_shared_memory(pid_file):
        segment = pid_file.read_text().splitlines()[6].split()[1]
        if shutil.which("ipcrm"):
            subprocess.run(["ipcrm", "-m", segment], capture_output=True)
