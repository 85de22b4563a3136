"""A private PostgreSQL server on a free loopback port, from the programs that Debian's package installs."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.need import need

USER = "callgate"
PASSWORD = "test-only-pw-7f3a"  # Tests look for it in output.


def find_programs():
    on_path = shutil.which("initdb")
    found = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    need(found, "PostgreSQL is not installed (apt-get install postgresql)")
    return found[-1].parent


class Postgres:
    """Use it as `with Postgres() as server: url = server.database()`."""

    def __init__(self):
        self.programs = find_programs()
        self.owner = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
        self.folder = Path(tempfile.mkdtemp(prefix="callgate-postgres-"))
        self.running = False
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        if self.owner:
            shutil.chown(self.folder, self.owner)
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        self._run("initdb", "-U", USER, "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *exception):
        if self.running:
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", USER, name)
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c max_connections=200"
        self._run("pg_ctl", "start", "--wait", "--log=server.log", "-o", options)
        self.running = True

    def stop(self, mode="fast"):
        """The mode "immediate" is a crash: the next start replays the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")
        self.running = False

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    @contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        """Connections stay open and nothing answers, as when a network drops packets."""
        server = psutil.Process(int((self.folder / "data" / "postmaster.pid").read_text().split()[0]))
        server.suspend()
        processes = [server, *server.children()]
        try:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def _run(self, program, *arguments):
        done = subprocess.run(
            [self.programs / program, *arguments],
            cwd=self.folder,
            env={"PGDATA": str(self.folder / "data"), "PGPASSWORD": PASSWORD, "LC_ALL": "C"},
            user=self.owner,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
