"""The three ranges of the claim index, and the states that each can have.

A state is worked out from a row, so it has no index. But a million ready messages all lie in one
range of `due_at`, and a search for the few running or held ones need not read that range.
"""

from typing import Literal

from rowq.store.dialects.base import Dialect
from rowq.store.layouts.base import LiveLayout
from rowq.store.statement import Binder, Op

LiveRange = Literal["due", "ahead", "parked"]

LIVE_RANGES: dict[LiveRange, tuple[str, ...]] = {
    "due": ("ready", "blocked"),
    "ahead": ("running", "retrying", "scheduled", "blocked"),
    "parked": ("running", "scheduled", "held", "assigned", "blocked"),
}


def in_range(
    dialect: Dialect,
    bind: Binder,
    layout: LiveLayout,
    queue: str,
    live_range: LiveRange,
    priority: int,
) -> str:
    """FROM and WHERE, for one priority."""
    test = {"due": f"<= {dialect.now}", "ahead": f"> {dialect.now}", "parked": "IS NULL"}[
        live_range
    ]
    return (
        f"{_in_queue(dialect, bind, layout, queue)} "
        f"AND {layout.column('priority')} = {bind(priority)} AND {layout.column('due_at')} {test}"
    )


def in_state(dialect: Dialect, bind: Binder, layout: LiveLayout, queue: str, state: str) -> str:
    """FROM and WHERE, for a final state."""
    finished = layout.finished
    table = finished.table.name
    # An attached table's index may hold its live rows only.
    source = f"{table} m" if layout.is_attached else dialect.using_index(table, f"{table}_finished")
    return (
        f"FROM {source} "
        f"WHERE {finished.scope(bind, queue)} AND {finished.state(dialect)} = {bind(state)}"
    )


def priorities(dialect: Dialect, layout: LiveLayout, queue: str) -> Op[list[int]]:
    """Those in use, highest first."""
    found: list[int] = []
    priority = layout.column("priority")
    while True:
        bind = Binder()
        lower = f"AND {priority} < {bind(found[-1])}" if found else ""
        rows = yield from bind.fetch(
            f"SELECT {priority} {_in_queue(dialect, bind, layout, queue)} {lower} "
            f"ORDER BY {priority} DESC LIMIT 1"
        )
        if not rows:
            return found
        found.append(rows[0][0])


def _in_queue(dialect: Dialect, bind: Binder, layout: LiveLayout, queue: str) -> str:
    source = dialect.using_index(layout.table.name, layout.claim_index)
    return f"FROM {source} WHERE {layout.scope(bind, queue)}"
