"""Random sequences of every operation agree with a plain in-memory model."""

import contextlib
import time

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import rowq
from tests.queue.plain_model import LATER, Model
from tests.support.staging import lapse

QUEUES = ("a", "b")
OTHER = {"a": "b", "b": "a"}
EDITS = {
    "requeue": (),
    "cancel": (),
    "delete": (),
    "patch": ({"n": 0},),
    "reschedule": (),
    "prioritize": (1,),
    "hold": (),
    "resume": (),
    "assign": ("bob",),
    "unassign": (),
    "move": None,
}

queues = st.sampled_from("aaab")
numbers = st.integers(0, 3)
picks = st.integers(0, 100)
options = st.fixed_dictionaries(
    {
        "kind": st.sampled_from([None, None, "x"]),
        "key": st.sampled_from([None, "k", "K"]),
        "group": st.sampled_from([None, None, "g"]),
        "priority": st.sampled_from([0, 0, -1, 1]),
    }
)


class Machine(RuleBasedStateMachine):
    def __init__(self, broker):
        super().__init__()
        self.broker, self.model, self.holders = broker, Model(), []
        for name in QUEUES:
            broker.queue(name).delete()
            broker.queue(name).configure(max_attempts=Model.MAX_ATTEMPTS)

    @rule(
        queue=queues,
        n=numbers,
        options=options,
        delayed=st.sampled_from([False, False, True]),
        replace=st.booleans(),
    )
    def send(self, queue, n, options, delayed, replace):
        replace = replace and options["key"] is not None
        on_duplicate = "replace" if replace else "ignore"
        ticket = self.broker.queue(queue).send(
            {"n": n}, delay=3600 * delayed, on_duplicate=on_duplicate, **options
        )
        expected = self.model.send(ticket.id, queue, n, delayed=delayed, replace=replace, **options)
        assert (ticket.id, ticket.is_new) == expected

    @rule(queue=queues, batch=st.lists(st.tuples(numbers, options), min_size=2, max_size=4))
    def send_many(self, queue, batch):
        count = self.broker.queue(queue).send_many(rowq.Draft({"n": n}, **how) for n, how in batch)
        known = {message.id for message in self.model.messages}
        new_ids = [m.id for m in self.broker.queue(queue).find() if m.id not in known]
        assert count == len(new_ids)
        for n, how in batch:
            if self.model.send(new_ids[0] if new_ids else None, queue, n, **how)[1]:
                new_ids.pop(0)
        assert new_ids == []

    @rule(queue=queues, least=st.none() | numbers)
    def subscribe_or_not(self, queue, least):
        topic = self.broker.topic("events")
        if least is None:
            assert topic.unsubscribe(queue) == (
                self.model.subscriptions.pop(queue, None) is not None
            )
        else:
            topic.subscribe(queue, where={"n": {"$gte": least}})
            self.model.subscriptions[queue] = least

    @precondition(lambda self: self.model.subscriptions)
    @rule(n=numbers, options=options)
    def publish(self, n, options):
        tickets = self.broker.topic("events").publish({"n": n}, **options)
        assert set(tickets) == {q for q, least in self.model.subscriptions.items() if n >= least}
        for queue, ticket in tickets.items():
            assert (ticket.id, ticket.is_new) == self.model.send(ticket.id, queue, n, **options)

    @rule(
        queue=queues,
        kind=st.sampled_from([None, None, "x"]),
        least=st.sampled_from([None, None, 2]),
    )
    def receive(self, queue, kind, least):
        where = None if least is None else {"n": {"$gte": least}}
        got = self.broker.queue(queue).receive(100, lease=3600, kind=kind, where=where)
        expected = self.model.claim(
            queue, "receiver", lambda m: kind in (None, m.kind) and m.n >= (least or 0)
        )
        assert [delivery.id for delivery in got] == [message.id for message in expected]
        self.holders += [(d, m, m.hold_number) for d, m in zip(got, expected, strict=True)]

    @rule(queue=queues)
    def take(self, queue):
        case = self.broker.queue(queue).take("ann")
        expected = self.model.claim(queue, "ann", lambda message: True)
        assert ([case.id] if case else []) == [message.id for message in expected]
        self.holders += [(case, message, message.hold_number) for message in expected]

    @precondition(lambda self: self.holders)
    @rule(
        pick=picks,
        action=st.sampled_from(
            ["ack", "fail", "release", "retry", "retry later", "move", "lapse", "renew"]
        ),
    )
    def settle(self, pick, action):
        entry = holder, message, hold_number = self.holders[pick % len(self.holders)]
        if isinstance(holder, rowq.Assignment):
            action = action if action in ("ack", "move") else "release"
        destination = OTHER[holder.queue]
        is_held = message.hold_number == hold_number
        is_refused = (
            action == "move"
            and not message.cancel_requested
            and self.model.twin(destination, message.kind, message.key)
        )
        error = rowq.LeaseLost if not is_held else rowq.InvalidInput if is_refused else None
        with pytest.raises(error) if error else contextlib.nullcontext():
            perform(holder, action, destination)
        if error is rowq.InvalidInput:
            return
        if is_held and action in ("lapse", "renew"):
            message.holder = "lapsed" if action == "lapse" else "receiver"
            message.due = self.model.now() + LATER * (action == "renew")
            return
        self.holders.remove(entry)
        if is_held and action == "move" and not message.cancel_requested:
            self.model.move(message, destination, self.model.now())
        elif is_held:
            self.model.settle(message, action)

    @precondition(lambda self: self.model.messages)
    @rule(pick=picks, edit=st.sampled_from(list(EDITS)))
    def edit(self, pick, edit):
        message = self.model.messages[pick % len(self.model.messages)]
        if edit in ("requeue", "move") and message.group:
            return  # An old id that rejoins a group waits for the present head; see the docs.
        destination = OTHER[message.queue]
        found = self.broker.queue(message.queue).find("all", id=message.id)
        result = getattr(found, edit)(*((destination,) if edit == "move" else EDITS[edit]))
        changed = self.model.edit(message, edit, destination)
        assert result == rowq.EditResult(changed, 1 - changed)

    @rule(queue=queues, paused=st.sampled_from([False, False, False, True]))
    def pause_or_resume(self, queue, paused):
        getattr(self.broker.queue(queue), "pause" if paused else "resume")()
        getattr(self.model.paused, "add" if paused else "discard")(queue)

    @rule()
    def upkeep_changes_nothing(self):
        self.broker.upkeep()

    @invariant()
    def every_message_is_as_the_model_says(self):
        for queue in QUEUES:
            found = self.broker.queue(queue).find("all")
            expected = [m for m in self.model.messages if m.queue == queue]
            assert sorted(
                (m.id, m.state, m.payload["n"], m.attempts, m.priority) for m in found
            ) == sorted((m.id, self.model.state(m), m.n, m.attempts, m.priority) for m in expected)
        time.sleep(0.001)  # SQLite's clock counts milliseconds, and the model's counts steps.


def perform(holder, action, destination):
    is_person = isinstance(holder, rowq.Assignment)
    {
        "ack": lambda: holder.finish() if is_person else holder.ack(),
        "release": lambda: holder.unassign() if is_person else holder.release(),
        "fail": lambda: holder.fail("no"),
        "retry": lambda: holder.retry(delay=0),
        "retry later": lambda: holder.retry(delay=3600),
        "move": lambda: holder.move(destination),
        "lapse": lambda: lapse(holder),
        "renew": lambda: holder.renew(3600),
    }[action]()


@pytest.mark.slow
def test_random_operations_agree_with_the_model(broker):
    run_state_machine_as_test(
        lambda: Machine(broker), settings=settings(max_examples=15, stateful_step_count=50)
    )
