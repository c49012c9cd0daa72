"""The URLs and Engines that applications already have."""

import asyncio

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

import rowq
from tests.support.databases import plain_engine
from tests.support.process import free_port
from tests.support.servers import PgBouncer
from tests.support.staging import SERVERS, rows, take_all

POSTGRESQL = pytest.mark.databases("postgresql")
ASYNC_DRIVERS = {"postgresql": "postgresql+asyncpg", "sqlite": "sqlite+aiosqlite"}


def text_of(url):
    return url.render_as_string(hide_password=False)


def engine_for(url, database, *, is_async, **options):
    if not is_async:
        return plain_engine(text_of(url), poolclass=sa.NullPool, **options)
    url = url.set(drivername=ASYNC_DRIVERS.get(database, "mysql+aiomysql"))
    return create_async_engine(url, poolclass=sa.NullPool, **options)


def asked_by_handlers(broker, statement):
    """What the statement gives on the connection of a blocking and of an async handler."""
    queue = broker.queue("asking")
    statement = sa.text(statement) if isinstance(statement, str) else statement

    @queue.handler(kind="blocking", guarantee="exactly_once", max_attempts=1)
    def blocking(delivery):
        return delivery.conn.execute(statement).one()[-1]

    @queue.handler(kind="async", guarantee="exactly_once", max_attempts=1)
    async def awaiting(delivery):
        return (await delivery.conn.execute(statement)).one()[-1]

    tickets = [queue.send(0, kind=kind) for kind in ("blocking", "async")]
    rowq.Worker(broker).run(until_empty=True)
    return [ticket.wait(timeout=1) for ticket in tickets]


@POSTGRESQL
def test_a_url_with_several_hosts_uses_the_one_that_answers(url):
    parsed = sa.make_url(url)
    place = f"{parsed.host}:{parsed.port}"
    several = url.replace(place, f"127.0.0.1:{free_port()},{place}")
    with rowq.connect(f"{several}?target_session_attrs=read-write") as broker:
        assert asked_by_handlers(broker, "SELECT inet_server_port()") == [parsed.port] * 2
        assert str(parsed.port) in broker.url and parsed.password not in broker.url


@POSTGRESQL
def test_asyncpgs_parameters_are_understood(url):
    url = url.replace("postgresql://", "postgresql+asyncpg://")
    with rowq.connect(f"{url}?ssl=prefer&prepared_statement_cache_size=0&timeout=5") as broker:
        assert broker.queue("jobs").send(1).is_new
    with (
        rowq.connect(f"{url}?ssl=require", timeout=0.1) as broker,
        pytest.raises(rowq.DatabaseError, match="SSL was required"),
    ):
        broker.queue("jobs").send(1)


@pytest.mark.databases("mysql")
def test_a_url_cannot_turn_text_into_bytes(url):
    with rowq.connect(f"{url}?charset=latin1&use_unicode=0") as broker:
        assert broker.queue("jobs").send("é😀").get().payload == "é😀"


@pytest.mark.databases(*SERVERS)
@pytest.mark.parametrize("wrong", [{"password": "not-it"}, {"database": "no_such"}])
def test_a_wrong_login_is_said_at_once_even_by_a_worker(url, wrong, monkeypatch):
    broker = rowq.connect(sa.make_url(url).set(**wrong))
    broker.queue("jobs").handler()(print)
    monkeypatch.setattr("rowq.store.connections.database.random", None)  # A retry would use it.
    for use in (lambda: broker.queue("jobs").send(1), rowq.Worker(broker).run):
        with pytest.raises(rowq.DatabaseError, match="its user and password") as raised:
            use()
        assert type(raised.value) is rowq.DatabaseError and "not-it" not in str(raised.value)


@pytest.mark.databases(*SERVERS)
@pytest.mark.parametrize("is_async", [False, True])
def test_a_hook_supplies_the_password_for_every_connection(url, database, is_async):
    parsed = sa.make_url(url)
    engine = engine_for(parsed._replace(password=None), database, is_async=is_async)
    broker = rowq.connect(engine)

    @sa.event.listens_for(getattr(engine, "sync_engine", engine), "do_connect")
    def supply(dialect, record, arguments, parameters):
        parameters["password"] = parsed.password

    with broker:
        assert asked_by_handlers(broker, "SELECT 1") == [1, 1]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_hook_that_prepares_connections_runs_on_all(url, database, is_async):
    setting, asking = {
        "sqlite": ("PRAGMA cache_size = 77", "PRAGMA cache_size"),
        "postgresql": ("SET app.mark = 77", "SELECT current_setting('app.mark')::int"),
    }.get(database, ("SET @mark = 77", "SELECT @mark"))
    engine = engine_for(sa.make_url(url), database, is_async=is_async)

    @sa.event.listens_for(getattr(engine, "sync_engine", engine), "connect")
    def prepare(connection, record):
        connection.cursor().execute(setting)
        connection.commit()

    with rowq.connect(engine) as broker:
        assert asked_by_handlers(broker, asking) == [77, 77]


@POSTGRESQL
@pytest.mark.parametrize("is_async", [False, True])
def test_connect_args_choose_the_schema_for_all(empty_url, is_async):
    plain = plain_engine(empty_url, poolclass=sa.NullPool)
    rows(plain, "CREATE SCHEMA tenant; CREATE TABLE tenant.marks AS SELECT 5 AS n")
    arguments = {"options": "-csearch_path=tenant"}
    if is_async:
        arguments = {
            "server_settings": {"search_path": "tenant, public"},
            "statement_cache_size": 0,
        }
    engine = engine_for(
        sa.make_url(empty_url),
        "postgresql",
        is_async=is_async,
        connect_args=arguments,
        execution_options={"schema_translate_map": {"alias": "tenant"}},
    )
    marks = sa.Table("marks", sa.MetaData(), sa.Column("n"), schema="alias")
    with rowq.connect(engine) as broker:
        broker.migrate()
        asking = sa.select(sa.func.concat(sa.func.current_schema(), marks.c.n))
        assert asked_by_handlers(broker, asking) == ["tenant5"] * 2
    assert rows(plain, "SELECT count(*) FROM tenant.rowq_history") == [(2,)]


@POSTGRESQL
def test_an_engine_that_connects_by_a_function_of_its_own_is_refused(url):
    calls = []
    engine = engine_for(sa.make_url(url), "postgresql", is_async=True, async_creator=calls.append)
    with pytest.raises(rowq.InvalidInput, match="a function of its own"):
        rowq.connect(engine).queue("jobs").send(1)
    assert not calls, "Nothing could await the coroutine that it gives."


@POSTGRESQL
def test_a_hook_that_needs_the_engines_driver_is_reported_once(url, caplog):
    engine = engine_for(sa.make_url(url), "postgresql", is_async=True)

    @sa.event.listens_for(engine.sync_engine, "connect")
    def add_codecs(connection, record):
        connection.run_async(lambda raw: asyncio.sleep(0))

    with rowq.connect(engine) as broker:
        for number in range(2):
            broker.queue("jobs").send(number)
            broker.close()
        assert take_all(broker.queue("jobs")) == [0, 1]
    assert caplog.text.count("add_codecs is skipped") == 1


@POSTGRESQL
def test_a_role_is_assumed_behind_pgbouncer_which_refuses_it_as_an_option(empty_url, servers):
    role = "pg_database_owner"
    with PgBouncer(servers["postgresql"], pool_mode="session") as pooler:
        url = pooler.url_for(empty_url)
        with pytest.raises(rowq.DatabaseError, match="any pooler") as raised:
            rowq.connect(f"{url}?options=-crole%3D{role}").migrate()
        assert type(raised.value) is rowq.DatabaseError
        with rowq.connect(f"{url}?assume_role={role}") as broker:
            broker.migrate()
            assert asked_by_handlers(broker, "SELECT current_user") == [role] * 2
