import uuid

import pytest
import sqlalchemy as sa

import rowq
import rowq.testing
from tests.support.staging import lapse, open_transaction, rows, together

TABLE = "in%voi:ces"
KEYS = {
    "integer": ([sa.Integer], lambda n: (n,)),
    "text": ([sa.String(20)], lambda n: (f"é'{n}",)),
    "uuid": ([sa.Uuid], lambda n: (uuid.UUID(int=n + 2**100),)),
    "composite": ([sa.String(20), sa.BigInteger], lambda n: ("shop", 2**40 + n)),
}


def make_table(broker, engine, key_kind="composite", count=4, **options):
    types, key = KEYS[key_kind]
    names = [f"key{index}" for index in range(len(types))]
    table = sa.Table(
        TABLE,
        sa.MetaData(),
        *(
            sa.Column(name, kind, primary_key=True, autoincrement=False)
            for name, kind in zip(names, types, strict=True)
        ),
        sa.Column("n", sa.Integer),
        sa.Column("order", sa.String(20)),
        sa.Column("paid", sa.Boolean),
        sa.Column("day", sa.Date),
    )
    import datetime

    with engine.begin() as conn:
        table.create(conn)
        conn.execute(
            table.insert(),
            [
                {
                    **dict(zip(names, key(n), strict=True)),
                    "n": n,
                    "order": "aA"[n % 2],
                    "paid": n == 0,
                    "day": datetime.date(2020, 1, 1 + n % 28),
                }
                for n in range(count)
            ],
        )
    attached = broker.attach(TABLE, **options)
    attached.migrate()
    return attached


def select(engine, columns):
    query = sa.select(*map(sa.column, columns.split())).select_from(sa.table(TABLE))
    with engine.connect() as conn:
        return [tuple(row) for row in conn.execute(query.order_by(sa.column("n")))]


def update(conn, n, **values):
    table = sa.table(TABLE, *map(sa.column, [*values, "n"]))
    conn.execute(table.update().where(table.c.n == n).values(**values))


def numbers(messages):
    return [message.payload["n"] for message in messages]


@pytest.mark.parametrize("key_kind", KEYS)
def test_claims_and_settles_work_with_each_kind_of_key(broker, engine, key_kind):
    invoices = make_table(broker, engine, key_kind, count=6)
    assert invoices.receive() == []
    assert invoices.enqueue(where={"n": {"$lt": 5}}) == 5
    done, retried, dead, released, late = invoices.receive(10)
    broker.lease(done.receipt).ack("sent")
    retried.retry("later 😀", delay=3600)
    dead.fail("no")
    released.release()
    lapse(late)
    assert [(d.payload["n"], d.attempts) for d in invoices.receive(10)] == [(3, 1), (4, 2)]
    with pytest.raises(rowq.LeaseLost):
        late.ack()
    assert invoices.get(done.id).result == "sent"
    assert select(engine, "rowq_status rowq_attempts rowq_last_error")[:3] == [
        ("done", 1, None),
        ("queued", 1, "later 😀"),
        ("dead", 1, "no"),
    ]
    stats = invoices.stats()
    assert (stats.running, stats.retrying, stats.dead, stats.live) == (2, 1, 1, 3)
    first, after = invoices.find("all").page(2)
    assert numbers(first + invoices.find("all").page(10, after).messages) == [1, 3, 4, 0, 2]


def test_competing_consumers_see_each_row_once(broker, engine):
    invoices = make_table(broker, engine, count=1200)
    assert (invoices.enqueue(), invoices.enqueue()) == (1200, 0)

    def consume(_):
        seen = []
        while batch := invoices.receive(50):
            broker.ack_many(batch)
            seen += numbers(batch)
        return seen

    assert sorted(n for seen in together(consume, 4) for n in seen) == list(range(1200))


def test_filters_compare_the_tables_own_columns_by_type(broker, engine):
    invoices = make_table(broker, engine)
    invoices.enqueue()

    def found(**where):
        return numbers(invoices.find(where=where))

    assert found(order="A") == [1, 3]
    assert found(paid=True) == [0]
    assert found(n="1") == found(order=1) == found(n=None) == []
    assert found(n={"$gt": 1.5}, day={"$lte": "2020-01-03"}) == [2]
    with pytest.raises(rowq.InvalidInput, match="no column 'nope'"):
        found(nope=1)


def test_edits_work_and_none_deletes_a_row(broker, engine):
    invoices = make_table(broker, engine)
    invoices.enqueue()

    def row(n):
        return invoices.find("all", where={"n": n})

    row(0).cancel()
    row(1).hold()
    row(2).delete()
    row(3).patch({"order": "patched", "paid": True})
    assert [(m.payload["n"], m.state) for m in invoices.find("all")] == [
        (1, "held"),
        (3, "ready"),
        (0, "cancelled"),
    ]
    row(0).requeue()
    row(1).resume()
    row(3).prioritize(9)
    case = invoices.take("ann")
    assert (case.payload["order"], case.payload["paid"]) == ("patched", True)
    case.finish()
    assert sorted(numbers(invoices.receive(10))) == [0, 1]
    invoices.delete()
    broker.upkeep()
    assert select(engine, "rowq_status") == [(None,)] * 4


def test_an_edit_counts_a_row_that_it_ends_once(broker, engine):
    attached = make_table(broker, engine)
    attached.enqueue()
    assert attached.find("all").cancel() == rowq.EditResult(4, 0)


def test_the_application_may_queue_and_stop_rows_by_their_status(broker, engine):
    invoices = make_table(broker, engine)
    for _ in range(2):
        with engine.begin() as conn:
            update(conn, 1, rowq_status="queued")
        [delivery] = invoices.receive()
        delivery.ack()
    invoices.enqueue(where={"n": 2})
    [stopped] = invoices.receive()
    with engine.begin() as conn:
        update(conn, 2, rowq_status="cancelled")
    with pytest.raises(rowq.LeaseLost):
        stopped.ack()


def test_enqueue_rolls_back_with_the_caller(broker, engine):
    invoices = make_table(broker, engine)
    with open_transaction(engine) as conn:
        assert invoices.enqueue(conn=conn) == 4
    assert invoices.find().count() == 0


def test_an_exactly_once_handler_updates_its_own_row_under_a_limit(broker, engine):
    invoices = make_table(broker, engine)
    invoices.configure(max_running=2)
    invoices.enqueue()

    @invoices.handler(guarantee="exactly_once", backoff=rowq.fixed(0))
    def pay(delivery):
        update(delivery.conn, delivery.payload["n"], order=f"try {delivery.attempts}")
        if delivery.payload["n"] == 1:
            raise rowq.Fail("declined")

    rowq.Worker(broker).run(until_empty=True)
    assert select(engine, "order rowq_status")[:3] == [
        ("try 1", "done"),
        ("A", "dead"),
        ("try 1", "done"),
    ]


def test_deleting_done_rows_is_opt_in(broker, engine):
    invoices = make_table(broker, engine, count=2, delete_when_done=True)
    invoices.enqueue()
    done, dead = invoices.receive(2)
    done.ack()
    dead.fail("kept")
    assert select(engine, "n") == [(1,)]


def test_what_cannot_be_attached_or_sent_is_explained(broker, engine):
    rows(engine, "CREATE TABLE keyless (n int)")
    rows(engine, "CREATE TABLE unprepared (id int PRIMARY KEY)")
    with pytest.raises(rowq.InvalidInput, match="no table"):
        broker.attach("absent").migrate()
    with pytest.raises(rowq.InvalidInput, match="no primary key"):
        broker.attach("keyless").migrate()
    unprepared = broker.attach("unprepared")
    with pytest.raises(rowq.SchemaError, match="rowq attach unprepared"):
        unprepared.receive()
    with pytest.raises(rowq.InvalidInput, match="enqueue"):
        unprepared.send(1)
    for statement in unprepared.migration_sql().split(";\n")[:-1]:
        with engine.begin() as conn:
            conn.exec_driver_sql(statement)
    assert (unprepared.migration_sql(), unprepared.receive()) == ("", [])


@pytest.mark.databases("postgresql")
def test_binary_columns_reach_a_batch_as_bytes_through_psycopg2_too(url, broker, engine):
    rows(engine, "CREATE TABLE scans (id int PRIMARY KEY, front bytea, pages bytea[])")
    rows(engine, "INSERT INTO scans VALUES (1, 'ab', ARRAY['cd'::bytea])")
    seen = []
    with rowq.connect(sa.make_url(url).set(drivername="postgresql+psycopg2")) as other:
        scans = other.attach("scans")
        scans.migrate()
        scans.enqueue()
        scans.handler(batch=5)(lambda batch: seen.extend(one.payload for one in batch))
        rowq.testing.drain(other)
    assert seen == [{"id": 1, "front": b"ab", "pages": [b"cd"]}]
