"""Rules that claim messages, and act as their holders."""

import contextlib
import datetime as dt

import pytest

import rowq
from tests.queue.model import choices as any_
from tests.queue.model.choices import HOUR, OTHER
from tests.queue.model.plain import ASIDE, FLOWS, LATER, TABLE
from tests.queue.model.plain_claims import judge_claim, judge_fences
from tests.queue.model.walk import rule


class Holding:
    @rule(14, queue=any_.queues, limit=any_.limits, test=any_.tests, then=any_.thens)
    def receive(self, queue, limit, test, then):
        queue = self._with_work(queue)
        options, wanted = _filter(queue, *test)
        deliveries = self.call(self.broker.queue(queue).receive, limit, lease=HOUR, **options)
        self._follow_claim(queue, "receiver", limit, wanted, deliveries)
        self._act_on_newest(deliveries, then)

    @rule(5, queue=any_.queues, test=any_.tests, then=any_.thens)
    def take(self, queue, test, then):
        queue = self._with_work(queue)
        options, wanted = _filter(queue, *test)
        cases = list(filter(None, [self.call(self.broker.queue(queue).take, "ann", **options)]))
        self._follow_claim(queue, "ann", 1, wanted, cases)
        self._act_on_newest(cases, then)

    def _with_work(self, queue):
        ready = [m.queue for m in self.model.messages if self.model.state(m) == "ready"]
        others = [name for name in ready if name not in (self.replies, FLOWS, ASIDE)]
        return others[0] if others and queue not in ready else queue

    def _follow_claim(self, queue, holder, limit, wanted, taken):
        holders = self.subject.holders(queue)

        def is_swept(message):
            return message.id not in holders or (message.lapsed and not holders[message.id])

        ids = [one.id for one in taken]
        messages = judge_claim(self.model, queue, holder, limit, wanted, ids, is_swept)
        judge_fences(self.model, queue, messages, self.subject.renewable(queue))
        self.holders += [(one, m, m.token) for one, m in zip(taken, messages, strict=True)]

    def _act_on_newest(self, taken, actions):
        """Left to chance, few messages would get through several attempts."""
        self._act_on(self.holders[len(self.holders) - len(taken) :], actions)

    def _act_on(self, entries, actions):
        for entry, (event, (action, way)) in zip(entries, actions, strict=False):
            self.after_each_step()
            self._befall(entry, event)
            if entry in self.holders:
                self._act(entry, action, way)

    def _befall(self, entry, event):
        message = entry[1]
        if "cancel" in event:
            found = self.broker.queue(message.queue).find(id=message.id)
            self._edit(found, message.queue, [message], "cancel", None, "plainly")
        if "ttl" in event:
            self.let_time_pass("ttl")
        if "lapse" in event and message.holder == "receiver":
            self._act(entry, "lapse", "plainly")
        if "limit" in event:
            name = "tenant_max_running" if message.tenant else "max_running"
            self.configure(message.queue, {name: 1})
        if event:
            self.after_each_step()

    @rule(
        8,
        lambda self: self.holders,
        pick=any_.picks,
        action=any_.actions,
        way=any_.ways,
        by_receipt=any_.booleans,
    )
    def act_as_a_holder(self, pick, action, way, by_receipt):
        self._act(self.holders[pick % len(self.holders)], action, way, by_receipt)

    @rule(1, lambda self: self.holders, way=any_.ways)
    def ack_many(self, way):
        entries = [entry for entry in self.holders if isinstance(entry[0], rowq.Delivery)][:3]
        held = self.call(self.broker.ack_many, [entry[0] for entry in entries], way=way)
        assert held == [message.token == token for _, message, token in entries]
        for entry, was_held in zip(entries, held, strict=True):
            self.holders.remove(entry)
            if was_held:
                self.model.end(entry[1], "done")

    def _act(self, entry, action, way, by_receipt=False):
        holder, message, token = entry
        is_held = message.token == token
        if isinstance(holder, rowq.Assignment):
            action = any_.FOR_PEOPLE.get(action, action)
            holder = self.call(self.broker.assignment, holder.receipt) if is_held else holder
        elif action == "reply":
            return self._reply(holder, way)
        elif by_receipt:
            holder = self.broker.lease(holder.receipt)
        error = None if is_held else rowq.LeaseLost
        if action == "move" and self._refuses_move(holder, message, is_held):
            error = rowq.InvalidInput
        keeps_it = action in ("renew", "lapse", "crash", "progress")
        with pytest.raises(error) if error else contextlib.nullcontext():
            name, *arguments = _call_for(holder, action)
            answer = self.call(
                getattr(holder, name), *arguments, way="plainly" if keeps_it else way
            )
        if error is rowq.LeaseLost or not (error or keeps_it) or action == "crash":
            self.holders.remove(entry)
        if not error and keeps_it:
            assert answer == message.cancel_requested
            self._follow_renewal(message, action)
        elif not error:
            self.model.settle(message, action, OTHER.get(message.queue))
        return None

    def _refuses_move(self, holder, message, is_held):
        if holder.queue == TABLE:
            return True
        twin = is_held and self.model.twin(OTHER[holder.queue], message)
        return twin and not message.cancel_requested

    def _follow_renewal(self, message, action):
        if action == "progress":
            message.progress = 0.5
            return
        message.lapsed = action != "renew"
        message.due = self.model.now + LATER * (action == "renew")
        if action == "crash":
            message.holder = "worker"
            self.subject.blame_a_worker(message.id)

    def _reply(self, delivery, way):
        with contextlib.nullcontext() if delivery.reply_to else pytest.raises(rowq.InvalidInput):
            ticket = self.call(delivery.reply, {"n": 0}, way=way)
            self._follow_send(ticket, self.replies, 0, {"tenant": delivery.tenant})


def _filter(queue, names, least):
    """As a claim's options, and as a test of the model's messages."""
    kind, tenant = (None, None) if queue == TABLE else names
    options = {"kind": kind, "tenant": tenant, "where": {"n": {"$gte": least}} if least else None}
    options = {name: value for name, value in options.items() if value is not None}
    return options, lambda m: kind in (None, m.kind) and tenant in (None, m.tenant) and m.n >= least


def _call_for(holder, action):
    """The name of the method, and its arguments."""
    if isinstance(holder, rowq.Assignment) and action != "move":
        return {
            "ack": ("finish", holder.id),
            "release": ("unassign",),
            "release later": ("defer", dt.datetime.now(dt.UTC) + dt.timedelta(hours=1)),
        }[action]
    return {
        "ack": ("ack", holder.id),
        "fail": ("fail", "no"),
        "release": ("release",),
        "release later": ("release", HOUR),
        "retry": ("retry", "no", 0),
        "retry later": ("retry", "no", HOUR),
        "move": ("move", OTHER.get(holder.queue, "a")),
        "renew": ("renew", HOUR),
        "lapse": ("renew", 0),
        "crash": ("renew", 0),
        "progress": ("progress", 0.5),
    }[action]
