"""NOTIFY takes a cluster-wide lock at commit, so it is sent only for queues that someone awaits."""

import hashlib
from collections.abc import Iterable

from rowq.model.time import SECOND
from rowq.store.dialects.base import Dialect
from rowq.store.statement import Binder, Op
from rowq.store.table import Table

WAITERS = Table("rowq_waiters", queue="name")
AWAITED_SECONDS = 20


def channel(queue: str) -> str:
    return f"rowq_{hashlib.blake2b(queue.encode(), digest_size=12).hexdigest()}"


def register(dialect: Dialect, queue: str) -> Op[None]:
    bind = Binder()
    until = dialect.after(bind(AWAITED_SECONDS * SECOND))
    yield from WAITERS.put(dialect, bind, {"queue": bind(queue), "waiting_until": until})


def notify(dialect: Dialect, queues: Iterable[str]) -> Op[list[str]]:
    """Returns the queues that nobody awaits."""
    unheard = []
    for queue in sorted(queues):
        bind = Binder(has_one_plan=True)
        heard = yield from bind.fetch(
            f"SELECT pg_notify({bind(channel(queue))}, '') FROM rowq_waiters "
            f"WHERE queue = {bind(queue)} AND waiting_until > {dialect.now}"
        )
        unheard += [] if heard else [queue]
    return unheard
