"""Judges a claim. It cannot be foretold: one that stops at a limit may or may not have swept, that
is counted or ended, the lapsed and expired messages that lie beyond it."""

import math
from collections import Counter

from tests.queue.model.plain import LATER, LEASED


def judge_claim(model, queue, holder, limit, wanted, taken_ids, is_swept):
    """Follows a claim that gave `taken_ids`, and returns those messages."""
    room = min(limit, _allowance(model, queue, None, holder))
    rooms = {m.tenant: _allowance(model, queue, m.tenant, holder) for m in model.live(queue)}
    rooms[None] = math.inf
    in_line = _ready(model, queue, wanted)
    # A message that is swept or parked uses up its tenant's turn.
    has_even_turns = holder in LEASED and not any(
        _needs_sweeping(m) or m.group for m in model.live(queue)
    )
    for message in model.live(queue):
        if _needs_sweeping(message) and (message.id in taken_ids or is_swept(message)):
            assert room > 0 and _is_due(message)
            _sweep(model, message)
    ready = {message.id: message for message in _ready(model, queue, wanted)}
    backlogs = Counter(message.tenant for message in ready.values())
    allowed = sum(min(count, rooms[tenant]) for tenant, count in backlogs.items())
    assert len(set(taken_ids)) == len(taken_ids) == min(room, allowed)
    assert set(taken_ids) <= set(ready)
    taken = [ready[id_] for id_ in taken_ids]
    # What a sweep unblocked may come at any place.
    in_line = [message for message in in_line if message.id in ready]
    turns = Counter()
    for message in taken:
        assert rooms[message.tenant] > 0
        if message in in_line:
            in_line.remove(message)
            for other in (other for other in in_line if rooms[other.tenant]):
                if holder in LEASED and _take_turns(other, message):
                    theirs, own = (turns[one.tenant, one.priority] for one in (other, message))
                    assert theirs >= own or not has_even_turns
                else:
                    assert not _goes_before(other, message)
        rooms[message.tenant] -= 1
        turns[message.tenant, message.priority] += 1
    for message in taken:
        model.give(message, holder)
        message.attempts += holder in LEASED
        for tenant in {None, message.tenant} if holder in LEASED else ():
            _count_start(model, queue, tenant)
    return taken


def judge_fences(model, queue, taken, renewable_ids):
    """A lapsed lease can be renewed, so a claim that needs its slot must first fence it out."""
    leased = [m for m in model.live(queue) if m.holder in LEASED]
    for message in leased:
        if message.id not in renewable_ids:
            assert message.lapsed
            message.token += 1
    for tenant in {one for m in taken if m.holder in LEASED for one in (None, m.tenant)}:
        slots = sum(m.id in renewable_ids and tenant in (None, m.tenant) for m in leased)
        assert slots <= (model.limits(queue, tenant)[0] or math.inf)


def _allowance(model, queue, tenant, holder):
    """How many the limits of a tenant allow, or else those of the queue itself."""
    if (model.queues[queue] if tenant is None else model.tenants[queue, tenant]).paused:
        return 0
    (max_running, rate), allowed = model.limits(queue, tenant), math.inf
    if holder not in LEASED:
        return allowed
    if max_running:
        theirs = [m for m in model.live(queue) if tenant in (None, m.tenant)]
        allowed = max_running - sum(model.state(m) == "running" for m in theirs)
    if rate:
        allowed = min(allowed, rate.limit - model.starts[queue, tenant])
    return max(allowed, 0)


def _count_start(model, queue, tenant):
    max_running, rate = model.limits(queue, tenant)
    if rate:
        model.starts[queue, tenant] += 1
    elif max_running:  # The usage is stored afresh, without that of a rate that was removed.
        model.starts[queue, tenant] = 0


def _take_turns(one, other):
    return one.priority == other.priority and one.tenant != other.tenant


def _ready(model, queue, wanted):
    return [m for m in model.live(queue) if model.state(m) == "ready" and wanted(m)]


def _is_due(message):
    return message.lapsed or not (message.holder or message.behind or message.due >= LATER)


def _needs_sweeping(message):
    return message.lapsed or message.cancel_requested or message.ttl == "passed"


def count_lapse(model, message):
    """Returns whether the message may not run again."""
    gives_up = message.lapsed and model.is_out_of_attempts(message)
    if message.holder == "worker":
        message.attempts, message.crashes = message.attempts - 1, message.crashes + 1
        gives_up = message.crashes >= model.queues[message.queue].max_crashes
    model.fence_if_lapsed(message)
    return gives_up


def _sweep(model, message):
    gives_up = count_lapse(model, message)
    if message.cancel_requested or message.ttl == "passed":
        model.catch_up(message)
    elif gives_up:
        model.end(message, "dead")


def _goes_before(one, other):
    """Of the due times that one step set, only those of its sends have an order."""
    if (one.priority, one.due) != (other.priority, other.due):
        return (-one.priority, one.due) < (-other.priority, other.due)
    return one.sent == other.sent == one.due and one.id < other.id
