import itertools
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.server.serving import begin, client, finish
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow
one_database = pytest.mark.databases("sqlite")


@one_database
def test_the_curl_worker_sends_receives_heartbeats_and_acks(rowq_serve, broker):
    served = rowq_serve("--access-log", "--log-json", ROWQ_TOKEN="s3cret")
    script = Path(__file__).parents[2] / "examples" / "curl_worker.sh"
    environment = {"PATH": os.environ["PATH"], "ROWQ_TOKEN": "s3cret"}
    said = subprocess.check_output([script, served.url], env=environment, text=True)
    assert "renewed" in said
    assert [message.result for message in broker.queue("greetings").find("done")] == ["greeted"]
    logged = [json.loads(line)["message"] for line in served.log.splitlines()]
    assert any("/receive" in line for line in logged)
    assert "s3cret" not in served.log


@one_database
def test_an_address_other_than_loopback_needs_a_token(rowq_serve):
    served = rowq_serve("--host", "0.0.0.0")
    assert served.process.wait(90) != 0
    assert "ROWQ_TOKEN" in served.log and "Traceback" not in served.log


@one_database
def test_a_port_in_use_is_explained(rowq_serve, serve):
    served = rowq_serve("--port", str(httpx.URL(serve()).port))
    assert served.process.wait(90) == 1
    assert "--port" in served.log and "Traceback" not in served.log


@one_database
def test_stopping_answers_long_polls_and_exits_cleanly(rowq_serve):
    served = rowq_serve()
    poll = begin(served.url, "/v1/queues/jobs/receive", b'{"wait": 300}')
    with client(served.url) as http:
        http.post("/v1/queues/jobs/receive")  # In line behind the poll, which has so begun.
    served.process.terminate()
    assert finish(poll) == (200, {"messages": []})
    assert served.process.wait(60) == 0


def test_killing_one_of_two_servers_under_load_loses_nothing(rowq_serve, queue):
    doomed, survivor = rowq_serve(), rowq_serve()
    bases, acked, total = [doomed.url, survivor.url], set(), 150

    def post(http, turn, path, body):
        try:
            return http.post(bases[turn % 2] + path, json=body)
        except httpx.TransportError:
            return http.post(bases[1] + path, json=body)

    def produce(http):
        for n in range(total):
            if n == total // 2:
                wait_until(lambda: acked)
                doomed.process.kill()
            body = {"payload": n, "key": str(n)}
            post(http, n, "/v1/queues/jobs/messages", body).raise_for_status()

    def consume(http, producing):
        for turn in itertools.count():
            if producing.done() and (producing.exception() or len(acked) == total):
                return
            answer = post(http, turn, "/v1/queues/jobs/receive", {"lease": 2, "wait": 0.2})
            for message in answer.json()["messages"]:
                if post(http, turn + 1, f"/v1/receipts/{message['receipt']}/ack", {}).is_success:
                    acked.add(message["payload"])

    queue.configure(dedupe_window=3600)
    with client(survivor.url) as http, ThreadPoolExecutor(5) as pool:
        producing = pool.submit(produce, http)
        for task in [producing, *(pool.submit(consume, http, producing) for _ in range(4))]:
            task.result()
    assert sorted(message.payload for message in queue.find("done")) == list(range(total))
    assert queue.find().count() == 0
