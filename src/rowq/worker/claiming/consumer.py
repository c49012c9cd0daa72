"""A worker's side of one queue: when to claim, how much, and the jobs that a claim becomes."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from rowq.client.address import Address
from rowq.client.application import Handler
from rowq.client.backend import WorkerBackend
from rowq.client.broker import Broker, application_of
from rowq.client.queue import Queue, address_of
from rowq.model.claims import SUSPECT_CRASHES, Capacity, Claim, Claimed, Route, allows_prefetch
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.filters import AnyOf, Column, Filter, all_of
from rowq.model.flow import GrowingPause
from rowq.model.limits import brief, check_name, name_of
from rowq.model.row import WORKER
from rowq.model.throttle import LATEST_START
from rowq.worker.attempt import Attempt
from rowq.worker.claiming.lookback import Lookback
from rowq.worker.claiming.pace import Pace, SharedPace
from rowq.worker.job import Job

_QUICK_SECONDS = 0.025  # A handler that takes longer is not prefetched for.
BRIEF_SECONDS = 0.002  # A job that takes less is over sooner than a claim.


class Consumer:
    def __init__(
        self,
        backend: WorkerBackend,
        address: Address,
        handlers: Sequence[Handler],
        shared: SharedPace,
    ) -> None:
        self._backend, self._address = backend, address
        self.queue = address.queue
        self.is_due = True
        self.poll_at = 0.0
        self.pause = 0.0  # The time between its last two polls.
        self.expects_work = False
        self._pace, self._lookback = Pace(shared), Lookback()
        self._pauses = GrowingPause(backend.poll_interval)
        self._asked_at = 0.0
        self._skips_suspects = False
        self.is_short_of_slots = False  # Its claims get only what `max_running` has free.
        self.has_brief_backlog = False  # Of jobs that take less than a commit, under no limit.
        self._asked_for = 0
        self.set_handlers(handlers)

    @property
    def is_quiet(self) -> bool:
        """Whether to ask if its queue has anything due, rather than simply to claim. The question
        would read all that slow scans do."""
        return not (self.expects_work or self._lookback.are_scans_slow)

    def are_brief(self, claimed: Claimed) -> bool:
        handlers = [self.handlers[route] for route in set(claimed.routes)]
        return all(self._pace.seconds(handler) < BRIEF_SECONDS for handler in handlers)

    def is_due_at(self, moment: float) -> bool:
        return self.is_due or self.poll_at <= moment

    def set_handlers(self, handlers: Sequence[Handler]) -> None:
        test = _any_handler(handlers)
        if any(handler.is_workflow for handler in handlers):
            self._backend.workflows(self.queue)
        self._backend.prepare(self.queue, test)
        self.handlers, self.test = handlers, test
        self._lookback.forget()  # Its floor may lie beyond messages that only a new handler takes.
        self.wake()

    def wake(self) -> None:
        self.is_due, self.pause = True, 0.0
        self._pauses.reset()

    def expect_work_in(self, seconds: float) -> None:
        if seconds <= 0:
            self.is_due = self.expects_work = True
        else:
            self.pause = self._pauses.next()
            self.poll_at = time.monotonic() + min(self.pause, seconds)

    def rest_after_error(self) -> None:
        self.is_due, self.poll_at = False, time.monotonic() + self._backend.poll_interval
        with suppress(RowqError):
            self._backend.prepare(self.queue, self.test)

    def note_ended(self, jobs: Sequence[Job]) -> None:
        if self._pace.measure(jobs):
            self._lookback.forget()  # What is given back returns to its old place.
        # Unless a group, a key or a limit has come free, it is enough to ask if anything is due.
        self.is_due = True
        self.expects_work = (
            self.expects_work
            or jobs[-1].settings.max_running is not None
            or {one.has_dependents for job in jobs for one in job.attempts} != {False}
        )

    def request(self, capacity: Capacity, name: str, lease: int, *, skip_suspects: bool) -> Claim:
        self.is_due = self.expects_work = False
        if self._skips_suspects and not skip_suspects:
            self._lookback.forget()
        self._skips_suspects = skip_suspects
        self._asked_at = time.monotonic()
        routes = list(map(self._route, self.handlers))
        not_suspect = Column("crashes", "<", SUSPECT_CRASHES) if skip_suspects else None
        self._asked_for = self._limit(capacity)
        return Claim(
            self.queue,
            self._asked_for,
            WORKER,
            name,
            lease,
            test=all_of(self.test, not_suspect),
            floor=self._lookback.floor(),
            byte_budget=capacity.bytes,
            look_ahead=self._backend.poll_interval,
            waits_for_limits=False,
            capacity=replace(capacity, routes=tuple(routes)),
            group_runs=any(route.group_runs for route in routes),
        )

    def jobs(self, claimed: Claimed) -> list[Job]:
        now, settings = time.monotonic(), claimed.settings
        self._plan_next_claim(claimed, now)
        may_prefetch = allows_prefetch(settings)
        expected = [self._quick_seconds(one) if may_prefetch else None for one in self.handlers]
        at_once = set(claimed.at_once or ())
        jobs: list[Job] = []
        open_batches: dict[int, Job] = {}
        for row, route in zip(claimed.rows, claimed.routes, strict=True):
            handler = self.handlers[route]
            # Its tenant may come to wait for its slot while it runs.
            dependents = row.has_dependents or (None if row.tenant else False)
            token = row.lease_token or 0
            one = [
                Attempt(self._address, row.id, token, dependents, row, row.value, handler, settings)
            ]
            batches = handler.batch and not row.crashes
            job = open_batches.get(route) if batches else None
            if job is not None and len(job.attempts) != handler.batch:
                job.attempts += one
                continue
            seconds = None if row.crashes or row.id in at_once else expected[route]
            jobs.append(job := Job(self.queue, settings, handler, one, one, seconds, now, now))
            if claimed.at_once is not None and row.id not in at_once:
                job.start_by = self._asked_at + LATEST_START
            if batches:
                open_batches[route] = job
        return jobs

    def _plan_next_claim(self, claimed: Claimed, now: float) -> None:
        is_short = claimed.has_more and len(claimed.rows) < self._asked_for
        self.is_short_of_slots = is_short and claimed.settings.max_running is not None
        is_unlimited = claimed.at_once is None and bool(claimed.rows)
        self.has_brief_backlog = claimed.has_more and is_unlimited and self.are_brief(claimed)
        self._pace.note_claim(len(claimed.rows))
        whole_scan_in = self._lookback.note(claimed)
        # With more but no rows, it only set rows aside, or had no room for the first in line.
        if claimed.rows or claimed.has_more:
            self._pauses.reset()
        if (claimed.rows and claimed.has_more) or not whole_scan_in:
            self.expect_work_in(0)
        self.pause = self._pauses.next()
        self.poll_at = now + min(self.pause, claimed.next_due_in or math.inf, whole_scan_in)

    def _limit(self, capacity: Capacity) -> int:
        """No more than it is likely to take: each row that it looks at is locked meanwhile."""
        batch = max(handler.batch or 1 for handler in self.handlers)
        limit = capacity.slots * batch
        quick = [one for one in map(self._quick_seconds, self.handlers) if one is not None]
        if quick:
            affordable = int(capacity.prefetch_seconds / max(min(quick), 1e-6)) * batch
            limit = max(limit, min(8 * self._pace.last_taken, affordable, capacity.prefetch_count))
        return max(min(limit, self._backend.largest_claim) // batch, 1) * batch

    def _route(self, handler: Handler) -> Route:
        seconds, is_once = self._quick_seconds(handler), handler.guarantee == "at_most_once"
        return Route(
            handler.kind, handler.where, handler.batch, seconds, handler.group_runs, is_once
        )

    def _quick_seconds(self, handler: Handler) -> float | None:
        seconds = self._pace.seconds(handler)
        return seconds if seconds < _QUICK_SECONDS and handler.guarantee != "at_most_once" else None


def consumers_of(
    broker: Broker, backend: WorkerBackend, wanted: Iterable[str | Queue] | None, shared: SharedPace
) -> dict[str, Consumer]:
    """A consumer for each wanted queue, or else for each that has a handler."""
    handled = application_of(broker).handlers
    wanted = [wanted] if isinstance(wanted, str | Queue) else wanted
    names = (
        [check_name(name_of(one), "A queue's name") for one in wanted] if wanted else list(handled)
    )
    for name in names:
        if name not in handled:
            known = ", ".join(map(repr, handled)) or "no queue"
            raise InvalidInput(f"Queue {brief(name)} has no handler. There are some for {known}.")
    return {
        name: Consumer(backend, address_of(broker.queue(name)), handled[name], shared)
        for name in names
    }


def _any_handler(handlers: Sequence[Handler]) -> Filter | None:
    """Messages that no handler takes stay as they are, for a newer worker or for people."""
    if any(handler.test is None for handler in handlers):
        return None
    kinds = tuple(handler.kind for handler in handlers if handler.where is None)
    tests = [handler.test for handler in handlers if handler.where and handler.test]
    return AnyOf((Column("kind", "in", kinds), *tests))
