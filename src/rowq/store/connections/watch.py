"""Puts a deadline on each wait for a database server.

A connection can go silent without closing, as behind a proxy that has lost its backend. Drivers
then wait for ever, and most have no timeout to set. So one thread looks at every wait in the
process, and shuts down the socket of one that is overdue, which makes any driver fail at once.

A silent connection cannot be told from a long statement by waiting. So at the deadline the server
is asked, on a new connection, what that session is doing. While it is executing, the wait goes on.
"""

import enum
import logging
import math
import os
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from rowq.store.faults import NoAnswer

logger = logging.getLogger("rowq")

_TICK_SECONDS = 0.1
_LINGER_SECONDS = 30  # The thread ends once it has seen no wait for this long.
_MOST_ASKING_SECONDS = 10
_LONG_SECONDS = 10
_LAST_DATA_RECEIVED = struct.Struct("52xI")  # Its place in Linux's tcp_info; in milliseconds.


class SessionState(enum.Enum):
    """What the server says of a session. The value ends the message of a cut."""

    EXECUTING = "the statement was running"
    BLOCKED = "the statement was waiting for a lock"
    IDLE = "the server was running no statement for it"
    FULL = "the server had no room for a new connection"
    UNREACHABLE = "a new connection did not work either"


class Watch:
    """The deadline of one connection. `start` and `stop` go around each wait."""

    def __init__(
        self, descriptor: int, prepare_cancel: Callable[[], Callable[[], None] | None]
    ) -> None:
        self.seconds = math.inf
        self.is_patient = False  # Then a statement may also wait for locks, as long as it must.
        # Given the seconds that were waited. Without it, the deadline is final.
        self.ask: Callable[[float], SessionState] | None = None
        self.end_session: Callable[[], None] | None = None  # Called after a cut, to free its locks.
        self.started_at = time.monotonic()
        self.extended_until = 0.0
        self.no_answer: NoAnswer | None = None  # Set once the connection has been cut.
        self._descriptor, self._inode = descriptor, _inode_of(descriptor)
        self._prepare_cancel = prepare_cancel

    def start(self) -> None:
        self.started_at = _waits[self] = time.monotonic()
        if not _patrol.is_running:
            _patrol.start()

    def stop(self) -> None:
        _waits.pop(self, None)

    def examine(self, started_at: float) -> None:
        """Extend the wait that began at `started_at`, or end it. This can take seconds."""
        if (quiet := self._seconds_since_data()) < self.seconds / 2:  # A large result is arriving.
            self._extend(started_at, self.seconds - quiet)
            return
        waited = time.monotonic() - started_at
        activity = self.ask(waited) if self.ask else SessionState.UNREACHABLE
        is_excused = self.is_patient and activity in (SessionState.BLOCKED, SessionState.FULL)
        if activity is SessionState.EXECUTING or is_excused:
            level = logging.INFO if self.is_patient or waited < _LONG_SECONDS else logging.WARNING
            logger.log(level, "Waiting for the database for %.0f s: %s.", waited, activity.value)
            self._extend(started_at, self.seconds)
        elif activity is SessionState.BLOCKED:
            cancel = self._prepare_cancel()
            if self.cut(started_at, activity) and cancel:
                cancel()  # Or the statement would still run once it got its lock.
        elif self._has_unread_data():  # This process is late, and not the server.
            self._extend(started_at, self.seconds)
        elif self.cut(started_at, activity) and activity is SessionState.IDLE and self.end_session:
            self.end_session()

    def cut(self, started_at: float, activity: SessionState) -> bool:
        """Returns False if that wait has ended meanwhile."""
        if not self._is_waiting(started_at):
            return False
        self.stop()
        message = (
            f"The database gave no answer for {time.monotonic() - started_at:.1f} s, "
            f"and {activity.value}. The connection was closed."
        )
        logger.warning("%s", message)
        self.no_answer = NoAnswer(message, others_work=activity is SessionState.IDLE)
        with suppress(OSError), closing(self._duplicate()) as end:
            end.shutdown(socket.SHUT_RDWR)
        return True

    def seconds_to_ask(self) -> float:
        most = _MOST_ASKING_SECONDS
        return most if self.is_patient else min(max(self.seconds, 2), most)

    def _extend(self, started_at: float, seconds: float) -> None:
        if self._is_waiting(started_at):
            self.extended_until = time.monotonic() + seconds

    def _is_waiting(self, started_at: float) -> bool:
        return _waits.get(self) == started_at

    def _seconds_since_data(self) -> float:
        if sys.platform == "linux":
            with suppress(OSError), closing(self._duplicate()) as end:
                info = end.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_RECEIVED.size)
                return float(_LAST_DATA_RECEIVED.unpack(info)[0] / 1000)
        return math.inf

    def _has_unread_data(self) -> bool:
        if not hasattr(socket, "MSG_DONTWAIT"):  # Windows
            return False
        with suppress(OSError), closing(self._duplicate()) as end:
            return bool(end.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        return False

    def _duplicate(self) -> socket.SocketType:
        """The driver may have closed its socket, and something else may have its number now."""
        duplicate = socket.dup(self._descriptor)
        if _inode_of(duplicate) != self._inode:
            os.close(duplicate)
            raise OSError("The connection is closed.")
        # With SOCK_NONBLOCK, Python leaves alone the flags that this shares with the driver's.
        kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
        return socket.SocketType(socket.AF_INET, kind, 0, duplicate)


class _Patrol:
    """The thread that looks at the waits. It runs only while the process uses a server."""

    def __init__(self) -> None:
        self.is_running = False
        self._lock = threading.Lock()

    def start(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                self.is_running = self.is_running or _start_thread(self._run)
            finally:
                self._lock.release()

    def _run(self) -> None:
        examining: dict[tuple[Watch, float], tuple[threading.Event, float]] = {}
        used_at = time.monotonic()
        while True:
            time.sleep(_TICK_SECONDS)
            now, waits = time.monotonic(), _waits.copy()
            examining = {wait: how for wait, how in examining.items() if not how[0].is_set()}
            for wait in waits.items():
                watch, started_at = wait
                if now < max(started_at + watch.seconds, watch.extended_until):
                    continue
                if wait not in examining:
                    examining[wait] = (_examine_aside(*wait), now + watch.seconds_to_ask())
                elif examining[wait][1] <= now:
                    watch.cut(started_at, SessionState.UNREACHABLE)
            used_at = now if waits else used_at
            if now - used_at > _LINGER_SECONDS:
                break
        self.is_running = False
        if _waits:  # A wait began just now, and took this thread to be running.
            self.start()


def _examine_aside(watch: Watch, started_at: float) -> threading.Event:
    ended = threading.Event()

    def examine() -> None:
        watch.examine(started_at)
        ended.set()

    _start_thread(examine)
    return ended


def _start_thread(work: Callable[[], None]) -> bool:
    try:
        threading.Thread(target=work, name="rowq-deadlines", daemon=True).start()
    except RuntimeError:  # The process is ending, or may have no more threads.
        return False
    return True


def _inode_of(descriptor: int) -> int:
    try:
        return os.fstat(descriptor).st_ino
    except OSError:  # On Windows a socket is no file.
        return 0


def _forget_parents_waits() -> None:
    global _patrol
    _waits.clear()
    _patrol = _Patrol()


_waits: dict[Watch, float] = {}  # Those that are going on, and when each began.
_patrol = _Patrol()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_waits)
