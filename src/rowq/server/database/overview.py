"""A queue at a glance, for pages and metrics that must answer quickly however long it is."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from rowq.client.calls import Address
from rowq.client.queue import Queue, address_of
from rowq.model import transitions
from rowq.model.error_text import count_groups
from rowq.model.errors import DatabaseUnavailable, RowqError
from rowq.model.figures import Activity, Depth, Endings, ErrorGroups
from rowq.model.filters import TENANT_IS_PAUSED, Column, Filter, all_of
from rowq.model.flow import Flow, run_async
from rowq.model.message import Message, row_of
from rowq.store.connections.database import Database
from rowq.store.gates import tenant_stats
from rowq.store.layouts.own import LIVE
from rowq.store.reads import browse, overview, select
from rowq.store.schema import migrator


def depth(address: Address, *, rows: int, entries: int) -> Flow[Depth]:
    layout = yield from address.layout()
    counting = partial(
        overview.depth, layout=layout, queue=address.queue, rows=rows, entries=entries
    )
    return (yield from address.database.read_by_index(counting))


def claimable(address: Address, ready: int) -> Flow[int]:
    layout = yield from address.layout()
    counting = partial(tenant_stats.claimable, layout=layout, queue=address.queue, ready=ready)
    return (yield from address.database.read(counting))


def endings(address: Address, *, seconds: int, entries: int) -> Flow[dict[str, Endings]]:
    layout = yield from address.layout()
    counting = partial(
        overview.endings, layout=layout, queue=address.queue, seconds=seconds, entries=entries
    )
    return (yield from address.database.read_by_index(counting))


def activity(database: Database, queues: Sequence[str], seconds: int) -> Flow[dict[str, Activity]]:
    return database.read_by_index(partial(overview.activity, queues=queues, seconds=seconds))


def error_groups(
    address: Address, *, rows: int, test: Filter | None = None
) -> Flow[dict[str, ErrorGroups]]:
    """Of up to `rows` dead messages, and as many retrying ones. An empty state is left out."""
    layout = yield from address.layout()
    reading = partial(overview.errors, layout=layout, queue=address.queue, rows=rows, test=test)
    found = yield from address.database.read_by_index(reading)
    return {
        state: ErrorGroups(count_groups(texts).most_common(), is_capped)
        for state, (texts, is_capped) in found.items()
        if texts
    }


def waits(address: Address, spans: int, seconds: int) -> Flow[list[list[float]]]:
    reading = partial(overview.waits, queue=address.queue, spans=spans, seconds=seconds)
    return address.database.read_by_index(reading)


def has_tenants(address: Address) -> Flow[bool]:
    return address.database.read_by_index(partial(overview.has_tenants, queue=address.queue))


def dead_by_tenant(address: Address, *, rows: int) -> Flow[tuple[Counter[str | None], bool]]:
    """Among the latest `rows` dead messages; and whether there are more."""
    layout = yield from address.layout()
    counting = partial(
        overview.latest_dead, layout=layout, queue=address.queue, field="tenant", rows=rows
    )
    return (yield from address.database.read_by_index(counting))


class Obstacle(NamedTuple):
    """Why a waiting message will not run when it falls due."""

    text: str
    blocker: int | None = None  # The message that the text ends by naming.


async def obstacles(queue: Queue, message: Message[Any]) -> list[Obstacle]:
    row, found = row_of(message), []
    if row.is_final or row.state in ("running", "assigned"):
        return []
    if row.state == "held":
        found.append(Obstacle("It is held, until it is resumed."))
    if row.state == "blocked":
        blocker = await run_async(address_of(queue).database.read(partial(browse.blocker, row=row)))
        which = "with its key" if transitions.waits_for_key(row) else "of its group"
        found.append(Obstacle(f"It is blocked until an earlier message {which} has ended", blocker))
    if transitions.expires_first(row):
        found.append(Obstacle("Its ttl ends before it can run, so it will die unrun."))
    if (await queue.aio.settings()).paused:
        found.append(Obstacle("Its queue is paused."))
    if row.tenant is not None:
        is_paused = partial(
            select.count,
            layout=LIVE,
            queue=row.queue,
            test=all_of(Column("id", "=", row.id), TENANT_IS_PAUSED),
        )
        if await run_async(address_of(queue).database.read(is_paused)):
            found.append(Obstacle(f"Its tenant, {row.tenant}, is paused."))
    return found


def ping(database: Database) -> Flow[None]:
    """Raises unless the database answers and is migrated."""
    if error := (yield from database.read(lambda tx: migrator.shortfall(tx.dialect))):
        raise error


@dataclass
class QueueFigures:
    name: str
    depth: Depth | None = None
    endings: dict[str, Endings] = field(default_factory=dict)
    error: str | None = None

    @property
    def is_capped(self) -> bool:
        """Whether any count stopped at its bound."""
        counts = self.depth.counts.values() if self.depth else ()
        return any(one.is_capped for one in (*counts, *self.endings.values()))


async def figures_of(queue: Queue, *, seconds: int, rows: int, entries: int) -> QueueFigures:
    address = address_of(queue)
    try:
        return QueueFigures(
            queue.name,
            await run_async(depth(address, rows=rows, entries=entries)),
            await run_async(endings(address, seconds=seconds, entries=entries)),
        )
    except RowqError as error:
        if address.table is None or isinstance(error, DatabaseUnavailable):
            raise
        return QueueFigures(queue.name, error=str(error))  # Its owner dropped or altered the table.
