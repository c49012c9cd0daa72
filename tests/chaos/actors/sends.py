"""The seeded series of sends that a producer makes, whatever carries them."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass

from tests.chaos.actors.part import (
    AT_LEAST_ONCE,
    EXACTLY_ONCE,
    HTTP,
    REMOTE,
    STREAM,
    TENANTS,
    WORKFLOWS,
    Part,
)

_GROUPS = 4
_BACKLOG = 50
_PAUSES_BETWEEN_COUNTS = 15
_SMALL_BATCH = 5
_WORK_SECONDS = 0.003
_TENANT_WORK_SECONDS = 0.03  # Long enough that a tenant's jobs would overlap past its limit.
_TENANTS = ("ada", "ada", "bob", "cy", None)
_BULK_QUEUES = (AT_LEAST_ONCE, REMOTE, STREAM)


@dataclass
class Send:
    name: str
    style: str
    queue: str
    kind: str | None
    group: str | None
    tenant: str | None
    payloads: list[dict]

    def options(self, payload: dict) -> dict:
        key = payload["name"] if self.style == "keyed" else None
        return {"kind": self.kind, "group": self.group, "tenant": self.tenant, "key": key}


# Tries a send once. Gives `outcome` (confirmed, refused, rolled_back or in_doubt) and other facts.
Carrier = Callable[[Send], dict]


def produce(part: Part, carriers: Mapping[str, Carrier], backlogs: Callable[[], dict]) -> None:
    """It leaves out sends to a queue that is behind, so a busy machine only makes a run smaller."""
    waiting, counted_at = Counter(), 0.0
    for number in itertools.count():
        if part.is_over:
            return
        send = _draw(part, f"{part.name}-{number}", part.random.choice(list(carriers)))
        # One send follows each count in any case, since faults wait to see a send refused.
        if is_due := time.monotonic() > counted_at + _PAUSES_BETWEEN_COUNTS * part.pause:
            waiting, counted_at = Counter(backlogs()), time.monotonic()
        room = _BACKLOG + (5 * part.largest_batch if send.queue in _BULK_QUEUES else 0)
        if waiting[send.queue] < room or (is_due and len(send.payloads) == 1):
            _carry(part, send, carriers[send.style])
            waiting[send.queue] += len(send.payloads)
        time.sleep(part.pause)


def _carry(part: Part, send: Send, carrier: Carrier) -> None:
    """Only a keyed send is safe to repeat, and it is repeated until it is confirmed."""
    while True:
        part.record("sending", **asdict(send))
        answer = carrier(send)
        part.record("sent", name=send.name, style=send.style, **answer)
        if send.style != "keyed" or answer["outcome"] == "confirmed" or part.is_over:
            return
        time.sleep(0.05)


def _draw(part: Part, name: str, style: str) -> Send:
    chance = part.random
    queue = chance.choice(part.queues)
    kinds = {EXACTLY_ONCE: ("sync", "async", "batch"), WORKFLOWS: ("workflow",)}
    kind = chance.choice(kinds.get(queue, (None,)))
    tenant = chance.choice(_TENANTS) if queue in (TENANTS, HTTP, STREAM) else None
    seconds = _TENANT_WORK_SECONDS if queue == TENANTS else _WORK_SECONDS
    # Send order holds between sends that do not overlap, and only a repeat settles a doubt.
    is_grouped = style == "keyed" and chance.random() < 0.6
    group = f"{part.name}-g{chance.randrange(_GROUPS)}" if is_grouped else None
    # Only where consumers take many messages for each commit.
    is_bulk = queue in _BULK_QUEUES and group is None
    size = chance.choice((1, part.largest_batch) if is_bulk else (1, 1, 1, _SMALL_BATCH))
    payloads = [
        {
            "name": f"{name}/{index}",
            "fate": chance.choices(("plain", "fails_once", "dies", "forwards"), (85, 5, 2, 8))[0],
            "seconds": seconds if size <= _SMALL_BATCH else 0,
        }
        for index in range(size)
    ]
    return Send(name, style, queue, kind, group, tenant, payloads)
