"""Reads a large result with no Python object per value, where the driver can."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rowq.model.flow import Flow
from rowq.store.connections.database import Database
from rowq.store.connections.drivers import Psycopg
from rowq.store.connections.libpq import LibpqWaits
from rowq.store.dialects.base import Dialect
from rowq.store.statement import Op, Statement, Tx
from rowq.store.table import Records


def read_bulk(
    database: Database, build: Callable[[Dialect], Statement]
) -> Flow[bytearray | Records]:
    """The rows, or on PostgreSQL their CSV: one header line, and NULL as an unquoted blank."""

    def fetch(tx: Tx) -> Op[Records]:
        return (yield build(tx.dialect)).rows

    if database.url.get_driver_name() != "psycopg":
        return (yield from database.read(fetch))
    statement = build((yield from database.identify()))
    copying = partial(database.retrying, lambda _: _copy_out(database, statement))
    return (yield from database.in_thread(copying))


def _copy_out(database: Database, statement: Statement) -> bytearray:
    text, values = statement.render(Psycopg.style)
    text = database.pool.dialect.qualify(text)
    with database.pool.connection() as driver:
        copy = f"COPY ({text}) TO STDOUT (FORMAT csv, HEADER)"
        return driver.call(_drain, driver.raw, copy, values)


def _drain(connection: Any, text: str, values: tuple[Any, ...]) -> bytearray:
    """Through libpq itself: `cursor.copy` spends several times as long on each row."""
    import psycopg

    waits, data = LibpqWaits(connection.pgconn), bytearray()
    query = psycopg.ClientCursor(connection).mogrify(text, values or None)
    connection.pgconn.send_query(query.encode(connection.info.encoding))
    result = waits.last_result()
    if result.status == psycopg.pq.ExecStatus.COPY_OUT:
        data = waits.copied()
        result = waits.last_result()
    if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
        raise psycopg.errors.error_from_result(result)
    encoding = connection.info.encoding  # A caller's engine may have another.
    return data if encoding == "utf-8" else bytearray(data.decode(encoding).encode())
