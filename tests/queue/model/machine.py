"""Each rule does one thing to rowq and to the model."""

import contextlib
import datetime as dt
import time

import pytest

import rowq
from tests.queue.model import choices as any_
from tests.queue.model import reads
from tests.queue.model.choices import HOUR, OTHER
from tests.queue.model.plain import LATER, TABLE, Model
from tests.queue.model.plain_claims import judge_claim
from tests.queue.model.plain_edits import edit
from tests.queue.model.walk import rule


class Machine:
    def __init__(self, subject):
        self.subject, self.broker, self.call = subject, subject.broker, subject.call
        self.holders = []  # A delivery or an assignment, its message, and the token that it got.

    @rule(
        0,
        deletes_done_rows=any_.booleans,
        dead_letter=any_.one_of(True, None, None),
        settings=any_.list_of(any_.settings, 1, 3),
        batch=any_.batches,
    )
    def begin(self, deletes_done_rows, dead_letter, settings, batch):
        self.model = Model(deletes_done_rows=deletes_done_rows)
        self.subject.reset(self.model.rows)
        self.broker.attach("things", delete_when_done=deletes_done_rows)
        self.replies = self.call(self.broker.temporary_queue, HOUR).name
        self.model.configure(self.replies)
        self.configure("a", {"dead_letter": dead_letter})
        self.configure("a", {name: value for one in settings for name, value in one.items()})
        self.subscribe("b", 1, "plainly")
        self.send_many("a", batch, "plainly")
        self.enqueue(2, 0, 0, "plainly")

    def end(self):
        for queue in (*OTHER, TABLE):
            reads.check_queue(self.subject, self.model, queue)
        for message in [message for message in self.model.messages if message.ended][:2]:
            reads.check_message(self.subject, self.model, message)

    def after_each_step(self):
        """The tables are as the model says."""
        model = self.model
        by_id = {message.id: message for message in model.messages}
        if any(message.group for message in model.messages):
            # Claims choose a head when they first meet its group, whether or not they take it.
            for queue, group, head in self.subject.heads():
                assert model.head(queue, group) is by_id[head]
                model.heads[queue, group] = by_id[head]
        assert self.subject.messages() == {
            m.id: (
                m.queue,
                model.state(m),
                m.n,
                m.attempts,
                m.crashes,
                m.priority,
                m.key,
                None if m.ended else m.cancel_requested,
            )
            for m in model.messages
            if m.queue != TABLE
        }
        things = self.subject.things()
        assert {key: row[0] for key, row in things.items()} == model.rows
        assert {key: row[1:] for key, row in things.items() if row[1]} == {
            m.id: (m.ended or "queued", m.attempts, m.crashes, m.priority) for m in model.of(TABLE)
        }
        self._tick()

    def _tick(self):
        time.sleep(0.0011)  # SQLite's clock counts milliseconds, and the model's counts steps.
        self.model.now += 1

    # Sending

    @rule(8, queue=any_.own_queues, draft=any_.drafts_with_windows, way=any_.ways)
    def send(self, queue, draft, way):
        n, options = self._addressed(draft)
        ticket = self.call(self.broker.queue(queue).send, {"n": n}, way=way, **options)
        self._follow_send(ticket, queue, n, options)

    @rule(4, queue=any_.own_queues, batch=any_.batches, way=any_.ways)
    def send_many(self, queue, batch, way):
        batch = list(map(self._addressed, batch))
        drafts = [rowq.Draft({"n": n}, **options) for n, options in batch]
        count = self.call(self.broker.queue(queue).send_many, drafts, way=way)
        new_ids = self._new_ids(queue)
        assert count == len(new_ids)
        for n, options in batch:
            if self.model.send(new_ids[0] if new_ids else None, queue, n, **options)[1]:
                new_ids.pop(0)
        assert new_ids == []

    @rule(1, queue=any_.own_queues, n=any_.numbers, group=any_.groups)
    def insert_by_sql(self, queue, n, group):
        insert = "INSERT INTO rowq_messages (queue, payload, group_key) VALUES (:q, :p, :g)"
        self.subject.sql(insert, q=queue, p=f'{{"n": {n}}}', g=group)
        [new_id] = self._new_ids(queue)
        self.model.send(new_id, queue, n, group=group)

    @rule(2, least=any_.numbers, delay=any_.delays, priority=any_.priorities, way=any_.ways)
    def enqueue(self, least, delay, priority, way):
        enqueue, where = self.broker.queue(TABLE).enqueue, {"n": {"$gte": least}}
        count = self.call(enqueue, where, delay=delay, priority=priority, way=way)
        assert count == self.model.enqueue(least, delay, priority)

    @rule(1, queue=any_.own_queues, least=any_.one_of(None, 0, 2), way=any_.ways)
    def subscribe(self, queue, least, way):
        topic, subscriptions = self.broker.topic("events"), self.model.subscriptions
        if least is None:
            assert self.call(topic.unsubscribe, queue, way=way) == (queue in subscriptions)
            subscriptions.pop(queue, None)
        else:
            self.call(topic.subscribe, queue, {"n": {"$gte": least}}, way=way)
            subscriptions[queue] = least

    @rule(1, draft=any_.drafts_with_windows, way=any_.ways)
    def publish(self, draft, way):
        n, options = self._addressed(draft)
        tickets = self.call(self.broker.topic("events").publish, {"n": n}, way=way, **options)
        assert set(tickets) == {q for q, least in self.model.subscriptions.items() if n >= least}
        for queue, ticket in tickets.items():
            self._follow_send(ticket, queue, n, options)

    def _addressed(self, draft):
        n, options = draft
        return n, options | {"reply_to": self.replies if n % 2 else None}

    def _follow_send(self, ticket, queue, n, options):
        assert (ticket.id, ticket.is_new) == self.model.send(ticket.id, queue, n, **options)

    def _new_ids(self, queue):
        return sorted(self.subject.holders(queue).keys() - {m.id for m in self.model.messages})

    # Claiming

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
        others = [name for name in ready if name != self.replies]
        return others[0] if others and queue not in ready else queue

    def _follow_claim(self, queue, holder, limit, wanted, taken):
        holders = self.subject.holders(queue)

        def is_swept(message):
            return message.id not in holders or (message.lapsed and not holders[message.id])

        ids = [one.id for one in taken]
        messages = judge_claim(self.model, queue, holder, limit, wanted, ids, is_swept)
        self.holders += [(one, m, m.token) for one, m in zip(taken, messages, strict=True)]

    def _act_on_newest(self, taken, actions):
        """Left to chance, few messages would get through several attempts."""
        entries = self.holders[len(self.holders) - len(taken) :]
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
            self.configure(message.queue, {"max_running": 1})
        if event:
            self.after_each_step()

    # Holding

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
        twin = is_held and self.model.twin(OTHER[holder.queue], message.kind, message.key)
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
            self._follow_send(ticket, self.replies, 0, {})

    # Editing

    @rule(6, lambda self: self.model.messages, pick=any_.picks, change=any_.edits, way=any_.ways)
    def edit_one(self, pick, change, way):
        holders = {"resume": ["hold"], "unassign": ["ann", "bob"]}.get(change[0], [])
        apt = [m for m in self.model.messages if m.holder in holders] or self.model.messages
        message = apt[pick % len(apt)]
        found = self.broker.queue(message.queue).find("all", id=message.id)
        self._edit(found, message.queue, [message], *change, way)

    @rule(
        5,
        queue=any_.queues,
        state=any_.states,
        least=any_.numbers,
        change=any_.edits,
        way=any_.ways,
    )
    def edit_many(self, queue, state, least, change, way):
        def is_selected(message):
            names = (self.model.state(message), "finished" if message.ended else "live", "all")
            return state in names and message.n >= least

        found = self.broker.queue(queue).find(state, where={"n": {"$gte": least}})
        self._edit(found, queue, list(filter(is_selected, self.model.of(queue))), *change, way)

    @rule(
        3,
        lambda self: any(message.ended for message in self.model.messages),
        pick=any_.picks,
        way=any_.ways,
    )
    def requeue_what_ended_in_a_queue(self, pick, way):
        ended = [message for message in self.model.messages if message.ended]
        self.edit_many(ended[pick % len(ended)].queue, "finished", 0, ("requeue", None), way)

    @rule(
        1,
        lambda self: any(m.queue != TABLE for m in self.model.messages),
        pick=any_.picks,
        way=any_.ways,
    )
    def cancel_by_ticket(self, pick, way):
        own = [message for message in self.model.messages if message.queue != TABLE]
        message = own[pick % len(own)]
        result = self.call(self.broker.ticket(message.id).cancel, way=way)
        assert result.changed == edit(self.model, message, "cancel", None)

    def _edit(self, found, queue, selected, name, argument, way):
        if name == "move" and queue == TABLE:
            with pytest.raises(rowq.InvalidInput):
                found.move("a")
            return
        argument = OTHER.get(queue, "a") if name == "move" else argument
        arguments = [] if argument is None or name == "reschedule" else [argument]
        options = {"delay": argument} if name == "reschedule" else {}
        result = self.call(getattr(found, name), *arguments, way=way, **options)
        if name == "requeue":  # Of twins that both ended, either may get the key.
            revived = self.subject.holders(queue)
            selected.sort(key=lambda message: message.id not in revived)
        changed = sum(edit(self.model, message, name, argument) for message in selected)
        assert result == rowq.EditResult(changed, len(selected) - changed)

    # Administering

    @rule(4, queue=any_.queues, changes=any_.settings)
    def configure(self, queue, changes):
        if changes.get("dead_letter"):
            changes = changes | {"dead_letter": OTHER.get(queue, "a")}
        is_refused = queue == TABLE and changes.keys() - any_.SETTINGS_OF_TABLES
        with pytest.raises(rowq.InvalidInput) if is_refused else contextlib.nullcontext():
            self.call(self.broker.queue(queue).configure, **changes)
            self.model.configure(queue, **changes)

    @rule(2, queue=any_.queues, name=any_.one_of("resume", "resume", "pause", "purge", "delete"))
    def administer(self, queue, name):
        result = self.call(getattr(self.broker.queue(queue), name))
        if name == "delete":
            self.model.delete_queue(queue)
        elif name == "purge":
            assert result == rowq.EditResult(len(self.model.live(queue)), 0)
            for message in self.model.live(queue):
                self.model.delete(message)
        else:
            self.model.configure(queue, paused=name == "pause")

    @rule(2, what=any_.one_of("ttl", "ttl", "windows", "idle"))
    def let_time_pass(self, what):
        self.subject.let_pass(what)
        if what == "ttl":
            for message in self.model.messages:
                message.ttl = message.ttl and "passed"
        elif what == "windows":
            self.model.reserved.clear()
        else:
            self.model.abandoned.add(self.replies)

    @rule(1)
    def upkeep(self):
        self.call(self.broker.upkeep)
        if any(queue.max_age for queue in self.model.queues.values()):
            self._tick()  # So that the dead letters of the first run are too old for the second.
            self.broker.upkeep()
        self.model.upkeep()

    # Reading

    @rule(2, lambda self: self.model.messages, pick=any_.picks)
    def read(self, pick):
        message = self.model.messages[pick % len(self.model.messages)]
        reads.check_message(self.subject, self.model, message)
        reads.check_queue(self.subject, self.model, message.queue)
        reads.check_names(self.subject, self.model)


def _filter(queue, kind, least):
    """As a claim's options, and as a test of the model's messages."""
    kind = None if queue == TABLE else kind
    options = {"kind": kind, "where": {"n": {"$gte": least}} if least else None}
    return options, lambda message: kind in (None, message.kind) and message.n >= least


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
