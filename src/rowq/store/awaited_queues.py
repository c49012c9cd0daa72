"""The queues that someone is waiting on, in PostgreSQL.

NOTIFY takes a lock on the whole cluster at commit, so it is sent only for these queues.
"""

import hashlib
from collections.abc import Iterable
from functools import lru_cache

from rowq.model.time import SECOND
from rowq.store.dialects.base import Dialect
from rowq.store.statement import Binder, Op, Statement
from rowq.store.table import Table

WAITERS = Table("rowq_waiters", queue="name")
AWAITED_SECONDS = 20


def channel(dialect: Dialect, queue: str) -> str:
    """Channels belong to the whole database, so each schema's get other names."""
    key = (dialect.schema_name or "").encode()
    return f"rowq_{hashlib.blake2b(queue.encode(), digest_size=12, key=key).hexdigest()}"


def register(dialect: Dialect, queues: Iterable[str]) -> Op[None]:
    """Rows are written in order, so that two listeners cannot deadlock."""
    if names := [(queue,) for queue in sorted(queues)]:
        bind = Binder()
        until = dialect.after(bind(AWAITED_SECONDS * SECOND))
        yield bind.statement(
            f"INSERT INTO rowq_waiters (queue, waiting_until) SELECT g.queue, {until} "
            f"FROM {dialect.given(bind, {'queue': 'name'}, names)} "
            + dialect.upsert(WAITERS.name, WAITERS.key_columns, {"waiting_until": until})
        )


def notify(dialect: Dialect, queues: Iterable[str]) -> Op[list[str]]:
    """Returns the queues that nobody awaits."""
    unheard = []
    for queue in sorted(queues):
        unheard += [] if (yield notification(dialect, queue)).rows else [queue]
    return unheard


@lru_cache(maxsize=256)
def notification(dialect: Dialect, queue: str) -> Statement:
    """It gives a row if anyone awaits the queue."""
    bind = Binder(has_one_plan=True)
    return bind.statement(
        f"SELECT pg_notify({bind(channel(dialect, queue))}, '') FROM rowq_waiters "
        f"WHERE queue = {bind(queue)} AND waiting_until > {dialect.now}"
    )
