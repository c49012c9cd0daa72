"""What is done for speed gives the same answers as the long way."""

import contextlib

import pytest
import sqlalchemy as sa

from tests.support.staging import lapse, take_all
from tests.support.waiting import wait_until

INSERT = sa.text("INSERT INTO effects VALUES (:n)")
AWKWARD = "it's \\'; COMMIT; -- $1 %s é"


def test_a_large_claim_keeps_the_past_of_those_that_have_one(broker, queue):
    queue.send_many(range(3))
    retried, lapsed, released = queue.receive(3, lease=60)
    retried.progress(0.5)
    retried.retry(delay=0, error="boom")
    released.release()
    lapse(lapsed)
    broker.queue("elsewhere").send(3)
    broker.queue("elsewhere").receive()[0].move("jobs")
    queue.send_many(range(4, 30))

    claimed = queue.receive(100)
    assert sorted((d.payload, d.attempts) for d in claimed) == [
        (n, 2 if n < 2 else 1) for n in range(30)
    ]
    for delivery in claimed:
        stored = queue.get(delivery.id)
        for name in ("attempts", "last_error", "trail", "moved_from", "first_due_at", "sent_at"):
            assert getattr(delivery, name) == getattr(stored, name), name


@pytest.mark.parametrize("guarantee", ["at_least_once", "exactly_once"])
@pytest.mark.parametrize("result", [AWKWARD, AWKWARD * 50], ids=["short", "long"])
def test_names_and_results_stay_text_in_statements_sent_together(broker, drain, guarantee, result):
    queue = broker.queue(AWKWARD)
    queue.handler(guarantee=guarantee)(lambda delivery: result)
    ticket = queue.send(1)
    drain()
    assert (ticket.wait(0), ticket.get().queue, ticket.get().attempts) == (result, AWKWARD, 1)


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("statements", [["ROLLBACK", "SELECT 1"], ["SELECT 1 / 0"]])
def test_an_ack_sent_with_its_commit_says_that_the_transaction_had_ended(
    queue, drain, effects, statements
):
    @queue.handler(guarantee="exactly_once", max_attempts=1)
    def handle(delivery):
        delivery.conn.execute(INSERT, {"n": delivery.payload})
        for statement in statements if delivery.payload % 2 else ():
            with contextlib.suppress(sa.exc.DBAPIError):
                delivery.conn.exec_driver_sql(statement)

    queue.send_many(range(1, 5))
    drain(concurrency=1)
    assert effects() == [2, 4]
    assert ["transaction ended" in dead.last_error for dead in queue.find("dead")] == [True, True]


@pytest.mark.databases("postgresql")
def test_an_ack_sent_with_its_commit_says_that_the_lease_was_lost(queue, drain, effects, caplog):
    @queue.handler(guarantee="exactly_once")
    def handle(delivery):
        delivery.conn.execute(INSERT, {"n": 1})
        wait_until(lambda: lapse(delivery) or take_all(queue))

    queue.send(1)
    drain(concurrency=1, lease=600)
    assert effects() == []
    assert "The database said" not in caplog.text
