"""Primitives that differ between databases, never whole operations."""

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.store.dialects.base import Dialect
from rowq.store.dialects.mysql import MariaDB, MySQL
from rowq.store.dialects.postgresql import PostgreSQL
from rowq.store.dialects.sqlite import SQLite

DIALECTS = {dialect.name: dialect for dialect in (SQLite(), PostgreSQL(), MySQL(), MariaDB())}


def dialect_named(name: str) -> Dialect:
    if name not in DIALECTS:
        raise InvalidInput(f"rowq runs on {', '.join(DIALECTS)}, not on {brief(name)}.")
    return DIALECTS[name]
