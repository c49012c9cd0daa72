"""Makes SQLite's writers take turns.

SQLite's own lock goes to whoever asks at the right instant, so a writer that works back to back
starves the rest, heartbeats included. Here a writer first locks a gate, which is an empty file, and
keeps it while it waits for SQLite's lock. The current writer then cannot begin again ahead of it.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rowq.store.connections.engines import SQLITE_BUSY_SECONDS
from rowq.store.faults import wrap

try:
    import fcntl
except ImportError:  # Windows: threads take turns, and processes rely on the busy timeout.
    fcntl = None  # type: ignore[assignment]

_GATE_SECONDS = 1  # After this it goes round the gate: whoever holds it may be frozen.


class WriterLock:
    def __init__(self, database_path: str | None) -> None:
        self._path = f"{database_path}-rowq"
        self._gate = threading.Lock()
        self._turn = threading.Lock()

    def enter(self, begin: Callable[[], object]) -> None:
        """Wait for the turn and call `begin`. Unless that fails, `leave` must follow."""
        _acquire(self._gate)
        try:
            with self._file_gate():
                _acquire(self._turn)
                try:
                    begin()
                except BaseException:
                    self._turn.release()
                    raise
        finally:
            self._gate.release()

    def leave(self) -> None:
        self._turn.release()

    @contextmanager
    def _file_gate(self) -> Iterator[None]:
        try:
            file = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o666) if fcntl else None
        except OSError:
            file = None
        try:
            deadline = time.monotonic() + _GATE_SECONDS
            while file is not None and not _try_lock(file) and time.monotonic() < deadline:
                time.sleep(0.0005)
            yield
        finally:
            if file is not None:
                with suppress(OSError):  # Closing is not enough if a fork has copied the file.
                    fcntl.flock(file, fcntl.LOCK_UN)
                os.close(file)


def _try_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # The file system has no such locks.
        pass
    return True


def _acquire(lock: "threading.Lock") -> None:
    if not lock.acquire(timeout=SQLITE_BUSY_SECONDS):
        busy = sqlite3.OperationalError("database is locked")
        busy.sqlite_errorcode = sqlite3.SQLITE_BUSY
        raise wrap(busy)
