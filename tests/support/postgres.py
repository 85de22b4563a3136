"""A private PostgreSQL server on a free loopback port, from the programs that Debian's package installs."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil

from tests.support.need import need

USER = "callgate"
PASSWORD = "test-only-pw-7f3a"  # Tests look for it in output.


def find_programs():
    on_path = shutil.which("initdb")
    found = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    need(found, "PostgreSQL is not installed (apt-get install postgresql)")
    return found[-1].parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def through(url, *servers):
    """`url` with other hosts."""
    hosts = ",".join(f"127.0.0.1:{server.port}" for server in servers)
    return f"{url.partition('@')[0]}@{hosts}/{url.rpartition('/')[2]}"


class Postgres:
    """Use it as `with Postgres() as server: url = server.database()`."""

    def __init__(self, standby_of=None):
        self.primary = standby_of
        self.programs = find_programs()
        self.owner = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
        self.folder = Path(tempfile.mkdtemp(prefix="callgate-postgres-"))
        self.running = False
        self.port = free_port()

    def __enter__(self):
        if self.owner:
            shutil.chown(self.folder, self.owner)
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        if self.primary:
            source = "-h", "127.0.0.1", "-p", str(self.primary.port), "-U", USER
            self._run("pg_basebackup", *source, "-D", "data", "-R", "--checkpoint=fast", "--no-sync")
        else:
            login = "-U", USER, "--pwfile=password", "-A", "scram-sha-256"
            self._run("initdb", *login, "-E", "UTF8", "--no-sync")
        self.start()
        if self.primary:  # From now on, it has every commit that the primary acknowledges.
            self.primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
        return self

    def sql(self, *statements):
        commands = [f"--command={statement}" for statement in statements]
        self._run("psql", "-X", "-h", "127.0.0.1", "-p", str(self.port), "-U", USER, *commands, "postgres")

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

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


class PgBouncer:
    """In transaction mode. It hands out its sessions in turn, so no state in one can be relied on."""

    def __init__(self, server):
        self.program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        need(self.program, "PgBouncer is not installed (apt-get install pgbouncer)")
        self.server, self.port = server, free_port()

    def __enter__(self):
        folder, name = self.server.folder, f"pgbouncer-{self.port}"
        settings = f"""
            [databases]
            * = host=127.0.0.1 port={self.server.port}
            [pgbouncer]
            listen_addr = 127.0.0.1
            listen_port = {self.port}
            unix_socket_dir =
            auth_type = scram-sha-256
            auth_file = {name}.users
            pool_mode = transaction
            default_pool_size = 5
            server_round_robin = 1
            server_login_retry = 0
            max_client_conn = 500
        """
        files = {"ini": "\n".join(map(str.strip, settings.splitlines())), "users": f'"{USER}" "{PASSWORD}"\n'}
        for ending, text in files.items():
            (folder / f"{name}.{ending}").write_text(text)
            (folder / f"{name}.{ending}").chmod(0o644)
        command = [self.program, "--quiet", f"{name}.ini"]
        self.process = subprocess.Popen(command, cwd=folder, user=self.server.owner, env={})
        while True:
            assert self.process.poll() is None, "PgBouncer did not start"
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port)):
                return self
            time.sleep(0.02)

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()


class FailingHosts:
    """Two addresses of one server. One of them is silent, and they swap every few seconds."""

    SECONDS = 12

    def __init__(self, server):
        self._port, self._started = server.port, time.monotonic()
        self.hosts = [SimpleNamespace(port=free_port()) for _ in range(2)]
        self._loop = asyncio.new_event_loop()
        for number, host in enumerate(self.hosts):
            listening = asyncio.start_server(partial(self._relay, number), "127.0.0.1", host.port)
            host.listener = self._loop.run_until_complete(listening)
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def _period(self):
        return int((time.monotonic() - self._started) / self.SECONDS)

    async def _relay(self, number, reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)

        async def copy(source, sink):
            with suppress(ConnectionError):
                while data := await source.read(1 << 20):
                    if self._period() % 2 == number:
                        sink.write(data)
                    else:
                        to_server.transport.pause_reading()  # The client hears nothing, not even the end.
                        to_server.write_eof()  # A server that has failed holds no lock.
            sink.close()

        await asyncio.gather(copy(reader, to_server), copy(from_server, writer), return_exceptions=True)
