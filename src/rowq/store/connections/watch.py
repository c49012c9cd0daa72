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
from typing import Any

from rowq.model.errors import DatabaseError
from rowq.store.faults import Fault, NoAnswer, fault_of
from rowq.store.statement import Op, Statement

logger = logging.getLogger("rowq")

MOST_ASKING_SECONDS = 10
_TICK_SECONDS = 0.1
_LINGER_SECONDS = 30  # The thread ends once it has seen no wait for this long.
_LONG_SECONDS = 10
_LAST_DATA_RECEIVED = struct.Struct("52xI")  # Its place in Linux's tcp_info; in milliseconds.

# Each gives whether a session's statement waits for a lock. A session that waits for
# its client is left out: the client is waiting too, so what one sends does not reach the other.
# A commit that awaits a synchronous standby counts as running. If it were cancelled, it would
# become visible without its copy.
_RUNNING = {
    "postgresql": (
        "SELECT COALESCE(wait_event_type = 'Lock', FALSE) "
        "FROM pg_stat_activity WHERE usename = session_user AND datname = current_database() "
        "AND pid <> pg_backend_pid() AND wait_event_type IS DISTINCT FROM 'Client' "
        "AND state IN ('active', 'disabled') "
        "AND CASE WHEN pg_backend_pid() = {asker} THEN pid = {session} "
        "ELSE date_part('epoch', clock_timestamp() - query_start) BETWEEN {least} AND {most} END"
    ),
    "mysql": (
        "SELECT COALESCE(state LIKE 'Waiting%' OR state = 'User lock', FALSE) "
        "FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID() "
        "AND command IN ('Query', 'Execute') AND COALESCE(state, '-') NOT IN "
        "('Sending to client', 'Receiving from client', 'Writing to net', 'Reading from net') "
        "AND CASE WHEN CONNECTION_ID() = {asker} THEN id = {session} "
        "ELSE time BETWEEN {least} AND {most} END"
    ),
}

# A server uses an id again, as after a restart. Together with this, it names one session.
_MARK = {
    "postgresql": "SELECT date_part('epoch', backend_start)::text FROM pg_stat_activity WHERE pid",
    "mysql": "SELECT host FROM information_schema.processlist WHERE host LIKE '%:%' AND id",
}
_OWN_ID = {"postgresql": "pg_backend_pid()", "mysql": "CONNECTION_ID()"}
_ENDING = {"postgresql": "SELECT pg_terminate_backend({})", "mysql": "KILL {}"}


class SessionState(enum.Enum):
    """What the server says of a session. The value ends the message of a cut."""

    EXECUTING = "the statement was running"
    BLOCKED = "the statement was waiting for a lock"
    IDLE = "the server was running no statement for it"
    FULL = "the server had no room for a new connection"
    UNREACHABLE = "a new connection did not work either"


class Server:
    """Asks about sessions. `aside` runs an operation on a new connection, and gives it that one's
    id. If the server knows it by another id, a pooler has made them all up."""

    def __init__(self, family: str, aside: Callable[[Callable[[int], Op[Any]]], Any]) -> None:
        self._family, self._aside = family, aside
        self.silence_found_at = -math.inf

    def state_of(self, session: int, waited: float) -> SessionState:
        def asking(asker: int) -> Op[SessionState]:
            # Behind a pooler, the session is known only by its statement's age.
            ages = {"least": math.floor(waited * 0.75), "most": math.ceil(waited) + 2}
            text = _RUNNING[self._family].format(session=session, asker=asker, **ages)
            if not (found := [is_blocked for (is_blocked,) in (yield Statement(text)).rows]):
                return SessionState.IDLE
            return SessionState.BLOCKED if all(found) else SessionState.EXECUTING

        try:
            state: SessionState = self._aside(asking)
        except Exception as error:
            is_full = isinstance(error, DatabaseError) and fault_of(error) is Fault.OUTAGE
            state = SessionState.FULL if is_full else SessionState.UNREACHABLE
        if state in (SessionState.IDLE, SessionState.UNREACHABLE):
            self.silence_found_at = time.monotonic()
        return state

    def mark_of(self, session: int) -> Op[str]:
        """To be run in that session. Empty if a pooler made up its id."""
        query = f"{_MARK[self._family]} = {session} AND {_OWN_ID[self._family]} = {session}"
        rows = (yield Statement(query)).rows
        return str(rows[0][0]) if rows else ""

    def end(self, session: int, mark: str) -> None:
        def ending(_: int) -> Op[None]:
            rows = (yield Statement(f"{_MARK[self._family]} = {session}")).rows
            if rows and str(rows[0][0]) == mark:
                yield Statement(_ENDING[self._family].format(session))

        try:
            self._aside(ending)
        except Exception as error:
            logger.warning("Session %d may keep its locks until it is ended: %s", session, error)


class Watch:
    """The deadline of one connection. `start` and `stop` go around each wait."""

    def __init__(self, descriptor: int, session: int, cancel: Callable[[], None]) -> None:
        self.session = session  # Its id, as given at login.
        self.mark: str | None = None  # With this, the session is ended after a cut.
        self.server: Server | None = None  # Without it, the deadline is final.
        self.seconds = math.inf
        self.is_patient = False  # Then a statement may also wait for locks, as long as it must.
        self.started_at = time.monotonic()
        self.no_answer: NoAnswer | None = None  # Set once the connection has been cut.
        self._descriptor, self._inode, self._cancel = descriptor, _inode_of(descriptor), cancel
        self._extended_until = 0.0
        self._examined = (0.0, 0.0)  # The start of the wait that is being examined, and until when.

    def start(self) -> None:
        self.started_at = _waits[self] = time.monotonic()
        if not _patrol.is_running:
            _patrol.start()

    def stop(self) -> None:
        _waits.pop(self, None)

    def check(self, started_at: float, now: float) -> None:
        """Examining can take seconds, or go silent too, so it has a thread and a deadline."""
        if now < max(started_at + self.seconds, self._extended_until):
            return
        if self._examined[0] != started_at:
            seconds = math.inf if self.is_patient else max(self.seconds, 2)
            self._examined = (started_at, now + min(seconds, MOST_ASKING_SECONDS))
            _start_thread(lambda: self._examine(started_at))
        elif self._examined[1] <= now:
            self._cut(started_at, SessionState.UNREACHABLE)

    def _examine(self, started_at: float) -> None:
        """Extend the wait that began at `started_at`, or end it."""
        if (quiet := self._seconds_since_data()) < self.seconds / 2:  # A large result is arriving.
            self._extend(started_at, self.seconds - quiet)
            return
        waited, server = time.monotonic() - started_at, self.server
        state = server.state_of(self.session, waited) if server else SessionState.UNREACHABLE
        is_excused = self.is_patient and state in (SessionState.BLOCKED, SessionState.FULL)
        if state is SessionState.EXECUTING or is_excused:
            level = logging.INFO if self.is_patient or waited < _LONG_SECONDS else logging.WARNING
            logger.log(level, "Waiting for the database for %.0f s: %s.", waited, state.value)
            self._extend(started_at, self.seconds)
        elif state is not SessionState.BLOCKED and self._has_unread_data():
            self._extend(started_at, self.seconds)  # This process is late, and not the server.
        else:
            self._cut(started_at, state)

    def _extend(self, started_at: float, seconds: float) -> None:
        if _waits.get(self) == started_at:
            self._extended_until = time.monotonic() + seconds
            self._examined = (0.0, math.inf)

    def _cut(self, started_at: float, state: SessionState) -> None:
        if _waits.get(self) != started_at:  # It has ended meanwhile.
            return
        self.stop()
        message = (
            f"The database gave no answer for {time.monotonic() - started_at:.1f} s, "
            f"and {state.value}. The connection was closed."
        )
        logger.warning("%s", message)
        self.no_answer = NoAnswer(message, others_work=state is SessionState.IDLE)
        if state is SessionState.BLOCKED:
            self._cancel()  # Or the statement would still run once it got its lock.
        with suppress(OSError), closing(self._duplicate()) as end:
            end.shutdown(socket.SHUT_RDWR)
        if state is SessionState.IDLE and self.server and self.mark:
            self.server.end(self.session, self.mark)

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
        used_at = now = time.monotonic()
        while now - used_at <= _LINGER_SECONDS:
            time.sleep(_TICK_SECONDS)
            now = time.monotonic()
            for watch, started_at in _waits.copy().items():
                watch.check(started_at, now)
                used_at = now
        self.is_running = False
        if _waits:  # A wait began just now, and took this thread to be running.
            self.start()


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
