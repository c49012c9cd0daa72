"""The project's database, from Django's settings, and its connections as rowq borrows them.

`store/connections/borrowed.py` and `client/hosted.py` explain each method of `DjangoHost`.
"""

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django import db
from django.apps import apps
from django.conf import settings
from django.core import mail
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.utils.asyncio import async_unsafe
from django.utils.connection import ConnectionProxy
from sqlalchemy import URL

from rowq.client.hosted import Login
from rowq.django import jobs
from rowq.model.errors import DatabaseError, DatabaseUnavailable, InvalidInput, SchemaError
from rowq.model.flow import Flow, step
from rowq.model.limits import brief

T = TypeVar("T")

logger = logging.getLogger("rowq.worker")

_CONNECT_OPTIONS = ("SCHEMA_NAME", "POLL_INTERVAL", "NOTIFY", "POOL_SIZE", "TIMEOUT")
_DRIVERS = {"psycopg2": "+psycopg2", "MySQLdb": "+mysqldb"}
# These suit a connection to Django's ORM, and would change what rowq reads on its own.
_FOR_THE_ORM = {"context", "cursor_factory", "prepare_threshold", "conv", "client_flag", "charset"}
# No other connection can open a database that is in memory, and none can open this file.
_IN_MEMORY = URL.create("sqlite", database="file:in-memory", query={"uri": "true", "mode": "ro"})

_blocking = async_unsafe(
    "A blocking call cannot use Django's connection from async code. Await the same call under "
    ".aio, as in `await task.aio.send()`."
)


def current_connection() -> Any:
    return db.connections[database_alias()]


def rowq_setting() -> Mapping[str, Any]:
    setting = getattr(settings, "ROWQ", {})
    if not isinstance(setting, Mapping):
        raise ImproperlyConfigured('ROWQ must be a dict, such as {"DATABASE": "default"}.')
    known = ("DATABASE", *_CONNECT_OPTIONS)
    for name in setting:
        if name not in known:
            raise ImproperlyConfigured(f"ROWQ has no {brief(name)}. It takes {', '.join(known)}.")
    return setting


def database_alias() -> str:
    alias = rowq_setting().get("DATABASE", db.DEFAULT_DB_ALIAS)
    if not isinstance(alias, str) or alias not in db.connections:
        known = ", ".join(db.connections)
        raise ImproperlyConfigured(
            f'ROWQ["DATABASE"] is {brief(alias)}, but DATABASES has only {known}.'
        )
    return alias


def connect_options() -> dict[str, Any]:
    return {name.lower(): value for name, value in rowq_setting().items() if name != "DATABASE"}


def is_in_memory(connection: Any) -> bool:
    return bool(connection.vendor == "sqlite" and connection.is_in_memory_db())


def driver_arguments(connection: Any) -> dict[str, Any]:
    """What Django gives its driver for a server, TLS and the other OPTIONS included."""
    if connection.vendor == "sqlite":
        return {}
    given = connection.get_connection_params()
    arguments = {name: value for name, value in given.items() if name not in _FOR_THE_ORM}
    if role := connection.settings_dict["OPTIONS"].get("assume_role"):
        arguments["assume_role"] = role
    return arguments


def short_url(connection: Any) -> URL:
    """Names the driver and the database. `driver_arguments` has the rest."""
    values = connection.settings_dict
    if connection.vendor not in ("sqlite", "postgresql", "mysql"):
        raise ImproperlyConfigured(
            f"rowq runs on SQLite, PostgreSQL, MySQL and MariaDB, but the ENGINE of DATABASES"
            f'["{connection.alias}"] is {values["ENGINE"]}. Name another in ROWQ["DATABASE"].'
        )
    name = str(values["NAME"] or "")
    if connection.vendor == "sqlite":
        if is_in_memory(connection):
            return _IN_MEMORY
        if name.startswith("file:"):
            path, _, query = name.partition("?")
            return URL.create("sqlite", database=path).update_query_string(f"uri=true&{query}")
        return URL.create("sqlite", database=name)
    host, port = values["HOST"], str(values["PORT"] or "")
    is_plain = host and not set(host) & set("/,@")
    return URL.create(
        connection.vendor + _DRIVERS.get(connection.Database.__name__, ""),
        username=values["USER"] or None,
        host=host if is_plain else None,
        port=int(port) if is_plain and port.isdigit() else None,
        database=name or None,
    )


def whole_url(connection: Any) -> str:
    """With the password and the options, for the commands that take a URL."""
    url, arguments = short_url(connection), driver_arguments(connection)
    url = url.set(password=arguments.pop("password", None))
    for name in ("user", "dbname", "database", *(("host", "port") if url.host else ())):
        arguments.pop(name, None)
    if isinstance(arguments.get("ssl"), Mapping):
        arguments |= {f"ssl_{name}": value for name, value in arguments.pop("ssl").items()}
    query = {name: str(value) for name, value in arguments.items() if value is not None}
    if schema_name := rowq_setting().get("SCHEMA_NAME"):
        query["schema_name"] = schema_name
    return url.update_query_dict(query).render_as_string(hide_password=False)


class DjangoHost:
    @property
    def conn(self) -> Any:
        alias = database_alias()
        is_default = alias == db.DEFAULT_DB_ALIAS
        return db.connection if is_default else ConnectionProxy(db.connections, alias)

    def owns(self, conn: Any) -> bool:
        return bool(getattr(conn, "alias", None) == database_alias())

    def identity(self) -> Hashable:
        values = current_connection().settings_dict
        where = [values[name] for name in ("ENGINE", "NAME", "USER", "HOST", "PORT")]
        return (*where, *rowq_setting().items())

    def login(self) -> Login:
        connection, options = current_connection(), connect_options()
        if hasattr(mail, "outbox"):  # In tests. A listener would keep their database in use.
            options["notify"] = False
        return Login(short_url(connection), lambda: driver_arguments(connection), options)

    def is_loading(self) -> bool:
        return not apps.ready

    def call(self, work: Callable[[], T]) -> Flow[T]:
        return step(_blocking(work), lambda: sync_to_async(work)())

    @contextmanager
    def lend(self) -> Iterator[Any]:
        connection = _connected()
        try:
            yield connection
        except SchemaError as error:
            advice = str(error).replace("`rowq migrate`", "`manage.py migrate`")
            raise SchemaError(advice) from None
        except DatabaseError:
            # As after a failed query of the ORM's: the block rolls back even if the error is
            # caught, and the connection is tested before the next request or job.
            connection.errors_occurred = True
            if connection.in_atomic_block:
                connection.set_rollback(True)
            raise

    def in_transaction(self) -> bool:
        connection = current_connection()
        return connection.connection is not None and not connection.get_autocommit()

    def transaction_depth(self) -> int:
        return sum(len(one.atomic_blocks) for one in db.connections.all(initialized_only=True))

    def begin(self) -> "_Atomic":
        return _Atomic(_connected())

    def is_in_worker(self) -> bool:
        return jobs.is_in_worker()

    def begin_job(self) -> Flow[Callable[[], Flow[None]]]:
        return jobs.begin_job()

    def check_send(self) -> None:
        own = current_connection()
        for other in db.connections.all(initialized_only=True):
            # Not the blocks of a TestCase, which Django itself passes over in this way.
            blocks = sum(not block._from_testcase for block in other.atomic_blocks)  # noqa: SLF001
            if other is not own and blocks > _shares_request(other, own):
                raise InvalidInput(
                    f"This send is inside atomic(using={other.alias!r}), but would commit on "
                    f"{own.alias!r}: its job could run before that block commits, or after it "
                    f"rolls back. Send in transaction.on_commit(…, using={other.alias!r}), or pass "
                    f"conn=connections[{own.alias!r}] if the job does not depend on that block. If "
                    f"both have ATOMIC_REQUESTS, list {own.alias!r} last in DATABASES."
                )


def _shares_request(other: Any, own: Any) -> bool:
    """Whether a request's transaction on `other` lies inside the one on rowq's database."""
    in_requests = [one for one in db.connections if db.connections.settings[one]["ATOMIC_REQUESTS"]]
    is_inner = (
        other.alias in in_requests and own.alias in in_requests[in_requests.index(other.alias) :]
    )
    return bool(is_inner and own.in_atomic_block)


def _connected() -> Any:
    """A test that may not use the database is refused here, by its runner's own error."""
    connection = current_connection()
    for wrapper in connection.execute_wrappers:
        if isinstance(wrapper, jobs.LikeAutocommit):
            wrapper.mend()
    try:
        if "cursor" in vars(connection):  # The runner has replaced it, with one that refuses.
            connection.cursor().close()
        connection.close_if_health_check_failed()
        connection.ensure_connection()
    except db.Error as error:
        raise DatabaseUnavailable(f"Django cannot connect: {error}") from error.__cause__
    return connection


class _Atomic:
    def __init__(self, connection: Any) -> None:
        is_outermost = not connection.in_atomic_block
        self._connection = connection
        self._atomic = transaction.atomic(connection.alias)
        with _drivers_errors():
            self._atomic.__enter__()
        self._is_open, self._has_committed = True, False
        if is_outermost:
            connection.on_commit(self._note_commit)

    def commit(self) -> None:
        self._is_open = False
        try:
            with _drivers_errors():
                self._atomic.__exit__(None, None, None)
        except Exception:
            if not self._has_committed:
                raise
            logger.exception("An on_commit callback failed. Its job had committed, so it is done.")

    def roll_back(self) -> None:
        if self._is_open:
            self._is_open = False
            self._connection.set_rollback(True)
            with suppress(db.Error):  # After a lost connection, Django connects again here.
                self._atomic.__exit__(None, None, None)

    def _note_commit(self) -> None:
        self._has_committed = True


@contextmanager
def _drivers_errors() -> Iterator[None]:
    """rowq tells a lost connection from a deadlock by the driver's error, which Django wraps."""
    try:
        yield
    except db.Error as error:
        raise error.__cause__ or error from None
