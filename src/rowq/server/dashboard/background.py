"""Reads that take too long for a page. They go on behind it, and later pages get their results."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from starlette.requests import Request

from rowq.server.service import Service

T = TypeVar("T")

_QUICK_SECONDS = 0.3  # A read that takes no longer is simply made again.
_REUSE = 20  # A slower one's result is reused for this many times as long as it took.
_MOST_KEPT = 100


@dataclass
class Reading(Generic[T]):
    task: asyncio.Task[T]
    earlier: T | None = None  # What the same read gave the last time.
    started: float = field(default_factory=time.monotonic)
    fresh_until: float = 0

    async def latest(self, seconds: float) -> T | None:
        """The result if it comes within `seconds`, or else the earlier one."""
        await asyncio.wait([self.task], timeout=seconds)
        return self.task.result() if self.task.done() else self.earlier


class Background:
    def __init__(self, service: Service) -> None:
        self.start = service.spawn
        self.edits: dict[str, Any] = {}  # Those under way or failed, by their confirmations' names.
        self._readings: dict[Hashable, Reading[Any]] = {}

    def read(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> Reading[T]:
        """However many pages ask for a slow read, it runs one at a time, and seldom."""
        last, earlier = self._readings.pop(key, None), None
        if last and last.task.done() and not last.task.cancelled() and not last.task.exception():
            earlier = last.task.result()
        if last is None or (last.task.done() and time.monotonic() >= last.fresh_until):
            last = reading = Reading(self.start(work()), earlier)
            reading.task.add_done_callback(lambda _: _note_time(reading))
        self._readings[key] = last
        if len(self._readings) > _MOST_KEPT:
            self.forget(next(iter(self._readings)))
        return last

    def forget(self, key: Hashable) -> None:
        self._readings.pop(key, None)


def background_of(request: Request) -> Background:
    background: Background = request.app.state.background
    return background


def _note_time(reading: Reading[Any]) -> None:
    now, task = time.monotonic(), reading.task
    if now - reading.started > _QUICK_SECONDS and not task.cancelled() and not task.exception():
        reading.fresh_until = now + _REUSE * (now - reading.started)
