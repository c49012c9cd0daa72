"""Administers queues: their settings, shared limits, field indexes, and deletion."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Unpack

from rowq.client.calls import Address, Awaitables, DatabaseHandle, awaitable, blocking
from rowq.client.find.search import Criteria, Search
from rowq.client.settler import write_lasting
from rowq.model.errors import InvalidInput, NotFound
from rowq.model.figures import EditResult
from rowq.model.filters import Path, parse_path
from rowq.model.flow import Flow
from rowq.model.limits import brief, check_name
from rowq.model.message import Message, row_of
from rowq.model.people import no_such
from rowq.model.settings import Description, LimitChanges, LimitSettings, Settings, check_overrides
from rowq.model.time import SECOND, to_moment
from rowq.model.trail import arrived_at
from rowq.store import queues, workers
from rowq.store.connections.database import Database
from rowq.store.connections.pool import Mode
from rowq.store.gates import limit_changes, tenant_stats
from rowq.store.messages import edit
from rowq.store.reads import field_indexes
from rowq.store.reads.field_indexes import FieldIndex
from rowq.store.statement import Op, Tx

_NOT_FOR_TABLES = ("dead_letter", "history", "retention", "dedupe_window", "max_age")
_write = partial(Database.transaction, repeatable=True)


class NothingToPause(NotFound):
    def __init__(self, what: str, name: str, known: Collection[str]) -> None:
        super().__init__(what, name, known)
        self.what, self.name, self.known = what, name, known

    def __str__(self) -> str:
        return (
            f"{no_such(self.what, self.name, self.known)} Nothing was paused. To pause it before "
            "its first use, pause it in advance: --in-advance, or in_advance=True."
        )


def find_for_pause(address: Address, tenant: str | None = None) -> Flow[None]:
    """A pause under a mistyped name would look like a success, and stop nothing."""
    queue, read = address.queue, address.database.read
    if address.table is not None:
        return
    if tenant and (yield from read(partial(tenant_stats.is_known, queue=queue, tenant=tenant))):
        return
    known = {queue} if (yield from describe(address)) else (yield from read(workers.known_queues))
    if queue not in known:
        raise NothingToPause("queue", queue, known)
    if tenant:
        names = yield from read(partial(tenant_stats.names, queue=queue))
        raise NothingToPause("tenant", tenant, names)


def check_has_tenants(address: Address) -> None:
    if address.table is not None:
        raise InvalidInput("The rows of an attached table have no tenants.")


def configure(
    address: Address, changes: dict[str, Any], write: Callable[..., Flow[Settings]] = _write
) -> Flow[Settings]:
    if address.table is not None:
        if names := changes.keys() & _NOT_FOR_TABLES:
            raise InvalidInput(f"An attached table keeps its own rows, so it has no {min(names)}.")
        if changes.keys() & {"tenant_max_running", "tenant_rate"}:
            check_has_tenants(address)
        if changes.get("limit"):
            raise InvalidInput("An attached table cannot share a limit. Give it one of its own.")
        if changes.get("stages"):
            raise InvalidInput("The rows of an attached table cannot move, so it has no stages.")
    layout = yield from address.layout()

    def change(tx: Tx) -> Op[Settings]:
        settings = yield from queues.configure(tx, address.queue, changes)
        yield from limit_changes.queue_configured(tx, layout, address.queue, changes)
        return settings

    return (yield from write(address.database, change))


def revise(
    address: Address, decide: Callable[[Description | None], dict[str, Any]]
) -> Flow[Settings]:
    """Make changes that depend on the queue as it is, with no other change in between.

    `decide` gets None if there is no such queue yet. If it raises, nothing is written.
    """

    def change(tx: Tx) -> Op[Settings]:
        yield from queues.QUEUES.ensure(tx.dialect, [(address.queue,)])
        changes = decide((yield from queues.describe(tx, address.queue)))
        return (yield from queues.configure(tx, address.queue, changes))

    return address.database.transaction(change)


def describe(address: Address) -> Flow[Description | None]:
    """None if the queue has no settings, messages, history or subscription."""
    return address.database.read(lambda tx: queues.describe(tx, address.queue))


def shortest_wait(handle: DatabaseHandle, names: list[str]) -> Flow[int | None]:
    return handle.database.transaction(lambda tx: limit_changes.shortest_wait(tx, names))


def pass_time(handle: DatabaseHandle, names: list[str], span: int | None) -> Flow[None]:
    return handle.database.transaction(lambda tx: limit_changes.pass_time(tx, names, span))


def purge(address: Address, state: str) -> Flow[EditResult]:
    return Search(address, Criteria(state, {})).edit(edit.purge)


def delete_queue(address: Address) -> Flow[None]:
    yield from purge(address, "all")
    yield from address.database.transaction(lambda tx: queues.forget(tx, address.queue))


def is_too_old(message: Message[Any], max_age: float | None) -> bool:
    row = row_of(message)
    return max_age is not None and arrived_at(row) < row.now - max_age * SECOND


def delete_old(address: Address) -> Flow[None]:
    described = yield from describe(address)
    if described is not None and (max_age := described.settings.max_age) is not None:
        cutoff = max(described.now - round(max_age * SECOND), 0)
        sent_before = Search(address, Criteria("live", {"until": to_moment(cutoff)}))
        yield from sent_before.edit(edit.delete_arrived_before(cutoff))


class Limit:
    """Get one from `Broker.limit`. It counts the queues that have `configure(limit=name)`."""

    def __init__(self, handle: DatabaseHandle, name: str) -> None:
        self._handle, self.name = handle, check_name(name, "The limit's name")

    def __repr__(self) -> str:
        return f"<Limit {self.name!r}>"

    @property
    def aio(self) -> AsyncLimit:
        return AsyncLimit(self)

    @blocking
    def configure(self, **changes: Unpack[LimitChanges]) -> Flow[LimitSettings]:
        """Make it, or change the named settings, for every process. None lifts one."""
        checked, handle = check_overrides(changes, "A shared limit"), self._handle
        if (postponed := handle.postponed_setup()) is not None:
            postponed.limits.setdefault(self.name, {}).update(checked)
            return LimitSettings(self.name, **checked)
        settings = yield from write_lasting(
            handle.database, lambda tx: limit_changes.configure_shared(tx, self.name, checked)
        )
        handle.setup.limits.setdefault(self.name, {}).update(checked)
        return settings

    @blocking
    def settings(self) -> Flow[LimitSettings]:
        read = self._handle.database.read
        if found := (yield from read(lambda tx: limit_changes.shared(tx, self.name))):
            return found[0]
        raise NotFound(f"There is no shared limit {brief(self.name)}. Configure it to make it.")


class AsyncLimit(Awaitables[Limit]):
    configure = awaitable(Limit.configure)
    settings = awaitable(Limit.settings)


def change_index(address: Address, field: str | Path, *, drop: bool = False) -> Flow[bool]:
    """Make a payload field's index, or drop it. Returns whether there was anything to do."""
    database, changed = address.database, False
    for index in _indexes(address, field):
        changing = partial(field_indexes.drop if drop else field_indexes.create, index=index)
        changed |= yield from database.transaction(changing, mode=Mode.AUTOCOMMIT, repeatable=True)
    return changed


def index_sql(address: Address, field: str | Path, *, drop: bool = False) -> Flow[str]:
    indexes = _indexes(address, field)
    dialect = yield from address.database.identify()
    write = FieldIndex.removal if drop else FieldIndex.creation
    return "".join(f"{step};\n" for index in indexes for step in write(index, dialect))


def _indexes(address: Address, field: str | Path) -> list[FieldIndex]:
    if address.table is not None:
        raise InvalidInput("An attached table's fields are its columns: use CREATE INDEX.")
    if not field_indexes.can_index(path := parse_path(field)):
        raise InvalidInput(
            f"{brief('.'.join(path))} cannot be indexed. Each name may have up to 64 ASCII "
            "letters, digits, spaces, _, - and $."
        )
    return field_indexes.indexes_on(address.queue, path)
