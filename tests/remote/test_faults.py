"""Servers that restart, lose answers, stay silent, speak another version, or are not rowq."""

import asyncio
import logging
import socket
import threading
from collections import Counter
from contextlib import contextmanager

import pytest
import uvicorn
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse

import rowq
from rowq.server import create_app, remote
from tests.remote.conftest import TOKEN
from tests.support.certificates import certificate_in
from tests.support.staging import in_thread
from tests.support.waiting import wait_until

pytestmark = pytest.mark.databases("sqlite")


class Losing:
    """ASGI middleware that lets a request through, and breaks off its answer."""

    def __init__(self):
        self.loses = lambda operation, answer: False
        self.seen = Counter()

    def next(self, operation, holding=b""):
        def loses(name, answer):
            if is_lost := name == operation and holding in answer:
                self.loses = lambda *_: False
            return is_lost

        self.loses = loses

    def __call__(self, app):
        async def losing(scope, receive, send):
            operation = scope.get("path", "").rpartition("/")[2]
            self.seen[operation] += 1

            async def sending(message):
                if "body" not in message or not self.loses(operation, message["body"]):
                    await send(message)

            await app(scope, receive, sending)

        return losing


@pytest.fixture
def losing():
    return Losing()


@pytest.fixture
def broker(serve, connect, losing):
    return connect(serve(losing))


def test_what_is_not_safe_to_repeat_is_in_doubt_and_sent_once(broker, queue, losing):
    broker.topic("news").subscribe("jobs")
    for operation, call in {
        "send": lambda: queue.send(1),
        "send_many": lambda: queue.send_many([1]),
        "publish": lambda: broker.topic("news").publish(1),
        "Selection.hold": queue.find().hold,
    }.items():
        losing.next(operation)
        with pytest.raises(rowq.CommitInDoubt, match="may or may not"):
            call()
        assert losing.seen[operation] == 1
    losing.next("Queue.stats")
    assert queue.stats().held == 3


@pytest.mark.databases("sqlite", "postgresql", "mysql", "mariadb")
def test_a_lost_claim_costs_no_attempt_and_a_repeated_outcome_counts_once(queue, losing):
    tickets = [queue.send(n) for n in range(2)]
    losing.next("receive")
    first, second = queue.receive(2)
    assert (first.attempts, second.attempts, losing.seen["receive"]) == (1, 1, 2)
    for settle in (lambda: first.ack(7), lambda: second.retry("later", 60)):
        losing.next("exchange")
        settle()
    assert (tickets[0].wait(0), len(tickets[1].get().trail), losing.seen["exchange"]) == (7, 1, 4)


@pytest.mark.databases("sqlite", "postgresql")
def test_a_worker_whose_answers_are_lost_runs_each_job_once(queue, losing, drain, caplog):
    ran, lost = [], []
    queue.handler(lambda delivery: ran.append((delivery.payload, delivery.attempts)))
    queue.send_many(range(60))

    def every_other(operation, answer):
        lost.append(operation == "exchange" and losing.seen[operation] % 2 == 1)
        return lost[-1]

    losing.loses = every_other
    drain(lease=600, concurrency=2)
    assert sorted(ran) == [(n, 1) for n in range(60)] and sum(lost) > 2
    assert {(one.state, one.crashes) for one in queue.find("all")} == {("done", 0)}
    assert "lease was lost" not in caplog.text


def test_a_receive_that_is_cancelled_on_its_way_gives_its_messages_back(serve, connect, direct):
    claimed, cancelled = threading.Event(), threading.Event()

    def slow(app):
        async def answering(scope, receive, send):
            async def sending(message):
                if scope.get("path", "").endswith("/receive"):
                    claimed.set()
                    await asyncio.to_thread(cancelled.wait, 60)
                await send(message)

            await app(scope, receive, sending)

        return answering

    async def story(queue):
        receiving = asyncio.create_task(queue.aio.receive(lease=600))
        await asyncio.to_thread(claimed.wait, 60)
        receiving.cancel()
        await asyncio.wait([receiving])
        cancelled.set()

    ticket = direct.queue("jobs").send(1)
    asyncio.run(story(connect(serve(slow)).queue("jobs")))
    wait_until(lambda: (ticket.get().state, ticket.get().attempts) == ("ready", 0))


@contextmanager
def listening(app, listener, **options):
    config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, **options)
    running = in_thread((server := uvicorn.Server(config)).run, [listener])
    wait_until(lambda: server.started or running.done())
    try:
        yield
    finally:
        server.should_exit = True
        running.result(60)


def bound(port=0):
    """A port of ours that refuses connections until a server listens on it."""
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("127.0.0.1", port))
    return listener


@pytest.mark.slow
def test_a_sender_and_a_worker_outlast_a_restart(direct, connect, gate, caplog):
    port = (listener := bound()).getsockname()[1]
    broker = connect(f"http://127.0.0.1:{port}")
    queue, worker = broker.queue("jobs"), rowq.Worker(broker)
    queue.handler(lambda delivery: gate.wait() and delivery.attempts)
    with listening(create_app(direct, tokens=TOKEN), listener):
        first = queue.send(1)
        worker.start()
        wait_until(lambda: first.get().state == "running")
    with bound(port) as listener:
        gate.set()
        second = in_thread(queue.send, 2)
        wait_until(lambda: "cannot be reached" in caplog.text)
        with listening(create_app(direct, tokens=TOKEN), listener):
            assert (first.wait(60), second.result(60).wait(60)) == (1, 1)
            worker.stop()


def test_every_request_has_a_deadline(connect):
    with bound() as listener:
        queue = connect(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.1).queue("jobs")
        with pytest.raises(rowq.DatabaseUnavailable, match="cannot be reached"):
            queue.send(1)
        listener.listen()
        with pytest.raises(rowq.DatabaseUnavailable, match="did not answer"):
            queue.stats()
        with pytest.raises(rowq.CommitInDoubt):
            queue.send(1)


def test_a_server_of_another_protocol_version_is_refused(serve, connect, direct, monkeypatch):
    monkeypatch.setattr(remote, "PATH", "/v1/remote/99/")
    with pytest.raises(rowq.SchemaError, match="Run the same release of rowq"):
        connect(serve()).queue("jobs").send(1)
    assert direct.queue("jobs").stats().ready == 0


def test_a_token_follows_no_redirect_and_reaches_no_log(serve, connect, losing, caplog):
    caplog.set_level(logging.DEBUG)
    real = serve(losing)

    def answering(response):
        return connect(serve(lambda app: _only_http(app, response)), timeout=0.3)

    gateways = JSONResponse({"code": "upstream_timeout", "detail": "No answer."}, 504)
    for broker, error, text in [
        (answering(gateways), rowq.CommitInDoubt, "as a proxy does"),
        (answering(RedirectResponse(f"{real}/v1/remote/send")), rowq.DatabaseError, "no redirect"),
        (answering(PlainTextResponse("Welcome")), rowq.DatabaseError, "not as rowq does"),
        (answering(PlainTextResponse("Bad Gateway", 502)), rowq.CommitInDoubt, "as a proxy does"),
        (connect(real, token=f"{TOKEN}-not"), rowq.DatabaseError, "ROWQ_CLIENT_TOKEN"),
    ]:
        with pytest.raises(error, match=text) as raised:
            broker.queue("jobs").send(1)
        assert TOKEN not in str(raised.value)
    assert losing.seen["send"] == 1
    assert TOKEN not in caplog.text


def _only_http(app, response):
    async def either(scope, receive, send):
        await (response if scope["type"] == "http" else app)(scope, receive, send)

    return either


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("http://me:s3cret@127.0.0.1", None),
        ("http://127.0.0.1/?token=s3cret", None),
        ("http://127.0.0.1:s3cret", None),
        ("http://127.0.0.1", "s3cret\nHeader: x"),
    ],
)
def test_a_faulty_url_or_token_is_refused_and_not_shown(url, token):
    with pytest.raises(rowq.InvalidInput) as refusal:
        rowq.connect(url, token=token)
    assert "s3cret" not in str(refusal.value)


def test_a_certificate_is_verified(direct, connect, tmp_path, monkeypatch):
    file = certificate_in(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    port = (listener := bound()).getsockname()[1]
    with listening(create_app(direct, tokens=TOKEN), listener, ssl_certfile=file):
        with pytest.raises(rowq.DatabaseError, match=r"cannot be trusted.*SSL_CERT_FILE"):
            connect(f"https://localhost:{port}").queue("jobs").send(1)
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
        with pytest.raises(rowq.DatabaseError, match="mismatch"):
            connect(f"https://127.0.0.1:{port}").queue("jobs").send(1)
        with connect(f"https://localhost:{port}") as broker:
            broker.queue("jobs").send(1)
    assert direct.queue("jobs").stats().ready == 1


def test_a_result_that_a_proxy_refuses_ends_its_job_and_no_other(serve, connect):
    def limited(app):
        async def proxy(scope, receive, send):
            size = int(dict(scope.get("headers", ())).get(b"content-length", 0))
            await (PlainTextResponse("too large", 413) if size > 50_000 else app)(
                scope, receive, send
            )

        return proxy

    broker, runs = connect(serve(limited)), []
    queue = broker.queue("jobs")

    @queue.handler(batch=4)
    def render(deliveries):
        runs.extend(one.id for one in deliveries)
        return ["x" * one.payload for one in deliveries]

    queue.send_many([30_000, 60_000, 30_000, 30_000])
    rowq.Worker(broker).run(until_empty=True)
    [dead] = queue.find("dead")
    assert (len(runs), queue.find("done").count(), dead.payload) == (4, 3, 60_000)
    assert "The job has run" in dead.last_error and "413" in dead.last_error


def test_a_worker_may_have_more_queues_than_one_request_may_name(
    broker, direct, monkeypatch, caplog
):
    for module in ("client.remote.backend", "server.remote.operations"):
        monkeypatch.setattr(f"rowq.{module}.MOST_QUEUES", 4)
    names, may_end = [f"q{n}" for n in range(9)], threading.Event()
    for name in names:
        broker.queue(name).handler(lambda delivery: may_end.wait(60))
    tickets = [direct.queue(name).send(1) for name in names]

    def all_renewed():
        messages = [ticket.get() for ticket in tickets]
        ends = [
            (one.due_at - one.last_attempt_at).total_seconds() for one in messages if one.attempts
        ]
        return len(ends) == len(names) and min(ends) > 8.5

    with rowq.Worker(broker, concurrency=9, lease=8):
        wait_until(all_renewed)
        may_end.set()
    assert [(one.get().state, one.get().attempts) for one in tickets] == [("done", 1)] * 9
    assert "may name" not in caplog.text
