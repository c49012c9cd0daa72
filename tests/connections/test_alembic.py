"""rowq's tables as a step of an Alembic migration."""

import asyncio

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy.ext.asyncio import create_async_engine

import rowq
from rowq.alembic import include_name
from tests.released import dump
from tests.support.staging import open_transaction, rows, take_all

ASYNC_DRIVERS = {
    "sqlite": ["sqlite+aiosqlite"],
    "postgresql": ["postgresql+asyncpg", "postgresql+psycopg_async"],
    "mysql": ["mysql+aiomysql"],
    "mariadb": ["mysql+aiomysql"],
}


@pytest.fixture
def url(empty_url):
    return empty_url


def is_complete(broker):
    return broker.migration_sql(pending=True) == ""


def test_autogenerate_leaves_rowqs_tables_and_attached_columns_alone(broker, engine):
    models = sa.MetaData()
    sa.Table("orders", models, sa.Column("id", sa.Integer, primary_key=True))
    models.create_all(engine)
    with engine.begin() as conn:
        assert broker.migrate(conn=conn)
    broker.attach("orders").migrate()
    rows(engine, "CREATE TABLE forgotten (id int PRIMARY KEY)")

    with engine.connect() as conn:
        context = MigrationContext.configure(conn, opts={"include_name": include_name})
        changes = compare_metadata(context, models)
    assert [(change, table.name) for change, table in changes] == [("remove_table", "forgotten")]


@pytest.mark.databases("sqlite", "postgresql")
@pytest.mark.parametrize("is_upgrade", [False, True])
def test_it_rolls_back_with_the_callers_transaction(url, database, broker, engine, is_upgrade):
    if is_upgrade:
        dump.load_release(url, "5bcb1b5", database)
    before = broker.migration_sql(pending=True)
    with open_transaction(engine) as conn:
        assert broker.migrate(conn=conn)
        assert not broker.migrate(conn=conn)
    assert broker.migration_sql(pending=True) == before != ""


@pytest.mark.parametrize("is_upgrade", [False, True])
def test_it_runs_on_an_async_driver(url, database, broker, queue, is_upgrade):
    async def migrate(driver):
        engine = create_async_engine(sa.make_url(url).set(drivername=driver))
        async with engine.begin() as conn:
            changed = await conn.run_sync(lambda blocking: broker.migrate(conn=blocking))
            assert not await broker.aio.migrate(conn=conn)
        await engine.dispose()
        return changed

    if is_upgrade:
        dump.load_release(url, "5bcb1b5", database)
    assert asyncio.run(migrate(ASYNC_DRIVERS[database][-is_upgrade]))
    assert is_complete(broker)
    queue.send(1)
    assert take_all(queue) == [1]


@pytest.mark.databases("postgresql")
def test_an_upgrade_leaves_the_callers_settings_and_also_runs_outside_a_transaction(
    url, broker, engine
):
    dump.load_release(url, "e3d718c", "postgresql")
    with open_transaction(engine) as conn:
        broker.migrate(conn=conn)
        assert conn.exec_driver_sql("SHOW lock_timeout").scalar() == "0"

    with engine.connect() as conn:
        context = MigrationContext.configure(conn)
        with context.begin_transaction(), context.autocommit_block():
            assert broker.migrate(conn=context.bind)
    assert is_complete(broker)


@pytest.mark.databases("mysql", "mariadb")
def test_mysql_says_that_it_leaves_the_transaction(broker, engine, caplog):
    with open_transaction(engine) as conn:
        assert broker.migrate(conn=conn)
    assert "outside the caller's transaction" in caplog.text
    assert is_complete(broker)


@pytest.mark.databases("sqlite")
def test_sqlite_says_that_an_engines_file_still_needs_wal(engine, caplog):
    with rowq.connect(engine) as broker:
        with engine.begin() as conn:
            assert broker.migrate(conn=conn)
        assert "needs WAL mode" in caplog.text
        broker.migrate()
    assert rows(engine, "PRAGMA journal_mode") == [("wal",)]
