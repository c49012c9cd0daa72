import selectors
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.serving import begin, finish, waiters
from tests.support.waiting import wait_until

RECEIVE = "/v1/queues/jobs/receive"
on_servers = pytest.mark.databases("postgresql", "mysql", "mariadb")


def test_a_long_poll_is_answered_by_a_send(http, broker, queue):
    poll = begin(http.base_url, RECEIVE, b'{"wait": 300}')
    wait_until(lambda: waiters(broker) == 1)
    queue.send("news")
    assert [message["payload"] for message in finish(poll)[1]["messages"]] == ["news"]
    assert http.post(RECEIVE, json={"wait": 0.01}).json() == {"messages": []}


def test_a_client_that_hung_up_is_handed_nothing(http, broker, queue):
    with begin(http.base_url, RECEIVE, b'{"wait": 300}'):
        wait_until(lambda: waiters(broker) == 1)
    wait_until(lambda: waiters(broker) == 0)
    queue.send(1)
    [message] = http.post(RECEIVE, json={"wait": 30}).json()["messages"]
    assert message["attempts"] == 1


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("body", [b'{"lease": 3600}', b'{"lease": 3600, "where": {}}'])
def test_what_was_claimed_for_a_client_that_hung_up_goes_back(http, queue, engine, body):
    ticket = queue.send(1)
    with engine.connect() as conn:
        conn.exec_driver_sql("BEGIN IMMEDIATE")  # The claim waits for this.
        with begin(http.base_url, RECEIVE, body):
            http.get("/docs")
        http.get("/docs")
    wait_until(lambda: ticket.get().last_attempt_at)
    [message] = http.post(RECEIVE, json={"wait": 30}).json()["messages"]
    assert message["attempts"] == 1


@pytest.mark.databases("sqlite")
def test_a_sender_can_wait_for_the_result(http, queue):
    path = f"/v1/messages/{queue.send(1).id}"
    assert http.get(path, params={"wait": 0.01}).json()["state"] == "ready"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(http.get, path, params={"wait": "1m"})
        queue.receive()[0].ack("result")
        assert waiting.result().json()["result"] == "result"


def test_requests_that_share_a_transaction_each_get_their_own_messages(http, queue):
    queue.send_many(range(50))
    limits = [1, 2, 3] * 10
    asked = [begin(http.base_url, RECEIVE, b'{"limit": %d}' % limit) for limit in limits]
    answers = [finish(connection)[1]["messages"] for connection in asked]
    assert all(len(answer) <= limit for answer, limit in zip(answers, limits, strict=True))
    messages = [message for answer in answers for message in answer]
    assert sorted(message["payload"] for message in messages) == list(range(50))

    http.post(f"/v1/receipts/{messages[7]['receipt']}/release")
    acks = [
        begin(
            http.base_url, f"/v1/receipts/{one['receipt']}/ack", b'{"result": %d}' % one["payload"]
        )
        for one in messages
    ]
    statuses = [int(connection.recv(12)[-3:]) for connection in acks]
    for connection in acks:
        connection.close()
    assert statuses == [409 if index == 7 else 204 for index in range(50)]
    assert [message.result == message.payload for message in queue.find("done")] == [True] * 49


@on_servers
def test_an_ack_that_waits_for_a_lock_holds_up_no_other(http, queue, engine):
    queue.send_many(range(10))
    locked, *free = http.post(RECEIVE, json={"limit": 10}).json()["messages"]
    with ThreadPoolExecutor(10) as pool:
        with engine.begin() as conn:
            conn.exec_driver_sql(
                f"SELECT id FROM rowq_messages WHERE id = {locked['id']} FOR UPDATE"
            )
            waiting, *others = [
                pool.submit(http.post, f"/v1/receipts/{one['receipt']}/ack")
                for one in (locked, *free)
            ]
            assert {other.result().status_code for other in others} == {204}
            assert not waiting.done()
        assert waiting.result().status_code == 204


@pytest.mark.slow
@on_servers
def test_500_idle_long_polls_hold_at_most_20_connections(http, broker, queue, engine, database):
    counting = (
        "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database()"
        if database == "postgresql"
        else "SELECT COUNT(*) FROM information_schema.processlist WHERE db = database()"
    )
    polls = [begin(http.base_url, RECEIVE, b'{"wait": 300}') for _ in range(500)]
    wait_until(lambda: waiters(broker) == 500, 120)
    with engine.connect() as conn:
        assert conn.exec_driver_sql(counting).scalar() <= 20
    http.post("/v1/queues/other/messages", json={"payload": 1}).raise_for_status()

    queue.send_many(range(5))
    with selectors.DefaultSelector() as selector:
        for poll in polls:
            selector.register(poll, selectors.EVENT_READ)
        wait_until(lambda: len(selector.select(0)) == 5)
        answers = [finish(key.fileobj)[1] for key, _ in selector.select(0)]
    assert sorted(answer["messages"][0]["payload"] for answer in answers) == list(range(5))
    for poll in polls:
        poll.close()


@pytest.mark.databases("postgresql")
def test_acks_that_arrive_together_commit_together(http, broker, engine):
    broker.queue("jobs").send_many(range(40))
    receipts = [one["receipt"] for one in http.post(RECEIVE, json={"limit": 40}).json()["messages"]]

    def commits() -> int:
        with engine.connect() as conn:
            counting = "SELECT COUNT(DISTINCT xmin::text) FROM rowq_history"
            return conn.exec_driver_sql(counting).scalar()

    http.post("/v1/receipts/ack", json=[{"receipt": receipt} for receipt in receipts[:20]])
    assert commits() == 1
    with engine.begin() as conn:
        conn.exec_driver_sql("LOCK TABLE rowq_history")  # The first waits, and the rest gather.
        acks = [begin(http.base_url, f"/v1/receipts/{receipt}/ack") for receipt in receipts[20:]]
        with begin(http.base_url, "/v1/receipts/nonsense/ack") as last:
            assert last.recv(12) == b"HTTP/1.1 400"
    for ack in acks:
        with ack:
            assert ack.recv(12) == b"HTTP/1.1 204"
    assert commits() <= 4
