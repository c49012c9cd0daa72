"""How long a failed message waits. A backoff that returns None gives up."""

import random
from collections.abc import Callable
from typing import Any

from rowq.model.message import Message
from rowq.model.time import Duration, to_seconds

Backoff = Callable[[Message[Any], BaseException], Duration | None]


def exponential(base: Duration = 1, cap: Duration = 3600, *, jitter: bool = True) -> Backoff:
    """Double from `base` up to `cap`. Jitter takes off up to half, to spread a wave of retries."""
    first, longest = to_seconds(base, "base"), to_seconds(cap, "cap")
    return lambda message, error: exponential_delay(message.attempts, first, longest, jitter)


def fixed(delay: Duration) -> Backoff:
    seconds = to_seconds(delay, "delay")
    return lambda message, error: seconds


def exponential_delay(
    attempt: int, base: float = 1, cap: float = 3600, jitter: bool = True
) -> float:
    delay = min(cap, base * 2.0 ** min(max(attempt - 1, 0), 64))
    return delay * random.uniform(0.5, 1) if jitter else delay
