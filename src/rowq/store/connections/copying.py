"""Reads a large result with no Python object per value, where the driver can."""

from collections.abc import Callable

from rowq.model.flow import Flow
from rowq.store.connections.database import Database
from rowq.store.connections.drivers import Psycopg
from rowq.store.dialects.base import Dialect
from rowq.store.faults import wrap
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
    return (
        yield from database.in_thread(
            lambda: database._retrying(lambda _: _copy_out(database, statement))
        )
    )


def _copy_out(database: Database, statement: Statement) -> bytearray:
    text, values = statement.render(Psycopg.style)
    data = bytearray()
    with database.pool._connection() as driver:
        try:
            with (
                driver.raw.transaction(),
                driver.raw.cursor() as cursor,
                cursor.copy(
                    f"COPY ({text}) TO STDOUT (FORMAT csv, HEADER)", values or None
                ) as copy,
            ):
                for line in copy:
                    data += line
        except Exception as error:
            raise wrap(error) from error
    return data
