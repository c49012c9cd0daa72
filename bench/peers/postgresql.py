"""A plain connection beside a peer on PostgreSQL, to count what it did."""

import psycopg


class Observer:
    def __init__(self, url: str) -> None:
        self._conn = psycopg.connect(url, autocommit=True, prepare_threshold=None)
        self._conn.execute("SET jit = off")  # Compiling a count would add to the peer's time.

    def number(self, query: str) -> int:
        [(found,)] = self._conn.execute(query).fetchall()
        return int(found)

    def count(self, source: str) -> int:
        return self.number(f"SELECT count(*) FROM {source}")

    def settle_down(self) -> None:
        """Fresh statistics and no pending writes, as every contestant gets."""
        self._conn.execute("ANALYZE")
        self._conn.execute("CHECKPOINT")
