"""Rules that change messages and queues from outside."""

import contextlib

import pytest

import rowq
from tests.queue.model import choices as any_
from tests.queue.model.choices import OTHER
from tests.queue.model.plain import TABLE
from tests.queue.model.plain_edits import edit_all
from tests.queue.model.walk import rule


class Editing:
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
        assert result.changed == edit_all(self.model, [message], "cancel", None)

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
        changed = edit_all(self.model, selected, name, argument)
        assert result == rowq.EditResult(changed, len(selected) - changed)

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

    @rule(3, queue=any_.own_queues, name=any_.one_of("t", "u"), change=any_.tenant_changes)
    def administer_a_tenant(self, queue, name, change):
        method, options = change
        self.call(getattr(self.broker.queue(queue).tenant(name), method), **options)
        changes = options if method == "configure" else {"paused": method == "pause"}
        vars(self.model.tenants[queue, name]).update(changes)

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
