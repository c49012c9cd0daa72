"""Notes that ask the next claim to wake a shelved tenant.

A caller's transaction cannot wake one by itself. Its snapshot may be older than the shelf, and it
may lock the shelf for long and then roll back. A new row has neither trouble.
"""

from collections.abc import Iterable

from rowq.model.outcome import new_token
from rowq.store.dialects.base import Dialect
from rowq.store.statement import Binder, Op
from rowq.store.table import PrimaryKey, Table

_NOTES = Table("rowq_wake_notes", queue="name", tenant="name", token="int")


def leave(dialect: Dialect, tenants: Iterable[PrimaryKey]) -> Op[None]:
    """Each is a queue and a tenant."""
    token = new_token()
    return _NOTES.ensure(dialect, [(*tenant, token) for tenant in tenants])


def any_for(bind: Binder, queue: str) -> str:
    return f"EXISTS (SELECT 1 FROM {_NOTES.name} m WHERE m.queue = {bind(queue)})"


def take(dialect: Dialect, queue: str | None, most: int) -> Op[list[PrimaryKey]]:
    """Delete notes, of one queue if it is named. Gives the queue and the tenant of each."""
    bind = Binder()
    where = "TRUE" if queue is None else f"m.queue = {bind(queue)}"
    keys = yield from _NOTES.lock_matching(dialect, bind, where, f"LIMIT {most:d}")
    yield from _NOTES.delete(dialect, keys)
    return [key[:2] for key in keys]
