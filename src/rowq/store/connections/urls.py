"""Reads a database URL as other tools write it, and puts it in the form that rowq needs.

The parameters of asyncpg and psycopg2 become those of psycopg, which are libpq's. Those of MySQL's
client and drivers become those of PyMySQL. tls.py reads the ones about TLS.
"""

import asyncio
import inspect
import math
import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import sqlalchemy
from sqlalchemy.engine import URL, Engine

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.store.connections import tls

_FAMILIES = {"postgres": "postgresql", "mariadb": "mysql"}
_DRIVERS = {"sqlite": "pysqlite", "postgresql": "psycopg", "mysql": "pymysql"}
_OTHER_DRIVERS = ("psycopg2", "mysqldb")
_EXAMPLES = (
    "sqlite:///app.db, postgresql://user:password@host/app or mysql://user:password@host/app"
)
_HOST = r"(\[[\w:.%]+\]|[\w.-]+)(?::(\d+))?"
_SEVERAL_HOSTS = re.compile(
    rf"(?P<start>postgres[\w+]*://(?:[^@]*@)?)(?P<hosts>{_HOST}(?:,{_HOST})+)"
    r"(?P<rest>(?:/[^@?]*)?(?:\?.*)?)"
)


def parse_url(target: object) -> URL:
    target = getattr(target, "sync_engine", target)
    if not isinstance(target, str | URL | Engine):
        raise InvalidInput(f"Give a database URL or a SQLAlchemy Engine, not {brief(target)}.")
    try:
        url = target.url if isinstance(target, Engine) else _read(target)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        url = None
    # Never quoted: an unescaped @ would leave part of the password in the host's name.
    if url is None or (url.host and "@" in f"{url.host}{url.database}"):
        raise InvalidInput(
            f"The database URL cannot be read. It looks like {_EXAMPLES}, "
            "with special characters in the password percent-encoded."
        )
    backend, _, driver = url.drivername.partition("+")
    family = _FAMILIES.get(backend, backend)
    if family not in _DRIVERS:
        raise InvalidInput(f"rowq does not run on {brief(backend)}. Use {_EXAMPLES}.")
    if family == "sqlite":
        url = _with_absolute_path(url)
    else:
        convert = mysql_query if family == "mysql" else postgresql_query
        url = url.set(query=convert(url.query))
    return url.set(
        drivername=f"{family}+{driver if driver in _OTHER_DRIVERS else _DRIVERS[family]}"
    )


def printable(url: URL) -> str:
    """The URL with no password, in its place or among the query's parameters."""
    place = {name: url.query[name] for name in ("host", "port") if name in url.query}
    bare = url.set(drivername=url.get_backend_name(), query=place)
    return bare.render_as_string(hide_password=True)


def _read(text: str | URL) -> URL:
    """SQLAlchemy takes libpq's list of hosts only among the query's parameters."""
    if not (isinstance(text, str) and (found := _SEVERAL_HOSTS.fullmatch(text))):
        return sqlalchemy.make_url(text)
    places = re.findall(_HOST, found["hosts"])
    hosts = ",".join(host.strip("[]") for host, _ in places)
    ports = ",".join(port or "5432" for _, port in places)
    url = sqlalchemy.make_url(found["start"] + found["rest"])
    return url.update_query_dict({"host": hosts, "port": ports})


def _with_absolute_path(url: URL) -> URL:
    if not url.database or ":memory:" in url.database or url.query.get("mode") == "memory":
        raise InvalidInput(
            "An in-memory SQLite database cannot be shared between connections. "
            "Name a file, as in sqlite:///app.db; rowq.testing makes a scratch one."
        )
    return url if url.query.get("uri") else url.set(database=os.path.abspath(url.database))


_POSTGRESQL_RENAMED = {"database": "dbname", "timeout": "connect_timeout"}
# They tune one driver, and say nothing of where a connection leads or how it is secured.
_DRIVERS_OWN = frozenset(
    {"statement_cache_size", "max_cached_statement_lifetime", "max_cacheable_statement_size"}
    | {"prepared_statement_cache_size", "prepared_statement_name_func", "command_timeout"}
    | {"async_fallback", "loop", "connection_class", "record_class", "connection_factory"}
    | {"context", "cursor_factory", "row_factory", "autocommit"}
)


def postgresql_query(query: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in query.items() if name not in _DRIVERS_OWN}
    if "ssl" in kept:
        kept["sslmode"] = tls.libpq_mode(kept.pop("ssl"), kept.get("sslmode", "disable"))
    return {_POSTGRESQL_RENAMED.get(name, name): value for name, value in kept.items()}


def for_psycopg(arguments: list[Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """From what any of the drivers would have been called with."""
    from psycopg.conninfo import conninfo_to_dict

    left_out = _DRIVERS_OWN | {"prepare_threshold", "client_encoding"}  # rowq needs its own.
    given = {name: one for name, one in parameters.items() if name not in left_out}
    found: dict[str, Any] = conninfo_to_dict(given.pop("dsn", None) or next(iter(arguments), ""))
    found |= tls.from_asyncpg(given.pop("ssl", None))
    if given.pop("direct_tls", None):
        found["sslnegotiation"] = "direct"
    if settings := dict(given.pop("server_settings", None) or {}):
        if "application_name" in settings:  # PgBouncer takes it only by itself.
            found["application_name"] = settings.pop("application_name")
        pairs = (re.sub(r"[\s\\]", r"\\\g<0>", f"{name}={one}") for name, one in settings.items())
        found["options"] = " ".join(f"-c{pair}" for pair in pairs)
    if callable(given.get("password")):
        given["password"] = _password_from(given["password"])
    if given.get("timeout") is not None:
        given["timeout"] = math.ceil(float(given["timeout"]))
    for name, value in given.items():
        if value is not None:
            joined = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
            found[_POSTGRESQL_RENAMED.get(name, name)] = joined
    return found


def _password_from(function: Any) -> Any:
    password = function()
    if not inspect.iscoroutine(password):
        return password
    with ThreadPoolExecutor(1) as thread:  # This thread may have a running loop.
        return thread.submit(asyncio.run, password).result()


_MYSQL_RENAMED = {"db": "database", "passwd": "password"}
# What every driver takes. The rest tunes one of them.
_SHARED = frozenset(
    {"host", "port", "unix_socket", "user", "password", "database", "connect_timeout"}
    | {"init_command", "sql_mode", "read_default_file", "read_default_group", "client_flag"}
    | {"local_infile", "program_name", "server_public_key"}
)


def mysql_query(query: Mapping[str, Any]) -> dict[str, Any]:
    found = {tls.usual_name(name): value for name, value in query.items()}
    found.pop("use_unicode", None)  # rowq needs text as text.
    if "ssl" in found:  # SQLAlchemy keeps the files of TLS under that name.
        found["ssl_use"] = found.pop("ssl")
    for name in found.keys() & {"ssl_mode", "ssl_use"}:
        found[name] = tls.mode_named(found[name]).name
    return found


def shared_by_drivers(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """From what any of the drivers would have been called with, under PyMySQL's names."""
    renamed = {_MYSQL_RENAMED.get(name, name): value for name, value in parameters.items()}
    return {name: one for name, one in renamed.items() if name in _SHARED or name[:3] == "ssl"}
