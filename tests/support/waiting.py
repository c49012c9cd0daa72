"""Waiting on a condition, where a sleep would be slow or flaky."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(condition: Callable[[], T], timeout: float = 30) -> T:
    """The first truthy value of `condition()`. Fails the test after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            name = getattr(condition, "__qualname__", condition)
            raise AssertionError(f"{name} still gave {value!r} after {timeout} seconds")
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
    return value
