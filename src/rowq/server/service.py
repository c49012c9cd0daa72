"""What the requests of one application have in common, and one request as its handler gets it."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from starlette.requests import Request

from rowq.client.broker import Broker, database_of, handle_of
from rowq.client.schedules import Scheduler
from rowq.client.upkeep import Upkeep
from rowq.model.errors import RowqError, TooLarge
from rowq.model.flow import run_async
from rowq.server.access import Access
from rowq.server.problems import logger
from rowq.server.shared_transactions import Shared
from rowq.server.tokens import Scope, Tokens
from rowq.store.connections.database import Database
from rowq.store.statement import Op, Tx

P = ParamSpec("P")
T = TypeVar("T")
_Statements = Callable[Concatenate[Tx, P], Op[T]]

# Room for a payload of 1 MiB whose every letter is written as a \u escape.
MAX_BODY_BYTES = 4 * 1024 * 1024
_UPKEEP_SECONDS, _UPKEEP_RETRY_SECONDS = 1, 10


class Service:
    def __init__(self, broker: Broker, tokens: Tokens) -> None:
        self.broker, self.tokens, self.shared = broker, tokens, Shared()
        self._upkeep: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def database(self) -> Database:
        return database_of(self.broker)

    def start(self) -> None:
        """Safe to repeat. Each request calls it, since a mounted app is told of no start-up."""
        if self._upkeep is None or self._upkeep.done():
            self._upkeep = self.spawn(self._keep_up())

    def stop(self) -> None:
        """End all that was spawned, which also has long polls answer now."""
        for task in self._tasks:
            task.cancel()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """For work that may outlast its request."""
        self._tasks.add(task := asyncio.create_task(work, context=contextvars.Context()))
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("Work in the background failed: %s", error)

    async def read(self, op: _Statements[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs an operation of the store, for what the public API does not give."""
        return await run_async(self.database.read(lambda tx: op(tx, *args, **kwargs)))

    async def read_by_index(self, op: _Statements[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await run_async(self.database.read_by_index(lambda tx: op(tx, *args, **kwargs)))

    async def write(self, op: _Statements[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """The operation must be one that is safe to repeat."""
        writing = self.database.transaction(lambda tx: op(tx, *args, **kwargs), repeatable=True)
        return await run_async(writing)

    async def _keep_up(self) -> None:
        upkeep = Upkeep(handle_of(self.broker))
        while True:
            try:
                await run_async(upkeep.run(_UPKEEP_SECONDS))
                wait = await run_async(Scheduler(self.database, {}, ()).firing())
                await asyncio.sleep(0 if upkeep.is_behind else min(wait, _UPKEEP_SECONDS))
            except RowqError as error:
                logger.warning("Upkeep failed, and will be tried again: %s", error)
                await asyncio.sleep(_UPKEEP_RETRY_SECONDS)


@dataclass(slots=True)
class Call:
    service: Service
    request: Request
    access: Access

    @classmethod
    def of_bearer(
        cls, service: Service, request: Request, scope: Scope, checks_reach: bool
    ) -> Self:
        access = Access(service.broker, service.tokens.bearer(request))
        access.admit(scope, checks_reach=checks_reach)
        return cls(service, request, access)

    @property
    def broker(self) -> Broker:
        return self.service.broker

    async def while_connected(
        self, work: Coroutine[Any, Any, T], undo: Callable[[T], Awaitable[object]] | None = None
    ) -> T | None:
        """The work's result, or None if the client hangs up or the server stops first.

        `undo` gets a result that came too late to be delivered.
        """
        working, leaving = asyncio.create_task(work), self.service.spawn(self._hang_up())
        try:
            await asyncio.wait((working, leaving), return_when=asyncio.FIRST_COMPLETED)
            is_wanted = not leaving.done()
        finally:
            leaving.cancel()
            working.cancel()
        if is_wanted:
            return working.result()
        await asyncio.wait([working])
        if not working.cancelled() and not working.exception() and undo:
            await undo(working.result())
        return None

    async def _hang_up(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass


async def read_body(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    """Stops at the limit, and reads nothing of a body that is declared to be over it."""
    refusal = f"The request's body is over {limit:,} bytes. Send less at a time."
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and (len(declared) > 18 or int(declared) > limit):
        raise TooLarge(refusal)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise TooLarge(refusal)
    return bytes(body)
