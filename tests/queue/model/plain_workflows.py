"""What workflows should do: replay a plan, hear of their children, and wake when a wait is over."""

import math
from collections import Counter
from dataclasses import dataclass, field

from tests.queue.model.plain import FLOWS, LATER, Message, Model
from tests.queue.model.plain_edits import edit_all

FAILURES = ("failed", "timed out")


@dataclass(eq=False)
class Child:
    """What a step knows of a message that it sent. It outlives the message."""

    step: "Step"
    message: Message
    state: str = "live"
    result: object = None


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
    was_stopped: bool = False  # Since it last ran.


class WorkflowModel(Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.runs = {}  # By message.
        self.children = {}  # By message.
        self.dead_letters = set()  # The messages that have ever been one.
        self.calls = Counter()  # Of the functions of steps, by the workflow's id and the name.
        self.commits = Counter()  # Of their writes, likewise.

    def run_of(self, message):
        return self.runs.setdefault(message, Run())

    def last_step(self, message):
        return next(reversed(self.run_of(message).steps.values()), None)

    def waiting_step(self, message):
        step = self.last_step(message)
        return step if step and step.state == "waiting" else None

    # What happens to a message matters to its workflow, and to its children.

    def end(self, message, state):
        self._report(message, state)
        if state == "dead" and self.queues[message.queue].dead_letter:
            self.dead_letters.add(message)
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

    def enter(self, message):
        super().enter(message)
        child = self.children.get(message)
        if child and child.step.state == "waiting":
            child.state, child.result = "live", None

    def _report(self, message, state):
        child = self.children.get(message)
        if child and child.state == "live":
            child.state, child.result = state, message.result

    def _stop(self, message):
        run = self.run_of(message)
        run.was_stopped, run.waits_for = True, None
        if step := self.waiting_step(message):
            step.state = "cancelled"
            edit_all(self, step.unended(), "cancel", None)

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
            if step := self.waiting_step(message):
                step.deadline -= LATER
        for message in self.live(FLOWS):
            if message.ttl == "passed":
                self.end(message, "dead")

    # An attempt.

    def replay(self, message, child_ids):
        """Follows the function of a claimed workflow. Returns how the attempt is to end.

        `child_ids` gives the ids that the children of each step really have.
        """
        run, values = self.run_of(message), []
        last = self.last_step(message)
        if run.was_stopped and last and last.state in FAILURES:
            last.state = "reopened"
        run.was_stopped, run.waits_for = False, None
        for name, kind, options in message.plan:
            step = run.steps.get(name)
            if not step or step.state not in ("done", *FAILURES):
                if kind in ("run", "transaction"):
                    ending = self._call_function(message, name, kind, options["trouble"])
                else:
                    ending = self._wait(message, name, kind, options, child_ids.get(name))
                if ending:
                    return ending
                step, message.attempts = run.steps[name], 1
            if step.state in FAILURES and not options["catches"]:
                return "fail"
            values.append(step.state if step.state in FAILURES else step.value)
        message.result = values
        return "return"

    def end_attempt(self, message, ending):
        if ending == "return":
            self.end(message, "done")
        elif ending in ("fail", "retry"):
            self.settle(message, ending)
        elif message.cancel_requested:
            self.end(message, "cancelled")
        else:
            run, step = self.run_of(message), self.waiting_step(message)
            run.waits_for, message.attempts = step and list(run.steps)[-1], 0
            self.put_back(message, step.deadline if step else self.now)

    def _call_function(self, message, name, kind, trouble):
        steps, key = self.run_of(message).steps, (message.id, name)
        steps.pop(name, None)
        self.calls[key] += 1
        has_trouble = trouble and self.calls[key] == 1
        if has_trouble and trouble == "error" and not self.is_out_of_attempts(message):
            return "retry"
        if has_trouble and message.cancel_requested:  # The cancel is stored, and not the failure.
            return "suspend"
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
        if is_new or step.state != "waiting":
            step.state, timeout = "waiting", options["timeout"]
            if is_new or kind != "sleep":
                step.deadline = math.inf if timeout is None else self.now + LATER * bool(timeout)
            self._send_children(message, step, options.get("children", []), child_ids)
        is_answered = self._is_answered(run, name)
        if not is_answered and step.deadline > self.now:
            return "suspend"
        if step.children:
            self._collect(step, options.get("return_exceptions"))
        elif kind == "wait_for" and not is_answered:
            step.state = "timed out"
        else:
            step.state, step.value = "done", [] if kind == "gather" else run.signals.get(name)
        return None

    def _send_children(self, parent, step, drafts, ids):
        """On a step that is reopened, only those that did not succeed run again."""
        for place, (queue, n, options) in enumerate(drafts):
            earlier = step.children[place] if place < len(step.children) else None
            if earlier and earlier.state == "done":
                continue
            if earlier and earlier.message in self.messages:
                self.requeue(earlier.message)
                continue
            self.send(ids[place], queue, n, **{"tenant": parent.tenant} | options)
            message = self.messages[-1]
            message.parent = parent.id
            self.children[message] = Child(step, message)
            step.children[place : place + 1] = [self.children[message]]

    def _collect(self, step, return_exceptions):
        late = step.unended()
        values = [
            {"done": child.result, "live": "timed out"}.get(child.state, "failed")
            for child in step.children
        ]
        if return_exceptions or all(child.state == "done" for child in step.children):
            step.state, step.value = "done", values if step.kind == "gather" else values[0]
        else:
            step.state = "timed out" if late else "failed"
        edit_all(self, late, "cancel", None)
