"""The worker's backend on a server, and the signals that wake an idle worker.

The worker's loop and heartbeat try again by themselves, and must hear of a failure while there is
still time to act. So their requests are made once, and wait for a third of a lease at most.

While the worker sleeps, one long poll waits at the server for a signal on any of its queues. It
claims nothing, so it can be dropped at any moment. A signal is only a hint: the worker also polls.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from rowq.client.application import Application
from rowq.client.backend import (
    Abandoned,
    Chore,
    HandlerTransaction,
    HandlerTransactions,
    Leases,
    Outcomes,
    Statuses,
    WorkflowStore,
)
from rowq.client.calls import Address, Remote, needs_database
from rowq.client.remote.link import Link, encode
from rowq.client.remote.protocol import (
    LONGEST_WAIT,
    MOST_QUEUES,
    Exchanged,
    ExchangeRequest,
    RenewRequest,
)
from rowq.client.remote.values import unpack_rows
from rowq.client.settler import write_outcomes
from rowq.model.claims import LARGEST_CLAIM, Claim, Claimed
from rowq.model.errors import CommitInDoubt, InvalidInput, RowqError, TooLarge
from rowq.model.figures import WorkerReport
from rowq.model.filters import Filter
from rowq.model.flow import Flow, run
from rowq.model.limits import brief
from rowq.model.outcome import LeaseId, Outcome
from rowq.model.time import SECOND

T = TypeVar("T")
Part = dict[str, list[Outcome]]  # The outcomes of one request, by queue.

_LEAST_SECONDS, _RETRY_SECONDS = 2, 1
# A character is at most four bytes, and one more outcome fits beside this within a request's limit.
_PART_CHARS = 2 * 1024 * 1024
logger = logging.getLogger("rowq.worker")


class HttpBackend:
    has_one_writer = False
    fires_schedules = False
    largest_claim = LARGEST_CLAIM

    def __init__(self, link: Link, address_of: Callable[[str], Address], app: Application) -> None:
        self._link, self._address_of, self._app = link, address_of, app
        self._wakes: dict[str, Callable[[], None]] = {}
        self._listener: _Listener | None = None
        self._seconds = link.timeout
        self._in_doubt: set[LeaseId] = set()
        self._has_reported = False
        self.claim_waits = threading.Event()
        self.poll_interval = link.poll_interval

    def prepare(self, queue: str, test: Filter | None) -> None:
        check_claimable(self._address_of(queue))
        for handler in self._app.handlers.get(queue, ()):
            if handler.guarantee == "exactly_once":
                raise self._refusal(f"{handler.name}, which is exactly_once,", queue)
        if not self._has_reported:  # So that a wrong token or filter stops it from starting.
            run(self._link.ask("has_work", (queue, test), bool, "read"))

    def workflows(self, queue: str) -> WorkflowStore:
        raise self._refusal(f"A workflow of {brief(queue)}", queue)

    def _refusal(self, what: str, queue: str) -> InvalidInput:
        return InvalidInput(
            f"{needs_database(self._link, what)} Or leave {brief(queue)} to a worker "
            "that has it, and name this worker's queues with --queue."
        )

    def exchange(
        self, outcomes: Outcomes, claim: Claim | None, abandoned: Abandoned
    ) -> tuple[Statuses, Claimed | None]:
        if claim is not None and claim.lease:
            third = max(claim.lease / SECOND / 3, _LEAST_SECONDS)
            self._seconds = min(third, self._link.timeout)
        parts, statuses, has_settled = list(in_parts(outcomes)), Statuses(), False
        try:
            while parts:
                part = parts.pop(0)
                try:
                    found, claimed = self._exchange(part, None if parts else claim, abandoned)
                except TooLarge as error:
                    parts[:0] = _smaller(part, error)
                    continue
                has_settled, abandoned = True, {}
                for queue, theirs in found.items():
                    statuses[queue] = statuses.get(queue, {}) | theirs
        except RowqError as error:
            if has_settled or isinstance(error, CommitInDoubt):
                self._in_doubt |= _leases_of(outcomes)
            raise
        if self._in_doubt:
            self._in_doubt -= _leases_of(outcomes)
        return statuses, claimed

    def _exchange(self, outcomes: Part, claim: Claim | None, abandoned: Abandoned) -> Exchanged:
        is_repeat = bool(self._in_doubt and self._in_doubt & _leases_of(outcomes))
        tokens = {queue: list(theirs) for queue, theirs in abandoned.items()}
        if claim is not None:
            self.claim_waits.set()
        request = ExchangeRequest(outcomes, claim, is_repeat, tokens)
        statuses, claimed = self._post("exchange", request, Exchanged)
        if claimed is not None:
            unpack_rows(claimed.rows, decodes=False)
        return statuses, claimed

    def settle(self, queue: str, outcomes: Sequence[Outcome]) -> Flow[set[LeaseId]]:
        return write_outcomes(self._address_of(queue), outcomes)

    def renew(self, leases: Leases, duration: int | None) -> Statuses:
        statuses = Statuses()
        for part in _by_most_queues(leases):
            request = RenewRequest({queue: list(leases[queue]) for queue in part}, duration)
            statuses |= self._post("renew", request, Statuses)
        return statuses

    def has_work(self, queue: str, test: Filter | None) -> bool:
        return bool(self._post("has_work", (queue, test), bool))

    def seconds_until_due(self, queues: list[str]) -> dict[str, float]:
        waits: dict[str, float] = {}
        for part in _by_most_queues(queues):
            waits |= self._post("seconds_until_due", part, dict[str, float])
        return waits

    def report(self, worker: WorkerReport) -> None:
        self._post("report", worker, None)
        self._has_reported = True

    def sign_off(self, name: str) -> None:
        self._post("sign_off", name, None)

    def chores(self) -> dict[str, Chore]:
        return {}  # The server runs upkeep.

    def own_connection(self) -> AbstractContextManager[object]:
        return nullcontext()

    @contextmanager
    def watching(self, queue: str, wake: Callable[[], None]) -> Iterator[None]:
        self._watch({**self._wakes, queue: wake})
        try:
            yield
        finally:
            self._watch({name: one for name, one in self._wakes.items() if name != queue})

    def _watch(self, wakes: dict[str, Callable[[], None]]) -> None:
        if self._listener is not None:
            self._listener.stop()
        self._wakes, self._listener = wakes, None

    def expect(self, queue: str) -> None:
        try:
            if self._link.notify:
                self._listener = self._listener or _Listener(self._link, self._wakes)
                self._listener.expect()
        except (RuntimeError, OSError) as error:  # No thread or file to spare, for now.
            logger.debug("Waiting for a signal failed: %s", error)

    def transactions(
        self, overdue: Callable[[], Leases], has_backlog: Callable[[], bool]
    ) -> HandlerTransactions:
        return _NoTransactions(self._link)

    def _post(self, operation: str, request: object, answer: Any) -> Any:
        body = self._link.post(operation, encode(request), self._seconds)
        return msgspec.msgpack.decode(body, type=answer)


def check_claimable(address: Address) -> None:
    if address.delete_when_done:
        raise InvalidInput(
            "A remote broker cannot ask for delete_when_done: only the server may decide to delete "
            "a table's rows. Attach the table with it on the broker that create_app is given."
        )


def _by_most_queues(items: Iterable[T]) -> list[list[T]]:
    """Given one item for each queue, what each request gets."""
    listed = list(items)
    return [listed[n : n + MOST_QUEUES] for n in range(0, len(listed), MOST_QUEUES)]


def in_parts(outcomes: Outcomes) -> Iterator[Part]:
    """At least one part, each small enough for a request, with room for a claim's queues."""
    part: Part = {}
    size = 0
    for queue, theirs in outcomes.items():
        for one in theirs:
            if size > _PART_CHARS or len(part) >= MOST_QUEUES // 2:
                yield part
                part, size = {}, 0
            part.setdefault(queue, []).append(one)
            size += 250 + len(one.result or one.error or "") + len(one.traceback or "")
    yield part


def _smaller(part: Part, error: TooLarge) -> list[Part]:
    """What to send in place of outcomes that a proxy has refused. Their jobs have run, so one that
    is too large by itself goes dead, as with any result that cannot be stored."""
    pairs = [(queue, one) for queue, theirs in part.items() for one in theirs]
    if len(pairs) > 1:
        halves: list[Part] = [{}, {}]
        for index, (queue, one) in enumerate(pairs):
            halves[2 * index >= len(pairs)].setdefault(queue, []).append(one)
        return halves
    for queue, one in pairs:
        if one.result is not None:
            reason = f"The job has run, but its result could not be sent. {error}"
            return [{queue: [replace(one, action="fail", result=None, error=reason)]}]
    raise error


def _leases_of(outcomes: Outcomes) -> set[LeaseId]:
    return {(one.id, one.token) for theirs in outcomes.values() for one in theirs}


class _NoTransactions:
    def __init__(self, server: Remote) -> None:
        self._server = server

    def open(self) -> HandlerTransaction:
        raise InvalidInput(needs_database(self._server, "A handler's transaction"))

    def rest(self) -> None:
        pass

    def close_for_thread(self) -> None:
        pass

    async def close_for_tasks(self) -> None:
        pass


class _Listener:
    """A thread with an event loop, since a blocking request could not be cut short."""

    def __init__(self, link: Link, wakes: dict[str, Callable[[], None]]) -> None:
        self._link, self._wakes = link, wakes
        self._is_expected, self._is_stopped = asyncio.Event(), asyncio.Event()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run, name="rowq-signals", daemon=True).start()

    def expect(self) -> None:
        if not self._is_expected.is_set():
            self._loop.call_soon_threadsafe(self._is_expected.set)

    def stop(self) -> None:
        with suppress(RuntimeError):  # Its loop has closed.
            self._loop.call_soon_threadsafe(self._is_stopped.set)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._listen())

    async def _listen(self) -> None:
        polls = [asyncio.create_task(self._poll(one)) for one in _by_most_queues(self._wakes)]
        await self._is_stopped.wait()
        for poll in polls:
            poll.cancel()

    async def _poll(self, queues: list[str]) -> None:
        body = encode(queues)
        async with self._link.own_connection() as post:
            while await self._is_expected.wait():
                try:
                    answer = await post("wait", body, LONGEST_WAIT + self._link.timeout)
                except RowqError as error:  # The worker's own requests report the trouble.
                    logger.debug("Waiting for a signal failed: %s", error)
                    await asyncio.sleep(_RETRY_SECONDS)
                    continue
                for queue in msgspec.msgpack.decode(answer, type=list[str]):
                    self._is_expected.clear()  # A busy worker needs no signals.
                    self._wakes[queue]()
