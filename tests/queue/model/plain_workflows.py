"""What workflows should do: replay a plan, hear of their children, and wake when a wait is over."""

import math
from collections import Counter
from dataclasses import dataclass, field

from tests.queue.model.plain import EXPIRY, FLOWS, LATER, Message, Model
from tests.queue.model.plain_edits import edit_all

FAILURES = ("failed", "timed out", "interrupted")


@dataclass(eq=False)
class Child:
    """What a step knows of a message that it sent. It outlives the message."""

    step: "Step"
    message: Message
    state: str = "live"
    result: object = None
    was_told: bool = False  # To stop.


@dataclass(eq=False)
class Step:
    kind: str
    state: str = "waiting"
    value: object = None
    deadline: float = math.inf
    children: list = field(default_factory=list)

    def unended(self):
        return [child.message for child in self.children if child.state == "live"]


@dataclass
class Run:
    steps: dict = field(default_factory=dict)  # By name.
    signals: dict = field(default_factory=dict)
    waits_for: str | None = None  # The step at which it went to sleep, until it is woken.
    interruption: int = 0  # Why its interrupted step is so.
    was_stopped: bool = False  # By its own code, since it last ran.


class WorkflowModel(Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.runs = {}  # By message.
        self.children = {}  # By message.
        self.moved = set()  # A wake-up of one of these may have been left for its former queue.
        self.calls = Counter()  # Of the functions of steps, by the workflow's id and the name.
        self.commits = Counter()  # Of their writes, likewise.

    def run_of(self, message):
        return self.runs.setdefault(message, Run())

    def last_step(self, message):
        return next(reversed(self.run_of(message).steps.values()), None)

    def waiting_step(self, message):
        step = self.last_step(message)
        return step if step and step.state in ("waiting", "stopping", "reopened") else None

    # What happens to a message matters to its workflow, and to its children.

    def end(self, message, state):
        self._report(message, state)
        super().end(message, state)
        self._stop(message)

    def delete(self, message):
        self._report(message, "deleted")
        super().delete(message)
        self._stop(message)

    def requeue(self, message):
        if message.ended == "done":
            message.has_steps, self.runs[message] = False, Run()
        super().requeue(message)

    def move(self, message, queue, due):
        self.moved.add(message)
        super().move(message, queue, due)

    def readmit(self, message):
        """A child may run again if its step waits, or if its workflow died there and is revived."""
        if not message.parent:
            return True
        child = self.children[message]
        step, parents = child.step, [m for m in self.messages if m.id == message.parent]
        if not parents or step is not self.last_step(parent := parents[0]):
            return False
        if step.state in FAILURES and self.run_of(parent).was_stopped:
            if parent.ended == "cancelled":
                return False
            if (parent.ended or parent.died_in) and not self._revive(parent):
                return False
            step.state = "reopened"
        if step.state not in ("waiting", "reopened"):
            return False
        child.state, child.result, child.was_told = "live", None, False
        return True

    def _revive(self, message):
        if self.twin(message.died_in or message.queue, message) or not self.readmit(message):
            return False
        if message.ended:
            self.requeue(message)
        else:
            message.cancel_requested = False
            self.move(message, message.died_in, self.now)
        return True

    def _report(self, message, state):
        child = self.children.get(message)
        if child and child.state == "live":
            child.state, child.result = state, message.result

    def _stop(self, message):
        run = self.run_of(message)
        run.waits_for = None
        if step := self.waiting_step(message):
            step.state = "cancelled"
            self._cancel_children(step)

    def _cancel_children(self, step):
        for child in [one for one in step.children if one.state == "live" and not one.was_told]:
            child.was_told = True
            edit_all(self, [message := child.message], "cancel", None)
            if self.state(message) == "running" and not self.cleans_up(message):
                message.ttl = "passed"

    # Waiting.

    def signal(self, message, name, value):
        """Returns whether it is the first of its name."""
        signals = self.run_of(message).signals
        is_first = name not in signals
        signals.setdefault(name, value)
        return is_first

    def answered(self):
        """The sleeping workflows whose signal has come, or whose children have all ended."""
        return [
            message
            for message, run in self.runs.items()
            if run.waits_for and self._is_answered(run, run.waits_for)
        ]

    def _is_answered(self, run, name):
        step = run.steps[name]
        if step.kind in ("call", "gather"):
            return not step.unended()
        return step.kind == "wait_for" and name in run.signals

    def wake(self, messages):
        for message in messages:
            message.due, self.runs[message].waits_for = min(message.due, self.now), None

    def upkeep(self):
        super().upkeep()
        self.wake(self.answered())

    def let_an_hour_pass(self):
        for message in self.live(FLOWS):
            message.due -= LATER
            message.sent -= LATER
            if (step := self.waiting_step(message)) and step.state == "waiting":
                step.deadline -= LATER
        for message in self.live(FLOWS):
            if message.ttl == "passed" and self._is_waiting(message):
                self.catch_up(message)

    # An attempt.

    def replay(self, message, child_ids):
        """Follows the function of a claimed workflow. Returns how the attempt is to end.

        `child_ids` gives the ids that the children of each step really have.
        """
        run, values = self.run_of(message), []
        last = self.last_step(message)
        if run.was_stopped and last and last.state in FAILURES:
            last.state = "reopened"
        run.waits_for, run.was_stopped = None, False
        message.has_begun = True
        for name, kind, options in message.plan:
            step, stop = run.steps.get(name), message.cancel_requested
            if not step or step.state not in ("done", *FAILURES):
                if kind in ("run", "transaction") and not stop:
                    ending = self._call_function(message, name, kind, options["trouble"])
                else:
                    ending = self._wait(message, name, kind, options, child_ids.get(name))
                if ending:
                    return ending
                step, message.attempts = run.steps[name], 1
                if step.state == "interrupted":
                    run.interruption = stop
            if step.state == "interrupted":
                if message.n % 2 and "cleanup" not in run.steps:
                    self._call_function(message, "cleanup", "transaction", None)
                    message.attempts = 1
                return "cancel"
            if step.state in FAILURES and not options["catches"]:
                return "fail"
            values.append(step.state if step.state in FAILURES else step.value)
        message.result = values
        return "return"

    def end_attempt(self, message, ending, *, is_cancelled_meanwhile):
        run = self.run_of(message)
        is_news = is_cancelled_meanwhile and edit_all(self, [message], "cancel", None)
        run.was_stopped = ending in ("fail", "cancel")
        if ending == "return":
            self.end(message, "done")
        elif ending == "cancel":
            self.end(message, "dead" if run.interruption == EXPIRY else "cancelled")
        elif ending in ("fail", "retry"):
            self.settle(message, ending)
        else:
            step = self.waiting_step(message)
            run.waits_for, message.attempts = step and list(run.steps)[-1], 0
            due = self.now if not step else step.deadline if step.state == "waiting" else math.inf
            self.put_back(message, min(due, self.now) if is_news else due)

    def _call_function(self, message, name, kind, trouble):
        steps, key = self.run_of(message).steps, (message.id, name)
        steps.pop(name, None)
        self.calls[key] += 1
        has_trouble = trouble and self.calls[key] == 1
        if has_trouble and trouble == "error" and not self.is_out_of_attempts(message):
            return "retry"
        message.has_steps = True
        if has_trouble:
            steps[name] = Step(kind, "failed")
            return "suspend"
        steps[name] = Step(kind, "done", message.n)
        self.commits[key] += kind == "transaction"
        return None

    def _wait(self, message, name, kind, options, child_ids):
        run, message.has_steps = self.run_of(message), True
        is_new = name not in run.steps
        step = run.steps.setdefault(name, Step(kind))
        stop = message.cancel_requested
        if is_new or step.state not in ("waiting", "stopping"):
            step.state, timeout = "waiting", options.get("timeout")
            if is_new or kind != "sleep":
                step.deadline = math.inf if timeout is None else self.now + LATER * bool(timeout)
            if not stop:
                self._send_children(message, step, options.get("children", []), child_ids)
        is_over = stop or step.deadline <= self.now
        if kind in ("call", "gather"):
            if is_over and step.state == "waiting":
                step.state = "stopping"
                self._cancel_children(step)
            if step.unended():
                return "suspend"
            self._collect(step, options.get("return_exceptions"), stop)
        elif stop:
            step.state = "interrupted"
        elif self._is_answered(run, name) or (is_over and kind == "sleep"):
            step.state, step.value = "done", run.signals.get(name)
        elif is_over:
            step.state = "timed out"
        else:
            return "suspend"
        return None

    def _send_children(self, parent, step, drafts, ids):
        """On a step that is reopened, only those that did not succeed run again."""
        for place, (queue, n, options) in enumerate(drafts):
            earlier = step.children[place] if place < len(step.children) else None
            if earlier and earlier.state in ("done", "live"):
                continue
            if earlier and earlier.message in self.messages:
                self._revive(earlier.message)
                continue
            self.send(ids[place], queue, n, **{"tenant": parent.tenant} | options)
            message = self.messages[-1]
            message.parent = parent.id
            self.children[message] = Child(step, message)
            step.children[place : place + 1] = [self.children[message]]

    def _collect(self, step, return_exceptions, stop):
        values = [
            child.result if child.state == "done" else "timed out" if child.was_told else "failed"
            for child in step.children
        ]
        failed = [child for child in step.children if child.state != "done"]
        if stop and (failed or not values):
            step.state = "interrupted"
        elif return_exceptions or not failed:
            step.state, step.value = "done", values if step.kind == "gather" else values[0]
        else:
            step.state = "timed out" if any(child.was_told for child in failed) else "failed"
