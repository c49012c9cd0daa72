"""Probes for an orchestrator, metrics for Prometheus, and the figures that pages share with those.

All must answer quickly however long a queue is, so every count has a bound.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from prometheus_client import generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from rowq.client.queue import Queue, address_of
from rowq.model.errors import DatabaseUnavailable, RowqError
from rowq.model.figures import Depth, Endings
from rowq.model.flow import Flow, run_async
from rowq.server.api.operation import json_response
from rowq.server.problems import logger
from rowq.server.service import Call, Service
from rowq.store.connections.database import Database
from rowq.store.gates import tenant_stats
from rowq.store.reads import overview
from rowq.store.schema import migrator

_HEALTH_SECONDS = 5
_ROWS, _ENTRIES = 10_000, 1_000_000
_HELP = {
    "readable": "0 for an attached table that cannot be read. It has no other metrics.",
    "messages": "Messages in each live state, and dead ones.",
    "claimable": "Ready messages that no pause or limit holds back now.",
    "counts_capped": "1 if counting stopped early, so that the queue's counts are lower bounds.",
    "finished_last_minute": "Messages that entered history in the last 60 seconds.",
    "oldest_ready_age_seconds": "How long the oldest ready message has been due; 0 with none.",
    "paused": "1 while the queue is paused.",
    "paused_tenants": "How many of the queue's tenants are paused.",
    "workers": "Python workers that have reported lately.",
}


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


async def figures_of(queue: Queue, seconds: int, rows: int, entries: int) -> QueueFigures:
    """With what has ended in the last `seconds`. A count reads so many rows or index entries."""
    address, name = address_of(queue), queue.name
    try:
        depth = await run_async(address.read_by_index(overview.depth, rows=rows, entries=entries))
        reading = address.read_by_index(overview.endings, seconds=seconds, entries=entries)
        endings = await run_async(reading)
    except RowqError as error:
        if address.table is None or isinstance(error, DatabaseUnavailable):
            raise
        return QueueFigures(name, error=str(error))  # Its owner dropped or altered the table.
    return QueueFigures(name, depth, endings)


def ping(database: Database) -> Flow[None]:
    """Raises unless the database answers and is migrated."""
    if error := (yield from database.read(lambda tx: migrator.shortfall(tx.dialect))):
        raise error


async def live(request: Request) -> Response:
    return json_response({"status": "ok"})


async def ready(service: Service, request: Request) -> Response:
    """Anyone may call this without a token, so a failure's cause is only logged."""
    try:
        async with asyncio.timeout(_HEALTH_SECONDS):
            await run_async(ping(service.database))
    except (RowqError, TimeoutError) as error:
        logger.error("The health check failed: %s", str(error) or "the database did not answer")
        return json_response({"status": "unavailable"}, 503)
    return json_response({"status": "ok"})


async def metrics(service: Service, request: Request) -> Response:
    """All are read from the database, so every server reports the same and none keeps a count."""
    access, gauges = Call.of_bearer(service, request, "read", checks_reach=True).access, _Gauges()
    for queue in await access.queues():
        seen = await figures_of(queue, 60, _ROWS, _ENTRIES)
        put, address = partial(gauges.put, queue=queue.name), address_of(queue)
        put("readable", seen.depth is not None)
        if (depth := seen.depth) is None:
            continue
        for state, count in depth.counts.items():
            put("messages", count.value, state=state)
        for state, ended in seen.endings.items():
            put("finished_last_minute", ended.count.value, outcome=state)
        layout, due = await run_async(address.layout()), depth.counts["ready"].value
        put("claimable", await service.read(tenant_stats.claimable, layout, queue.name, due))
        put("counts_capped", seen.is_capped)
        put("oldest_ready_age_seconds", depth.oldest_ready_age or 0)
        put("paused", depth.paused)
        # A count, since a label for each tenant would make series without bound.
        put("paused_tenants", await service.read(tenant_stats.count_paused, queue.name))
    gauges.put("workers", len(await access.workers()))
    return Response(generate_latest(gauges), media_type="text/plain; version=0.0.4")


class _Gauges(Collector):
    def __init__(self) -> None:
        self._families: dict[str, GaugeMetricFamily] = {}

    def collect(self) -> Iterable[Metric]:
        return self._families.values()

    def put(self, name: str, value: float, **labels: str) -> None:
        if name not in self._families:
            self._families[name] = GaugeMetricFamily(f"rowq_{name}", _HELP[name], labels=[*labels])
        self._families[name].add_metric([*labels.values()], value)
