"""The seeded series of sends that a producer makes, whatever carries them."""

import itertools
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass

from tests.chaos.actors.part import EXACTLY_ONCE, Part

_GROUPS = 4


@dataclass
class Send:
    name: str
    style: str
    queue: str
    kind: str | None
    group: str | None
    payloads: list[dict]

    def options(self, payload: dict) -> dict:
        key = payload["name"] if self.style == "keyed" else None
        return {"kind": self.kind, "group": self.group, "key": key}


# Tries a send once. Gives `outcome` (confirmed, refused, rolled_back or in_doubt) and other facts.
Carrier = Callable[[Send], dict]


def produce(part: Part, carriers: Mapping[str, Carrier], backlog: Callable[[], int]) -> None:
    for number in itertools.count():
        if part.is_over:
            return
        send = _draw(part, f"{part.name}-{number}", part.random.choice(list(carriers)))
        _carry(part, send, carriers[send.style])
        if number % 5 == 0:
            # Slower as consumers fall behind, so that a busy machine only makes the run smaller.
            pause = min(0.01 + (backlog() / 400) ** 2, 1)
        time.sleep(pause)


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
    kind = chance.choice(("sync", "async", "batch")) if queue == EXACTLY_ONCE else None
    # Send order holds between sends that do not overlap, and only a repeat settles a doubt.
    is_grouped = style == "keyed" and chance.random() < 0.6
    group = f"{part.name}-g{chance.randrange(_GROUPS)}" if is_grouped else None
    payloads = [
        {
            "name": f"{name}/{index}",
            "fate": chance.choices(("plain", "fails_once", "dies", "forwards"), (85, 5, 2, 8))[0],
        }
        for index in range(chance.choice((1, 1, 1, 5)))
    ]
    return Send(name, style, queue, kind, group, payloads)
