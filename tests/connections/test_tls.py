"""Every driver and mode, against a server with no TLS, a trusted one and an untrusted one.

Whether a connection has TLS is asked of the server.
"""

import asyncio
import re
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

import rowq
from rowq.client.broker import database_of
from rowq.store.faults import Fault, fault_of, wrap
from rowq.store.statement import Statement
from tests.django.managing import database_entry, manage
from tests.support.staging import SERVERS

pytestmark = pytest.mark.slow
INNODB = pytest.mark.databases("mysql", "mariadb")
POSTGRESQL = pytest.mark.databases("postgresql")

# What a query gives with each of the servers of `places`, in their order.
OFF = ("plain", "plain", "plain", "plain")
PREFERRED = ("plain", "tls", "tls", "tls")
REQUIRED = ("refused", "tls", "tls", "tls")
AUTHORITY = ("refused", "tls", "refused", "tls")
IDENTITY = ("refused", "tls", "refused", "refused")
SYSTEMS = ("refused",) * 4
MYSQL_QUERIES = {
    "": PREFERRED,
    "sslMode=disabled": OFF,
    "ssl=false": OFF,
    "ssl_mode=PREFERRED": PREFERRED,
    "ssl=true": REQUIRED,
    "ssl-mode=REQUIRED": REQUIRED,
    "ssl_mode=REQUIRED&ssl=false": REQUIRED,
    "ssl_mode=REQUIRED&ssl_ca={ca}": AUTHORITY,
    "ssl_mode=VERIFY_CA&ssl_ca={ca}": AUTHORITY,
    "ssl_verify_cert=true&ssl_ca={ca}": AUTHORITY,
    "ssl_ca={ca}&ssl_check_hostname=false": AUTHORITY,
    "ssl_mode=VERIFY_IDENTITY&ssl-ca={ca}": IDENTITY,
    "ssl_ca={ca}": IDENTITY,
    "ssl=true&ssl_ca={ca}": IDENTITY,
    "ssl=true&ssl_ca={ca}&ssl_verify_cert=true&ssl_verify_identity=true": IDENTITY,
    "read_default_file={option_file}": AUTHORITY,
    "read_default_file={option_file}&read_default_group=mariadb_style": IDENTITY,
    "ssl_mode=VERIFY_IDENTITY": SYSTEMS,
}
POSTGRESQL_QUERIES = {
    "": PREFERRED,
    "sslmode=disable": OFF,
    "ssl=true": REQUIRED,
    "sslmode=require": REQUIRED,
    "sslmode=verify-ca&sslrootcert={ca}": AUTHORITY,
    "sslmode=verify-full&sslrootcert={ca}": IDENTITY,
    "sslmode=verify-full&sslrootcert={ca}&ssl=true": IDENTITY,
}
DRIVERS = {
    "postgresql": ("psycopg", "psycopg2", "async"),
    **dict.fromkeys(("mysql", "mariadb"), ("pymysql", "mysqldb", "async")),
}
HAS_TLS = {
    "postgresql": "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
    "mysql": "SHOW SESSION STATUS LIKE 'Ssl_cipher'",
}


@pytest.fixture
def places(database, servers, own_servers, strangers_ca):
    """A URL and an authority for: no TLS, the right authority, a wrong one, and a wrong name."""
    plain, secure = (sa.make_url(one[database].admin_url) for one in (servers, own_servers))
    ca, by_name = own_servers[database].certificate, secure.set(host="localhost")
    if database != "postgresql":  # To MySQL's C libraries, plain "localhost" means a socket file.
        by_name = secure.set(host="LOCALHOST")
    return [(plain, ca), (by_name, ca), (by_name, strangers_ca), (secure, ca)]


def outcome(target, *, is_async=False):
    """Of one connection: of rowq's pool, or of the pool of async handlers."""
    with rowq.connect(target, timeout=10) as broker:
        database = database_of(broker)
        asking = HAS_TLS[database.family]

        async def ask_async():
            engine = database.pool.create_async_engine()
            try:
                async with engine.connect() as conn:
                    return (await conn.exec_driver_sql(asking)).one()
            except rowq.RowqError:
                raise
            except Exception as error:
                raise wrap(error) from getattr(error, "orig", error)
            finally:
                await engine.dispose()

        try:
            if is_async:
                row = asyncio.run(ask_async())
            else:
                with database.pool.connection() as driver:
                    [row] = driver.execute(Statement(asking)).rows
        except rowq.DatabaseError as error:
            return "refused" if fault_of(error) is Fault.SETUP else str(error)
    return "tls" if row[-1] else "plain"


def has_mariadbs_library():
    import MySQLdb

    return MySQLdb.get_client_info().startswith(("3.", "10."))


@pytest.mark.databases(*SERVERS)
@pytest.mark.parametrize("number", range(3), ids=["usual driver", "other driver", "async driver"])
def test_each_driver_gets_what_its_url_asks_for_or_is_refused(database, number, places, tmp_path):
    driver, option_file = DRIVERS[database][number], tmp_path / "my.cnf"
    wanted = dict(POSTGRESQL_QUERIES if database == "postgresql" else MYSQL_QUERIES)
    if driver == "mysqldb" and has_mariadbs_library():
        unlike = {PREFERRED: OFF, AUTHORITY: IDENTITY}
        wanted = {query: unlike.get(one, one) for query, one in wanted.items()}

    def attempt(query, url, ca):
        more = "[mariadb_style]\nssl=1\nssl-verify-server-cert=1\n"
        option_file.write_text(f'[client]\nssl-mode=REQUIRED\nssl-ca="{ca}"\n{more}')
        url = url.update_query_string(query.format(ca=ca, option_file=option_file))
        return outcome(url.set(drivername=f"{database}+{driver}"), is_async=driver == "async")

    assert {query: tuple(attempt(query, *one) for one in places) for query in wanted} == wanted


@pytest.mark.databases(*SERVERS)
def test_an_async_engines_context_is_obeyed(database, places):
    driver = "postgresql+asyncpg" if database == "postgresql" else "mysql+aiomysql"
    for checks_name, wanted in ((True, IDENTITY), (False, AUTHORITY)):
        for is_async in (False, True):
            found = []
            for url, ca in places:
                context = ssl.create_default_context(cafile=ca)
                context.check_hostname = checks_name
                url = url.set(drivername=driver)
                engine = create_async_engine(url, connect_args={"ssl": context})
                found.append(outcome(engine, is_async=is_async))
            assert tuple(found) == wanted


@POSTGRESQL
def test_a_context_that_hides_its_authorities_is_refused(url, strangers_ca):
    context = ssl.create_default_context(capath=strangers_ca.parent)
    url = sa.make_url(url).set(drivername="postgresql+asyncpg")
    with pytest.raises(rowq.InvalidInput, match="capath"):
        outcome(create_async_engine(url, connect_args={"ssl": context}))


@INNODB
def test_a_blocking_engines_own_connections_are_checked(places):
    for driver, arguments in {
        "mysqldb": {"ssl_mode": "REQUIRED"},
        "pymysql": {"ssl": {"check_hostname": False}},
    }.items():
        urls = [url.set(drivername=f"mysql+{driver}") for url, _ in places]
        engines = [sa.create_engine(url, connect_args=arguments) for url in urls]
        assert tuple(map(outcome, engines)) == REQUIRED
        for engine in engines:
            engine.dispose()


@pytest.mark.databases("mariadb")
def test_djangos_settings_hold_for_its_connection_and_for_rowqs(url):
    """The server has no TLS."""
    program = """
import rowq
from django.core.management import call_command
from rowq.django import broker

for use in (broker.migrate, broker.queues, lambda: call_command("rowq", "migrate")):
    try:
        use()
    except Exception as error:
        print("refused:", error)
"""
    settings = {"DATABASES": {"default": database_entry(url, ssl_mode="REQUIRED")}}
    printed = manage(settings, "shell", "-v0", "-c", program)
    assert printed.count("refused:") == 3 == len(re.findall("TLS is REQ|SSL is req", printed)), (
        printed
    )


@INNODB
@pytest.mark.parametrize("is_async", [False, True])
def test_nothing_is_sent_to_a_server_that_offers_no_tls(url, is_async):
    """A listener passes on the real server's greeting, and keeps what comes back."""
    url = sa.make_url(url)

    def greet():
        with listener.accept()[0] as client, socket.create_connection((url.host, url.port)) as real:
            client.sendall(real.recv(4096))
            return client.recv(4096)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        listener.settimeout(60)
        answer = thread.submit(greet)
        through = url.set(port=listener.getsockname()[1], query={"ssl": "true"})
        assert (outcome(through, is_async=is_async), answer.result()) == ("refused", b"")


@pytest.mark.databases("mariadb")
def test_a_refusal_is_said_at_once_and_names_its_cause(url):
    for query, kind, words in (
        ("ssl=true", rowq.DatabaseError, "TLS is REQUIRED, but"),
        ("ssl_mod=REQUIRED", rowq.InvalidInput, "'ssl_mod' is no TLS parameter"),
        ("ssl_mode=sure", rowq.InvalidInput, "is one of DISABLED"),
        ("ssl_ca=missing.pem", rowq.InvalidInput, r"ssl_ca=missing\.pem"),
    ):
        with pytest.raises(kind, match=words) as raised:
            rowq.connect(f"{url}?{query}").queues()
        assert type(raised.value) is kind
