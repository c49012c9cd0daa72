"""One adapter for each driver. None is imported here: an open connection has loaded its own."""

import inspect
import select
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy.engine import Connection

from rowq.model.errors import DatabaseError, InvalidInput, TransactionAborted
from rowq.model.flow import drive
from rowq.model.limits import brief
from rowq.store.connections.watch import Watch
from rowq.store.dialects.mysql import mode_switch
from rowq.store.faults import interruption_in, wrap
from rowq.store.statement import Result, Statement, Style

if TYPE_CHECKING:
    from rowq.store.connections.libpq import Libpq

T = TypeVar("T")

_CANCEL_SECONDS = 2


class Driver:
    family: str
    style: Style = "%s"
    is_own = False  # Set while it writes on a connection of rowq's own, where it may keep state.
    watch: Watch | None = None  # A caller's connection has none, nor has SQLite.
    is_spoiled = False  # It may be in the middle of a statement, and is fit only for closing.
    _poller: Any = None
    _mode_switch: tuple[Statement, ...] | None = None

    def __init__(self, raw: Any) -> None:
        self.raw = raw

    def autocommits(self) -> bool:
        return bool(self.raw.autocommit)

    def in_transaction(self) -> bool:
        return bool(self.raw.info.transaction_status != 0)

    def hung_up(self) -> bool:
        """Whether the server has closed an idle connection, told without a round trip."""
        try:
            socket = self._socket()
        except Exception:
            return True
        if socket is None or not hasattr(select, "poll"):
            return False
        if self._poller is None:
            self._poller = select.poll()
            self._poller.register(socket, select.POLLIN)
        return bool(self._poller.poll(0))

    def execute(self, statement: Statement) -> Result:
        return self.call(self._run, statement)

    async def execute_async(self, statement: Statement) -> Result:
        try:
            return await self._execute_async(*statement.render(self.style))
        except Exception as error:
            if interruption_in(error):
                raise
            raise wrap(error) from error

    def call(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run something that waits for the server, under the deadline, and wrap its errors."""
        watch = self.watch
        try:
            if watch:
                watch.start()
            return work(*arguments)
        except BaseException as error:
            if interruption := interruption_in(error):
                if watch:
                    self.is_spoiled = True
                    self._cancel()
                raise interruption from interruption.__cause__
            wrapped = wrap((watch and watch.no_answer) or error)
            raise wrapped from wrapped.__cause__
        finally:
            if watch:
                watch.stop()

    def watched(self, work: Callable[[], T]) -> T:
        """Like `call`, for work whose errors must stay the driver's own."""
        if (watch := self.watch) is None:
            return work()
        watch.start()
        try:
            return work()
        finally:
            watch.stop()

    def add_watch(self) -> None:
        with suppress(Exception):  # It is closed, which `hung_up` will tell.
            if (socket := self._socket()) is not None:
                self.watch = Watch(socket, self._session_id(), self._cancel)

    @contextmanager
    def plain_modes(self) -> Iterator[None]:
        """Set aside MySQL's modes that would change what rowq's SQL means. They are put back, since
        the connection may be an application's Engine's, or go on to run a handler's SQL."""
        if self._mode_switch is None:
            self._mode_switch = drive(mode_switch(), self.execute) if self.family == "mysql" else ()
        if not self._mode_switch:
            yield
            return
        plain, usual = self._mode_switch
        self.execute(plain)
        try:
            yield
        finally:
            self.tidy(usual)

    def tidy(self, statement: Statement) -> None:
        """Put a session's setting back. A failure costs the connection, and not the call."""
        if not self.is_spoiled:
            try:
                self.execute(statement)
            except DatabaseError:
                self.is_spoiled = True

    def _run(self, statement: Statement) -> Result:
        return self._execute(*statement.render(self.style))

    def _cancel(self) -> None:
        """Cancel the running statement, if the driver can."""

    def _session_id(self) -> int:
        return int(self.raw.info.backend_pid)

    def _socket(self) -> int | None:
        return int(self.raw.fileno())

    def _cursor(self) -> Any:
        """A cursor that gives tuples, whatever the connection's own row factory."""
        raise NotImplementedError

    def _execute(self, text: str, values: tuple[Any, ...]) -> Result:
        with self._cursor() as cursor:
            cursor.execute(text, values or None)
            return Result(cursor.fetchall() if cursor.description else (), cursor.lastrowid)

    async def _execute_async(self, text: str, values: tuple[Any, ...]) -> Result:
        raise NotImplementedError


class Psycopg(Driver):
    family = "postgresql"
    _shared_cursor: Any = None
    _libpq: "Libpq | None" = None

    def _cancel(self) -> None:
        # Before version 17, libpq's only way to cancel can block the whole process.
        psycopg = sys.modules["psycopg"]
        if psycopg.capabilities.has_cancel_safe():
            with suppress(psycopg.Error):
                self.raw.cancel_safe(timeout=_CANCEL_SECONDS)

    def _run(self, statement: Statement) -> Result:
        if not self.is_own:
            return super()._run(statement)
        if self._libpq is None:
            from rowq.store.connections.libpq import Libpq

            self._libpq = Libpq(self.raw)
        return self._libpq.execute(statement) or super()._run(statement)

    def _cursor(self) -> Any:
        psycopg = sys.modules["psycopg"]
        kind = psycopg.Cursor if isinstance(self.raw, psycopg.Connection) else psycopg.AsyncCursor
        return kind(self.raw, row_factory=psycopg.rows.tuple_row)

    def _execute(self, text: str, values: tuple[Any, ...]) -> Result:
        cursor = self._shared_cursor = self._shared_cursor or self._cursor()
        # Not left to psycopg: a plan made for an empty queue would outlive a burst.
        cursor.execute(text, values or None, prepare=False)
        return Result(cursor.fetchall() if cursor.pgresult.nfields else ())

    async def _execute_async(self, text: str, values: tuple[Any, ...]) -> Result:
        async with self._cursor() as cursor:
            await cursor.execute(text, values or None, prepare=False)
            return Result(await cursor.fetchall() if cursor.description else ())


class Psycopg2(Driver):
    family = "postgresql"

    def _cursor(self) -> Any:
        return self.raw.cursor(cursor_factory=sys.modules["psycopg2"].extensions.cursor)


class Asyncpg(Driver):
    family = "postgresql"
    style = "$"

    def autocommits(self) -> bool:
        return True

    def in_transaction(self) -> bool:
        return bool(self.raw.is_in_transaction())

    async def _execute_async(self, text: str, values: tuple[Any, ...]) -> Result:
        return Result([tuple(record) for record in await self.raw.fetch(text, *values)])


class PyMySQL(Driver):
    family = "mysql"

    def autocommits(self) -> bool:
        return bool(self.raw.get_autocommit())

    def in_transaction(self) -> bool:
        return bool(self.raw.server_status & 1)

    def _session_id(self) -> int:
        return int(self.raw.thread_id())

    def _socket(self) -> int | None:
        return int(self.raw._sock.fileno())  # noqa: SLF001 - PyMySQL has no public way

    def _cursor(self) -> Any:
        return self.raw.cursor(sys.modules["pymysql"].cursors.Cursor)


class Mysqlclient(PyMySQL):
    def in_transaction(self) -> bool:
        # The driver does not say, but outside a transaction a savepoint is gone at once.
        try:
            self._execute("SAVEPOINT rowq_probe", ())
            self._execute("RELEASE SAVEPOINT rowq_probe", ())
        except sys.modules["MySQLdb"].Error:
            return False
        return True

    def _socket(self) -> int | None:
        return int(self.raw.fileno()) if hasattr(self.raw, "fileno") else None

    def _cursor(self) -> Any:
        return self.raw.cursor(sys.modules["MySQLdb"].cursors.Cursor)


class Sqlite3(Driver):
    family = "sqlite"
    style = "?"

    def autocommits(self) -> bool:
        mode = getattr(self.raw, "autocommit", None)  # Python 3.12 and later.
        return mode if isinstance(mode, bool) else self.raw.isolation_level is None

    def in_transaction(self) -> bool:
        return bool(self.raw.in_transaction)

    def _socket(self) -> None:
        return None

    def _execute(self, text: str, values: tuple[Any, ...]) -> Result:
        try:
            return Result(sqlite3.Cursor(self.raw).execute(text, values).fetchall())
        except sqlite3.OperationalError as error:
            if not (text.startswith("SELECT") and "Could not decode" in str(error)):
                raise
        # Plain SQL stored text that is not UTF-8. That message goes dead; the rest must go on.
        usual, self.raw.text_factory = self.raw.text_factory, _decode_leniently
        try:
            return Result(sqlite3.Cursor(self.raw).execute(text, values).fetchall())
        finally:
            self.raw.text_factory = usual


def _decode_leniently(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


class AsyncSqlAlchemy(Driver):
    """Any async driver, through the blocking Connection that `AsyncConnection.run_sync` gives."""

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        name, styles = connection.dialect.name, {"qmark": "?", "numeric_dollar": "$"}
        self.family = "mysql" if name == "mariadb" else name
        self.style = styles.get(connection.dialect.paramstyle, "%s")  # type: ignore[assignment]

    def _socket(self) -> int | None:
        driver = self.raw.connection.driver_connection
        if self.family == "mysql":  # aiomysql has no public way.
            return int(driver._writer.get_extra_info("socket").fileno())  # noqa: SLF001
        return int(driver.fileno()) if self.family == "postgresql" else None

    def _session_id(self) -> int:
        driver = self.raw.connection.driver_connection
        return int(driver.thread_id() if self.family == "mysql" else driver.info.backend_pid)

    def autocommits(self) -> bool:
        return bool(
            self.raw.dialect.detect_autocommit_setting(self.raw.connection.dbapi_connection)
        )

    def in_transaction(self) -> bool:
        driver = self.raw.connection.driver_connection
        return bool(DRIVERS[package_of(driver) or "pymysql"](driver).in_transaction())

    def _execute(self, text: str, values: tuple[Any, ...]) -> Result:
        options = {"no_parameters": not values}  # Then a % in the text is no placeholder.
        result = self.raw.exec_driver_sql(text, values, options)
        if result.returns_rows:
            return Result([tuple(row) for row in result])
        return Result((), result.lastrowid if self.family == "mysql" else None)


DRIVERS: dict[str, type[Driver]] = {
    "psycopg": Psycopg,
    "psycopg2": Psycopg2,
    "asyncpg": Asyncpg,
    "pymysql": PyMySQL,
    "MySQLdb": Mysqlclient,
    "sqlite3": Sqlite3,
    "aiosqlite": Sqlite3,
}


def package_of(connection: object) -> str | None:
    """The driver of a connection, or of the connection that it subclasses."""
    for cls in type(connection).__mro__:
        package = cls.__module__.partition(".")[0]
        if package in DRIVERS and "connection" in cls.__name__.lower():
            return package
    return None


def is_async(conn: Any) -> bool:
    return (
        hasattr(conn, "run_sync")
        or package_of(conn) in ("asyncpg", "aiosqlite")
        or inspect.iscoroutinefunction(getattr(conn, "commit", None))
    )


def driver_of(conn: Any) -> Driver:
    """For any kind of blocking connection."""
    raw = conn
    if hasattr(conn, "ensure_connection"):  # Django
        conn.ensure_connection()
        if conn.needs_rollback:
            raise TransactionAborted("The atomic block has already failed. Leave it first.")
        raw = conn.connection
    elif is_async(conn):
        raise InvalidInput("conn is async. Await the same call under .aio, as in queue.aio.send.")
    elif isinstance(conn, Connection) or hasattr(conn, "get_bind"):
        connection = conn if isinstance(conn, Connection) else conn.connection()
        if not connection.in_transaction():  # SQLAlchemy commits only one that it knows of.
            connection.begin()
        if connection.dialect.is_async:
            return AsyncSqlAlchemy(connection)
        raw = connection.connection.dbapi_connection
    elif hasattr(conn, "dbapi_connection"):  # From engine.raw_connection()
        raw = conn.dbapi_connection
    if (package := package_of(raw)) is None:
        raise not_a_connection(conn)
    return DRIVERS[package](raw)


def not_a_connection(conn: Any) -> InvalidInput:
    return InvalidInput(
        "conn must be a psycopg, PyMySQL or sqlite3 connection, a SQLAlchemy Connection or "
        "Session, or Django's connection; under aio, an async psycopg or asyncpg connection or an "
        f"AsyncSession; not {brief(conn)}."
    )
