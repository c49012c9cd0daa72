"""What rowq should do, in the plainest Python: no SQL, no locks, and a clock that counts steps."""

from collections import defaultdict
from dataclasses import dataclass

import rowq

LATER = 10**9  # Added to the clock for anything that is not due during a test.
LEASED = ("receiver", "worker")
EXPIRY = 2  # In `cancel_requested`, where a cancel is True.
TABLE = "table:things"
FLOWS, ASIDE = "flows", "aside"  # For workflows: a worker serves the first, and nobody the other.


@dataclass(eq=False)
class Message:
    id: int
    queue: str
    n: int
    due: int
    sent: int
    kind: str | None = None
    key: str | None = None
    group: str | None = None
    tenant: str | None = None
    priority: int = 0
    max_attempts: int | None = None
    reply_to: str | None = None
    ttl: str | None = None  # "ahead" or "passed"
    attempts: int = 0
    crashes: int = 0
    holder: str | None = None  # One of LEASED, "hold", or a person's name.
    lapsed: bool = False
    token: int = 0  # Changes whenever a holder is fenced out.
    place: int = 0  # The due time that a release gives back.
    has_key: bool = True
    behind: "Message | None" = None
    cancel_requested: bool = False
    progress: float | None = None
    result: object = None
    ended: str | None = None
    plan: list | None = None  # The steps that a workflow is to take.
    has_steps: bool = False  # Whether it has stored any, after which its payload must not change.
    has_begun: bool = False  # Whether it has been replayed since it was sent or requeued.
    parent: int | None = None
    died_in: str | None = None  # While it is a dead letter.


@dataclass
class Queue:
    paused: bool = False
    max_attempts: int = 10
    max_crashes: int = 3
    max_running: int | None = None
    rate: rowq.Rate | None = None
    tenant_max_running: int | None = None
    tenant_rate: rowq.Rate | None = None
    dead_letter: str | None = None
    history: bool = True
    retention: float | None = 7 * 86_400
    dedupe_window: float = 0
    max_age: float | None = None  # A message is older than any that is set.


@dataclass
class Tenant:
    paused: bool = False
    max_running: int | None = None
    rate: rowq.Rate | None = None


def key_of(message):
    return message.queue, message.tenant, message.kind, message.key


def children_first(messages):
    """What befalls a workflow and its child at once reaches the child before the cancel does."""
    return sorted(messages, key=lambda m: (m.parent is None, -(m.parent or 0)))


class Model:
    def __init__(self, *, deletes_done_rows=False):
        self.now = 0
        self.messages = []
        self.queues = defaultdict(Queue)
        self.tenants = defaultdict(Tenant)  # By queue and name.
        self.configured = set()
        self.abandoned = set()  # Temporary queues that have lain idle.
        self.subscriptions = {}  # The least `n` that each queue wants.
        self.heads = {}  # By queue and group, once one has been chosen.
        self.reserved = {}  # By queue, tenant, kind and key: the id for which it is kept.
        self.starts = defaultdict(int)  # Claims that count against a rate, by queue and tenant.
        self.rows = {-4: 0, -3: 1, -2: 2, -1: 3}  # The attached table's `n`, by key.
        self.deletes_done_rows = deletes_done_rows

    def of(self, queue):
        return sorted((m for m in self.messages if m.queue == queue), key=lambda m: m.id)

    def live(self, queue):
        return [m for m in self.of(queue) if not m.ended]

    def limits(self, queue, tenant=None):
        """The `max_running` and `rate` of a tenant, or else of the queue itself."""
        settings = self.queues[queue]
        if tenant is None:
            return settings.max_running, settings.rate
        own = self.tenants[queue, tenant]
        return own.max_running or settings.tenant_max_running, own.rate or settings.tenant_rate

    def twin(self, queue, message):
        """The newest message in the queue that has this one's key."""
        key = message.key and key_of(message)[1:]
        twins = [m for m in self.live(queue) if m.has_key and key_of(m)[1:] == key]
        return max(twins, key=lambda m: m.behind is not None, default=None)

    def head(self, queue, group):
        members = (m for m in self.live(queue) if m.group == group)
        return self.heads.get((queue, group)) or next(members, None)

    def follows(self, message):
        return bool(message.group) and message is not self.head(message.queue, message.group)

    def state(self, message):
        if message.ended:
            return message.ended
        if message.holder and not message.lapsed:
            if message.holder in LEASED:
                return "running"
            return "held" if message.holder == "hold" else "assigned"
        if message.behind or self.follows(message):
            return "blocked"
        if message.due < LATER:
            return "ready"
        return "retrying" if message.attempts else "scheduled"

    def configure(self, queue, **changes):
        self.configured.add(queue)
        vars(self.queues[queue]).update(changes)

    def send(self, new_id, queue, n, *, delay=0, on_duplicate="ignore", key_window=None, **options):
        """Returns the id that the ticket should have, and whether it is new."""
        options["ttl"] = options.get("ttl") and "ahead"
        new = Message(new_id, queue, n, self.now + LATER * bool(delay), self.now, **options)
        key, twin = key_of(new), self.twin(queue, new)
        if on_duplicate == "ignore" and (twin or key in self.reserved):
            return twin.id if twin else self.reserved[key], False
        if twin and not twin.has_steps and self.state(twin) not in ("running", "assigned"):
            self._replace(twin, new)
            return twin.id, False
        self.reserved.pop(key, None)
        if key_window:
            self.reserved[key], new.key = new_id, None
        new.behind = twin
        self.messages.append(new)
        return new_id, True

    def _replace(self, twin, new):
        self.fence_if_lapsed(twin)
        for name in ("n", "due", "priority", "max_attempts", "reply_to", "ttl", "cancel_requested"):
            setattr(twin, name, getattr(new, name))
        twin.plan = new.plan
        self.start_afresh(twin)

    def enqueue(self, least, delay, priority):
        queued = {message.id for message in self.of(TABLE)}
        keys = [key for key, n in self.rows.items() if key not in queued and n >= least]
        for key in keys:
            self.send(key, TABLE, self.rows[key], delay=delay, priority=priority)
        return len(keys)

    def settle(self, message, action, destination=None):
        """What its holder does with a message."""
        if action == "ack":
            message.result = message.id
            self.end(message, "done")
        elif action == "fail":
            self.end(message, "dead")
        elif message.cancel_requested and not self.cleans_up(message):
            self.end(message, "cancelled")
        elif action == "move":
            self.move(message, destination, self.now)
        elif action.startswith("release"):
            message.attempts -= message.holder in LEASED
            self.put_back(message, self.now + LATER if "later" in action else message.place)
        elif self.is_out_of_attempts(message) or message.ttl == "passed":
            self.end(message, "dead")
        else:
            self.put_back(message, self.now + LATER * ("later" in action))

    def cleans_up(self, message):
        """Whether a cancel or its ttl is left to its own code."""
        return (message.has_steps or message.has_begun) and not message.died_in

    def ask_to_clean_up(self, message, why):
        """Returns whether that is news."""
        message.ttl = None
        if message.cancel_requested:
            return False
        message.cancel_requested = why
        if message.holder not in LEASED:
            self.put_back(message, min(message.due, self.now))
        return True

    def catch_up(self, message):
        """It was cancelled, or its ttl has passed."""
        if self.cleans_up(message):
            self.ask_to_clean_up(message, EXPIRY)
        else:
            self.end(message, "cancelled" if message.cancel_requested else "dead")

    def readmit(self, message):
        """Whether it may run again."""
        return True

    def is_out_of_attempts(self, message):
        return message.attempts >= (message.max_attempts or self.queues[message.queue].max_attempts)

    def give(self, message, holder):
        message.holder, message.lapsed, message.place = holder, False, message.due
        message.token += 1
        if message.group and holder not in (None, "hold"):
            self.heads[message.queue, message.group] = message

    def fence_if_lapsed(self, message):
        if message.lapsed:
            self.give(message, None)

    def renew(self, message):
        if message.ttl == "passed" and self.state(message) == "assigned":
            message.ttl = None

    def put_back(self, message, due):
        self.renew(message)
        message.due = due
        self.give(message, None)

    def start_afresh(self, message):
        message.attempts, message.crashes, message.progress = 0, 0, None

    def end(self, message, state):
        queue = self.queues[message.queue]
        if state == "dead" and queue.dead_letter:
            self._leave(message)
            message.died_in = message.died_in or message.queue
            message.queue, message.due = queue.dead_letter, self.now
            message.ttl, message.has_key, message.cancel_requested = None, False, False
            self.start_afresh(message)
            self.arrive(message)
            return
        self._leave(message)
        message.ended = state
        twin = self.twin(message.queue, message)
        if message.key and message.has_key and queue.dedupe_window and not twin:
            self.reserved[key_of(message)] = message.id
        if message.died_in:
            message.ended = "cancelled" if state == "cancelled" else "dead"
            message.queue = message.died_in if message.died_in in self.configured else message.queue
            message.died_in = message.result = None
        elif state == "done" and message.queue == TABLE and self.deletes_done_rows:
            del self.rows[message.id]
            self.messages.remove(message)
        elif state == "done" and not queue.history:
            self.messages.remove(message)

    def move(self, message, queue, due):
        self.renew(message)
        self._leave(message)
        message.queue, message.due = queue, due
        self.enter(message)
        self.arrive(message)

    def arrive(self, message):
        if message.died_in == message.queue:
            message.died_in = None
            if not self.readmit(message):
                message.ended = "dead"

    def requeue(self, message):
        message.ended = message.ttl = message.result = None
        message.cancel_requested = message.has_begun = False
        self.put_back(message, self.now)
        self.enter(message)

    def enter(self, message):
        """It takes its key, even from a window."""
        self.reserved.pop(key_of(message), None)
        message.has_key = True
        self.start_afresh(message)

    def delete(self, message):
        self._leave(message)
        self.messages.remove(message)
        if self.reserved.get(key_of(message)) == message.id:
            del self.reserved[key_of(message)]

    def _leave(self, message):
        self.give(message, None)
        message.behind = None
        for other in self.messages:
            if other.behind is message:
                other.behind = None
        if self.heads.get((message.queue, message.group)) is message:
            del self.heads[message.queue, message.group]

    def delete_queue(self, queue):
        for message in self.of(queue):
            self.delete(message)
        self.configured.discard(queue)
        for kept in (self.queues, self.subscriptions):
            kept.pop(queue, None)
        for kept in (self.reserved, self.tenants, self.starts):
            for key in [key for key in kept if key[0] == queue]:
                del kept[key]

    def upkeep(self):
        for queue in self.abandoned:
            self.delete_queue(queue)
        for message in children_first(sorted(self.messages, key=lambda m: m.id)):
            if message.ttl == "passed" and self._is_waiting(message):
                if message.holder == "worker":  # Its lease has lapsed, which is a crash.
                    message.attempts, message.crashes = message.attempts - 1, message.crashes + 1
                self.fence_if_lapsed(message)
                self.catch_up(message)
        for message in list(self.messages):
            queue = self.queues[message.queue]
            is_too_old = queue.max_age and self._is_waiting(message)
            if is_too_old or (queue.retention == 0 and message.ended in ("done", "cancelled")):
                self.delete(message)

    def _is_waiting(self, message):
        return not message.ended and self.state(message) not in ("running", "assigned")
