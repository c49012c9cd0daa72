"""After an erase no table has anything of the tenant, and everyone else has all that they had."""

import contextlib
import subprocess
import sys

import pytest
import sqlalchemy as sa

import rowq
import rowq.testing
from rowq.client.broker import database_of
from rowq.client.queue import address_of
from rowq.model.draft import Prepared
from rowq.model.figures import EditRequest
from rowq.model.flow import run
from rowq.model.payload import write_json
from rowq.server.dashboard.cases import Inbox
from rowq.store import confirmations, erasure
from rowq.store.pipeline import staging
from tests.support.staging import SERVERS, in_thread, open_transaction, payloads, rows, take_all
from tests.support.waiting import wait_until


def tables_with(engine, text):
    """An auditor's search, of the tables that the database itself lists."""
    names = sa.inspect(engine).get_table_names()
    return {name for name in names if text in str(rows(engine, f"SELECT * FROM {name}"))}


@pytest.fixture
def fill(broker):
    """`fill(*tenants)` stores each tenant's name in every way that rowq can store something."""
    mail, flows, brief = map(broker.queue, ("mail", "flows", "brief"))
    mail.configure(dedupe_window=3600, tenant_rate=rowq.Rate(1000, 3600))
    brief.configure(history=False)
    echo = brief.task(kind="echo")(lambda text: text)

    @flows.workflow
    def order(steps, name: str, waits: bool):
        steps.run(f"{name} step", lambda: name)
        steps.call("child", echo.using(tenant=name).draft(name))
        return steps.wait_for("never") if waits else None

    names = []

    @flows.workflow
    def nightly(steps):
        steps.gather("each", [echo.using(tenant=name).draft(name) for name in names])

    def fill(name):
        own = {"tenant": name, "headers": {"for": name}}
        for way in ("ack", "fail"):
            mail.send(name, key=f"{name} {way}", group=f"{name} {way}", **own)
            getattr(mail.receive(tenant=name)[0], way)(name)
        mail.send(name, key=f"{name} window", key_window=3600, **own)
        run(Inbox(f"{name}'s clerk").take(address_of(mail), len(name)))
        mail.send_many(
            rowq.Draft(name, group=name, key=f"{name} {n}", delay=60, **own) for n in range(5)
        )
        mail.find("dead", tenant=name).requeue()
        mail.find("ready", tenant=name).move("elsewhere")
        quiet = broker.queue(f"quiet {len(name)}")  # No later claim tidies its group away.
        quiet.send(1, group=name, tenant=name)
        quiet.receive()[0].fail("no")
        mail.tenant(name).configure(max_running=5)
        broker.save_schedule(f"{name} report", "@yearly", echo.using(**own).draft(name))
        broker.queue("idle").tenant(name).pause()
        waiting, deleted = (order.using(**own).send(name, waits) for waits in (True, False))
        rowq.testing.drain(broker, ["flows", "brief"], raise_errors=True)
        waiting.signal(f"{name} signal", name)
        flows.find("done", id=deleted.id).delete()
        search = EditRequest("mail", "cancel", {"tenant": name})
        run(database_of(broker).transaction(lambda tx: confirmations.create(tx, name, search)))

    def fill_for_all(*tenants):
        names.extend(tenants)
        nightly.send()
        for name in names:
            fill(name)
        drafts = write_json([Prepared("mail", f'"{name}"', tenant=name) for name in names])
        chunk, batch = staging.Chunk("drafts", drafts, 2), staging.StagedBatch("job", 0, False)
        run(database_of(broker).transaction(lambda tx: staging.stage(tx, batch, 1, 0, chunk)))

    return fill_for_all


def messages_of(broker, tenant):
    return [one.to_dict() for queue in broker.queues() for one in queue.find("all", tenant=tenant)]


def test_after_an_erase_no_table_has_anything_of_the_tenant(broker, engine, fill, monkeypatch):
    monkeypatch.setattr(erasure, "WINDOW_ROWS", 3)
    rows(engine, "INSERT INTO rowq_exports (name) VALUES ('archive')")
    fill("acme", "globex")
    theirs, kept_in = messages_of(broker, "globex"), tables_with(engine, "globex")
    stored_in = {name.removeprefix("rowq_") for name in tables_with(engine, "acme")}
    assert stored_in >= {"messages", "history", "keys", "groups", "steps", "children", "signals"}
    assert stored_in >= {"inboxes", "confirmations", "staged", "schedules"}

    erased = broker.tenant("acme").erase()
    assert tables_with(engine, "acme") == set()
    assert (erased.is_complete, erased.running, erased.exports) == (True, 0, ["archive"])
    assert (erased.removed["rowq_messages"], erased.removed["rowq_signals"]) == (8, 1)
    assert messages_of(broker, "globex") == theirs
    assert tables_with(engine, "globex") >= kept_in - {"rowq_groups"}  # An empty group is nobody's.
    [nightly] = broker.queue("flows").find("done", tenant=None)
    [step] = broker.ticket(nightly.id).steps()
    assert [child.state for child in step.children] == ["deleted", "done"]

    assert "rowq_messages" not in broker.tenant("acme").erase().removed
    assert broker.queue("mail").send("new", tenant="acme", key="acme ack").is_new
    broker.upkeep()
    assert payloads(broker.queue("mail").receive(tenant="acme")) == ["new"]


def test_a_running_job_is_cancelled_and_erased_with_what_it_still_sends(broker, queue, engine):
    ran = []

    @queue.handler
    def work(delivery):
        ran.append(delivery.payload)
        if delivery.payload == "acme's":
            wait_until(lambda: delivery.cancelled)
            queue.send("acme's last")
        return delivery.payload

    queue.send("acme's", tenant="acme", group="shared")
    behind = queue.send("globex's", tenant="globex", group="shared")
    with rowq.Worker(broker, lease=3):
        wait_until(lambda: ran)
        assert broker.tenant("acme").erase(wait=60).is_complete
        assert behind.wait(60) == "globex's"
        assert tables_with(engine, "acme") == set()
    assert ran == ["acme's", "globex's"]


def test_upkeep_finishes_an_erase_that_stopped_waiting(broker, queue, engine):
    queue.send_many(rowq.Draft("acme's", tenant="acme") for _ in range(3))
    [slow] = queue.receive(lease=600)
    erased = broker.tenant("acme").erase(wait=0)
    assert (erased.is_complete, erased.running, erased.removed) == (False, 1, {"rowq_messages": 2})
    broker.upkeep()
    assert slow.renew(600)
    slow.ack("acme's result")
    broker.upkeep()
    assert tables_with(engine, "acme") == set()


def test_while_an_erase_waits_nothing_of_the_tenant_fires_or_runs_in_any_queue(broker, queue):
    mail = broker.queue("mail")
    mail.configure(max_attempts=1)
    broker.save_schedule("report", "@daily", rowq.Draft(1, queue="mail", tenant="acme"))
    queue.send(1, tenant="acme")
    queue.receive(lease=600)
    assert not broker.tenant("acme").erase(wait=0).is_complete
    mail.send_many(rowq.Draft(name, tenant=name) for name in ("acme", "globex"))
    assert (take_all(mail), broker.schedules()) == (["globex"], [])


def test_an_erasure_cannot_end_once_another_call_has_begun_it_again(broker, queue):
    queue.send(1, tenant="acme")
    database = database_of(broker)
    run(database.transaction(lambda tx: erasure.begin(tx, "acme")))
    assert not run(database.transaction(lambda tx: erasure.end(tx, "acme")))


def test_another_tenants_workflow_goes_on_or_says_what_it_lost(broker, queue, engine):
    @queue.task
    def bill(answer):
        if answer == "fail":
            raise rowq.Fail("acme's card")
        return answer

    @queue.workflow
    def nightly(steps, answer):
        with contextlib.suppress(rowq.StepFailed):
            steps.call("bill", bill.using(tenant="acme").draft(answer))
        return steps.wait_for("go")

    tickets = [nightly.send(answer) for answer in (None, "fail", 7)]
    rowq.testing.drain(broker, raise_errors=False)
    broker.tenant("acme").erase()
    assert tables_with(engine, "acme") == set()
    for ticket in tickets:
        ticket.signal("go")
    rowq.testing.drain(broker, raise_errors=False)
    assert [ticket.get().state for ticket in tickets] == ["done", "done", "dead"]
    assert "erased with its tenant" in tickets[2].get().last_error


@pytest.mark.databases(*SERVERS)
def test_an_erase_is_not_complete_while_spark_publishes_the_tenants_drafts(broker, queue, engine):
    database, batch = database_of(broker), staging.StagedBatch("job", 0, False)
    chunk = staging.Chunk("drafts", write_json([Prepared(queue.name, "1", tenant="acme")]), 1)
    run(database.transaction(lambda tx: staging.stage(tx, batch, 1, 0, chunk)))
    to, runs = staging.Destination(queue.name), [staging.TaskRun(1, 1, 1)]
    with open_transaction(engine) as conn:
        run(database.transaction(lambda tx: staging.publish(tx, batch, to, runs, None), conn=conn))
        assert not broker.tenant("acme").erase(wait=0).is_complete
    broker.upkeep()
    assert tables_with(engine, "acme") == set()


@pytest.mark.databases("sqlite")
def test_an_erase_inside_a_transaction_waits_for_nothing_and_follows_it(broker, queue, engine):
    @broker.queue("accounts").task(guarantee="exactly_once")
    def close(fails):
        assert not broker.tenant("acme").erase(wait=600).is_complete
        if fails:
            raise rowq.Fail

    queue.send("acme's", tenant="acme")
    [slow] = queue.receive(lease=600)
    for fails in (True, False):
        close.send(fails)
        rowq.testing.drain(broker, ["accounts"], raise_errors=False)
        broker.upkeep()
        assert slow.renew(600) is not fails
    slow.ack()
    broker.upkeep()
    assert tables_with(engine, "acme") == set()


@pytest.mark.databases("sqlite")
def test_a_job_that_erases_its_tenant_cancels_a_job_that_was_claimed_with_it(broker, queue):
    started, still_running = [], []

    @queue.handler
    def work(delivery):
        started.append(delivery.id)
        wait_until(lambda: len(started) == 2)
        if delivery.payload == "erase":
            still_running.append(broker.tenant("acme").erase(wait=60).running)
        else:
            wait_until(lambda: delivery.cancelled)

    queue.send_many(rowq.Draft(one, tenant="acme") for one in ("erase", "other"))
    with rowq.Worker(broker, lease=3):
        assert wait_until(lambda: still_running) == [1]


@pytest.mark.databases("sqlite")
def test_a_job_can_erase_its_own_tenant(broker, queue, engine):
    erase = queue.task(kind="erase")(lambda: broker.tenant("acme").erase(wait=600).running)
    ticket = erase.using(tenant="acme").send()
    rowq.testing.drain(broker, raise_errors=True)
    assert ticket.wait(0) == 1
    broker.upkeep()
    assert tables_with(engine, "acme") == set()


@pytest.mark.databases(*SERVERS)
def test_an_erase_that_meets_an_open_transaction_stalls_nobody(broker, queue, engine):
    for tenant in ("acme", "globex"):
        queue.send_many(rowq.Draft(tenant, tenant=tenant, key=str(n)) for n in range(3))
    with open_transaction(engine) as conn:
        queue.send("duplicate", tenant="acme", key="0", conn=conn)
        erasing = in_thread(broker.tenant("acme").erase, 120)
        wait_until(lambda: queue.find(tenant="acme").count() == 1)
        assert queue.send("globex", tenant="globex", key="3").is_new
        assert take_all(queue) == ["globex"] * 4
        assert not erasing.done()
    assert erasing.result(120).removed["rowq_messages"] == 3
    assert tables_with(engine, "acme") == set()


KILLED = """
import os, signal, sys, rowq
from rowq.store import erasure

def remove(*arguments, remove=erasure.remove, batches=[]):
    answer = yield from remove(*arguments)
    batches.append(answer)
    if len(batches) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return answer

erasure.remove = remove
rowq.connect(sys.argv[1]).tenant("acme").erase()
"""


def test_an_erase_that_is_killed_is_finished_by_running_it_again(broker, queue, engine, url):
    queue.send_many(rowq.Draft(n, tenant="acme", key=str(n)) for n in range(300))
    assert subprocess.run([sys.executable, "-c", KILLED, url]).returncode == -9
    assert 0 < queue.find().count() < 300
    assert queue.receive() == []
    assert broker.tenant("acme").erase().removed["rowq_messages"] == 300
    assert tables_with(engine, "acme") == set()


@pytest.mark.databases("sqlite")
def test_a_late_eraser_leaves_what_was_sent_after_the_erasure_ended(broker, queue):
    broker.tenant("acme").erase()
    keys = [(queue.send("new", tenant="acme").id,)]
    sweep = erasure.LIVE_MESSAGES
    run(database_of(broker).transaction(lambda tx: erasure.remove(tx, "acme", sweep, keys, ())))
    assert take_all(queue) == ["new"]
