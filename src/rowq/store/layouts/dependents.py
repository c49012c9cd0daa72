"""SQL for the two sides of waiting: a message that others may wait for, and one that waits.

model/row.py names the columns that make a message one of the first kind.
"""

from rowq.model.row import DEPENDENT_COLUMNS
from rowq.store.dialects.base import Dialect

HAS_NO_DEPENDENTS = " AND ".join(f"m.{column} IS NULL" for column in DEPENDENT_COLUMNS)


def is_blocked(dialect: Dialect) -> str:
    """It waits for a running message with its key, or for an older one of its group."""
    return f"m.holder = 'key' OR (m.group_key IS NOT NULL AND m.id <> {head_of_group(dialect)})"


def head_of_group(dialect: Dialect) -> str:
    return (
        "COALESCE((SELECT o.head_id FROM rowq_groups o "
        f"WHERE o.queue = m.queue AND o.group_key = m.group_key), {oldest_in_group(dialect)})"
    )


def oldest_in_group(dialect: Dialect, of: str = "m", test: str | None = None) -> str:
    """The lowest live id in the group of a row, among the messages `o` that pass `test`."""
    members = members_of(dialect, f"{of}.queue", f"{of}.group_key")
    passing = f"{members} AND {test}" if test else members
    return f"(SELECT o.id {passing} ORDER BY o.group_key, o.queue, o.id LIMIT 1)"


def members_of(dialect: Dialect, queue: str, group: str) -> str:
    """A FROM and a WHERE clause for a group's messages, as `o`."""
    return (
        f"FROM {dialect.using_index('rowq_messages', 'rowq_messages_group', 'o')} "
        f"WHERE {dialect.probe('o.group_key', group)} AND o.queue = {queue} "
        "AND o.group_key IS NOT NULL"
    )
