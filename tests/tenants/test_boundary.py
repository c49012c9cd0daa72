"""What a tenant's job sends stays that tenant's, and no filter reaches further than it says."""

import pytest

import rowq
import rowq.testing
from tests.support.staging import payloads


def tenants_by_payload(queue):
    return {message.payload: message.tenant for message in queue.find("all")}


@pytest.mark.databases("sqlite")
def test_what_a_job_sends_has_its_tenant_unless_the_send_says_otherwise(broker, queue):
    out, topic, made_outside = broker.queue("out"), broker.topic("news"), rowq.Draft("draft")
    topic.subscribe("out")

    @queue.handler
    async def send(delivery):
        await out.aio.send("send")
        await out.aio.send_many(["many", made_outside, rowq.Draft("nobody's", tenant=None)])
        await topic.aio.publish("topic")
        await out.aio.send("other's", tenant="globex")

    queue.send(1, tenant="acme")
    rowq.Worker(broker).run(until_empty=True)
    out.send("afterwards")
    assert tenants_by_payload(out) == {
        **dict.fromkeys(("send", "many", "draft", "topic"), "acme"),
        "nobody's": None,
        "other's": "globex",
        "afterwards": None,
    }


@pytest.mark.databases("sqlite")
def test_a_reply_has_its_requests_tenant(broker, queue):
    queue.send(1, tenant="acme", reply_to="out")
    [request] = queue.receive()
    request.reply("theirs")
    request.reply("nobody's", tenant=None)
    assert tenants_by_payload(broker.queue("out")) == {"theirs": "acme", "nobody's": None}


@pytest.mark.databases("sqlite")
def test_a_workflows_steps_and_children_send_for_its_tenant_or_opt_out(broker, queue):
    whose = queue.task(kind="whose")(lambda: rowq.current_delivery().tenant)

    @queue.workflow
    def flow(steps):
        steps.run("send", lambda: broker.queue("out").send("step").id)
        return steps.gather("both", [whose.draft(), whose.using(tenant=None).draft()])

    ticket = flow.using(tenant="acme").send()
    rowq.testing.drain(broker, raise_errors=True)
    assert ticket.wait(0) == ["acme", None]
    assert tenants_by_payload(broker.queue("out")) == {"step": "acme"}


@pytest.mark.databases("sqlite")
def test_a_batch_of_several_tenants_cannot_send_without_naming_one(broker, queue):
    out, refusals = broker.queue("out"), []

    @queue.handler(batch=10)
    def forward(deliveries):
        try:
            out.send_many([delivery.payload for delivery in deliveries])
        except rowq.InvalidInput as error:
            refusals.append(str(error))
            raise

    queue.send_many(rowq.Draft(name, tenant=name) for name in ("acme", "globex"))
    rowq.testing.drain(broker)
    assert ["several tenants" in text for text in refusals] == [True]
    assert tenants_by_payload(out) == {"acme": "acme", "globex": "globex"}


@pytest.mark.parametrize("way", ["send", "send_many", "publish"])
def test_a_keyed_job_sends_one_successor_however_often_it_is_tried(broker, queue, way):
    queue.configure(dedupe_window=3600)
    broker.topic("pages").subscribe(queue.name)
    send = {"send_many": lambda draft: queue.send_many([draft]), "send": queue.send}
    send["publish"], ran = broker.topic("pages").publish, []

    @queue.task(backoff=rowq.fixed(0))
    def fetch(page: int):
        ran.append(page)
        if page < 3:
            send[way](fetch.using(key="feed").draft(page + 1))
        if ran == [1]:
            raise rowq.Retry

    for _ in range(2):
        fetch.using(key="feed", tenant="acme").send(1)
    rowq.Worker(broker).run(until_empty=True)
    assert ran == [1, 1, 2, 3]


def test_none_selects_the_messages_that_have_none(queue):
    queue.send("all", kind="k", key="k", group="g", tenant="acme")
    queue.receive()[0].retry("failed", delay=0)
    queue.send("bare")
    for name in ("kind", "key", "group", "tenant", "error", "error_group"):
        assert payloads(queue.find("all", **{name: None})) == ["bare"], name
    assert queue.find(parent=None).count() == 2
    for name in ("kind", "tenant"):
        [delivery] = queue.receive(10, **{name: None})
        assert delivery.payload == "bare"
        delivery.release()
    assert queue.take("ann", tenant=None).payload == "bare"
    assert payloads(queue.find(assignee=None)) == ["all"]
    assert queue.find("all", tenant=None).delete().changed == 1
    assert payloads(queue.find("all")) == ["all"]


@pytest.mark.databases("sqlite")
def test_none_is_refused_where_it_could_only_mean_all(broker, queue):
    for name in ("state", "id", "min_attempts", "since", "until", "where"):
        with pytest.raises(rowq.InvalidInput, match="None"):
            queue.find(**{name: None})
    for call in (
        lambda: queue.receive(where=None),
        lambda: queue.take("ann", where=None),
        lambda: queue.assignments(None),
        lambda: queue.handler(kind=None)(print),
        lambda: queue.handler(where=None)(print),
        lambda: broker.topic("news").subscribe("jobs", None),
        lambda: broker.attach("invoices").enqueue(None),
    ):
        with pytest.raises(rowq.InvalidInput, match="cannot be None"):
            call()
