"""The URLs and Engines that applications already have."""

import asyncio
import ssl
from contextlib import closing

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

import rowq
from rowq.client.broker import database_of
from rowq.store.connections import urls
from tests.support.databases import plain_engine
from tests.support.process import free_port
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


@pytest.fixture
def tls_url(own_mariadb):
    url = own_mariadb.create_database()
    with rowq.connect(url) as broker:
        broker.migrate()
    return url


@pytest.mark.slow
@pytest.mark.databases("mariadb")
def test_mysqls_tls_parameters_are_understood(tls_url, own_mariadb):
    ca = own_mariadb.certificate
    for query in (
        *("ssl-mode=REQUIRED", "ssl=true", "sslMode=disabled"),
        *(f"ssl-mode=VERIFY_IDENTITY&ssl-ca={ca}", f"ssl_ca={ca}&ssl_verify_cert=true"),
    ):
        with rowq.connect(f"{tls_url}?{query}") as broker:
            ciphers = asked_by_handlers(broker, "SHOW SESSION STATUS LIKE 'Ssl_cipher'")
        assert list(map(bool, ciphers)) == ["disabled" not in query] * 2, query


@pytest.mark.slow
@pytest.mark.databases("mariadb")
def test_tls_is_preferred_without_loading_authorities_for_each_login(tls_url, monkeypatch):
    urls.pymysql_class()
    monkeypatch.delattr(ssl, "create_default_context")
    with (
        rowq.connect(tls_url) as broker,
        closing(database_of(broker).pool.detached()) as connection,
    ):
        cursor = connection.cursor()
        cursor.execute("SHOW SESSION STATUS LIKE 'Ssl_cipher'")
        assert cursor.fetchone()[1]


@pytest.mark.slow
@pytest.mark.databases("mariadb")
@pytest.mark.parametrize("query", ["ssl-mode=VERIFY_CA&ssl-ca=", "ssl_verify_cert=true&ssl_ca="])
def test_a_certificate_from_another_authority_is_refused(tls_url, query, strangers_ca):
    with (
        rowq.connect(f"{tls_url}?{query}{strangers_ca}", timeout=0.1) as broker,
        pytest.raises(rowq.DatabaseError, match="certificate verify failed"),
    ):
        broker.queues()
    with pytest.raises(rowq.InvalidInput, match=r"ssl_ca=missing\.pem"):
        rowq.connect(f"{tls_url}?{query}missing.pem").queues()


@pytest.mark.parametrize(
    ("given", "verifies", "checks_name"),
    [
        ({}, True, True),
        ({"ssl_verify_cert": "true", "ssl_verify_identity": "false"}, True, False),
        ({"ssl_verify_identity": "true"}, True, True),
        ({"ssl_verify_cert": "false"}, False, False),
        ({"ssl_mode": "verify-ca"}, True, False),
    ],
)
def test_pymysqls_switches_say_how_far_a_ca_is_checked(strangers_ca, given, verifies, checks_name):
    context = urls.for_pymysql({"ssl": {"ca": str(strangers_ca)}, **given})["ssl"]
    assert (context.verify_mode == ssl.CERT_REQUIRED) is verifies
    assert context.check_hostname is checks_name
    assert len(context.get_ca_certs()) == 1


@pytest.mark.databases("mysql")
def test_tls_that_was_asked_for_is_never_left_out_in_silence(url, caplog):
    """The server has no TLS."""
    for name in ("sslaccept", "ssl_mod"):
        with pytest.raises(rowq.InvalidInput, match=f"'{name}' is no TLS parameter"):
            rowq.connect(f"{url}?{name}=REQUIRED").queues()
    url = url.replace("mysql://", "mysql+mysqldb://")
    with rowq.connect(f"{url}?ssl-mode=REQUIRED", timeout=0.1) as broker:
        try:
            broker.queues()
            said = caplog.text
        except rowq.DatabaseError as error:  # As with MySQL's own library.
            said = str(error)
    assert "without TLS" in said or "SSL" in said


@pytest.mark.databases("mysql")
def test_a_url_cannot_turn_text_into_bytes(url):
    with rowq.connect(f"{url}?charset=latin1&use_unicode=0") as broker:
        assert broker.queue("jobs").send("é😀").get().payload == "é😀"


def test_asyncpgs_context_keeps_its_authorities_and_checks(strangers_ca):
    found = urls.for_psycopg([], {"ssl": ssl.create_default_context(cafile=strangers_ca)})
    assert found["sslmode"] == "verify-full"
    with open(found["sslrootcert"]) as copy:
        assert copy.read() == strangers_ca.read_text()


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
def test_what_only_the_engines_driver_can_do_is_reported_once(url, caplog):
    import asyncpg

    calls = []

    def create():
        calls.append(url)
        return asyncpg.connect(url)

    engine = engine_for(sa.make_url(url), "postgresql", is_async=True, async_creator=create)

    @sa.event.listens_for(engine.sync_engine, "connect")
    def add_codecs(connection, record):
        connection.run_async(lambda raw: asyncio.sleep(0))

    with rowq.connect(engine) as broker:
        for number in range(2):
            broker.queue("jobs").send(number)
            broker.close()
        assert take_all(broker.queue("jobs")) == [0, 1]
    assert caplog.text.count("by the Engine's URL alone") == 1
    assert caplog.text.count("add_codecs is skipped") == 1
    assert not calls, "Nothing could await the coroutine that it gives."
