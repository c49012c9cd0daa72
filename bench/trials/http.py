"""`rowq serve`: receives and acks from many clients, and the dashboard's pages at a million rows.

Each function takes the URL of an empty database, and starts and stops a server of its own.
"""

import asyncio
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from html import unescape
from pathlib import Path
from typing import Any

import httpx

import rowq
from bench.child import Figures, TrialFailed
from bench.timing import QUEUE, payload, wait_for
from tests.support.databases import autocommit

_PAGES = {
    "queues": "/",
    "queue": f"/queue?queue={QUEUE}",
    "done": f"/queue?queue={QUEUE}&state=done",
    "a state that none has": f"/queue?queue={QUEUE}&state=held",
    "a payload that none has": f"/queue?queue={QUEUE}&state=all&where=n%3C0",
    "message": "/message?id=1",
    "workers": "/workers",
    "inbox": "/inbox",
    "team": "/team",
    "one person's cases": "/team?holder=Ada",
    "API reference": "/docs",
}


def receive_and_ack(url: str, *, seconds: float = 60, clients: int = 32) -> Figures:
    """One message a request. It ends early if the backlog of 4,000 a second runs out."""
    with rowq.connect(url) as broker:
        broker.migrate()
        queue = broker.queue(QUEUE)
        queue.send_many(map(payload, range(int(seconds * 4_000))))
        with server(url) as port:
            started = time.monotonic()
            latencies = asyncio.run(_work(port, clients, started + seconds))
            elapsed = time.monotonic() - started
        if (done := queue.find("done").count()) != len(latencies) // 2:
            raise TrialFailed(f"{len(latencies) // 2} acks were answered, but {done} are done.")
    return {
        "messages/s": done / elapsed,
        "requests/s": len(latencies) / elapsed,
        "ms p99": statistics.quantiles(latencies, n=100)[-1] * 1000,
    }


def pages(url: str, *, rows: int = 1_000_000) -> Figures:
    """Each page's median time of three, with `rows` live and `rows` just finished in one queue."""
    _fill(url, rows)
    with server(url) as port:
        base = f"http://127.0.0.1:{port}"
        with httpx.Client(base_url=base, cookies={"rowq_name": "Ada"}, timeout=60) as client:
            figures = {f"ms {name}": _time_page(client, path) for name, path in _PAGES.items()}
            for name in ("queue", "done"):
                path = unescape(
                    re.findall(r'href="([^"]*after=[^"]*)"', client.get(_PAGES[name]).text)[0]
                )
                figures[f"ms {name}, next page"] = _time_page(client, path)
            taking = client.post("/inbox/take", data={"queue": QUEUE, "token": "1"})
            figures["ms take"] = taking.elapsed.total_seconds() * 1000
            figures["ms case"] = _time_page(client, taking.headers["location"])
            scrape = _time_page(client, "/metrics")
            # Last, since the count goes on behind its page.
            counting = client.post(f"/count?action=cancel&queue={QUEUE}")
            figures["ms start of a count"] = counting.elapsed.total_seconds() * 1000
            figures["ms confirmation"] = _time_page(client, counting.headers["location"])
    return {"ms slowest page": max(figures.values()), **figures, "ms metrics": scrape}


def _time_page(client: httpx.Client, path: str) -> float:
    answers = [client.get(path).raise_for_status() for _ in range(3)]
    return statistics.median(answer.elapsed.total_seconds() for answer in answers) * 1000


def _fill(url: str, rows: int) -> None:
    with rowq.connect(url) as broker:
        broker.migrate()
        broker.queue(QUEUE).send_many(map(payload, range(min(rows, 1_000))))
    with autocommit(url) as conn:
        conn.exec_driver_sql("INSERT INTO rowq_exports (name) VALUES ('lagging')")
        while (
            present := conn.exec_driver_sql("SELECT COUNT(*) FROM rowq_messages").scalar()
        ) < rows:
            conn.exec_driver_sql(
                "INSERT INTO rowq_messages (queue, payload) "
                f"SELECT queue, payload FROM rowq_messages LIMIT {rows - present}"
            )
        conn.exec_driver_sql(
            "INSERT INTO rowq_history (id, queue, payload, state) "
            f"SELECT id + {10 * rows}, queue, payload, 'done' FROM rowq_messages"
        )
    # So that the parts about errors, tenants and people have something to show.
    with rowq.connect(url) as broker:
        queue = broker.queue(QUEUE)
        for delivery in queue.receive(40):
            settle = delivery.fail if delivery.id % 2 else partial(delivery.retry, delay=3_600)
            settle(f"TimeoutError: order {delivery.id}")
        for n in range(20):
            queue.take("Ada")
            queue.send(payload(n), tenant=f"tenant {n}")


@contextmanager
def server(url: str) -> Iterator[int]:
    environment = {name: value for name, value in os.environ.items() if "ROWQ_" not in name}
    with tempfile.NamedTemporaryFile() as log:
        command = [sys.executable, "-m", "rowq", "serve", "--port", "0"]
        process = subprocess.Popen(command, env={**environment, "ROWQ_URL": url}, stderr=log)
        try:
            said = Path(log.name).read_text
            wait_for(lambda: "startup complete" in said() or process.poll(), "the server")
            if not (port := re.search(r"at http://127.0.0.1:(\d+)", said())):
                raise TrialFailed(f"The server did not start: {said()}")
            yield int(port[1])
        finally:
            process.terminate()
            process.wait()


async def _work(port: int, clients: int, deadline: float) -> list[float]:
    latencies: list[float] = []

    async def client() -> None:
        # Bare sockets: an HTTP library would take more of the machine than the server does.
        reader, writer = await asyncio.open_connection("127.0.0.1", port)

        async def post(path: str) -> Any:
            started = time.monotonic()
            writer.write(
                f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n".encode()
            )
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"content-length: (\d+)", head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            if not head.startswith(b"HTTP/1.1 2"):
                raise TrialFailed(f"{path} answered {body.decode()}")
            return json.loads(body or "null"), time.monotonic() - started

        while time.monotonic() < deadline:
            answer, receiving = await post(f"/v1/queues/{QUEUE}/receive")
            if not answer["messages"]:
                break
            _, acking = await post(f"/v1/receipts/{answer['messages'][0]['receipt']}/ack")
            latencies.extend((receiving, acking))
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return latencies
