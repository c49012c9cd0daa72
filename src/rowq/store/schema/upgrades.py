"""What each schema version does to the data of the one before, and what it drops.

By the time an upgrade runs, the migrator has added every table and column of tables.py. An upgrade
can be killed at any statement and run again, so each move must change nothing the second time.

Things are named as `Ddl.catalogue` names them: a table, an index, or `table.column`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rowq.store.dialects.base import Dialect


class Move(NamedTuple):
    what: str  # For the progress report.
    statements: Callable[[Dialect], Sequence[str]]
    # What it reads that tables.py does not declare. A database that lacks any of it is skipped.
    needs: Sequence[str] = ()
    # A large table that the statements go through a page of ids at a time. Each of them then ends
    # in a WHERE clause, to which a test of that table's key can be added with AND.
    paged: str | None = None


class Upgrade(NamedTuple):
    moves: Sequence[Move]
    dropped: Sequence[str]  # In order: an index comes before its columns.


def _on(family: str, *statements: str) -> Callable[[Dialect], Sequence[str]]:
    return lambda dialect: statements if dialect.family == family else ()


# Version 1 was released twice. The second release had tables and columns that the first lacked.
_TO_2 = Upgrade(
    moves=[
        Move(
            "storing the usage of limits uncompressed",
            _on("postgresql", "ALTER TABLE rowq_queues ALTER limit_usage SET STORAGE EXTERNAL"),
        ),
        Move(
            "letting InnoDB merge pages as usual",
            _on("mysql", "ALTER TABLE rowq_messages COMMENT = ''"),
            needs=["rowq_messages: MERGE_THRESHOLD=10"],
        ),
    ],
    dropped=["rowq_workers.revision", "rowq_revisions"],
)

UPGRADES = {2: _TO_2}
VERSION = max(UPGRADES)
