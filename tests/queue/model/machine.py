"""Each rule does one thing to rowq and to the model, and then the two are compared."""

import time

from tests.queue.model import choices as any_, reads
from tests.queue.model.choices import HOUR
from tests.queue.model.editing import Editing
from tests.queue.model.holding import Holding
from tests.queue.model.plain import TABLE, Model
from tests.queue.model.sending import Sending
from tests.queue.model.walk import rule


class Machine(Sending, Holding, Editing):
    new_model = Model

    def __init__(self, subject):
        self.subject, self.broker, self.call = subject, subject.broker, subject.call
        self.holders = []  # A delivery or an assignment, its message, and the token that it got.

    @rule(
        0,
        deletes_done_rows=any_.booleans,
        tenant_max_running=any_.one_of(None, 1),
        dead_letter=any_.one_of(True, None, None),
        settings=any_.list_of(any_.settings, 1, 3),
        batch=any_.batches,
    )
    def begin(self, deletes_done_rows, tenant_max_running, dead_letter, settings, batch):
        self.model = self.new_model(deletes_done_rows=deletes_done_rows)
        self.subject.reset(self.model.rows)
        self.broker.attach("things", delete_when_done=deletes_done_rows)
        self.replies = self.call(self.broker.temporary_queue, HOUR).name
        self.model.configure(self.replies)
        self.configure("a", {"dead_letter": dead_letter, "tenant_max_running": tenant_max_running})
        self.configure("a", {name: value for one in settings for name, value in one.items()})
        self.subscribe("b", 1, "plainly")
        self.send_many("a", batch, "plainly")
        self.enqueue(2, 0, 0, "plainly")

    def end(self):
        for queue in ("a", "b", TABLE):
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

    @rule(2, lambda self: self.model.messages, pick=any_.picks)
    def read(self, pick):
        message = self.model.messages[pick % len(self.model.messages)]
        reads.check_message(self.subject, self.model, message)
        reads.check_queue(self.subject, self.model, message.queue)
        reads.check_names(self.subject, self.model)
