"""Saves what today's rowq stores: python -m tests.released.make_dump COMMIT.

It leaves something of everything in mid-flight, and writes each database out as SQL. A dump must
mean the same on any later day, so each deadline in it has passed or is a century away.
"""

import datetime as dt
import json
import subprocess
import sys
import tempfile

import sqlalchemy as sa

import rowq
from rowq import pipeline
from rowq.client import confirmed_edits
from rowq.client.find.selection import search_of
from rowq.client.queue import address_of
from rowq.model.draft import Prepared
from rowq.model.figures import EditRequest
from rowq.model.filters import Column
from rowq.model.flow import run
from rowq.model.streaming import Offset
from rowq.server import create_app
from rowq.server.dashboard.cases import Inbox
from rowq.store.pipeline import staging
from tests.released import dump, program
from tests.released.program import CENTURY
from tests.server.serving import serving
from tests.sqs import clients
from tests.support.databases import autocommit, plain_engine
from tests.support.servers import SERVERS, find_or_start
from tests.support.waiting import wait_until

PAST, FUTURE = "'2020-06-01 00:00:00'", "'2126-01-01 00:00:00'"
CRASH = """
import os, sys, rowq
broker = rowq.connect(sys.argv[1])
broker.queue("suspects").handler(lambda delivery: os._exit(9))
rowq.Worker(broker, lease=3600).run()
"""


def populate(broker, url, conn):
    """Returns what clients would have kept: receipts, ids and Spark's offsets."""
    kept = {"workflows": start_workflows(broker)}
    run_schedules(url)
    crash_in_a_shared_trial(broker, url, conn)
    for fill in (add_orders, add_keys_and_runs, add_cases, add_pipeline):
        kept |= fill(broker)
    add_sqs_queue(broker)
    conn.exec_driver_sql("INSERT INTO invoices (id) VALUES (1), (2)")
    broker.attach("invoices").enqueue()
    broker.attach("invoices").receive()[0].fail("declined")

    # Nothing from here on runs upkeep, which would act on the notes that these leave.
    kept |= add_tenants(broker, url)
    broker.ticket(kept["workflows"]["woken"]).signal("paid", "before the dump")
    for queue in broker.queues():
        if queue.name != broker.attach("invoices").name:
            queue.configure(retention=None)
    fix_times(conn)
    wait_until(lambda: broker.queue("naps").find("ready").count() == 2)
    return kept


def add_orders(broker):
    orders = broker.queue("orders")
    orders.configure(max_running=50, rate=rowq.Rate(1000, 1), retention=None, dedupe_window=CENTURY)
    orders.send_many(rowq.Draft({"n": n}, key=f"key {n}", headers={"h": "é"}) for n in range(4))
    done, dead, retrying, running = orders.receive(4, lease=CENTURY)
    done.ack({"big": 2**70})
    dead.fail("No 'such' thing 😀")
    retrying.retry("later", delay=CENTURY)
    running.progress(0.5, "half")
    orders.send("replacement", key="key 3", on_duplicate="replace")
    orders.find(id=orders.send("cancelled").id).cancel()
    orders.find(id=orders.send("held").id).hold()
    orders.find(id=orders.send("assigned").id).assign("ann")
    orders.send_many(rowq.Draft(step, group="g", kind="step") for step in ("first", "second"))
    orders.send_many([b"\x00\xff", rowq.Verbatim("plain text")])
    orders.send("scheduled", delay=CENTURY, ttl=CENTURY, priority=-5, reply_to="back")
    broker.topic("events").subscribe("audit", where={"total": {"$gt": 1}})

    return {"receipt": running.receipt}


def start_workflows(broker):
    order, nap = program.declare_workflows(broker, [])
    tickets = {name: order.send(name) for name in program.WAITS}
    tickets["early signal"].signal("delivered", "early")
    tickets["ended"].signal("paid", "in time")
    rowq.testing.drain(broker, ["flows"])
    broker.queue("parts of children").receive()[0].ack("before the dump")
    broker.queue("parts of dead").receive()[0].fail("broken")
    broker.queue("parts of dead").receive()[0].ack("before the dump")
    rowq.testing.drain(broker, ["flows"])
    tickets |= {name: nap.send(name) for name in ("overdue sleep", "overdue timeout")}
    assert rowq.testing.drain(broker, ["naps"]) == 2
    return {name: ticket.id for name, ticket in tickets.items()}


def run_schedules(url):
    """The second deploy no longer has one of them."""
    for names in (["kept", "removed"], ["kept"]):
        with rowq.connect(url) as broker, autocommit(url) as conn:
            program.declare_schedules(broker, names)
            counting = "SELECT count(*) - count(removed_at) FROM rowq_schedules"
            with rowq.Worker(broker):
                wait_until(lambda: conn.scalar(sa.text(counting)) == len(names))  # noqa: B023


def crash_in_a_shared_trial(broker, url, conn):
    """Two messages that have been through two crashes each are in a third, together."""
    broker.queue("suspects").send_many([1, 2])
    conn.exec_driver_sql("UPDATE rowq_messages SET crashes = 2 WHERE queue = 'suspects'")
    assert subprocess.run([sys.executable, "-c", CRASH, url]).returncode == 9
    assert broker.queue("suspects").find("running").count() == 2


def add_keys_and_runs(broker):
    keyed = broker.queue("keyed")
    keyed.configure(dedupe_window=CENTURY)
    for key in ("ended", "running", "shared"):
        keyed.send(key, key=key, tenant="acme")
    ended, *running = keyed.receive(3, lease=CENTURY)
    ended.ack()
    keyed.send("behind running", key="running", tenant="acme", on_duplicate="replace")
    keyed.send("behind shared", key="shared", tenant="globex", on_duplicate="replace")
    keyed.send("live", key="live", tenant="acme")
    keyed.send("window", key="window", tenant="globex", key_window=CENTURY)
    for payload in ("replaced", "replacement"):
        keyed.send(payload, key="replaced", tenant="acme", on_duplicate="replace")

    outbox = broker.queue("outbox")
    outbox.send_many(rowq.Draft(n, group="account") for n in range(5))
    first, *rest = outbox.receive(3, lease=CENTURY, group_runs=True)
    first.ack()
    return {"keyed": [one.receipt for one in running], "run": [one.receipt for one in rest]}


def add_cases(broker):
    refunds = broker.queue("refunds")
    refunds.configure(outcomes={"approve": True, "reject": False}, stages=["legal"])
    refunds.send_many(["ann's", "bob's", "deferred", "finished", "doubtful"])
    case = run(Inbox("ann").take(address_of(refunds), 7))
    refunds.take("ann")
    refunds.take("cy").defer(dt.datetime.now(dt.UTC) + CENTURY, comment="No photo")
    refunds.take("cy").finish(outcome="reject", comment="No receipt")
    refunds.find(id=refunds.assignments("ann")[1].id).assign("bob", by="mia", comment="Away")

    request = EditRequest("refunds", "cancel", {"state": "ready"})
    run(confirmed_edits.create(address_of(refunds), "counted", request))
    run(confirmed_edits.count(search_of(refunds.find("ready")), "counted"))
    return {"case": str(case)}


def add_pipeline(broker):
    broker.queue("streamed").send_many([1, 2])
    offset = pipeline.Stream(broker, "etl", "streamed", 10).advance(Offset())

    mixed = broker.queue("mixed")
    bad = mixed.send("bad", tenant="acme")
    mixed.send_many([rowq.Draft("good", tenant="acme"), rowq.Draft("other", tenant="globex")])
    stream = pipeline.Stream(broker, "picky", "mixed", 10, Column("tenant", "=", "acme"))
    stream.plan(picky := stream.advance(Offset()))
    pipeline.reject(broker, "picky", picky, {bad.id: "Not a number"})

    export = pipeline.Export(broker, "archive", 1000)
    export.plan(Offset(), exported := export.advance(Offset()))

    def stage(number, *drafts):
        batch = staging.StagedBatch("loader", number, True)
        return batch, [
            pipeline.stage(broker, batch, pipeline.chunks_of_drafts([d])) for d in drafts
        ]

    batch, attempts = stage(0, Prepared("loaded", '"published"'))
    pipeline.publish(broker, staging.publish, batch, staging.Destination("loaded"), attempts)
    options = Prepared("loaded", '"with options"', dedupe_key="k", tenant="acme")
    _, attempts = stage(1, Prepared("loaded", '"plain é"'), options)
    return {"offset": offset, "picky": picky, "exported": exported, "staged": attempts}


def add_sqs_queue(broker):
    with serving(create_app(broker, tokens={})) as endpoint:
        sqs = clients.connect(endpoint)
        attributes = {"FifoQueue": "true", "ContentBasedDeduplication": "true"}
        attributes["VisibilityTimeout"] = "77"
        queue = sqs.create_queue(QueueName="mail.fifo", Attributes=attributes, tags={"team": "é"})
        sqs.send_message(
            QueueUrl=queue["QueueUrl"],
            MessageBody="hello",
            MessageGroupId="g",
            MessageAttributes={"n": {"DataType": "Number", "StringValue": "1"}},
        )
        sqs.close()
    broker.queue("mail.fifo").configure(max_age=None)  # Or the message would last four days.


def add_tenants(broker, url):
    hooks = broker.queue("hooks")
    hooks.configure(tenant_max_running=2, tenant_rate=rowq.Rate(1000, 1))
    for name in ("full", "freed"):
        hooks.tenant(name).configure(max_running=1)
    hooks.tenant("spent").configure(rate=rowq.Rate(1, CENTURY))
    hooks.tenant("paused").pause()
    hooks.tenant("resting").pause(CENTURY)
    hooks.tenant("resumed").pause()
    names = ("full", "freed", "spent", "paused", "resting", "resumed")
    hooks.send_many(rowq.Draft(n, tenant=name) for name in names for n in range(3))
    running = {one.tenant: one for one in hooks.receive(100, lease=CENTURY)}
    running["spent"].ack()
    # So many tenants with nothing due make claims set aside all that cannot go on.
    hooks.send_many(rowq.Draft(0, tenant=f"idle {n}", delay=CENTURY) for n in range(40))
    assert hooks.receive(100) == []
    hooks.tenant("resumed").resume()
    with plain_engine(url, poolclass=sa.NullPool).begin() as conn:
        running["freed"].ack(conn=conn)
    hooks.send_many(rowq.Draft(n, tenant=name) for name in ("new", None) for n in range(3))
    return {"full": running["full"].receipt}


def fix_times(conn):
    """Makes every process look long gone, and keeps what upkeep would soon delete."""
    for change in (
        f"rowq_workers SET seen_at = {PAST}",
        f"rowq_streams SET seen_at = {PAST}",
        f"rowq_exports SET seen_at = {PAST}",
        f"rowq_schedules SET seen_at = {PAST}, counted_until = {PAST}",
        f"rowq_schedules SET removed_at = {PAST} WHERE removed_at IS NOT NULL",
        f"rowq_messages SET due_at = {PAST} WHERE queue = 'suspects'",
        f"rowq_staged SET staged_at = {FUTURE}",
        f"rowq_inboxes SET keep_until = {FUTURE}",
        f"rowq_confirmations SET counted_at = {FUTURE}",
    ):
        conn.exec_driver_sql(f"UPDATE {change}")


def write(url):
    """Returns the dump, and what `load_release` is to return with it."""
    with rowq.connect(url) as broker, autocommit(url) as conn:
        create = "CREATE TABLE invoices (id int PRIMARY KEY)"
        conn.exec_driver_sql(create)
        broker.migrate()
        attach = broker.attach("invoices").migration_sql().split(";\n")[:-1]
        broker.attach("invoices").migrate()
        kept = populate(broker, url, conn)
        kept["steps"] = program.steps_of(broker, kept["workflows"])
        schema = [*broker.migration_sql().split(dump.SEPARATOR)[:-1], create, *attach]
        sql = "".join(statement + dump.SEPARATOR for statement in [*schema, *_inserts(conn)])
        return sql, kept | {"messages": dump.contents(broker)}


def _inserts(conn):
    dialect = conn.dialect.name
    for table in sorted(set(sa.inspect(conn).get_table_names()) - {"rowq_schema"}):
        result = conn.exec_driver_sql(f"SELECT * FROM {table}")
        columns = ", ".join(result.keys())
        for row in result:
            values = ", ".join(_literal(value, dialect) for value in row)
            yield f"INSERT INTO {table} ({columns}) VALUES ({values})"
    if dialect == "postgresql":
        for name, last in conn.exec_driver_sql("SELECT sequencename, last_value FROM pg_sequences"):
            yield from [f"SELECT setval('{name}', {last})"] if last else []


def _literal(value, dialect):
    if value is None or isinstance(value, int):
        return "NULL" if value is None else str(value)
    text = str(value).replace("'", "''")
    return "'" + (text.replace("\\", "\\\\") if dialect in ("mysql", "mariadb") else text) + "'"


def save(commit, database, url):
    sql, kept = write(url)
    path = dump.path_of(commit, database)
    path.parent.mkdir(exist_ok=True)
    clone = f"{path.parents[3]}/"  # Stored tracebacks name it.
    path.write_text(sql.replace(clone, ""))
    text = json.dumps(kept, ensure_ascii=False).replace(clone, "")
    path.with_suffix(".json").write_text(text + "\n")


def main(commit):
    if commit in dump.RELEASES:
        sys.exit(f"{commit} is released, so its dumps must stay as they are.")
    with tempfile.TemporaryDirectory() as folder:
        save(commit, "sqlite", f"sqlite:///{folder}/released.db")
    for name in SERVERS:
        host = find_or_start(name)
        try:
            save(commit, name, host.create_database())
        finally:
            host.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
