"""All that a database's catalogue says about rowq's tables and views, as one comparable value."""

import re

from tests.support.databases import autocommit

_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)"
_CHECK = re.compile(rf"CONSTRAINT \w+ CHECK {_PARENTHESES}")
_POSTGRESQL = (
    "SELECT c.relname, a.attname, format_type(a.atttypid, a.atttypmod), a.attnotnull, "
    "a.attidentity, a.attstorage, a.attcollation::regcollation, pg_get_expr(d.adbin, d.adrelid) "
    "FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 "
    "LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (c.oid, a.attnum) WHERE NOT a.attisdropped",
    "SELECT relname, relkind, reloptions, pg_get_viewdef(oid) FROM pg_class",
    "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint",
    "SELECT indexname, indexdef FROM pg_indexes",
)
_MYSQL = (
    "SELECT table_name, column_name, column_type, is_nullable, column_default, collation_name, "
    "extra FROM information_schema.columns WHERE table_schema = DATABASE()",
    "SELECT table_name, engine, create_options, table_comment FROM information_schema.tables "
    "WHERE table_schema = DATABASE()",
    "SELECT table_name, index_name, seq_in_index, column_name, non_unique, collation, "
    "index_comment FROM information_schema.statistics WHERE table_schema = DATABASE()",
    "SELECT constraint_name, check_clause FROM information_schema.check_constraints "
    "WHERE constraint_schema = DATABASE()",
    "SELECT table_name, REPLACE(view_definition, CAST(DATABASE() AS BINARY), '') "
    "FROM information_schema.views WHERE table_schema = DATABASE()",
)
_SQLITE = (
    "SELECT name, sql FROM sqlite_master WHERE type <> 'table'",
    "SELECT t.name, c.name, iif(c.pk, c.type, replace(c.type, 'BIGINT', 'INTEGER')), "  # The same.
    'c."notnull", c.dflt_value, c.pk '
    "FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'",
    "SELECT name, sql LIKE '%AUTOINCREMENT%' FROM sqlite_master WHERE type = 'table'",
)
_QUERIES = {"sqlite": _SQLITE, "postgresql": _POSTGRESQL}


def catalogue(url):
    """It leaves out the order of columns, which nothing depends on."""
    with autocommit(url) as conn:
        queries = _QUERIES.get(conn.dialect.name, _MYSQL)
        rows = [row for query in queries for row in conn.exec_driver_sql(query)]
        if conn.dialect.name == "sqlite":  # It keeps checks only in each table's text.
            for name, sql in conn.exec_driver_sql("SELECT name, sql FROM sqlite_master"):
                rows += [(name, one) for one in _CHECK.findall(sql or "")]
    return {tuple(map(str, row)) for row in rows if row[0].startswith("rowq_")}
