"""A tenant's story is the same beside another tenant as it is alone.

Two tenants use the same keys and groups, in random operations. Then each one's operations are run
again with the other's left out, and must give the same answers, messages and results. A group is
the queue's, so it may make one tenant wait for the other. Each `work` therefore goes on until
nothing is left to run.
"""

import random

import pytest

import rowq
import rowq.testing
from tests.tenants.test_erase import tables_with

TENANTS = ("acme", "globex")
_WEIGHTS = {"send": 8, "send_many": 3, "publish": 2, "work": 3, "erase": 0.3}
_WEIGHTS |= dict.fromkeys(("requeue", "move", "cancel", "delete", "patch"), 1)


def story(seed):
    """Each operation is its tenant, its name, a queue's number and two drafts."""
    chance = random.Random(seed)

    def draft(tenant, number):
        key = chance.choice(("k", "k", "l", None))
        how = [{}, {}, {"on_duplicate": "replace"}, {"key_window": 3600}] if key else [{}]
        payload = {"of": tenant, "n": number, "does": chance.choice(("end", "fail", "follow"))}
        group = chance.choice(("g", "h", None))
        return rowq.Draft(payload, key=key, group=group, tenant=tenant, **chance.choice(how))

    for number in range(60):
        [name] = chance.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
        tenant = chance.choice(TENANTS)
        yield tenant, name, chance.randrange(2), [draft(tenant, number + n / 2) for n in range(2)]


def play(url, prefix, operations, tenants):
    """What each tenant is told and has after each operation."""
    seen, owners = {name: [] for name in tenants}, {}
    with rowq.connect(url) as broker:
        queues, topic = [broker.queue(f"{prefix} {n}") for n in range(2)], broker.topic(prefix)
        queues[0].configure(dedupe_window=3600)

        def handle(delivery):
            if delivery.payload["does"] == "fail":
                raise rowq.Fail(delivery.payload["of"])
            if delivery.payload["does"] == "follow":
                successor = delivery.payload | {"does": "end"}
                broker.queue(delivery.queue).send(successor, key=delivery.key)
            return delivery.payload

        for queue in queues:
            queue.handler(handle)
            topic.subscribe(queue.name)

        def told(tenant, ticket):
            assert owners.setdefault(ticket.id, tenant) == tenant
            message = broker.get(ticket.id)
            assert message is None or message.tenant == tenant
            return ticket.is_new

        def act(tenant, name, queue, other, drafts):
            if name == "send":
                return told(tenant, queue.send(drafts[0]))
            if name == "send_many":
                return queue.send_many(drafts)
            if name == "publish":
                return [told(tenant, one) for one in topic.publish(drafts[0]).values()]
            if name == "erase":
                return broker.tenant(tenant).erase().is_complete
            found = queue.find("all", tenant=tenant, key=drafts[0].key)
            arguments = {"move": [other.name], "patch": [{"does": "end"}]}.get(name, [])
            return getattr(found, name)(*arguments).changed

        def holdings(tenant):
            found = [(n, one) for n in range(2) for one in queues[n].find("all", tenant=tenant)]
            assert {one.payload["of"] for _, one in found} <= {tenant}
            return sorted(
                str((n, one.payload, one.key, one.result, one.finished_at and one.state))
                for n, one in found
            )

        held = {name: [] for name in tenants}
        for tenant, name, n, drafts in operations:
            if name == "work":
                rowq.testing.drain(broker, queues)
            elif tenant in tenants:
                seen[tenant].append((name, act(tenant, name, queues[n], queues[1 - n], drafts)))
            else:
                continue
            before, held = held, {each: holdings(each) for each in tenants}
            for each in tenants:
                if name == "work" or each == tenant:
                    seen[each].append(held[each])
                else:
                    assert held[each] == before[each]
    return seen


@pytest.mark.parametrize("seed", range(3))
def test_neither_of_two_tenants_sees_loses_or_changes_what_is_the_others(url, broker, engine, seed):
    operations = list(story(seed))
    together = play(url, "together", operations, TENANTS)
    for tenant in TENANTS:
        assert play(url, f"alone {len(tenant)}", operations, [tenant]) == {tenant: together[tenant]}
    assert tables_with(engine, "acme")
    broker.tenant("acme").erase()
    assert tables_with(engine, "acme") == set()
