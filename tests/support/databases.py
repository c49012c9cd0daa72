"""Plain access to test databases, with nothing of rowq in between."""

import contextlib
import secrets
from collections.abc import Iterator

import sqlalchemy as sa

_DRIVERS = {
    "sqlite": "sqlite",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}


def plain_engine(url: str, **options: object) -> sa.Engine:
    parsed = sa.make_url(url)
    if parsed.get_backend_name() in ("mysql", "mariadb") and not parsed.query:
        # Or PyMySQL would spend 40 ms on the system's certificates at each login.
        options["connect_args"] = {"ssl_disabled": True, **options.get("connect_args", {})}
    return sa.create_engine(parsed.set(drivername=_DRIVERS[parsed.get_backend_name()]), **options)


@contextlib.contextmanager
def autocommit(url: str) -> Iterator[sa.Connection]:
    engine = plain_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as conn:
        yield conn


def answers(url: str) -> bool:
    try:
        with autocommit(url):
            return True
    except sa.exc.DBAPIError:
        return False


def with_port(url: str, port: int) -> str:
    return sa.make_url(url).set(port=port).render_as_string(hide_password=False)


class DatabaseHost:
    """A running server, whoever started it."""

    def __init__(self, admin_url: str) -> None:
        self.admin_url = admin_url
        self._admin = plain_engine(
            admin_url, isolation_level="AUTOCOMMIT", pool_pre_ping=True, pool_size=1
        )
        self._is_postgresql = admin_url.startswith("postgresql")
        self._created: set[str] = set()

    def create_database(self) -> str:
        name = f"test_{secrets.token_hex(6)}"
        with self._admin.connect() as conn:
            conn.exec_driver_sql(f"CREATE DATABASE {name}")
        url = sa.make_url(self.admin_url).set(database=name).render_as_string(hide_password=False)
        self._created.add(url)
        return url

    def drop_database(self, url: str) -> None:
        self.end_connections(url)
        force = " WITH (FORCE)" if self._is_postgresql else ""
        with self._admin.connect() as conn:
            conn.exec_driver_sql(f"DROP DATABASE IF EXISTS {sa.make_url(url).database}{force}")
        self._created.discard(url)

    def end_connections(self, url: str) -> None:
        database = (sa.make_url(url).database,)
        with self._admin.connect() as conn:
            if self._is_postgresql:
                conn.exec_driver_sql(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s",
                    database,
                )
                return
            listing = "SELECT id FROM information_schema.processlist WHERE db = %s"
            for connection_id in conn.exec_driver_sql(listing, database).scalars().all():
                # It may have closed by itself since the listing.
                with contextlib.suppress(sa.exc.DBAPIError):
                    conn.exec_driver_sql(f"KILL {connection_id}")

    def empty_database(self, url: str) -> None:
        """Leave only rowq's tables, migrated and without rows."""
        self.end_connections(url)
        with autocommit(url) as conn:
            if not self._is_postgresql:
                conn.exec_driver_sql("SET foreign_key_checks = 0")
            schema = "current_schema()" if self._is_postgresql else "database()"
            tables = conn.exec_driver_sql(
                "SELECT table_name, table_type FROM information_schema.tables"
                f" WHERE table_schema = {schema}"
            )
            statements = []
            for name, table_type in sorted(tables, key=lambda row: row[0].startswith("rowq_")):
                quoted = conn.dialect.identifier_preparer.quote(name)
                kind = "VIEW" if table_type == "VIEW" else "TABLE"
                if not name.startswith("rowq_"):
                    statements.append(f"DROP {kind} IF EXISTS {quoted} CASCADE")
                elif kind == "TABLE" and name != "rowq_schema":
                    statements.append(f"DELETE FROM {quoted}")
            for sql in [";".join(statements)] if self._is_postgresql else statements:
                conn.exec_driver_sql(sql)

    def close(self) -> None:
        for url in list(self._created):
            self.drop_database(url)
        self._admin.dispose()
