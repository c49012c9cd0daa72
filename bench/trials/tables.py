"""Plain SQL on a trial's database: fills large tables quickly, and counts what a trial left."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import sqlalchemy as sa

import rowq
from bench.child import Figures, expect
from bench.timing import QUEUE
from tests.support.databases import plain_engine

_ROWS_PER_STATEMENT = 100_000
_SESSION = {
    "mysql": [f"SET cte_max_recursion_depth = {_ROWS_PER_STATEMENT}", "SET sql_log_bin = 0"],
    "mariadb": [f"SET max_recursive_iterations = {_ROWS_PER_STATEMENT}"],
}


class Tables:
    """Migrates the database. In a column's SQL, `n` is the row's number."""

    def __init__(self, url: str) -> None:
        with rowq.connect(url) as broker:
            broker.migrate()
        self.database = url.partition(":")[0]
        patience = {"timeout": 60} if self.database == "sqlite" else {}
        engine = plain_engine(url, isolation_level="AUTOCOMMIT", connect_args=patience)
        self._conn = engine.connect().execution_options(no_parameters=True)
        for setting in _SESSION.get(self.database, []):
            self.run(setting)
        self.payload = self.concat("""'{"n":'""", "n", """',"to":"ada@example.com"}'""")

    def run(self, sql: str) -> None:
        self._conn.exec_driver_sql(sql).close()

    def row(self, sql: str) -> tuple[Any, ...]:
        return tuple(self._conn.exec_driver_sql(sql).one())

    def count(self, source: str) -> int:
        return int(self.row(f"SELECT count(*) FROM {source}")[0])

    def concat(self, *parts: str) -> str:
        if self.database == "sqlite":
            return " || ".join(f"({part})" for part in parts)
        return f"concat({', '.join(parts)})"

    def filler(self, size: int) -> str:
        return (
            f"hex(zeroblob({size // 2}))" if self.database == "sqlite" else f"repeat('0', {size})"
        )

    def padded_payload(self, size: int) -> str:
        return self.concat("""'{"n":'""", "n", """',"pad":"'""", self.filler(size - 32), """'"}'""")

    def fill(self, table: str, count: int, **columns: str) -> None:
        for first in range(1, count + 1, _ROWS_PER_STATEMENT):
            numbers = self._numbers(first, min(first + _ROWS_PER_STATEMENT - 1, count))
            self.run(
                f"INSERT INTO {table} ({', '.join(columns)}) "
                f"SELECT {', '.join(columns.values())} FROM {numbers}"
            )

    def send(self, count: int, **columns: str) -> None:
        self.fill("rowq_messages", count, **self._message() | columns)

    def add_history(self, count: int, **columns: str) -> None:
        """Their ids lie below those of live messages, as old ones do."""
        ended = {"id": f"n - {count + 1}", "state": "'done'", "attempts": "1"}
        self.fill("rowq_history", count, **self._message() | ended | columns)

    def copy_row(self, table: str, key: str, value: int, count: int) -> None:
        """The copies' keys follow its own. They have whatever columns this rowq has."""
        same = {
            column["name"]: f"(SELECT {column['name']} FROM {table} WHERE {key} = {value})"
            for column in sa.inspect(self._conn).get_columns(table)
            if "computed" not in column
        }
        self.fill(table, count, **same | {key: f"{value} + n"})

    def start_counting_statements(self) -> None:
        """PostgreSQL counts those of the sessions that begin after this."""
        if self.database == "postgresql":
            self.run("CREATE EXTENSION pg_stat_statements")
            name = self._conn.engine.url.database
            self.run(f"ALTER DATABASE {name} SET pg_stat_statements.track = 'top'")

    def statements(self) -> int | None:
        """The server's count so far. SQLite keeps none."""
        if self.database == "sqlite":
            return None
        if self.database == "postgresql":
            return int(self.row("SELECT coalesce(sum(calls), 0) FROM pg_stat_statements")[0])
        return int(self.row("SHOW GLOBAL STATUS LIKE 'Questions'")[1])

    def with_costs(self, count: int, drain: Callable[[], Figures]) -> Figures:
        """Adds what a server has counted, which does not drift as times do."""
        if self.database == "sqlite" or (
            self.database == "postgresql"
            and "pg_stat_statements" not in self.row("SHOW shared_preload_libraries")[0]
        ):
            return drain()
        self.start_counting_statements()
        statements, logged = self._work_so_far()
        figures = drain()
        after = self._work_so_far()
        return figures | {
            "statements/1,000 messages": 1000 * (after[0] - statements) / count,
            "WAL bytes/message": (after[1] - logged) / count,
        }

    def _work_so_far(self) -> tuple[int, int]:
        """The statements of other sessions, and the bytes of WAL or of InnoDB's redo log."""
        statements = self.statements() or 0
        if self.database == "postgresql":
            return statements, int(self.row("SELECT pg_current_wal_insert_lsn() - '0/0'")[0])
        own = int(self.row("SHOW SESSION STATUS LIKE 'Questions'")[1])
        return statements - own, int(self.row("SHOW GLOBAL STATUS LIKE 'Innodb_os_log_written'")[1])

    def settle_down(self, table: str = "rowq_messages") -> None:
        """Fresh statistics and no pending writes, as every contestant gets."""
        if self.database == "postgresql":
            self.run("ANALYZE")
            self.run("CHECKPOINT")
        elif self.database == "sqlite":
            self.run("PRAGMA wal_checkpoint(TRUNCATE)")
        else:
            self.run(f"ANALYZE TABLE {table}")

    def last_live_id(self) -> int:
        return int(self.row("SELECT max(id) FROM rowq_messages")[0] or 0)

    def expect_done(self, count: int) -> None:
        done = self.row(
            "SELECT count(*), count(DISTINCT id), max(attempts) FROM rowq_history "
            "WHERE id > 0 AND state = 'done'"
        )
        expect("Done messages, distinct ones and most attempts", done, (count, count, 1))

    def seconds_worked(self) -> float:
        """From the first claim to the last ack, by the database's clock."""
        times = self.row("SELECT min(last_attempt_at), max(finished_at) FROM rowq_history")
        first, last = (datetime.fromisoformat(str(time)) for time in times)
        return (last - first).total_seconds()

    def _message(self) -> dict[str, str]:
        return {"queue": f"'{QUEUE}'", "payload": self.payload}

    def _numbers(self, first: int, last: int) -> str:
        if self.database == "postgresql":
            return f"generate_series({first}, {last}) n"
        return (
            f"(WITH RECURSIVE up(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM up "
            f"WHERE n < {last}) SELECT n FROM up) numbers"
        )
