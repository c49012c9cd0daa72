"""Reads the ROWQ setting, and turns an entry of DATABASES into a way to log in."""

from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from sqlalchemy import URL

from rowq.model.limits import brief

_CONNECT_OPTIONS = ("SCHEMA_NAME", "POLL_INTERVAL", "NOTIFY", "POOL_SIZE", "TIMEOUT")
_DRIVERS = {"psycopg2": "+psycopg2", "MySQLdb": "+mysqldb"}
# These suit a connection to Django's ORM, and would change what rowq reads on its own.
_FOR_THE_ORM = {"context", "cursor_factory", "prepare_threshold", "conv", "client_flag", "charset"}
# No other connection can open a database that is in memory, and none can open this file.
_IN_MEMORY = URL.create("sqlite", database="file:in-memory", query={"uri": "true", "mode": "ro"})


def rowq_setting() -> Mapping[str, Any]:
    setting = getattr(settings, "ROWQ", {})
    if not isinstance(setting, Mapping):
        raise ImproperlyConfigured('ROWQ must be a dict, such as {"DATABASE": "default"}.')
    known = ("DATABASE", *_CONNECT_OPTIONS)
    for name in setting:
        if name not in known:
            raise ImproperlyConfigured(f"ROWQ has no {brief(name)}. It takes {', '.join(known)}.")
    return setting


def database_alias() -> str:
    alias = rowq_setting().get("DATABASE", DEFAULT_DB_ALIAS)
    if not isinstance(alias, str) or alias not in connections:
        raise ImproperlyConfigured(
            f'ROWQ["DATABASE"] is {brief(alias)}, but DATABASES has only {", ".join(connections)}.'
        )
    return alias


def connect_options() -> dict[str, Any]:
    return {name.lower(): value for name, value in rowq_setting().items() if name != "DATABASE"}


def make_sqlite_wait() -> None:
    """By default a transaction that reads and then writes fails at once beside another writer, as
    a worker is. One that takes the write lock as it begins waits for its turn."""
    connection = connections[database_alias()]
    if connection.vendor == "sqlite":
        connection.settings_dict["OPTIONS"].setdefault("transaction_mode", "IMMEDIATE")


def is_in_memory(connection: Any) -> bool:
    return bool(connection.vendor == "sqlite" and connection.is_in_memory_db())


def driver_arguments(connection: Any) -> dict[str, Any]:
    """What Django gives its driver for a server, TLS and the other OPTIONS included."""
    if connection.vendor == "sqlite":
        return {}
    given = connection.get_connection_params()
    arguments = {name: value for name, value in given.items() if name not in _FOR_THE_ORM}
    if role := connection.settings_dict["OPTIONS"].get("assume_role"):
        arguments["assume_role"] = role
    return arguments


def short_url(connection: Any) -> URL:
    """Names the driver and the database. `driver_arguments` has the rest."""
    values = connection.settings_dict
    if connection.vendor not in ("sqlite", "postgresql", "mysql"):
        raise ImproperlyConfigured(
            f"rowq runs on SQLite, PostgreSQL, MySQL and MariaDB, but the ENGINE of DATABASES"
            f'["{connection.alias}"] is {values["ENGINE"]}. Name another in ROWQ["DATABASE"].'
        )
    name = str(values["NAME"] or "")
    if connection.vendor == "sqlite":
        if is_in_memory(connection):
            return _IN_MEMORY
        if name.startswith("file:"):
            path, _, query = name.partition("?")
            return URL.create("sqlite", database=path).update_query_string(f"uri=true&{query}")
        return URL.create("sqlite", database=name)
    host, port = values["HOST"], str(values["PORT"] or "")
    is_plain = host and not set(host) & set("/,@")
    return URL.create(
        connection.vendor + _DRIVERS.get(connection.Database.__name__, ""),
        username=values["USER"] or None,
        host=host if is_plain else None,
        port=int(port) if is_plain and port.isdigit() else None,
        database=name or None,
    )


def whole_url(connection: Any) -> str:
    """With the password and the options, for the commands that take a URL."""
    url, arguments = short_url(connection), driver_arguments(connection)
    url = url.set(password=arguments.pop("password", None))
    for name in ("user", "dbname", "database", *(("host", "port") if url.host else ())):
        arguments.pop(name, None)
    if isinstance(arguments.get("ssl"), Mapping):
        arguments |= {f"ssl_{name}": value for name, value in arguments.pop("ssl").items()}
    query = {name: str(value) for name, value in arguments.items() if value is not None}
    if schema_name := rowq_setting().get("SCHEMA_NAME"):
        query["schema_name"] = schema_name
    return url.update_query_dict(query).render_as_string(hide_password=False)
