"""What the requests of one application have in common, such as work that outlasts a page."""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from starlette.requests import Request

from rowq.client.broker import Broker, database_of, handle_of
from rowq.client.schedules import Scheduler
from rowq.client.upkeep import Upkeep
from rowq.model.errors import RowqError
from rowq.model.flow import run_async
from rowq.server.access import Access
from rowq.server.oidc import Provider
from rowq.server.problems import logger
from rowq.server.shared_transactions import Shared
from rowq.server.sign_in import Identify
from rowq.server.tokens import Tokens, TokenSpec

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
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self.edits: dict[str, Any] = {}  # Those under way or failed, by their confirmations' names.
        self._readings: dict[Hashable, Reading[Any]] = {}

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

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

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("Work for the dashboard failed: %s", error)


def background_of(request: Request) -> Background:
    background: Background = request.app.state.service.background
    return background


def _note_time(reading: Reading[Any]) -> None:
    now, task = time.monotonic(), reading.task
    if now - reading.started > _QUICK_SECONDS and not task.cancelled() and not task.exception():
        reading.fresh_until = now + _REUSE * (now - reading.started)


_UPKEEP_SECONDS = 1
_UPKEEP_RETRY_SECONDS = 10


class Service:
    def __init__(
        self,
        broker: Broker,
        tokens: TokenSpec | None,
        identify: Identify | None = None,
        login_url: str | None = None,
    ) -> None:
        self.broker, self.identify, self.login_url = broker, identify, login_url
        self.provider = Provider.from_environment()
        self.tokens = Tokens(tokens, has_sign_in=bool(identify or self.provider))
        self.shared = Shared()
        self.background = Background()
        self._upkeep: asyncio.Task[None] | None = None
        self._waits: set[asyncio.Future[Any]] = set()

    def start(self) -> None:
        """Safe to repeat. Each request calls it, since a mounted app is told of no start-up."""
        if self._upkeep is None or self._upkeep.done():
            self._upkeep = asyncio.create_task(self._keep_up(), context=contextvars.Context())

    def stop(self) -> None:
        """End upkeep, and have long polls answer now."""
        self.background.stop()
        for task in filter(None, (self._upkeep, *self._waits)):
            task.cancel()

    async def while_connected(
        self,
        request: Request,
        work: Coroutine[Any, Any, T],
        undo: Callable[[T], Awaitable[object]] | None = None,
    ) -> T | None:
        """The work's result, or None if the client hangs up or the server stops first.

        `undo` gets a result that came too late to be delivered.
        """
        working, leaving = asyncio.create_task(work), asyncio.create_task(_hang_up(request))
        self._waits.add(leaving)
        try:
            await asyncio.wait((working, leaving), return_when=asyncio.FIRST_COMPLETED)
            is_wanted = not leaving.done()
        finally:
            self._waits.discard(leaving)
            leaving.cancel()
            working.cancel()
        if is_wanted:
            return working.result()
        await asyncio.wait([working])
        if not working.cancelled() and not working.exception() and undo:
            await undo(working.result())
        return None

    async def _keep_up(self) -> None:
        upkeep = Upkeep(handle_of(self.broker))
        while True:
            try:
                await run_async(upkeep.run(_UPKEEP_SECONDS))
                wait = await run_async(Scheduler(database_of(self.broker), {}, ()).firing())
                await asyncio.sleep(0 if upkeep.is_behind else min(wait, _UPKEEP_SECONDS))
            except RowqError as error:
                logger.warning("Upkeep failed, and will be tried again: %s", error)
                await asyncio.sleep(_UPKEEP_RETRY_SECONDS)


@dataclass(slots=True)
class BaseCall:
    """One request, as the handlers of either protocol get it."""

    service: Service
    request: Request
    access: Access

    @property
    def broker(self) -> Broker:
        return self.service.broker


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
