"""Makes the SQLAlchemy engine for rowq's pool, from a URL or after the application's Engine.

rowq's own statements need a blocking driver, and an async `exactly_once` handler an async one. An
Engine has only one of the two, and its URL does not show its `connect_args` or what its hooks do.
So for each new connection the Engine is asked to connect, and stopped just before it calls its
driver. The parameters that it was about to use are translated, and its other hooks are then run on
the new connection.
"""

from __future__ import annotations

import importlib
import logging
import math
import sqlite3
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

import sqlalchemy
from sqlalchemy.engine import URL, Engine

from rowq.model.errors import InvalidInput, missing_extra
from rowq.store.connections import urls
from rowq.store.connections.tls import MysqlTls

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

logger = logging.getLogger("rowq")

SQLITE_BUSY_SECONDS = 5
LONGEST_LOGIN_SECONDS = 10
_ASYNC_DRIVERS = {"sqlite": "aiosqlite", "postgresql": "psycopg_async", "mysql": "aiomysql"}


def create_engine(url: URL, pool_size: int) -> Engine:
    family = url.get_backend_name()
    try:
        engine = sqlalchemy.create_engine(
            url,
            pool_size=pool_size,
            max_overflow=0,
            pool_use_lifo=True,
            pool_reset_on_return=None,  # Every use ends its transaction, or closes the connection.
            connect_args=_connect_arguments(url),
        )
    except ImportError as error:
        extra = "postgres" if family == "postgresql" else "mysql"
        raise missing_extra(extra, f"A {family} URL") from error
    preparations = {"sqlite": _prepare_sqlite, "mysql": _prepare_mysql}
    if prepare := _prepare_psycopg if engine.driver == "psycopg" else preparations.get(family):
        sqlalchemy.event.listen(engine, "connect", prepare)
    return engine


def manage_logins(
    engine: Engine, timeout: Callable[[], float], more: Callable[[], Mapping[str, Any]]
) -> None:
    """Log in with the TLS that was asked for, and within `timeout()` unless the URL has a bound.

    The driver also gets the arguments that `more()` gives at that moment.
    """

    def log_in(dialect: Any, record: Any, arguments: Any, given: dict[str, Any]) -> Any:
        seconds = math.ceil(min(max(timeout(), 2), LONGEST_LOGIN_SECONDS))
        options = {"connect_timeout": seconds, **given}
        if dialect.name == "postgresql":
            options |= urls.for_psycopg([], more()) if dialect.is_async else more()
            record.info["rowq_role"] = options.pop("assume_role", None)
            return dialect.connect(*arguments, **options)
        options |= more()
        if dialect.is_async:
            asked = MysqlTls(urls.shared_by_drivers(options))
            return dialect.connect(async_creator_fn=asked.connect_aiomysql)
        asked = MysqlTls(options)
        if dialect.driver == "mysqldb":
            return asked.connect_mysqlclient(dialect.connect)
        return asked.connect_pymysql()

    def assume_role(connection: Any, record: Any) -> None:
        """By a statement, as Django does, since PgBouncer refuses it as an option of the login."""
        if role := record.info.get("rowq_role"):
            connection.cursor().execute("SELECT set_config('role', %s, false)", (role,))
            connection.commit()

    sqlalchemy.event.listen(engine, "connect", assume_role)
    sqlalchemy.event.listen(engine, "do_connect", log_in)


def create_async_engine(url: URL, more: Callable[[], Mapping[str, Any]]) -> AsyncEngine:
    """`more` is as for `manage_logins`."""
    family = url.get_backend_name()
    url = url.set(drivername=f"{family}+{_ASYNC_DRIVERS[family]}")
    isolation = {} if family == "sqlite" else {"isolation_level": "READ COMMITTED"}
    try:
        importlib.import_module("greenlet")
        from sqlalchemy.ext import asyncio

        arguments = _connect_arguments(url)
        engine = asyncio.create_async_engine(url, pool_size=0, connect_args=arguments, **isolation)
    except ImportError as error:
        raise missing_extra("asyncio", "An async exactly_once handler") from error
    if family != "sqlite":
        manage_logins(engine.sync_engine, lambda: LONGEST_LOGIN_SECONDS, more)
    return engine


def _connect_arguments(url: URL) -> dict[str, Any]:
    defaults: dict[str, dict[str, Any]] = {
        "sqlite": {"timeout": SQLITE_BUSY_SECONDS},
        # Keepalives notice a server that vanished without closing its connections.
        "postgresql": {"keepalives_idle": 30, "client_encoding": "utf8"},
        "mysql": {"charset": "utf8mb4"},
    }
    arguments = defaults[url.get_backend_name()]
    if url.get_driver_name() in ("psycopg", "psycopg_async"):
        # A pooler keeps no such state, and after a rollback psycopg would deallocate rowq's too.
        arguments["prepare_threshold"] = None
    overridden = url.query.keys() - {"client_encoding", "charset"}  # Any other would lose text.
    return {name: value for name, value in arguments.items() if name not in overridden}


def _prepare_sqlite(connection: Any, _record: object) -> None:
    # The switch needs the file to itself, and does not wait for that as other statements do.
    deadline = time.monotonic() + SQLITE_BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            break
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = FULL")  # NORMAL can lose commits on power loss.


def is_pooled(connection: Any) -> bool:
    """Whether a psycopg connection leads to a pooler, which makes up the process id it gives."""
    [(pid,)] = connection.execute("SELECT pg_backend_pid()")
    return bool(pid != connection.info.backend_pid)


def _prepare_psycopg(connection: Any, _record: object) -> None:
    connection.rowq_is_direct = not is_pooled(connection)
    connection.rollback()


def _prepare_mysql(connection: Any, _record: object) -> None:
    with connection.cursor() as cursor:
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
    connection.autocommit(True)


# What SQLAlchemy registers itself is for the Engine's own driver.
_OWN_HOOKS = ("sqlalchemy.engine.create", "sqlalchemy.util", "sqlalchemy.dialects")
_is_asking: ContextVar[bool] = ContextVar("rowq_is_asking", default=False)


class _Stopped(Exception):
    """`parameters` is None if a hook connects by itself."""

    def __init__(self, parameters: dict[str, Any] | None) -> None:
        super().__init__()  # With no text, since SQLAlchemy logs it.
        self.parameters = parameters


class ApplicationEngine:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._reported: set[object] = set()

    def parameters(self) -> dict[str, Any]:
        """For psycopg or PyMySQL, as of now: a hook may fetch a password that soon expires."""
        if (found := self.parameters_if_shown()) is not None:
            return found
        use = "its statements" if self._engine.dialect.is_async else "async exactly_once handlers"
        raise InvalidInput(  # The URL alone may lead elsewhere, or there without TLS.
            f"The Engine makes its connections with a function of its own, which rowq cannot use "
            f"for {use}. Give rowq.connect a URL, or an Engine that takes connect_args or has a "
            "do_connect hook that changes its parameters. Your Sessions still serve as conn=."
        )

    def parameters_if_shown(self) -> dict[str, Any] | None:
        if self._engine.name == "sqlite":
            return {}
        creator = self._engine.pool._creator  # noqa: SLF001 - SQLAlchemy has no public way
        if getattr(creator, "__module__", None) != "sqlalchemy.engine.create":
            return None  # The application's own function, which would not be stopped.
        if not sqlalchemy.event.contains(self._engine, "do_connect", _stop_before_driver):
            sqlalchemy.event.listen(self._engine, "do_connect", _stop_before_driver)
        asking = _is_asking.set(True)
        try:
            self._engine.pool.recreate().connect().invalidate()
        except _Stopped as stopped:
            return stopped.parameters
        except sqlalchemy.exc.MissingGreenlet:
            pass
        finally:
            _is_asking.reset(asking)
        return None

    def lend_hooks(self, other: Engine) -> None:
        """Give `other` what the application's SQL may depend on: the hooks that prepare a
        connection or a transaction, and options such as a `schema_translate_map`."""
        options = dict(self._engine.get_execution_options())
        options.pop("isolation_level", None)
        other.update_execution_options(**options)

        def relay(event: str, connection: Any, *rest: Any) -> None:
            if self._run_hooks(self._engine.pool, other.pool, event, connection, *rest):
                connection.commit()  # Or a rollback would undo what they have set.

        def run_hooks(event: str, connection: Any) -> None:
            self._run_hooks(self._engine, other, event, connection)

        sqlalchemy.event.listen(other, "connect", partial(relay, "connect"), insert=True)
        sqlalchemy.event.listen(other, "checkout", partial(relay, "checkout"))
        # On SQLite, a `begin` hook would begin without the write lock.
        for event in ["engine_connect"] if other.name == "sqlite" else ["engine_connect", "begin"]:
            sqlalchemy.event.listen(other, event, partial(run_hooks, event))

    def _run_hooks(self, source: Any, target: Any, event: str, *arguments: Any) -> bool:
        common = list(getattr(target.dispatch, event))  # Those that listen to every Engine.
        hooks = [
            hook
            for hook in getattr(source.dispatch, event)
            if hook not in common and not getattr(hook, "__module__", "").startswith(_OWN_HOOKS)
        ]
        for hook in hooks:
            try:
                hook(*arguments)
            except (AttributeError, TypeError) as error:
                if hook not in self._reported:
                    self._reported.add(hook)
                    logger.warning(
                        "The Engine's %s hook %s is skipped on rowq's connections, since it needs "
                        "the Engine's own driver: %s",
                        *(event, getattr(hook, "__name__", hook), error),
                    )
        return bool(hooks)


def _stop_before_driver(dialect: Any, record: Any, arguments: Any, given: Any) -> None:
    if not _is_asking.get():
        return
    hooks = list(dialect.dispatch.do_connect)
    for later in hooks[hooks.index(_stop_before_driver) + 1 :]:
        if later is not _stop_before_driver and (made := later(dialect, record, arguments, given)):
            made.close()
            raise _Stopped(None)
    if dialect.name == "postgresql":
        raise _Stopped(urls.for_psycopg(arguments, given))
    raise _Stopped(urls.shared_by_drivers(given))
