"""Requests that arrive together share one transaction, and so one flush of the database's log.

No request waits for others to arrive. One that comes alone runs at once, and those that come while
it runs share the next transaction.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from msgspec import UnsetType

from rowq.client.delivery import Delivery, Lease, settler_of
from rowq.client.queue import Queue
from rowq.client.settler import Settler, settle_each, settle_one
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.flow import run_async
from rowq.model.limits import MAX_RECEIVE
from rowq.model.outcome import Outcome

_MOST_REQUESTS = 100
_Kind = str | tuple[str, ...] | UnsetType | None


class _Request(NamedTuple):
    wanted: Any
    answer: asyncio.Future[Any]


# Answers as many requests as it can, and at least one. The rest go into the next transaction.
_Transaction = Callable[[list[_Request]], Awaitable[None]]


class Shared:
    def __init__(self) -> None:
        self._lines: dict[Hashable, list[_Request]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def receive(
        self, queue: Queue, limit: int, lease: float, kind: _Kind
    ) -> list[Delivery[Any]]:
        answer = self._join((queue.name, lease, kind), limit, partial(_claim, queue, lease, kind))
        try:
            return list(await answer)
        except asyncio.CancelledError:
            if answer.done() and not answer.cancelled() and not answer.exception():
                await give_back(answer.result())
            raise

    async def settle(self, settler: Settler, outcome: Outcome) -> None:
        # Only acks share: two different outcomes for one lease must not both succeed.
        wanted, line = (settler, outcome), settler.address.queue
        if outcome.action != "ack" or not await self._join(line, wanted, _ack):
            await run_async(settle_one(settler, outcome, None))

    def _join(
        self, line: Hashable, wanted: object, transaction: _Transaction
    ) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        line = (loop, line)
        if line not in self._lines:
            self._lines[line] = []
            self._tasks.add(task := loop.create_task(self._serve(line, transaction)))
            task.add_done_callback(self._tasks.discard)
        self._lines[line].append(request := _Request(wanted, loop.create_future()))
        return request.answer

    async def _serve(self, line: Hashable, transaction: _Transaction) -> None:
        waiting = self._lines[line]
        try:
            while requests := _unanswered(waiting)[:_MOST_REQUESTS]:
                try:
                    await transaction(requests)
                except Exception as error:
                    for request in _unanswered(requests):
                        request.answer.set_exception(error)
                waiting[:] = _unanswered(waiting)
        finally:
            for request in self._lines.pop(line):
                request.answer.cancel()


async def give_back(deliveries: Sequence[Lease]) -> None:
    with suppress(RowqError):  # Then their leases run out.
        settlers = list(map(settler_of, deliveries))
        await run_async(settle_each(settlers, [one.outcome("release") for one in settlers], None))


async def _claim(queue: Queue, lease: float, kind: _Kind, requests: list[_Request]) -> None:
    wanted = min(sum(request.wanted for request in requests), MAX_RECEIVE)
    left = await queue.aio.receive(wanted, lease, kind=kind)
    is_empty = not left
    for request in _unanswered(requests):
        # A claim may stop at its byte budget, so only an empty one shows that nothing is due.
        if left or is_empty:
            request.answer.set_result(left[: request.wanted])
            left = left[request.wanted :]
    await give_back(left)


async def _ack(requests: list[_Request]) -> None:
    settlers, acks = zip(*(request.wanted for request in requests), strict=True)
    try:
        acked = await run_async(settle_each(settlers, acks, None, waits=False))
    except InvalidInput:  # One bad receipt. Each tries alone, and only that one is refused.
        acked = [False] * len(requests)
    for request, went_through in zip(requests, acked, strict=True):
        if not request.answer.done():
            request.answer.set_result(went_through)


def _unanswered(requests: list[_Request]) -> list[_Request]:
    return [request for request in requests if not request.answer.done()]
