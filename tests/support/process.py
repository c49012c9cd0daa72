"""A server process in a temporary folder; neither outlives the Python process that made it."""

import contextlib
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

# Folders with other versions of the servers, as in PATH. `make versions` sets it.
CHOSEN_PROGRAMS = os.environ.get("SERVER_PATH")

# The pipe on standard input closes however its owner ends, SIGKILL included, which atexit misses.
_WATCHDOG = """
read -r _
if [ -f "$1/pid" ]; then kill -s "$2" "$(cat "$1/pid")"; sleep 1; fi
rm -rf "$1"
"""


class MissingServer(Exception):
    """A server's programs are not installed. The text says what to install."""


def find_program(name: str, folders: Iterable[Path], advice: str) -> Path:
    places = [CHOSEN_PROGRAMS, *map(str, folders), os.environ.get("PATH")]
    search_path = os.pathsep.join(filter(None, places))
    found = shutil.which(name, path=search_path)
    if found is None:
        raise MissingServer(f"{name} was not found. Run `make setup`, or {advice}.")
    return Path(found)


def folder_in_memory() -> str | None:
    """A tmpfs with room for a whole run of the tests, if the machine has one."""
    with contextlib.suppress(OSError):
        status = os.statvfs("/dev/shm")
        is_usable = os.access("/dev/shm", os.W_OK) and not status.f_flag & os.ST_NOEXEC
        if is_usable and status.f_bavail * status.f_frsize > 6 * 2**30:
            return "/dev/shm"
    return None


def free_port() -> int:
    """One that stays free while its server starts or restarts. The system gives no connection a
    port this low, and other test processes find its UDP twin taken until this one ends."""
    while True:
        port, twin = 10_000 + secrets.randbelow(20_000), socket.socket(type=socket.SOCK_DGRAM)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            twin.bind(("127.0.0.1", port))
            twin.detach()
            return port
        twin.close()


class ServerProcess:
    def __init__(self, name: str, abort_signal: signal.Signals, *, on_disk: bool) -> None:
        parent = None if on_disk else folder_in_memory()
        self.folder = Path(tempfile.mkdtemp(prefix=f"rowq-{name}-", dir=parent))
        self._account = _unprivileged_account()
        self._running: subprocess.Popen[bytes] | None = None
        if self._account:
            os.chown(self.folder, self._account["user"], self._account["group"])
        self._watchdog = subprocess.Popen(
            ["sh", "-c", _WATCHDOG, "sh", self.folder, abort_signal.name.removeprefix("SIG")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def is_running(self) -> bool:
        return self._running is not None and self._running.poll() is None

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o644)
        return path

    def run_to_end(self, command: Sequence[str | Path], *, unprivileged: bool) -> None:
        if self._spawn(command, unprivileged).wait() != 0:
            raise RuntimeError(f"{command[0]} failed:\n{self.log_tail()}")

    def start(self, command: Sequence[str | Path], *, unprivileged: bool) -> None:
        self._running = self._spawn(command, unprivileged)
        self.write("pid", str(self._running.pid))

    def send(self, number: signal.Signals) -> None:
        if self._running is not None:
            self._running.send_signal(number)

    def end(self, how: signal.Signals) -> None:
        if self._running is None:
            return
        if how == signal.SIGKILL and self.is_running:
            self._kill_children(self._running.pid)
        self._running.send_signal(how)
        self._running.wait()
        self._running = None
        (self.folder / "pid").unlink()

    def remove(self) -> None:
        self._watchdog.kill()
        self._watchdog.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)

    def log_tail(self) -> str:
        return (self.folder / "log").read_text(errors="replace")[-3000:]

    def _spawn(self, command: Sequence[str | Path], unprivileged: bool) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **(self._account if unprivileged else {}),
            )

    @staticmethod
    def _kill_children(parent: int) -> None:
        # Each PostgreSQL backend leads its own process group, and one survivor blocks a restart.
        os.kill(parent, signal.SIGSTOP)
        for status in Path("/proc").glob("[0-9]*/status"):
            with contextlib.suppress(OSError):
                if f"\nPPid:\t{parent}\n" in status.read_text():
                    os.kill(int(status.parent.name), signal.SIGKILL)


def _unprivileged_account() -> dict[str, Any]:
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
