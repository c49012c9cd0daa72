"""Reads a database URL as other tools write it, and puts it in the form that rowq needs.

The parameters of asyncpg and psycopg2 become those of psycopg, which are libpq's. Those of MySQL's
client and drivers become those of PyMySQL and aiomysql.
"""

import asyncio
import atexit
import inspect
import logging
import math
import os
import re
import ssl
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import sqlalchemy
from sqlalchemy.engine import URL, Engine

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief

logger = logging.getLogger("rowq")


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


_POSTGRESQL_RENAMED = {"database": "dbname", "timeout": "connect_timeout", "ssl": "sslmode"}
_SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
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
        kept["ssl"] = _SSL_MODES.get(str(kept["ssl"]).lower(), kept["ssl"])
    return {_POSTGRESQL_RENAMED.get(name, name): value for name, value in kept.items()}


def for_psycopg(arguments: list[Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """From what any of the drivers would have been called with."""
    from psycopg.conninfo import conninfo_to_dict

    left_out = _DRIVERS_OWN | {"prepare_threshold", "client_encoding"}  # rowq needs its own.
    given = {name: one for name, one in parameters.items() if name not in left_out}
    found: dict[str, Any] = conninfo_to_dict(given.pop("dsn", None) or next(iter(arguments), ""))
    found |= _tls(given.pop("ssl", None))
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


def _tls(given: Any) -> dict[str, str]:
    """asyncpg's `ssl`: a mode's name, a boolean or a context. A context hides its client key."""
    if given is None:
        return {}
    if isinstance(given, str):
        return {"sslmode": _SSL_MODES.get(given.lower(), given)}
    if given is False:
        return {"sslmode": "disable"}
    context = ssl.create_default_context() if given is True else given
    if context.verify_mode == ssl.CERT_NONE:
        return {"sslmode": "require"}
    trusted = "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True)))
    return {
        "sslmode": "verify-full" if context.check_hostname else "verify-ca",
        "sslrootcert": _file_with(trusted, os.getpid()) if trusted else "system",
    }


@cache
def _file_with(certificates: str, owner: int) -> str:
    """libpq reads certificates only from a file. Each process has its own, and removes it."""
    with tempfile.NamedTemporaryFile("w", prefix="rowq-", suffix=".pem", delete=False) as file:
        file.write(certificates)
    atexit.register(lambda: os.remove(file.name) if os.getpid() == owner else None)
    return file.name


_FILES = ("ca", "capath", "cert", "key", "cipher")
_SWITCHES = ("mode", "disabled", "verify_cert", "verify_identity", "check_hostname")
# By their letters alone, since tools write ssl-mode, sslMode and ssl_mode.
_TLS_NAMES = {f"ssl{name.replace('_', '')}": f"ssl_{name}" for name in (*_FILES, *_SWITCHES)}
_KNOWN_TLS = {"ssl", "ssl_key_password", "ssl_verify_mode", *_TLS_NAMES.values()}
_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_MODE_NAMES = {
    **dict.fromkeys(("TRUE", "1", "REQUIRE"), "REQUIRED"),
    **dict.fromkeys(("FALSE", "0", "DISABLE"), "DISABLED"),
    "PREFER": "PREFERRED",
    "VERIFY_FULL": "VERIFY_IDENTITY",
}
_MYSQL_RENAMED = {"db": "database", "passwd": "password"}
# What every driver takes. The rest tunes one of them.
_SHARED = frozenset(
    {"host", "port", "unix_socket", "user", "password", "database", "connect_timeout"}
    | {"init_command", "sql_mode", "read_default_file", "read_default_group", "client_flag"}
    | {"local_infile", "program_name", "server_public_key"}
)


def mysql_query(query: Mapping[str, Any]) -> dict[str, Any]:
    found = {}
    for name, value in query.items():
        found[_TLS_NAMES.get(name.lower().replace("-", "").replace("_", ""), name)] = value
    found.pop("use_unicode", None)  # rowq needs text as text.
    if "ssl" in found:
        found.setdefault("ssl_mode", found.pop("ssl"))
    if "ssl_mode" in found:
        found["ssl_mode"] = _mode(found["ssl_mode"])
    return found


def shared_by_drivers(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """From what any of the drivers would have been called with, under PyMySQL's names."""
    renamed = {_MYSQL_RENAMED.get(name, name): value for name, value in parameters.items()}
    return {name: one for name, one in renamed.items() if name in _SHARED or name[:3] == "ssl"}


@cache
def pymysql_class() -> Callable[..., Any]:
    """Where TLS is only preferred, PyMySQL checks no certificate, yet loads the system's
    authorities at each login. That takes 50 ms, and an outage is followed by many logins."""
    from pymysql import connections

    unchecked = _context("PREFERRED", {})

    class Connection(connections.Connection):
        def _create_ssl_ctx(self, given: object) -> object:
            return super()._create_ssl_ctx(given or unchecked)  # type: ignore[misc]

    return Connection


def for_pymysql(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """With every parameter about TLS made into one context.

    PyMySQL has no `ssl_mode`, takes the text "false" for true, and forgets a URL's `ssl_ca` once
    it is told to verify.
    """
    found = {name: value for name, value in parameters.items() if not name.startswith("ssl")}
    if unknown := sorted(parameters.keys() - found.keys() - _KNOWN_TLS):
        raise InvalidInput(  # To pass it by could leave the connection without TLS.
            f"{brief(unknown[0])} is no TLS parameter that rowq knows. Use ssl_mode, with ssl_ca, "
            "ssl_cert and ssl_key."
        )
    if isinstance(given := parameters.get("ssl"), ssl.SSLContext):
        return found | {"ssl": given}
    tls = dict(given) if isinstance(given, Mapping) else {}
    tls |= {name[4:]: one for name, one in parameters.items() if name.startswith("ssl_")}
    mode = _mode_of(tls, is_asked_for=bool(given))
    if mode == "DISABLED":
        return found | {"ssl_disabled": True}
    if mode == "PREFERRED" and not tls.get("cert"):
        return found
    return found | {"ssl": _context(mode, tls)}


def for_aiomysql(parameters: Mapping[str, Any]) -> dict[str, Any]:
    found = for_pymysql(shared_by_drivers(parameters))
    found.pop("ssl_disabled", None)
    found["db"] = found.pop("database", None)
    return found | {"charset": "utf8mb4"}


def warn_if_unencrypted(connection: Any, parameters: Mapping[str, Any]) -> None:
    """For mysqlclient. Built on MariaDB's library, it goes on without the TLS that was required."""
    if parameters.get("ssl_mode") != "REQUIRED":
        return
    with connection.cursor() as cursor:
        cursor.execute("SHOW SESSION STATUS LIKE 'Ssl_cipher'")
        if not any(cipher for _, cipher in cursor.fetchall()):
            logger.warning(
                "ssl_mode is REQUIRED, but mysqlclient has connected without TLS. Turn TLS on at "
                "the server. VERIFY_CA would refuse such a connection."
            )


def _mode(text: object) -> str:
    name = str(text).upper().replace("-", "_")
    if (mode := _MODE_NAMES.get(name, name)) not in _MODES:
        raise InvalidInput(f"ssl_mode is one of {', '.join(_MODES)}; not {brief(text)}.")
    return mode


def _mode_of(tls: Mapping[str, Any], *, is_asked_for: bool) -> str:
    """With no `ssl_mode`, a CA means that the certificate and the host's name are both checked."""

    def is_on(name: str, default: bool) -> bool:
        value = tls.get(name)
        off = ("false", "0", "no", "off", "none", "")
        return default if value is None else str(value).lower() not in off

    if tls.get("mode"):
        return _mode(tls["mode"])
    if is_on("disabled", False):
        return "DISABLED"
    has_ca = bool(tls.get("ca") or tls.get("capath"))
    checks_name = is_on("check_hostname", has_ca and tls.get("verify_cert") is None)
    if is_on("verify_identity", checks_name):
        return "VERIFY_IDENTITY"
    if is_on("verify_cert", is_on("verify_mode", has_ca)):
        return "VERIFY_CA"
    return "REQUIRED" if is_asked_for or has_ca or tls.get("cert") else "PREFERRED"


def _context(mode: str, tls: Mapping[str, Any]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.get("ca"), capath=tls.get("capath"))
        if tls.get("cert"):
            password = tls.get("key_password") or tls.get("password")
            context.load_cert_chain(tls["cert"], tls.get("key"), password)
        if tls.get("cipher"):
            context.set_ciphers(tls["cipher"])
    except OSError as error:
        named = ", ".join(f"ssl_{name}={tls[name]}" for name in _FILES if tls.get(name))
        raise InvalidInput(f"TLS cannot be set up with {named}: {error}") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The certificates that MySQL makes fail it.
    context.check_hostname = mode == "VERIFY_IDENTITY"
    context.verify_mode = ssl.CERT_REQUIRED if mode.startswith("VERIFY") else ssl.CERT_NONE
    return context
