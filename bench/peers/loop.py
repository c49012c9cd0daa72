"""Every asyncio peer gets the fastest event loop."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")


def on_uvloop(trial: Callable[..., Coroutine[Any, Any, T]]) -> Callable[..., T]:
    return lambda **arguments: uvloop.run(trial(**arguments))
