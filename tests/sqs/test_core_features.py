"""What the core gained for SQS, through the Python API."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

import rowq
from tests.support.waiting import wait_until


def backdate(engine):
    long_ago = (datetime.now(UTC) - timedelta(days=3)).strftime("%Y-%m-%d %H:%M:%S.000")
    with engine.begin() as conn:
        conn.execute(sa.text(f"UPDATE rowq_messages SET sent_at = '{long_ago}'"))


def test_a_key_window_outlasts_its_message(queue):
    first = queue.send(1, key="k", key_window=600)
    queue.purge()

    again = queue.send(2, key="k", key_window=600)

    assert (again.id, again.is_new, queue.stats().live) == (first.id, False, 0)
    assert not queue.send(3, key="k").is_new


def test_a_key_window_ends_while_its_message_still_waits(queue):
    queue.send(1, key="k", key_window=0.05)

    second = wait_until(lambda: (t := queue.send(2, key="k", key_window=600)).is_new and t)
    queue.receive()[0].ack()

    assert queue.send(3, key="k", key_window=600).id == second.id
    assert [message.payload for message in queue.find()] == [2]


def test_of_racing_sends_in_one_key_window_one_is_new(queue):
    with ThreadPoolExecutor(6) as pool:
        tickets = list(pool.map(lambda n: queue.send(n, key="k", key_window=600), range(6)))

    assert sum(ticket.is_new for ticket in tickets) == len({ticket.id for ticket in tickets}) == 1


@pytest.mark.databases("sqlite")
def test_a_key_window_needs_a_key_and_replaces_nothing(queue):
    for options in ({}, {"key": "k", "on_duplicate": "replace"}):
        with pytest.raises(rowq.InvalidInput, match="key_window"):
            queue.send(1, key_window=1, **options)


def test_max_age_deletes_only_old_messages_that_nobody_has(broker, queue, engine):
    queue.configure(max_age=timedelta(days=1), dead_letter="dead")
    queue.send_many(["running", "assigned", "old"])
    broker.queue("other").send_many(["moved", "elsewhere"])
    backdate(engine)
    queue.receive(lease=600)
    queue.take("ada")
    broker.queue("other").receive()[0].move("jobs")
    queue.send("young")

    broker.upkeep()

    assert [m.payload for m in queue.find("all")] == ["running", "assigned", "moved", "young"]
    assert (broker.queue("other").stats().live, broker.queue("dead").stats().live) == (1, 0)
