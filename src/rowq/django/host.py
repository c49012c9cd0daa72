"""Django's connections and transactions, in the terms that rowq borrows them in.

`store/connections/borrowed.py` and `client/hosted.py` explain each method.
"""

import logging
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django import db
from django.apps import apps
from django.core import mail
from django.db import transaction
from django.utils.asyncio import async_unsafe
from django.utils.connection import ConnectionProxy

from rowq.client.hosted import Login
from rowq.django import conf, jobs
from rowq.model.errors import DatabaseError, DatabaseUnavailable, InvalidInput, SchemaError
from rowq.model.flow import Flow, step

T = TypeVar("T")

logger = logging.getLogger("rowq.worker")

_blocking = async_unsafe(
    "A blocking call cannot use Django's connection from async code. Await the same call under "
    ".aio, as in `await task.aio.send()`."
)


def current_connection() -> Any:
    return db.connections[conf.database_alias()]


class DjangoHost:
    @property
    def conn(self) -> Any:
        alias = conf.database_alias()
        is_default = alias == db.DEFAULT_DB_ALIAS
        return db.connection if is_default else ConnectionProxy(db.connections, alias)

    def owns(self, conn: Any) -> bool:
        return bool(getattr(conn, "alias", None) == conf.database_alias())

    def identity(self) -> Hashable:
        values = current_connection().settings_dict
        where = [values[name] for name in ("ENGINE", "NAME", "USER", "HOST", "PORT")]
        return (*where, *conf.rowq_setting().items())

    def login(self) -> Login:
        connection, options = current_connection(), conf.connect_options()
        if hasattr(mail, "outbox"):  # In tests. A listener would keep their database in use.
            options["notify"] = False
        return Login(conf.short_url(connection), lambda: conf.driver_arguments(connection), options)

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
