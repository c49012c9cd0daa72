"""Passes a worker's database connections from job to job, with nothing of the last job on them.

Django's object for a connection remembers things, such as the schema that django-tenants has
chosen, so each job gets new objects. Logging in is what takes time, so the driver's connection
beneath is kept, once the server has reset its session. Django then prepares it as a new one.

Where a session cannot be reset, its connection is kept only if CONN_MAX_AGE says so.
"""

import math
import os
import select
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

_IDLE_SECONDS = 10
_RESET_FOR_SECONDS = 60  # Then it logs in again, and so follows a change of host or of rights.
# What Django's object learns as it connects, or by a query, and would otherwise lack or ask again.
_LEARNED = ("isolation_level", "mysql_server_data")
# A job can set these on a psycopg connection itself, which the server's reset does not reach.
_DRIVERS_STATE = ("isolation_level", "read_only", "readonly", "deferrable", "row_factory")
# What DISCARD ALL stands for. That must be sent alone, and the time zone would be one more trip.
_POSTGRESQL_RESET = (
    "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; DEALLOCATE ALL; "
    "UNLISTEN *; SELECT pg_advisory_unlock_all(); DISCARD TEMP; DISCARD SEQUENCES; "
    "SET TIME ZONE '{}'"
)
# MySQL resets a session by logging in again on it, which needs the user, password and database.
_OTHER_MYSQL_LOGINS = {"read_default_file", "read_default_group", "passwd", "db"}
_SQLITE_PRAGMA, _SQLITE_ATTACH = 19, 24  # As an authorizer is told of them.


@dataclass
class _Session:
    raw: Any  # The driver's connection.
    parameters: dict[str, Any]  # What it was opened with.
    can_reset: bool
    expires_at: float
    drivers_state: list[Any]
    learned: dict[str, Any] | None = None
    idle_since: float = 0.0
    is_changed: bool = False  # SQLite has no reset, but tells of what would need one.

    def note_change(self, action: int, _a: object, _b: object, file: object, _c: object) -> int:
        self.is_changed |= action in (_SQLITE_PRAGMA, _SQLITE_ATTACH) or file == "temp"
        return 0  # Allowed.

    def close(self) -> None:
        with suppress(Exception):  # It is broken, or closed already.
            self.raw.close()


class KeptConnections:
    def __init__(self) -> None:
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        # After a fork these are the parent's: the child may neither use nor close them.
        self._inherited = dict(vars(self))
        self._lock = threading.Lock()
        self._idle: defaultdict[str, list[_Session]] = defaultdict(list)  # By alias.
        self._sweeper: threading.Timer | None = None

    def offer_to(self, connection: Any) -> None:
        """Let a new object of Django's take a kept connection, if it comes to need one."""
        if not connection.settings_dict["OPTIONS"].get("pool"):  # Django's pool does the keeping.
            connection.get_new_connection = partial(self._take, connection)

    def take_back(self, connection: Any) -> None:
        """Keep the connection of a job that has ended, or else close it."""
        vars(connection).pop("get_new_connection", None)
        session: _Session | None = vars(connection).pop("rowq_session", None)
        if session and _is_sound(connection, session) and _reset(connection, session):
            connection.connection, learned = None, vars(connection)
            session.learned = {name: learned[name] for name in _LEARNED if name in learned}
            with self._lock:
                session.idle_since = time.monotonic()
                self._idle[connection.alias].append(session)
                self._sweep_later()
        else:
            with suppress(Exception):  # A broken connection is no fault of the job's.
                connection.close()

    def close(self, idle_seconds: float = 0) -> None:
        """Close those that have been idle for that long."""
        with self._lock:
            latest, closing = time.monotonic() - idle_seconds, []
            for sessions in self._idle.values():
                closing += [one for one in sessions if one.idle_since <= latest]
                sessions[:] = [one for one in sessions if one.idle_since > latest]
            if self._sweeper:
                self._sweeper.cancel()
            self._sweeper = None
            if any(self._idle.values()):
                self._sweep_later()
        for session in closing:
            session.close()

    def _sweep_later(self) -> None:
        if self._sweeper is None:
            self._sweeper = threading.Timer(_IDLE_SECONDS / 2, self.close, [_IDLE_SECONDS / 2])
            self._sweeper.daemon = True
            with suppress(RuntimeError):  # Python is exiting, or has no thread to spare.
                self._sweeper.start()

    def _take(self, connection: Any, parameters: dict[str, Any]) -> Any:
        with self._lock:
            idle = self._idle[connection.alias]
            session = idle.pop() if idle else None  # The latest, so that the others grow old.
        if session and session.parameters == parameters and _still_works(connection, session):
            vars(connection).update(session.learned or {})
        else:
            if session:
                session.close()
            session = _open(connection, parameters)
        connection.rowq_session = session
        return session.raw


def _open(connection: Any, parameters: dict[str, Any]) -> _Session:
    connect = type(connection).get_new_connection
    raw = connect(connection, dict(parameters))
    # Another backend's way of connecting may set something that a reset would undo.
    can_reset = connect.__module__.startswith("django.") and _can_reset(connection, raw, parameters)
    seconds = connection.settings_dict["CONN_MAX_AGE"]
    seconds = math.inf if seconds is None else seconds or _RESET_FOR_SECONDS * can_reset
    state = _drivers_state(connection, raw)
    session = _Session(raw, parameters, can_reset, time.monotonic() + seconds, state)
    if connection.vendor == "sqlite":
        raw.set_authorizer(session.note_change)
    return session


def _can_reset(connection: Any, raw: Any, parameters: dict[str, Any]) -> bool:
    if connection.vendor == "mysql":
        is_known = "user" in parameters and not parameters.keys() & _OTHER_MYSQL_LOGINS
        return is_known and hasattr(raw, "change_user")
    if connection.vendor != "postgresql":
        return bool(connection.vendor == "sqlite")
    # A pooler makes up the process id that it gives. Behind one, a reset could hit any session.
    raw.autocommit = True
    with raw.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return bool(cursor.fetchone()[0] == raw.info.backend_pid)


def _drivers_state(connection: Any, raw: Any) -> list[Any]:
    if connection.vendor == "sqlite":
        return [raw.in_transaction, raw.row_factory]
    if connection.vendor == "postgresql":
        return [raw.info.transaction_status, *(getattr(raw, name, None) for name in _DRIVERS_STATE)]
    return []


def _is_sound(connection: Any, session: _Session) -> bool:
    return bool(
        connection.connection is session.raw
        and connection.autocommit
        and not (connection.in_atomic_block or connection.errors_occurred)
        and time.monotonic() < session.expires_at
        and _drivers_state(connection, session.raw) == session.drivers_state
        # An unfinished iterator() would close its cursor later, in another job's transaction.
        and not getattr(connection, "_named_cursor_idx", 0)
    )


def _reset(connection: Any, session: _Session) -> bool:
    """At the job's end, so that its locks come free then. Returns False if it failed."""
    raw, given = session.raw, session.parameters
    if not session.can_reset or connection.vendor == "sqlite":
        return not session.is_changed
    try:
        if connection.vendor == "postgresql":
            text = _POSTGRESQL_RESET.format(connection.timezone_name)
            if getattr(raw, "prepare_threshold", 0) is None:  # Then psycopg need not see it.
                return not raw.pgconn.exec_(text.encode()).error_message
            raw.cursor().execute(text)
            return True
        raw.change_user(given.get("user", ""), given.get("password", ""), given.get("database"))
        if given.get("init_command"):  # What follows is all that the driver does after a login.
            with raw.cursor() as cursor:
                cursor.execute(given["init_command"])
        raw.set_character_set(given["charset"], given.get("collation"))
        if given.get("sql_mode"):
            raw.set_sql_mode(given["sql_mode"])
    except connection.Database.Error:
        return False
    return True


def _still_works(connection: Any, session: _Session) -> bool:
    raw = session.raw
    try:
        # A server says nothing to an idle connection, unless it is closing it.
        if hasattr(raw, "fileno") and hasattr(select, "poll"):
            (poller := select.poll()).register(raw.fileno(), select.POLLIN)
            if poller.poll(0):
                return False
        if connection.settings_dict["CONN_HEALTH_CHECKS"]:
            raw.cursor().execute("SELECT 1")
    except connection.Database.Error:
        return False
    return time.monotonic() < session.expires_at
