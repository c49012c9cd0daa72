"""Upkeep keeps to its caller's time, and says when it has more to do."""

from rowq.client.broker import backend_of, handle_of
from rowq.client.upkeep import Upkeep
from rowq.model.flow import run
from tests.support.staging import rows, take_all

LONG_AGO = "'2001-01-01 00:00:00'"


def test_deleting_by_max_age_stops_when_time_is_up_and_goes_on_at_the_next_call(
    broker, queue, engine
):
    queue.send_many(range(1_500))
    rows(engine, f"UPDATE rowq_messages SET sent_at = {LONG_AGO}")
    queue.configure(max_age=60)
    upkeep, left = Upkeep(handle_of(broker)), []
    while not left or upkeep.is_behind:
        run(upkeep.run(0))
        left.append(queue.find().count())
    assert list(dict.fromkeys(left)) == [1_500, 500, 0]


def test_max_age_counts_from_a_move_however_long_the_trail_grows(broker, queue, engine):
    ticket = broker.queue("other").send(1)
    rows(engine, f"UPDATE rowq_messages SET sent_at = {LONG_AGO}")
    queue.configure(max_age=3_600)
    broker.queue("other").find().move("jobs")
    for _ in range(12):
        queue.take("ann").unassign()
    broker.upkeep()
    events = [entry.event for entry in ticket.get().trail]
    assert events == ["moved", "unassigned", *["taken", "unassigned"] * 9]


def test_a_worker_does_not_rest_while_there_is_more_to_prune(broker, queue, engine, monkeypatch):
    monkeypatch.setattr("rowq.store.upkeep._PRUNED_AT_ONCE", 4)
    monkeypatch.setattr("rowq.client.sql_backend._UPKEEP_SLICE_SECONDS", 0)
    queue.send_many(range(10))
    take_all(queue)
    rows(engine, f"UPDATE rowq_history SET finished_at = {LONG_AGO}")
    keep_up, calls = backend_of(broker).chores()["Upkeep"], 1
    while keep_up() == 0:
        calls += 1
    assert calls >= 3
    assert rows(engine, "SELECT count(*) FROM rowq_history") == [(0,)]
