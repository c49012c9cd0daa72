"""Keeps rowq's tables in a PostgreSQL schema of their own.

The search path cannot do that: on a caller's connection it is the caller's, and behind a pooler it
does not last. So all SQL is written with bare names, and on its way to the driver each of rowq's
names gets the schema put before it. Those names come from the declared schema, so a new table
needs nothing here. A catalogue query finds rowq's objects with `pg_table_is_visible(oid)`, which
is turned into a test of the schema.
"""

import os
import re
from functools import cache, lru_cache

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.store.dialects.base import Dialect
from rowq.store.dialects.postgresql import PostgreSQL
from rowq.store.schema.tables import DOMAINS, TABLES, VIEW
from rowq.store.schema.upgrades import UPGRADES

_NAME = re.compile(r"(?!pg_)[\w-]+")
_LONGEST_NAME_BYTES = 63
_DROPPED = [name for upgrade in UPGRADES.values() for name in upgrade.dropped]
_OWN_NAMES = {*TABLES, *DOMAINS, VIEW, *_DROPPED}
_PIECES = re.compile(
    r"""EXECUTE\ '(?P<dynamic>[^']*)'
    | '[^']*' | "[^"]*"  # These may hold a user's text, and stay as they are.
    | pg_table_is_visible\((?P<oid>[\w.]+)\)
    | (?P<dropping>DROP\ INDEX\ (?:CONCURRENTLY\ )?(?:IF\ EXISTS\ )?)(?P<index>rowq_\w+)
    | (?<![\w.])(?P<name>rowq_\w+)(?![\w.])""",
    re.VERBOSE,
)


def check_schema_name(name: object, what: str) -> str:
    if (
        isinstance(name, str)
        and _NAME.fullmatch(name)
        and len(name.encode()) <= _LONGEST_NAME_BYTES
    ):
        return name
    raise InvalidInput(
        f"{what} is up to {_LONGEST_NAME_BYTES} bytes of letters, digits, _ and -, and does not "
        f"start with pg_. It cannot be {brief(name)}."
    )


def chosen_schema_name(given: str | None, in_url: object = None) -> str | None:
    """The argument, or else the URL's `schema_name` parameter, or else $ROWQ_SCHEMA_NAME."""
    if given is not None:
        return given
    if in_url is not None:
        return check_schema_name(in_url, "The URL's schema_name")
    name = os.environ.get("ROWQ_SCHEMA_NAME")
    return check_schema_name(name, "The schema's name") if name else None


def in_schema(dialect: Dialect, schema_name: str | None) -> Dialect:
    """SQLite ignores the name, so that an application can be developed and tested there."""
    if schema_name is None or dialect.family == "sqlite":
        return dialect
    if dialect.family != "postgresql":
        raise InvalidInput(
            "schema_name is for PostgreSQL. On MySQL and MariaDB a schema is a database: "
            "name it in the URL, and leave out schema_name and $ROWQ_SCHEMA_NAME."
        )
    return _dialect_for(schema_name)


class _InSchema(PostgreSQL):
    def __init__(self, name: str) -> None:
        self.schema_name, self._quoted = name, self.quote(name)
        # With IF NOT EXISTS, it would need the right to create schemas even if this one exists.
        self.schema_creation = (
            f"DO $$ BEGIN IF to_regnamespace('{self._quoted}') IS NULL "
            f"THEN CREATE SCHEMA {self._quoted}; END IF; END $$",
        )
        self._remembered = lru_cache(maxsize=1024)(self._qualified)

    def qualify(self, text: str) -> str:
        return self._remembered(text) if len(text) < 20_000 else self._qualified(text)

    def _qualified(self, text: str) -> str:
        return _PIECES.sub(self._piece, text)

    def _piece(self, found: re.Match[str]) -> str:
        if found["dynamic"]:
            return f"EXECUTE '{self._qualified(found['dynamic'])}'"
        if found["oid"]:
            return (
                f"({found['oid']} IN (SELECT inside.oid FROM pg_class inside "
                f"WHERE inside.relnamespace = to_regnamespace('{self._quoted}')))"
            )
        if found["dropping"]:
            return f"{found['dropping']}{self._quoted}.{found['index']}"
        return f"{self._quoted}.{found[0]}" if found["name"] in _OWN_NAMES else found[0]


_dialect_for = cache(_InSchema)
