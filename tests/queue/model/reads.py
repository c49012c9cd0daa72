"""Every public way of reading agrees with the model."""

from collections import Counter

import pytest

import rowq
from rowq.model.row import LIVE_STATES
from tests.queue.model.plain import TABLE, Tenant


def check_queue(subject, model, name):
    call, queue, expected = subject.call, subject.broker.queue(name), model.of(name)
    states, everything = Counter(map(model.state, expected)), queue.find("all")
    page = call(everything.page)
    assert page.next is None
    assert sorted(map(_as_read, page.messages)) == [_as_modelled(model, m) for m in expected]
    assert call(everything.count_by, "state") == states
    assert call(queue.find(where={"n": {"$gte": 2}}).count) == sum(
        message.n >= 2 for message in model.live(name)
    )
    stats = call(queue.stats)
    assert {state: getattr(stats, state) for state in (*LIVE_STATES, "dead")} == {
        state: states[state] for state in (*LIVE_STATES, "dead")
    }
    assert (stats.oldest_ready_age is None) == (not states["ready"])
    assert [case.id for case in call(queue.assignments, "bob")] == [
        message.id for message in model.live(name) if message.holder == "bob"
    ]
    settings, wanted = call(queue.settings), vars(model.queues[name])
    assert {field: getattr(settings, field) for field in wanted} == wanted
    assert stats.paused == settings.paused
    if name != TABLE:
        _check_tenants(subject, model, queue)


def _check_tenants(subject, model, queue):
    live, listed = model.live(queue.name), subject.call(queue.tenants)
    changed = {t for (q, t), own in model.tenants.items() if q == queue.name and own != Tenant()}
    assert {one.tenant for one in listed} == {message.tenant for message in live} | changed
    assert [one.live for one in listed] == sorted((one.live for one in listed), reverse=True)
    for one in [*listed, subject.call(queue.tenant("t").stats)]:
        states = Counter(model.state(m) for m in live if m.tenant == one.tenant)
        assert [getattr(one, state) for state in LIVE_STATES] == [states[s] for s in LIVE_STATES]
        if one.tenant is not None:
            assert (one.max_running, one.rate) == model.limits(queue.name, one.tenant)
            assert one.paused == model.tenants[queue.name, one.tenant].paused


def check_names(subject, model):
    call, broker = subject.call, subject.broker
    in_use = {message.queue for message in model.messages if message.queue != TABLE}
    names = in_use | model.configured | set(model.subscriptions)
    assert [queue.name for queue in call(broker.queues)] == sorted(names)
    assert [topic.name for topic in call(broker.topics)] == ["events"] * bool(model.subscriptions)
    assert [(one.queue, one.where) for one in call(broker.topic("events").subscriptions)] == [
        (queue, {"n": {"$gte": least}}) for queue, least in sorted(model.subscriptions.items())
    ]


def check_message(subject, model, message):
    call, broker, expected = subject.call, subject.broker, _as_modelled(model, message)
    assert _as_read(call(broker.queue(message.queue).get, message.id)) == expected
    if message.queue == TABLE:
        return
    ticket = broker.ticket(message.id)
    assert _as_read(call(broker.get, message.id)) == _as_read(call(ticket.get)) == expected
    if has_ended := message.ended or message.died_in:
        assert _as_read(call(ticket.watch, timeout=0)) == expected
    if message.ended == "done":
        assert call(ticket.wait, 0) == message.result
        return
    with pytest.raises(rowq.MessageFailed if has_ended else rowq.WaitTimeout):
        call(ticket.wait, 0)


def _as_read(message):
    is_live = message.state in LIVE_STATES
    return (
        *_plain_fields(message),
        message.state,
        message.payload["n"],
        message.expires_at is not None,
        message.last_progress and message.last_progress.fraction,
        is_live and (message.assignee, message.cancel_requested),
    )


def _as_modelled(model, message):
    state = model.state(message)
    assignee = message.holder if state == "assigned" else None
    return (
        *_plain_fields(message),
        state,
        message.n,
        message.ttl is not None,
        message.progress,
        not message.ended and (assignee, bool(message.cancel_requested)),
    )


def _plain_fields(message):
    names = "id queue kind key group priority attempts crashes max_attempts reply_to result"
    return [getattr(message, name) for name in (*names.split(), "tenant", "parent", "died_in")]
