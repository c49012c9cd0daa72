"""What rowq should do, in the plainest Python: no SQL, no locks, and a clock that only counts."""

import itertools
from dataclasses import dataclass

LATER = 10**9  # Added to the clock for anything that is not due during a test.


@dataclass
class Message:
    id: int
    queue: str
    n: int
    due: int
    kind: str | None = None
    key: str | None = None
    group: str | None = None
    priority: int = 0
    attempts: int = 0
    holder: str | None = None  # receiver, lapsed, hold, or a person's name
    hold_number: int = 0  # Changes whenever a holder is fenced out.
    behind: "Message | None" = None
    cancel_requested: bool = False
    ended: str | None = None
    place: int = 0


class Model:
    MAX_ATTEMPTS = 2

    def __init__(self):
        self.messages = []
        self.paused = set()
        self.subscriptions = {}
        self._clock = itertools.count()

    def now(self):
        return next(self._clock)

    def live(self, queue):
        return [m for m in self.messages if m.queue == queue and not m.ended]

    def twin(self, queue, kind, key):
        twins = [m for m in self.live(queue) if key and (m.kind, m.key) == (kind, key)]
        return max(twins, key=lambda m: m.behind is not None, default=None)

    def state(self, message):
        if message.ended:
            return message.ended
        if message.holder not in (None, "lapsed"):
            return {"receiver": "running", "hold": "held"}.get(message.holder, "assigned")
        group = [m.id for m in self.live(message.queue) if m.group == message.group]
        if message.behind or (message.group and message.id != min(group)):
            return "blocked"
        if message.due < LATER:
            return "ready"
        return "retrying" if message.attempts else "scheduled"

    def send(self, new_id, queue, n, *, delayed=False, replace=False, **options):
        """Returns the id that the ticket should have, and whether it is new."""
        due = self.now() + LATER * delayed
        twin = self.twin(queue, options.get("kind"), options.get("key"))
        if twin and not replace:
            return twin.id, False
        if twin and self.state(twin) not in ("running", "assigned"):
            self.fence_if_lapsed(twin)
            twin.n, twin.due, twin.priority = n, due, options["priority"]
            twin.attempts, twin.cancel_requested = 0, False
            return twin.id, False
        self.messages.append(Message(new_id, queue, n, due, behind=twin, **options))
        return new_id, True

    def claim(self, queue, holder, wanted):
        """Takes everything that is ready and wanted, or for a person the first."""
        taken = []
        while queue not in self.paused:
            ready = [m for m in self.live(queue) if self.state(m) == "ready" and wanted(m)]
            if not ready:
                break
            message = min(ready, key=lambda m: (-m.priority, m.due, m.id))
            if message.cancel_requested:
                self.end(message, "cancelled")
            elif message.holder == "lapsed" and message.attempts >= self.MAX_ATTEMPTS:
                self.end(message, "dead")
            else:
                self.give(message, holder)
                message.attempts += holder == "receiver"
                taken.append(message)
                if holder != "receiver":
                    break
        return taken

    def give(self, message, holder):
        message.holder, message.place = holder, message.due
        message.hold_number += 1

    def fence_if_lapsed(self, message):
        if message.holder == "lapsed":
            self.give(message, None)

    def put_back(self, message, due):
        self.give(message, None)
        message.due = due

    def end(self, message, state):
        self.leave(message)
        message.ended = state

    def leave(self, message):
        self.give(message, None)
        message.behind = None
        for other in self.messages:
            if other.behind is message:
                other.behind = None

    def move(self, message, queue, due):
        self.leave(message)
        message.queue, message.attempts, message.due = queue, 0, due

    def settle(self, message, action):
        if action in ("ack", "fail"):
            self.end(message, {"ack": "done", "fail": "dead"}[action])
        elif message.cancel_requested:
            self.end(message, "cancelled")
        elif action == "release":
            message.attempts -= message.holder in ("receiver", "lapsed")
            self.put_back(message, message.place)
        elif message.attempts >= self.MAX_ATTEMPTS:
            self.end(message, "dead")
        else:
            self.put_back(message, self.now() + LATER * (action == "retry later"))

    def edit(self, message, edit, other_queue):
        """Returns whether the message changed."""
        state = self.state(message)
        if edit == "requeue":
            return self._requeue(message)
        if edit == "cancel" and state == "running":
            changed, message.cancel_requested = not message.cancel_requested, True
            return changed
        applies = {
            "delete": state != "running",
            "patch": state != "running",
            "reschedule": state != "assigned",
            "hold": state not in ("assigned", "held") and not message.behind,
            "resume": state == "held",
            "unassign": state == "assigned",
            "assign": state != "blocked" and not self._follows(message),
            "move": not self.twin(other_queue, message.kind, message.key),
        }.get(edit, True)
        if not applies or state == "running" or (message.ended and edit not in ("delete", "patch")):
            return False
        was_leased = message.holder not in (None, "lapsed", "hold")
        self.fence_if_lapsed(message)
        match edit:
            case "delete":
                self.leave(message)
                self.messages.remove(message)
            case "patch":
                message.n = 0
            case "reschedule":
                message.due = message.place = self.now()
            case "prioritize":
                message.priority = 1
            case "hold" | "assign":
                self.give(message, {"hold": "hold", "assign": "bob"}[edit])
            case "resume" | "unassign":
                self.put_back(message, message.due)
            case "cancel":
                self.end(message, "cancelled")
            case "move":
                self.move(message, other_queue, self.now() if was_leased else message.due)
                message.holder = "hold" if state == "held" else None
        return True

    def _follows(self, message):
        group = [m.id for m in self.live(message.queue) if m.group == message.group]
        return bool(message.group) and message.id != min(group, default=message.id)

    def _requeue(self, message):
        if not message.ended or self.twin(message.queue, message.kind, message.key):
            return False
        message.ended, message.attempts, message.cancel_requested = None, 0, False
        self.put_back(message, self.now())
        return True
