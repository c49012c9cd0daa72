"""Probes for an orchestrator, and metrics for Prometheus."""

import asyncio
from collections.abc import Iterable

from prometheus_client import generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from rowq.client.broker import database_of
from rowq.client.queue import address_of
from rowq.client.tenant import count_paused
from rowq.model.errors import RowqError
from rowq.model.flow import run_async
from rowq.server.access import Access
from rowq.server.api.operation import json_response
from rowq.server.database import overview
from rowq.server.database.overview import figures_of
from rowq.server.problems import logger
from rowq.server.service import Call, Service

_HEALTH_SECONDS = 5
_ROWS, _ENTRIES = 10_000, 1_000_000


async def live(request: Request) -> Response:
    return json_response({"status": "ok"})


async def ready(service: Service, request: Request) -> Response:
    """Anyone may call this without a token, so a failure's cause is only logged."""
    try:
        async with asyncio.timeout(_HEALTH_SECONDS):
            await run_async(overview.ping(database_of(service.broker)))
    except (RowqError, TimeoutError) as error:
        logger.error("The health check failed: %s", str(error) or "the database did not answer")
        return json_response({"status": "unavailable"}, 503)
    return json_response({"status": "ok"})


async def metrics(service: Service, request: Request) -> Response:
    gauges = _Gauges()
    await gauges.measure(Call.of_bearer(service, request, "read", checks_reach=True).access)
    return Response(generate_latest(gauges), media_type="text/plain; version=0.0.4")


class _Gauges(Collector):
    """All are read from the database, so every server reports the same and none keeps a count."""

    def __init__(self) -> None:
        self._families: dict[str, GaugeMetricFamily] = {}

    async def measure(self, access: Access) -> None:
        for queue in await access.queues():
            seen = await figures_of(queue, seconds=60, rows=_ROWS, entries=_ENTRIES)
            self._set("readable", seen.depth is not None, queue=queue.name)
            if (depth := seen.depth) is None:
                continue
            for state, count in depth.counts.items():
                self._set("messages", count.value, queue=queue.name, state=state)
            for state, ended in seen.endings.items():
                self._set(
                    "finished_last_minute", ended.count.value, queue=queue.name, outcome=state
                )
            claimable = overview.claimable(address_of(queue), depth.counts["ready"].value)
            self._set("claimable", await run_async(claimable), queue=queue.name)
            self._set("counts_capped", seen.is_capped, queue=queue.name)
            self._set("oldest_ready_age_seconds", depth.oldest_ready_age or 0, queue=queue.name)
            self._set("paused", depth.paused, queue=queue.name)
            # A count, since a label for each tenant would make series without bound.
            paused_tenants = await run_async(count_paused(address_of(queue)))
            self._set("paused_tenants", paused_tenants, queue=queue.name)
        self._set("workers", len(await access.workers()))

    def collect(self) -> Iterable[Metric]:
        return self._families.values()

    def _set(self, name: str, value: float, **labels: str) -> None:
        if name not in self._families:
            self._families[name] = GaugeMetricFamily(f"rowq_{name}", _HELP[name], labels=[*labels])
        self._families[name].add_metric([*labels.values()], value)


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
