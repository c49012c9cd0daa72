"""What a release stored opens whole after `migrate`, and its work finishes.

The tests of one dump share a database, so each keeps to queues of its own.
"""

import collections
import json
import re
import types

import pytest

import rowq
from rowq import pipeline
from rowq.client import confirmed_edits
from rowq.client.broker import handle_of
from rowq.client.copying import copy
from rowq.client.find.selection import search_of
from rowq.client.queue import address_of
from rowq.model.filters import Column
from rowq.model.flow import run
from rowq.model.streaming import Offset
from rowq.server import create_app
from rowq.store.dashboard import unsettled
from rowq.store.pipeline import staging
from tests.conftest import DATABASES
from tests.released import dump, make_dump, program
from tests.server.serving import serving
from tests.sqs import clients
from tests.sqs.conftest import isolated  # noqa: F401
from tests.support.staging import ack_all, payloads, take_all
from tests.support.waiting import wait_until


@pytest.fixture(scope="module", params=DATABASES)
def database(request):
    return request.param


def copy_release(source_url, url, commit, database):
    kept = dump.load_release(source_url, commit, "sqlite")
    moved = json.loads(dump.path_of(commit, database).with_suffix(".json").read_text())
    kept["messages"]["table:invoices"] = moved["messages"]["table:invoices"]
    with rowq.connect(source_url) as source, rowq.connect(url) as target:
        source.migrate()
        copy(source, target, lambda *_: None)
    # The attached table is the user's to move.
    statements = dump.path_of(commit, database).read_text().split(dump.SEPARATOR)
    own = [one for one in statements if re.search("(TABLE|INTO|ON) .?invoices", one)]
    dump.load(url, dump.SEPARATOR.join([*own, ""]))
    return kept


@pytest.fixture(scope="module", params=["in place", "copied from SQLite"])
def upgraded(request, database, servers, tmp_path_factory):
    """`upgraded(commit)` loads and migrates that release's dump once, and reads it at once."""
    loaded = {}

    def load(commit):
        if commit not in loaded:
            file = f"sqlite:///{tmp_path_factory.mktemp(commit) / 'rowq.db'}"
            url = file if database == "sqlite" else servers[database].create_database()
            if request.param == "in place":
                kept = dump.load_release(url, commit, database)
            else:
                kept = copy_release(f"{file}-source", url, commit, database)
            with rowq.connect(url) as broker:
                broker.migrate()
                steps = program.steps_of(broker, kept.get("workflows", {}))
                found = {"messages": dump.contents(broker), "steps": steps}
            loaded[commit] = types.SimpleNamespace(url=url, kept=kept, found=found)
        return loaded[commit]

    yield load
    for one in loaded.values() if database != "sqlite" else ():
        servers[database].drop_database(one.url)


@pytest.fixture
def kept(upgraded):
    return upgraded("5bcb1b5").kept


@pytest.fixture
def broker(upgraded):
    with rowq.connect(upgraded("5bcb1b5").url, poll_interval=0.05) as connected:
        yield connected


@pytest.mark.parametrize("release", dump.RELEASES)
def test_a_released_database_opens_whole(upgraded, release):
    kept, found = upgraded(release).kept, upgraded(release).found
    assert found["messages"].keys() == kept["messages"].keys()
    for queue, messages in kept["messages"].items():
        for then, now in zip(messages, found["messages"][queue], strict=True):
            if queue.startswith("parts of "):  # The upgrade restores a parent that e3d718c dropped.
                then["parent"] = kept["workflows"][queue.removeprefix("parts of ")]
            if then["payload"] == "behind shared":  # It waited for another tenant's key.
                then["state"] = "ready"
            assert {field: now[field] for field in then} == then
    assert found["steps"] == kept.get("steps", {})


@pytest.mark.parametrize("release", dump.RELEASES)
def test_messages_topics_attached_rows_and_a_streams_batch_go_on(upgraded, release):
    kept = upgraded(release).kept
    with rowq.connect(upgraded(release).url) as broker:
        orders = broker.queue("orders")
        assert orders.settings().rate == rowq.Rate(1000, 1)
        assert not orders.send("twin of one that ended", key="key 0").is_new
        broker.lease(kept["receipt"]).ack()
        assert take_all(orders) == ["replacement", "first", b"\x00\xff", "plain text"]
        assert take_all(orders) == ["second"]
        assert orders.find("dead").requeue().changed == 1
        assert list(broker.topic("events").publish({"total": 2})) == ["audit"]
        assert [delivery.id for delivery in broker.attach("invoices").receive(5)] == [2]

        stream, offset = pipeline.Stream(broker, "etl", "streamed", 10), Offset(*kept["offset"])
        stream.plan(offset)
        assert stream.advance(offset) == offset
        assert broker.queue("streamed").find("done").count() == 2
        assert [export.name for export in pipeline.list_exports(broker)] == ["archive"]


def test_workflows_finish_without_repeating_a_step(broker, kept):
    tickets = {name: broker.ticket(id_) for name, id_ in kept["workflows"].items()}
    ran = []
    program.declare_workflows(broker, ran)
    for name in ("children", "dead", "requeued by e3d718c"):
        broker.queue(f"parts of {name}").handler(lambda delivery: "after")
    unprompted = {
        "woken": "before the dump",
        "children": ["before the dump", "after"],
        "overdue sleep": None,
        "overdue timeout": "timed out",
        "children ended by e3d718c": ["old", "old"],
        "requeued by e3d718c": ["old", "after"],
    }
    prompted = {
        "signal": "now",
        "signal or timeout": "now",
        "early signal": ["now", "early"],
        "dead": ["after", "before the dump"],
    }
    with rowq.Worker(broker):
        assert {name: tickets[name].wait(60) for name in unprompted} == unprompted
        for name in ("signal", "signal or timeout", "early signal"):
            assert tickets[name].signal("paid", "now")
        assert broker.queue("flows").find("dead").requeue().changed == 1
        assert {name: tickets[name].wait(60) for name in prompted} == prompted
        unwanted = broker.queue("parts of cancelled by e3d718c")
        wait_until(lambda: unwanted.find("cancelled").count() == 2)

    assert sorted(ran) == sorted((name, "last") for name in unprompted | prompted)
    assert tickets["ended"].wait(0) == "in time"
    assert tickets["sleep"].get().waiting_for == "rest"
    for name in ("dead", "requeued by e3d718c"):
        children = broker.queue(f"parts of {name}").find("done", parent=tickets[name].id)
        assert any(child.result == "after" for child in children)


def test_tenants_drain_under_their_limits(broker, kept):
    hooks = broker.queue("hooks")
    settings = hooks.settings()
    assert (settings.tenant_max_running, settings.tenant_rate) == (2, rowq.Rate(1000, 1))
    assert {one.tenant for one in hooks.tenants() if one.paused} == {"paused", "resting"}

    first = hooks.receive(100)
    counts = collections.Counter(delivery.tenant for delivery in first)
    assert counts == {"freed": 1, "resumed": 2, "new": 2, None: 3}
    broker.lease(kept["full"]).ack()
    [successor] = hooks.receive(100)
    assert (successor.tenant, successor.payload) == ("full", 1)
    ack_all([*first, successor])

    hooks.handler(lambda delivery: None)
    with rowq.Worker(broker):
        left = {"spent": 2, "paused": 3, "resting": 3}
        wait_until(lambda: hooks.find(["ready", "running"]).count_by("tenant") == left)
        hooks.tenant("spent").configure(rate=None)
        hooks.tenant("paused").resume()
        hooks.tenant("resting").resume()
        assert hooks.find("scheduled").reschedule(delay=0).changed == 40
        wait_until(lambda: hooks.find().count() == 0)
    assert [message.attempts for message in hooks.find("done")] == [1] * 64


def test_keys_stay_taken_and_replacements_follow(broker, kept):
    keyed = broker.queue("keyed")
    for key, tenant in [("ended", "acme"), ("live", "acme"), ("running", "acme")]:
        assert not keyed.send("twin", key=key, tenant=tenant).is_new
    assert not keyed.send("twin", key="shared", tenant="globex").is_new
    received = take_all(keyed)
    assert "behind running" not in received and "behind shared" in received
    assert not keyed.send("twin", key="window", tenant="globex").is_new
    for receipt in kept["keyed"]:
        broker.lease(receipt).ack()
    expected = ["behind running", "behind shared", "live", "replacement", "window"]
    assert sorted(received + take_all(keyed)) == expected


def test_a_group_waits_for_all_of_its_run(broker, kept):
    outbox = broker.queue("outbox")
    for receipt in kept["run"]:
        assert outbox.receive(10) == []
        broker.lease(receipt).ack()
    assert payloads(outbox.receive(10, group_runs=True)) == [3, 4]


def test_a_crash_in_a_shared_trial_kills_no_message(broker):
    suspects = broker.queue("suspects")
    suspects.handler(lambda delivery: "innocent")
    rowq.Worker(broker).run(until_empty=True)
    assert [(one.result, one.crashes) for one in suspects.find("all")] == [("innocent", 3)] * 2


def test_a_cancel_that_e3d718c_left_unfinished_is_carried_out(broker):
    assert broker.queue("flagged").receive() == []
    assert [message.state for message in broker.queue("flagged").find("all")] == ["cancelled"]


def test_a_schedule_makes_up_for_missed_ticks_unless_it_was_removed(broker):
    program.declare_schedules(broker, ["kept", "removed", "revived"])
    ticks = broker.queue("ticks")
    with rowq.Worker(broker):
        wait_until(lambda: len(broker.schedules()) == 3 and ticks.find("done").count() >= 2)
    assert sorted(payloads(ticks.find("all"))) == ["kept", "revived"]


def test_cases_finish_and_a_counted_edit_applies(broker, kept):
    refunds = broker.queue("refunds")
    settings = refunds.settings()
    assert (settings.outcomes, settings.stages) == ({"approve": True, "reject": False}, ["legal"])
    assert run(handle_of(broker).database.read(lambda tx: unsettled(tx, "ann"))) == [kept["case"]]
    case = broker.assignment(kept["case"])
    case.finish(outcome="approve")
    assert broker.ticket(case.id).wait(0) is True
    [bobs] = refunds.assignments("bob")
    bobs.move("legal")
    assert broker.queue("legal").take("cy").payload == "bob's"

    refunds.send("sent after the count")
    confirmation = run(confirmed_edits.get(address_of(refunds), "counted"))
    run(confirmed_edits.apply(search_of(refunds.find("ready")), confirmation))
    assert payloads(refunds.find("cancelled")) == ["doubtful"]


def test_a_stream_buries_its_rejects_and_an_export_goes_on(broker, kept):
    mixed, offset = broker.queue("mixed"), Offset(*kept["picky"])
    stream = pipeline.Stream(broker, "picky", "mixed", 10, Column("tenant", "=", "acme"))
    assert stream.advance(offset) == offset
    states = {message.payload: message.state for message in mixed.find("all")}
    assert states == {"bad": "dead", "good": "done", "other": "ready"}
    assert "Not a number" in next(iter(mixed.find("dead"))).last_error

    export, offset = pipeline.Export(broker, "archive", 1000), Offset(*kept["exported"])
    assert export.advance(offset).batch > offset.batch


def test_staged_chunks_are_published_once(broker, kept):
    attempts = [staging.TaskRun(*attempt) for attempt in kept["staged"]]
    for number in (0, 1, 1):
        batch = staging.StagedBatch("loader", number, True)
        pipeline.publish(broker, staging.publish, batch, staging.Destination("loaded"), attempts)
        if number == 0:  # It was published before the dump.
            assert payloads(broker.queue("loaded").find()) == ["published"]
    assert [(one.payload, one.key, one.tenant) for one in broker.queue("loaded").find()] == [
        ("published", None, None),
        ("plain é", None, None),
        ("with options", "k", "acme"),
    ]


def test_an_sqs_queue_keeps_its_attributes_tags_and_messages(broker):
    with serving(create_app(broker, tokens={})) as endpoint:
        sqs = clients.connect(endpoint)
        queue = {"QueueUrl": sqs.get_queue_url(QueueName="mail.fifo")["QueueUrl"]}
        attributes = sqs.get_queue_attributes(**queue, AttributeNames=["All"])["Attributes"]
        tags = sqs.list_queue_tags(**queue)["Tags"]
        [message] = sqs.receive_message(**queue, MessageAttributeNames=["All"])["Messages"]
        sqs.close()
    assert attributes["VisibilityTimeout"] == "77"
    assert attributes["ContentBasedDeduplication"] == "true"
    assert tags == {"team": "é"}
    assert (message["Body"], message["MessageAttributes"]["n"]["StringValue"]) == ("hello", "1")


@pytest.mark.databases("sqlite")
def test_the_next_releases_dump_can_be_made_and_loaded(tmp_path):
    sql, kept = make_dump.write(f"sqlite:///{tmp_path / 'original.db'}")
    dump.load(copy := f"sqlite:///{tmp_path / 'copy.db'}", sql)
    with rowq.connect(copy) as broker:
        assert not broker.migrate()
        assert dump.contents(broker) == kept["messages"]
