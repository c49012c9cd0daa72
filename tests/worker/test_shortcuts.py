"""What is done for speed gives the same answers as the long way."""

import contextlib

import pytest
import sqlalchemy as sa

import rowq
from rowq.model.row import DEPENDENT_COLUMNS, Row
from tests.support.databases import autocommit
from tests.support.proxy import Proxy
from tests.support.staging import SERVERS, lapse, rows, take_all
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


@pytest.mark.databases(*SERVERS)
@pytest.mark.parametrize("batch", [None, 4])
@pytest.mark.parametrize("cut", ["cut_before_commit", "cut_after_commit"])
def test_an_exactly_once_commit_in_doubt_says_so_and_takes_effect_once(
    url, queue, effects, caplog, cut, batch
):
    calls = []
    queue.configure(max_attempts=2)
    queue.send_many(range(batch or 1))
    with Proxy(url) as proxy, rowq.connect(proxy.url) as proxied:

        @proxied.queue("jobs").handler(guarantee="exactly_once", batch=batch)
        def handle(given):
            deliveries = given if batch else [given]
            if not calls:
                getattr(proxy, cut)(following=b"effects")
            calls.append(len(deliveries))
            deliveries[0].conn.execute(INSERT, [{"n": one.payload} for one in deliveries])

        with rowq.Worker(proxied):
            wait_until(lambda: not queue.stats().live)
    assert (proxy.commits_cut, effects()) == (1, list(range(batch or 1)))
    assert sum(calls) == (batch or 1) * (2 if cut == "cut_before_commit" else 1)
    assert "broke during COMMIT" in caplog.text
    assert "failed attempt" not in caplog.text
    assert "lease was lost" not in caplog.text


@pytest.mark.databases("postgresql")
def test_a_transaction_begun_for_a_next_job_is_not_left_open(broker, queue, engine, effects):
    @queue.handler(guarantee="exactly_once")
    def handle(delivery):
        delivery.conn.execute(INSERT, {"n": delivery.payload})

    # Its plain jobs take the threads over from the others.
    queue.handler(kind="plain")(lambda delivery: None)
    queue.send_many(rowq.Draft(n, kind="plain" if n % 7 == 0 else None) for n in range(500))
    sessions = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND query LIKE "
    with rowq.Worker(broker):
        wait_until(lambda: not queue.stats().live)
        # Sooner than an idle thread would end, and close its connection.
        wait_until(lambda: not rows(engine, sessions + "'%SAVEPOINT rowq_handler'"), timeout=5)
    assert effects() == [n for n in range(500) if n % 7]


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize(
    ("at_commit", "error", "text"),
    [
        ("RAISE 'vetoed'", rowq.DatabaseError, "vetoed"),
        ("PERFORM pg_terminate_backend(pg_backend_pid())", rowq.CommitInDoubt, "may or may not"),
    ],
)
def test_a_send_with_its_wake_up_behind_it_still_hears_of_a_failed_commit(
    empty_url, at_commit, error, text
):
    with rowq.connect(empty_url) as broker, autocommit(empty_url) as conn:
        broker.migrate()
        conn.exec_driver_sql(
            f"CREATE FUNCTION veto() RETURNS trigger AS $$ BEGIN {at_commit}; RETURN NULL; END $$ "
            "LANGUAGE plpgsql; CREATE CONSTRAINT TRIGGER veto AFTER INSERT ON rowq_messages "
            "INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.payload = '1') EXECUTE FUNCTION veto()"
        )
        queue = broker.queue("jobs")
        with pytest.raises(error, match=text):
            queue.send(1)
        largest = "x" * (2**20 - 2)
        queue.send(largest)
        assert take_all(queue) == [largest]


@pytest.mark.parametrize("guarantee", ["at_least_once", "exactly_once"])
def test_a_queue_without_history_keeps_none_whichever_way_it_is_acked(queue, drain, guarantee):
    calls = []
    queue.configure(history=False)
    queue.handler(guarantee=guarantee)(lambda delivery: calls.append(delivery.payload))
    queue.send_many(range(50))
    drain()
    assert (sorted(calls), queue.find("all").count()) == (list(range(50)), 0)


@pytest.mark.parametrize("field", Row.__struct_fields__)
def test_a_row_has_dependents_by_the_same_columns_as_in_sql(field):
    row = Row(**dict.fromkeys(Row.__struct_fields__) | {field: 1})
    assert row.has_dependents == (field in DEPENDENT_COLUMNS)


@pytest.mark.parametrize("odd_one", ["none", "lost", "keyed", "without history"])
def test_a_large_ack_treats_each_message_as_a_single_ack_would(broker, queue, odd_one):
    other = broker.queue("other")
    other.configure(history=odd_one != "without history")
    other.send("odd", key="k" if odd_one == "keyed" else None)
    queue.send_many(range(80))
    [odd], usual = other.receive(lease=600), queue.receive(80, lease=600)
    if odd_one == "lost":
        lapse(odd)
        other.receive(lease=600)
    broker.ack_many([*usual, odd])
    assert queue.find("done").count() == 80
    assert other.stats().running == (odd_one == "lost")
    assert other.find("done").count() == (odd_one in ("none", "keyed"))
    assert other.send("again", key="k").is_new
