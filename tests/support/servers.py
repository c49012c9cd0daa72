"""Throwaway database servers on loopback, for tests, benchmarks and fault runs.

`python -m tests.support.servers` keeps one of each running, and pytest then uses those.
"""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Self

import sqlalchemy as sa

from tests.support.databases import DatabaseHost, answers, with_port
from tests.support.process import (
    CHOSEN_PROGRAMS,
    MissingServer,
    ServerProcess,
    find_program,
    free_port,
)
from tests.support.waiting import wait_until

ADDRESS_FILE = Path(__file__).parents[2] / ".servers.json"
USER = "rowq"
MAX_CONNECTIONS = 300
# Tests run far from UTC, so that SQL which leans on the session's zone fails.
ODD_ZONE = "+05:45"


class Daemon(ABC):
    """`with` starts it, and removes it and its data afterwards."""

    name: ClassVar[str]
    refuses_root: ClassVar[bool] = True
    stop_signal: ClassVar[signal.Signals] = signal.SIGTERM
    abort_signal: ClassVar[signal.Signals] = signal.SIGKILL
    admin_url: str

    def __init__(self, *, on_disk: bool = False) -> None:
        self.program = self._find_program()
        self.port = free_port()
        self._process = ServerProcess(self.name, self.abort_signal, on_disk=on_disk)
        self.folder = self._process.folder
        self._is_initialised = False

    def start(self) -> Self:
        if not self._is_initialised:
            self._initialise()
            self._is_initialised = True
        if not self._process.is_running:
            self._process.start(self._command(), unprivileged=self.refuses_root)
            wait_until(self._is_ready, timeout=120)
        return self

    def stop(self) -> None:
        """Shut down cleanly. `start` brings it back with the same port and data."""
        self._process.end(self.stop_signal)

    def kill(self) -> None:
        """Crash it. `start` recovers it with the same port and data."""
        self._process.end(signal.SIGKILL)

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        self._process.end(self.abort_signal)
        self._process.remove()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.close()

    def _is_ready(self) -> bool:
        if not self._process.is_running:
            raise RuntimeError(f"{self.name} did not start:\n{self._process.log_tail()}")
        return self._answers()

    def _answers(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @abstractmethod
    def _find_program(self) -> Path: ...

    @abstractmethod
    def _initialise(self) -> None: ...

    @abstractmethod
    def _command(self) -> list[str | Path]: ...


class Server(Daemon, DatabaseHost):
    """With `durable`, commits are flushed to disk as in production; without, it is quick."""

    admin_database: ClassVar[str]

    def __init__(self, *, durable: bool = False) -> None:
        Daemon.__init__(self, on_disk=durable)
        self.durable = durable
        self._password = secrets.token_hex(12)
        self._data = self.folder / "data"
        DatabaseHost.__init__(
            self,
            f"{self.name}://{USER}:{self._password}@127.0.0.1:{self.port}/{self.admin_database}",
        )

    def close(self) -> None:
        self._admin.dispose()
        Daemon.close(self)

    def _answers(self) -> bool:
        return answers(self.admin_url)


class PostgreSQL(Server):
    name = "postgresql"
    admin_database = "postgres"
    stop_signal = signal.SIGINT
    abort_signal = signal.SIGQUIT

    def _find_program(self) -> Path:
        versions = Path("/usr/lib/postgresql").glob("*/bin")
        newest_first = sorted(versions, key=lambda path: -float(path.parent.name))
        return find_program("postgres", newest_first, "`apt-get install postgresql`")

    def _initialise(self) -> None:
        command = [
            self.program.with_name("initdb"),
            f"--pgdata={self._data}",
            f"--username={USER}",
            f"--pwfile={self._process.write('password', self._password)}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C.UTF-8",
            "--no-sync",
        ]
        self._process.run_to_end(command, unprivileged=True)

    def _command(self) -> list[str | Path]:
        quick = ["--fsync=off", "--full-page-writes=off", f"--timezone=<{ODD_ZONE}>-05:45"]
        return [
            self.program,
            "-D",
            self._data,
            f"--port={self.port}",
            "--listen-addresses=127.0.0.1",
            "--unix-socket-directories=",
            f"--max-connections={MAX_CONNECTIONS}",
            *(["--shared-buffers=512MB"] if self.durable else quick),
        ]


class InnoDBServer(Server):
    admin_database = "mysql"
    refuses_root = False

    def _initialise(self) -> None:
        self._process.run_to_end(self._install_command(), unprivileged=False)
        self._process.write(
            "init.sql",
            f"CREATE USER IF NOT EXISTS '{USER}'@'127.0.0.1' IDENTIFIED BY '{self._password}';\n"
            f"GRANT ALL ON *.* TO '{USER}'@'127.0.0.1' WITH GRANT OPTION;\n"
            f"ALTER USER 'root'@'localhost' IDENTIFIED BY '{self._password}';\n",
        )

    def _command(self) -> list[str | Path]:
        return [
            self.program,
            *self._storage_options(),
            f"--port={self.port}",
            "--bind-address=127.0.0.1",
            f"--socket={self.folder / 'socket'}",
            f"--pid-file={self.folder / 'server.pid'}",
            f"--init-file={self.folder / 'init.sql'}",
            f"--max-connections={MAX_CONNECTIONS}",
            "--skip-name-resolve",
            "--character-set-server=utf8mb4",
            *(["--innodb-buffer-pool-size=512M"] if self.durable else self._quick_options()),
        ]

    def _storage_options(self) -> list[str]:
        as_root = ["--user=root"] if os.geteuid() == 0 else []
        return ["--no-defaults", f"--datadir={self._data}", f"--tmpdir={self.folder}", *as_root]

    def _quick_options(self) -> list[str]:
        return [
            "--innodb-flush-log-at-trx-commit=2",
            "--innodb-flush-method=nosync",
            "--innodb-doublewrite=0",
            "--skip-log-bin",
            "--performance-schema=OFF",
            f"--default-time-zone={ODD_ZONE}",
        ]

    @abstractmethod
    def _install_command(self) -> list[str | Path]: ...


class MySQL(InnoDBServer):
    name = "mysql"

    def _find_program(self) -> Path:
        prefix = Path.home() / ".cache/rowq/mysql"
        advice = "put MySQL's mysqld on PATH. `make setup` needs micromamba to install MySQL"
        program = find_program("mysqld", [prefix / "bin", Path("/usr/sbin")], advice)
        if b"MariaDB" in subprocess.check_output([program, "--version"]):
            raise MissingServer(f"{program} is MariaDB, not MySQL. Run `make setup`, or {advice}.")
        return program

    def _install_command(self) -> list[str | Path]:
        return [
            self.program,
            *self._storage_options(),
            "--initialize-insecure",
            "--innodb-flush-method=nosync",
        ]

    def _command(self) -> list[str | Path]:
        # Without TLS, so that the proxy can see a COMMIT go by.
        return [*super()._command(), "--mysqlx=OFF", "--tls-version="]


class MariaDB(InnoDBServer):
    name = "mariadb"

    def _find_program(self) -> Path:
        return find_program("mariadbd", [Path("/usr/sbin")], "`apt-get install mariadb-server`")

    def _install_command(self) -> list[str | Path]:
        installer = find_program("mariadb-install-db", [], "`apt-get install mariadb-server`")
        return [installer, *self._storage_options(), "--skip-test-db", "--skip-name-resolve"]

    def _command(self) -> list[str | Path]:
        return [*super()._command(), "--skip-ssl"]


class PgBouncer(Daemon):
    """A pooler in transaction mode in front of every database of `server`."""

    name = "pgbouncer"

    def __init__(self, server: DatabaseHost, **settings: object) -> None:
        super().__init__()
        self._settings = settings
        self._target = sa.make_url(server.admin_url)
        self.admin_url = self.url_for(server.admin_url)

    def url_for(self, url: str) -> str:
        return with_port(url, self.port)

    def redirect(self, url: str) -> None:
        """Pass clients on to the server of `url` from now on."""
        self._target = self._target.set(port=sa.make_url(url).port)
        self._initialise()
        self._process.send(signal.SIGHUP)

    def _find_program(self) -> Path:
        return find_program("pgbouncer", [Path("/usr/sbin")], "`apt-get install pgbouncer`")

    def _initialise(self) -> None:
        users = self._process.write("users", f'"{USER}" "{self._target.password}"\n')
        settings = [
            "[databases]",
            f"* = host=127.0.0.1 port={self._target.port}",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = scram-sha-256",
            f"auth_file = {users}",
            f"auth_user = {USER}",
            "pool_mode = transaction",
            f"max_client_conn = {MAX_CONNECTIONS}",
            "server_login_retry = 1",
            *(f"{name} = {value}" for name, value in self._settings.items()),
        ]
        self._process.write("pgbouncer.ini", "\n".join(settings) + "\n")

    def _command(self) -> list[str | Path]:
        return [self.program, self.folder / "pgbouncer.ini"]


class Nginx(Daemon):
    """One process, with `server` as its only server block. That listens on `{port}`."""

    name = "nginx"
    refuses_root = False

    def __init__(self, server: str) -> None:
        super().__init__()
        self._server = server.replace("{port}", f"127.0.0.1:{self.port}")

    def _find_program(self) -> Path:
        folders = [Path.home() / ".cache/rowq/nginx/usr/sbin", Path("/usr/sbin")]
        return find_program("nginx", folders, "`apt-get install nginx`")

    def _initialise(self) -> None:
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = "".join(f"{kind}_temp_path {self.folder / kind};" for kind in kinds)
        self._process.write(
            "nginx.conf",
            f"daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}\n"
            f"http {{ access_log off; {folders}\n{self._server}}}\n",
        )

    def _command(self) -> list[str | Path]:
        return [self.program, "-e", "stderr", "-p", self.folder, "-c", self.folder / "nginx.conf"]


SERVERS: dict[str, type[Server]] = {kind.name: kind for kind in (PostgreSQL, MySQL, MariaDB)}


def find_or_start(name: str) -> DatabaseHost:
    """The kept server of that name if it answers, else a new one. The caller closes either."""
    kept = json.loads(ADDRESS_FILE.read_text()) if ADDRESS_FILE.exists() else {}
    if name in kept and not CHOSEN_PROGRAMS and answers(kept[name]):
        return DatabaseHost(kept[name])
    return SERVERS[name]().start()


def keep_running() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        urls = {name: stack.enter_context(kind()).admin_url for name, kind in SERVERS.items()}
        stack.callback(ADDRESS_FILE.unlink, missing_ok=True)
        ADDRESS_FILE.touch(mode=0o600)
        ADDRESS_FILE.write_text(json.dumps(urls, indent=2) + "\n")
        print(f"Running. The addresses are in {ADDRESS_FILE.name}; Ctrl-C stops.", flush=True)
        signal.pause()


if __name__ == "__main__":
    keep_running()
