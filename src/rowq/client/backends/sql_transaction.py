"""The transaction around an `exactly_once` handler, on a connection of rowq's own or a host's."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from rowq.model.flow import Flow
from rowq.model.outcome import Outcome
from rowq.model.settings import Settings
from rowq.store.connections.database import Build, Database
from rowq.store.connections.handler_transaction import HandlerConnections, SharedTransaction
from rowq.store.connections.hosted import HostTransaction
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.base import LiveLayout
from rowq.store.messages import settle
from rowq.store.statement import Op, Tx


@dataclass
class SqlTransactions(HandlerConnections):
    database: Database
    dialect: Dialect
    layouts: Mapping[str, LiveLayout]
    renewing: Callable[[], Build[object] | None]
    has_backlog: Callable[[], bool]
    for_handlers: Database

    def __post_init__(self) -> None:
        super().__init__(self.database)

    def open(self) -> "_SqlTransaction":
        if (host := self.for_handlers.host) is None:
            return _SqlTransaction(self, SharedTransaction(self, self.dialect))
        # A worker's own connections and its handlers take turns. `drain` has only the one.
        turns = None if self.database is self.for_handlers else self.database.pool.writer_lock
        return _SqlTransaction(self, HostTransaction(host, self.for_handlers.run_on, turns))

    def close_for_thread(self) -> None:
        super().close_for_thread()
        if host := self.for_handlers.host:
            host.close_for_thread()


class _SqlTransaction:
    """On SQLite it has the only write lock. So rowq's calls inside it join it, and as it ends it
    renews the process's leases, which no heartbeat could do meanwhile."""

    def __init__(self, source: SqlTransactions, inner: SharedTransaction | HostTransaction) -> None:
        self._source, self._inner = source, inner
        self._joining = ExitStack()

    def begin(self) -> Flow[Any]:
        yield from self._inner.begin()
        if self._source.dialect.single_writer:
            self._joining.enter_context(self._source.database.joining(self._inner.conn))
        return self._inner.conn

    def commit(self, queue: str, acks: Sequence[Outcome], settings: Settings) -> Flow[None]:
        def finishing(tx: Tx) -> Op[None]:
            yield from settle.settle_before_commit(tx, self._source.layouts[queue], acks, settings)
            if renewing := self._source.renewing():
                yield from renewing(tx)

        self._joining.close()
        # After a step the job goes on, and must not leave a transaction open meanwhile.
        another_follows = not any(one.step for one in acks) and self._source.has_backlog()
        return self._inner.commit(finishing, another_follows=another_follows)

    def abort(self) -> Flow[None]:
        self._joining.close()
        return self._inner.abort(self._source.renewing())
