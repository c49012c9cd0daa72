"""A message's tenant stays with it wherever it goes."""

import pytest
import sqlalchemy as sa

import rowq
from tests.support.staging import rows


def test_a_tenant_is_kept_through_history_a_requeue_and_a_move(broker, queue, engine):
    queue.send(1, tenant="acme")
    queue.send_many([rowq.Draft(2, tenant="Acme "), 3])
    deliveries = sorted(queue.receive(3), key=lambda one: one.id)
    assert [one.tenant for one in deliveries] == ["acme", "Acme ", None]
    deliveries[0].ack()
    deliveries[1].fail("no")
    shown = rows(engine, "SELECT tenant, state FROM rowq_all ORDER BY id")
    assert shown == [("acme", "done"), ("Acme ", "dead"), (None, "running")]
    assert queue.find("all").count_by("tenant") == {"acme": 1, "Acme ": 1, None: 1}
    assert queue.find("finished", tenant="acme").requeue().changed == 1
    assert queue.find(tenant="acme").move("other").changed == 1
    [moved] = broker.queue("other").find()
    assert (moved.payload, moved.to_dict()["tenant"]) == (1, "acme")


@pytest.mark.databases("sqlite")
def test_plain_sql_cannot_give_a_tenant_of_bytes_which_would_stop_every_claim(engine):
    with pytest.raises(sa.exc.IntegrityError, match="rowq_tenant_is_text"):
        rows(engine, "INSERT INTO rowq_messages (queue, payload, tenant) VALUES ('q', '1', x'ff')")


def test_a_key_belongs_to_its_tenant_in_sends_replaces_windows_moves_and_requeues(broker, queue):
    other, tenants = broker.queue("other"), ("acme", "Acme", None)
    queue.configure(dedupe_window=60)
    assert all(queue.send("first", key="k", tenant=name).is_new for name in tenants)
    queue.send("second", key="k", tenant="acme", on_duplicate="replace")
    assert [one.payload for one in queue.find()] == ["second", "first", "first"]
    broker.ack_many(queue.receive(3))
    assert queue.send_many(rowq.Draft(1, key="k", tenant=name) for name in (*tenants, "new")) == 1
    assert queue.find("done").requeue().changed == 3
    other.send("there", key="k", tenant="acme")
    assert queue.find().move("other").changed == 3
    assert [one.tenant for one in queue.find()] == ["acme"]


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("name", ["", 7, "x" * 129, "a\0b"])
def test_a_bad_tenant_is_refused_and_nothing_is_sent(queue, name):
    with pytest.raises(rowq.InvalidInput, match="tenant"):
        queue.send_many([rowq.Draft(1, tenant="good"), rowq.Draft(2, tenant=name)])
    assert queue.find().count() == 0
