"""What a supervisor answers over HTTP: probes for an orchestrator, and metrics for Prometheus."""

import json
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from rowq.model.errors import InvalidInput
from rowq.worker.process.supervisor import Supervisor
from rowq.worker.supervision import DURATION_BOUNDS

logger = logging.getLogger("rowq.supervisor")


class _WorkerMetrics(Collector):
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def collect(self) -> Iterator[Metric]:
        in_use, slots = self._supervisor.slots()
        yield GaugeMetricFamily("rowq_worker_slots", "Jobs that can run at once.", slots)
        yield GaugeMetricFamily("rowq_worker_slots_in_use", "Jobs that are running.", in_use)
        labels = ["queue", "handler"]
        outcomes = CounterMetricFamily(
            "rowq_worker_messages", "Messages by their outcome.", labels=[*labels, "outcome"]
        )
        durations = HistogramMetricFamily(
            "rowq_worker_job_seconds", "How long jobs ran.", labels=labels
        )
        bounds = [*map(str, DURATION_BOUNDS), "+Inf"]
        for values, tally in self._supervisor.tallies.copy().items():
            for outcome, count in tally.outcomes.items():
                outcomes.add_metric([*values, outcome], count)
            buckets = list(zip(bounds, accumulate(tally.durations), strict=True))
            durations.add_metric(values, buckets, tally.seconds)
        yield from (outcomes, durations)


def _answer(supervisor: Supervisor, path: str) -> tuple[int, str, bytes]:
    """A database that is down fails only readiness, since a restart would not mend it."""
    if path == "/metrics":
        return 200, "text/plain; version=0.0.4", generate_latest(_WorkerMetrics(supervisor))
    health = supervisor.health()
    if path == "/live":
        status = 200 if supervisor.is_turning() else 503
    elif path in ("/ready", "/health"):
        status = 200 if health["healthy"] else 503
    else:
        return 404, "text/plain", b"There are /live, /ready and /metrics.\n"
    return status, "application/json", json.dumps(health).encode()


@contextmanager
def serving_probes(host: str, port: int, supervisor: Supervisor) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            status, media_type, body = _answer(supervisor, self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", media_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Probes come every few seconds, and would drown the log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            logger.debug("A probe broke off.", exc_info=True)

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise InvalidInput(
            f"The health check cannot listen on {host}, port {port}: {error.strerror}. "
            "Choose another --health-port or --health-host."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, name="rowq-health", daemon=True).start()
        logger.info("/live, /ready and /metrics are on %s, port %d.", host, server.server_port)
        try:
            yield
        finally:
            server.shutdown()
