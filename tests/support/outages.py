"""Spells in which a server is up but turns clients away. `url` is always an administrator's."""

import contextlib
import secrets
from collections.abc import Iterator

import sqlalchemy as sa

from tests.support.databases import autocommit

_NO_REAL_LIMIT = 10_000
_OBJECTS = ("TABLES", "SEQUENCES")


@contextlib.contextmanager
def ordinary_user(url: str) -> Iterator[str]:
    """The URL of a new user with every right in that database, and none over the server.

    An administrator is exempt from a connection limit, and from `read_only` on MySQL and MariaDB.
    """
    user_url = create_user(url)
    name = sa.make_url(user_url).username
    try:
        yield user_url
    finally:
        if _is_postgresql(url):
            _run(url, _end_sessions(f"usename = '{name}'"), f"DROP OWNED BY {name}")
        _run(url, f"DROP USER {_account(user_url)}")


def create_user(url: str) -> str:
    """As `ordinary_user`, on a server that will be thrown away."""
    name, password = f"user_{secrets.token_hex(4)}", secrets.token_hex(12)
    parsed = sa.make_url(url).set(username=name, password=password)
    user_url = parsed.render_as_string(hide_password=False)
    if _is_postgresql(url):
        _run(
            url,
            f"CREATE USER {name} PASSWORD '{password}'",
            f"GRANT ALL ON SCHEMA public TO {name}",
            *(f"GRANT ALL ON ALL {kind} IN SCHEMA public TO {name}" for kind in _OBJECTS),
            *(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO {name}" for kind in _OBJECTS),
        )
    else:
        # The server counts a user's connections only while the user has some limit.
        _run(
            url,
            f"CREATE USER {_account(user_url)} IDENTIFIED BY '{password}'"
            f" WITH MAX_USER_CONNECTIONS {_NO_REAL_LIMIT}",
            f"GRANT ALL ON {parsed.database}.* TO {_account(user_url)}",
        )
    return user_url


@contextlib.contextmanager
def connection_limit(url: str, user_url: str, most: int) -> Iterator[None]:
    """The user keeps its open connections, and can open another only while it has under `most`."""
    assert most > 0, "To MySQL, a limit of 0 means none"
    limit = "CONNECTION LIMIT" if _is_postgresql(url) else "WITH MAX_USER_CONNECTIONS"
    _run(url, f"ALTER USER {_account(user_url)} {limit} {most}")
    try:
        yield
    finally:
        _run(url, f"ALTER USER {_account(user_url)} {limit} {_NO_REAL_LIMIT}")


@contextlib.contextmanager
def read_only(url: str) -> Iterator[None]:
    """Writes are refused, as by a primary that is being switched over.

    On PostgreSQL that holds for one database, whose sessions are ended before and after. On MySQL
    and MariaDB it holds for ordinary users on the whole server, so the test must start its own.
    """
    _set_read_only(url, "ON")
    try:
        yield
    finally:
        _set_read_only(url, "OFF")


def _set_read_only(url: str, value: str) -> None:
    if not _is_postgresql(url):
        _run(url, f"SET GLOBAL read_only = {value}")
        return
    database = sa.make_url(url).database
    _run(
        url,
        "SET default_transaction_read_only = OFF",
        f"ALTER DATABASE {database} SET default_transaction_read_only = {value}",
        _end_sessions(f"datname = '{database}' AND pid <> pg_backend_pid()"),
    )


def _end_sessions(condition: str) -> str:
    """It returns once they have gone. A statement that met a dying one would be in doubt."""
    return (
        f"DO $$ DECLARE pids int[] := ARRAY(SELECT pid FROM pg_stat_activity WHERE {condition}); "
        "BEGIN PERFORM pg_terminate_backend(one) FROM unnest(pids) one; "
        "WHILE EXISTS (SELECT FROM pg_stat_activity WHERE pid = ANY (pids)) "
        "LOOP PERFORM pg_sleep(0.01), pg_stat_clear_snapshot(); END LOOP; END $$"
    )


def _account(user_url: str) -> str:
    name = sa.make_url(user_url).username
    return name if _is_postgresql(user_url) else f"'{name}'@'127.0.0.1'"


def _is_postgresql(url: str) -> bool:
    return url.startswith("postgresql")


def _run(url: str, *statements: str) -> None:
    with autocommit(url) as conn:
        for statement in statements:
            conn.exec_driver_sql(statement)
