"""A machine that also has workflows. Their children are ordinary messages to all its other rules.

There is one workflow function, which follows the plan in its payload. Its worker runs one attempt
at a time, so the tables are compared with the model after each.
"""

import contextlib
import math
from collections import Counter
from unittest import mock

import pytest
import sqlalchemy as sa

import rowq
import rowq.testing
from rowq.client.queue import address_of
from rowq.model import flow
from rowq.store.messages import resuming
from tests.queue.model import choices as any_, reads
from tests.queue.model.choices import HOUR
from tests.queue.model.machine import Machine
from tests.queue.model.plain import ASIDE, EXPIRY, FLOWS
from tests.queue.model.plain_claims import judge_claim
from tests.queue.model.plain_workflows import WorkflowModel
from tests.queue.model.walk import rule


class Follower:
    """The real workflow, and a worker for it."""

    def __init__(self, subject):
        self._subject = subject
        subject.sql("CREATE TABLE effects (workflow bigint, name varchar(20))")

        @subject.broker.queue(FLOWS).workflow(kind="follow", backoff=rowq.fixed(0))
        def follow(steps: rowq.Steps, n: int, plan: list):
            self._id = rowq.current_delivery().id
            self._claims.append((self._id, self._unswept()))
            try:
                return [self._take(steps, n, *step) for step in plan]
            except rowq.Cancelled:
                if n % 2:
                    steps.transaction("cleanup", self._function, n, "cleanup", None)
                raise
            finally:
                self._meanwhile(subject.broker.ticket(self._id))

    def look_elsewhere(self):
        """Upkeep acts on wake-ups too."""
        flow.run(
            address_of(self._subject.broker.queue(FLOWS)).database.transaction(resuming.act_on)
        )

    def reset(self):
        self.calls = Counter()
        self._subject.sql("DELETE FROM effects")

    def commits(self):
        return Counter(self._subject.sql("SELECT workflow, name FROM effects"))

    def run_one(self, meanwhile):
        """Gives the id that ran, or None, and the workflows that the claim has left as they were.

        `meanwhile` gets the ticket when the function is over, and the worker has yet to store that.
        """
        self._claims, self._meanwhile = [], meanwhile
        try:
            rowq.testing.drain(self._subject.broker, [FLOWS], max_jobs=0)
        except rowq.RowqError as error:
            if "Still draining" not in str(error):
                raise
        [claim] = self._claims or [(None, self._unswept())]
        return claim

    def _unswept(self):
        where = f"queue = '{FLOWS}' AND cancel_requested <> {EXPIRY}"
        return {id_ for (id_,) in self._subject.sql(f"SELECT id FROM rowq_messages WHERE {where}")}

    def _take(self, steps, n, name, kind, options):
        try:
            return self._step(steps, n, name, kind, options)
        except rowq.StepFailed as error:
            if options["catches"]:
                return _shown(error)
            raise

    def _step(self, steps, n, name, kind, options):
        if kind == "run":
            return steps.run(name, self._function, None, n, name, options["trouble"])
        if kind == "transaction":
            return steps.transaction(name, self._function, n, name, options["trouble"])
        timeout = options["timeout"]
        if kind == "sleep":
            return steps.sleep(name, timeout)
        if kind == "wait_for":
            return steps.wait_for(name, timeout=timeout)
        drafts = [_draft(*child) for child in options["children"]]
        if kind == "call":
            return steps.call(name, drafts[0], timeout=timeout)
        tolerant = options["return_exceptions"]
        answers = steps.gather(name, drafts, timeout=timeout, return_exceptions=tolerant)
        return list(map(_shown, answers))

    def _function(self, conn, n, name, trouble):
        """It has its trouble only the first time, so that a retry or a requeue gets past it."""
        self.calls[self._id, name] += 1
        if conn is not None:
            insert = sa.text("INSERT INTO effects VALUES (:id, :name)")
            conn.execute(insert, {"id": self._id, "name": name})
        if trouble and self.calls[self._id, name] == 1:
            raise rowq.Fail("no") if trouble == "fail" else ValueError("not yet")
        return n


def _shown(answer):
    if isinstance(answer, rowq.StepFailed):
        return "timed out" if isinstance(answer, rowq.StepTimeout) else "failed"
    return answer


def _draft(queue, n, options):
    options = dict(options)
    payload = {"n": n, "plan": options.pop("plan")} if "plan" in options else {"n": n}
    return rowq.Draft(payload, queue=queue, **options)


def _has_workflows(machine):
    return any(message.plan for message in machine.model.messages)


def _has_children(machine):
    return any(message.parent for message in machine.model.messages)


def _failures(machine):
    workflows = [message for message in machine.model.messages if message.plan]
    return [m for m in workflows if m.queue == ASIDE or m.ended in ("dead", "cancelled")]


class WorkflowMachine(Machine):
    new_model = WorkflowModel

    def __init__(self, subject, follower):
        super().__init__(subject)
        self.follower = follower
        follower.reset()

    @rule(
        0,
        **Machine.begin.choices,
        own_settings=any_.workflow_settings,
        sets_aside=any_.booleans,
        then=any_.turns,
        drafts=any_.list_of(any_.workflows, 3, 3),
    )
    def begin(self, own_settings, sets_aside, then, drafts, **others):
        super().begin(**others)
        self.configure(FLOWS, {"dead_letter": sets_aside or None} | own_settings)
        for draft in drafts:
            self.after_each_step()
            self.start(draft, "plainly", None)
        self.work(then)

    def end(self):
        self.work("")
        for message in self._workflows():
            self._check_steps(message)
        for queue in (FLOWS, ASIDE):
            reads.check_queue(self.subject, self.model, queue)
        super().end()

    def after_each_step(self):
        """A wake-up may come at once, and must have come after a worker's claim or upkeep."""
        if answered := self.model.answered():
            seen = self.subject.messages()
            self.model.wake([m for m in answered if seen[m.id][1] != self.model.state(m)])
        super().after_each_step()

    # Each rule may be followed by a worker's turn: left to chance, few workflows would get far.

    @rule(16, draft=any_.workflows, way=any_.ways, then=any_.turns)
    def start(self, draft, way, then):
        n, options = draft
        ticket = self.call(self.broker.queue(FLOWS).send, _draft(FLOWS, n, options), way=way)
        self._follow_send(ticket, FLOWS, n, options)
        self.work(then)

    @rule(12, _has_workflows, pick=any_.picks, value=any_.numbers, way=any_.ways, then=any_.turns)
    def signal(self, pick, value, way, then):
        awaited = [
            (message, name)
            for message in self._workflows()
            for name, kind, _ in message.plan
            if kind == "wait_for"
        ]
        awaited += [(m, name) for m, name in awaited if self.model.run_of(m).waits_for == name] * 3
        message, name = _pick(awaited or [(self._workflows()[0], "unheard")], pick)
        with pytest.raises(rowq.NotFound) if message.ended else contextlib.nullcontext():
            is_first = self.call(self.broker.ticket(message.id).signal, name, value, way=way)
            assert is_first == self.model.signal(message, name, value)
        self.work(then)

    @rule(40, _has_children, pick=any_.picks, fates=any_.fates, then=any_.turns)
    def handle_children(self, pick, fates, then):
        """Those of one step that are ready are received, and those that are held get a fate."""
        steps = filter(None, map(self.model.waiting_step, self._workflows()))
        steps = [step for step in steps if any(not m.plan for m in step.unended())]
        children = [m for m in _pick(steps, pick).unended() if not m.plan] if steps else []
        for queue in sorted({m.queue for m in children if self.model.state(m) == "ready"}):
            self.receive(queue, 100, (("child", None), 0), [])
        held = [one for one in self.holders if one[1] in children and one[2] == one[1].token]
        self._act_on(held, fates)
        self.work(then)

    @rule(
        30,
        _has_workflows,
        pick=any_.picks,
        change=any_.workflow_edits,
        way=any_.ways,
        then=any_.turns,
    )
    def edit_a_workflow_or_a_child(self, pick, change, way, then):
        family = [m for m in self.model.messages if m.plan or m.parent]
        apt = {
            "requeue": [m for m in family if m.ended or m.died_in],
            "resume": [m for m in family if m.holder == "hold"],
            "move": [m for m in family if m.queue == ASIDE or m.died_in],
        }.get(change[0], [m for m in family if not m.ended])
        message = _pick(apt or family, pick)
        found = self.broker.queue(message.queue).find("all", id=message.id)
        self._edit(found, message.queue, [message], *change, way)
        self.work(then)

    @rule(6, state=any_.states, change=any_.workflow_edits, way=any_.ways, then=any_.turns)
    def edit_many_workflows(self, state, change, way, then):
        self.edit_many(FLOWS, state, 0, change, way)
        self.work(then)

    @rule(20, _failures, pick=any_.picks, way=any_.ways, then=any_.turns)
    def bring_back_a_failure(self, pick, way, then):
        message = _pick(_failures(self), pick)
        found = self.broker.queue(message.queue).find("all", id=message.id)
        name = "requeue" if message.ended else "move"
        self._edit(found, message.queue, [message], name, None, way)
        self.work(then)

    @rule(3, changes=any_.workflow_settings)
    def configure_workflows(self, changes):
        self.configure(FLOWS, changes)

    @rule(12, then=any_.turns)
    def let_an_hour_pass(self, then):
        """Only for workflows, since the other rules count on delays that never end."""
        with mock.patch.object(rowq.Broker, "queues", return_value=[self.broker.queue(FLOWS)]):
            rowq.testing.skip_ahead(self.broker, HOUR)
        self.model.let_an_hour_pass()
        self.work(then)

    @rule(6, event=any_.one_of("", "signal", "cancel"))
    def work(self, event):
        """Run workflows until none can start. As its function ends, each gets the signal that it
        has just missed, or the first is cancelled, if that is the `event`."""
        while event is not None:
            self.after_each_step()
            if not self._follow_an_attempt(event):
                return
            event = "" if event == "cancel" else event

    def _follow_an_attempt(self, event):
        """Returns whether there was one."""
        model, signalled, child_ids = self.model, [], {}

        def meanwhile(ticket):
            child_ids.update({s.name: [c.id for c in s.children] for s in ticket.steps()})
            if event == "cancel":
                ticket.cancel()
            elif event == "signal":
                signalled.extend(s.name for s in ticket.steps() if s.kind == "wait_for")
                for name in signalled:
                    ticket.signal(name, "just in time")
                self.follower.look_elsewhere()

        id_, unswept = self.follower.run_one(meanwhile)
        model.wake([m for m in model.answered() if m not in model.moved or m.id == id_])
        ids = [] if id_ is None else [id_]
        taken = judge_claim(
            model,
            FLOWS,
            "worker",
            1,
            lambda m: True,
            ids,
            lambda m: m.id not in unswept and not (m.cancel_requested and model.cleans_up(m)),
        )
        for message in taken:
            steps = self._steps(message)
            ending = model.replay(message, child_ids)
            for name in signalled:
                model.signal(message, name, "just in time")
            model.end_attempt(message, ending, is_cancelled_meanwhile=event == "cancel")
            if message in model.messages:
                self._check_steps(message, steps)
            assert (self.follower.calls, self.follower.commits()) == (model.calls, +model.commits)
        return bool(taken)

    def _steps(self, message):
        try:
            return self.call(self.broker.ticket(message.id).steps)
        except rowq.NotFound:  # It is done, and its queue keeps no history.
            return []

    def _check_steps(self, message, steps=None):
        run = self.model.run_of(message)
        steps = self._steps(message) if steps is None else steps
        assert [
            (s.name, s.kind, s.state, s.result, [(c.id, c.state, c.result) for c in s.children])
            for s in steps
        ] == [
            (
                *(name, s.kind, s.state, None if s.kind == "gather" else s.value),
                [(c.message.id, c.state, c.result) for c in s.children],
            )
            for name, s in run.steps.items()
        ]
        read = self.broker.get(message.id)
        assert read.result == message.result
        is_asleep = run.waits_for and message not in self.model.answered()
        if is_asleep and self.model.state(message) == "scheduled":
            deadline = steps[-1].deadline if steps[-1].state == "waiting" else None
            assert (read.waiting_for, read.due_at) == (run.waits_for, deadline)
            assert (read.due_at is None) == (message.due == math.inf)

    def _workflows(self):
        return [message for message in self.model.messages if message.plan]


def _pick(values, pick):
    return values[pick % len(values)]
