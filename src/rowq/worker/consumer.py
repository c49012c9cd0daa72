"""What a worker claims: from which queue, when and how much, and the jobs that a claim becomes."""

import math
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from rowq.client.application import Handler
from rowq.client.backend import WorkerBackend
from rowq.client.broker import Broker, application_of
from rowq.client.calls import Address
from rowq.client.queue import Queue, address_of
from rowq.model import claims
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.filters import AnyOf, Column, Filter, all_of
from rowq.model.flow import GrowingPause
from rowq.model.limits import brief, check_name, name_of
from rowq.model.row import TRIAL, WORKER
from rowq.model.throttle import LATEST_START
from rowq.worker.job import Attempt, Job

_QUICK_SECONDS = 0.025  # A handler that takes longer is not prefetched for.
BRIEF_SECONDS = 0.002  # A job that takes less is over sooner than a claim.
_MEMORY = 0.95  # How much of the estimate of a handler's time is left after one more job.
_LONGEST_WAIT = 0.4  # A job that has not started by then is given back.


class Consumer:
    """A worker's side of one queue."""

    def __init__(
        self, backend: WorkerBackend, address: Address, handlers: Sequence[Handler]
    ) -> None:
        self._backend, self._address = backend, address
        self.queue = address.queue
        self.is_due = True
        self.poll_at = 0.0
        self.pause = 0.0  # The time between its last two polls.
        self.expects_work = False
        self._seconds: dict[Handler, float] = {}  # What its jobs have lately taken.
        self._claim_seconds = deque([0.01], 2)  # Of the last claims that took any messages.
        self._likely = 0  # The most that its next claim is likely to take.
        self._floor = Floor()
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
        return not (self.expects_work or self._floor.are_scans_slow)

    def are_brief(self, claimed: claims.Claimed) -> bool:
        handlers = [self.handlers[route] for route in set(claimed.routes)]
        return all(self._seconds.get(handler, math.inf) < BRIEF_SECONDS for handler in handlers)

    def is_due_at(self, moment: float) -> bool:
        return self.is_due or self.poll_at <= moment

    def set_handlers(self, handlers: Sequence[Handler]) -> None:
        test = _any_handler(handlers)
        if any(handler.is_workflow for handler in handlers):
            self._backend.workflows(self.queue)
        self._backend.prepare(self.queue, test)
        self.handlers, self.test = handlers, test
        self._floor.forget()  # It may lie beyond messages that only a new handler takes.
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
        for handler, theirs in groupby(jobs, attrgetter("handler")):
            # Means are used, since single jobs may have waited for the GIL.
            times = [job.seconds for job in theirs]
            mean, earlier = sum(times) / len(times), self._seconds.get(handler, math.inf)
            if mean == math.inf:  # Some were given back, and return to their old places.
                self._floor.forget()
            elif earlier != math.inf:
                mean += (earlier - mean) * _MEMORY ** len(times)
            self._seconds[handler] = mean
        # Unless a group, a key or a limit has come free, it is enough to ask if anything is due.
        self.is_due = True
        self.expects_work = (
            self.expects_work
            or jobs[-1].settings.max_running is not None
            or {one.has_dependents for job in jobs for one in job.attempts} != {False}
        )

    def note_settled(self, jobs: Sequence[Job]) -> None:
        """By another commit than its own claim's, so no claim has seen what that has freed."""
        freeing = [
            one
            for job in jobs
            for one in job.unsettled
            if one.has_dependents is not False or one.action != "ack"
        ]
        if freeing or jobs[-1].settings.max_running is not None:
            self.expect_work_in(0)
        # A group's next message, or one that comes back, has its old place.
        if any(
            one.action == "release" or (one.has_dependents and one.may_have_group)
            for one in freeing
        ):
            self._floor.forget()

    def request(
        self, capacity: claims.Capacity, name: str, lease: int, *, skip_suspects: bool
    ) -> claims.Claim:
        self.is_due = self.expects_work = False
        if self._skips_suspects and not skip_suspects:
            self._floor.forget()
        self._skips_suspects = skip_suspects
        self._asked_at = time.monotonic()
        routes = list(map(self._route, self.handlers))
        not_suspect = Column("crashes", "<", claims.SUSPECT_CRASHES) if skip_suspects else None
        self._asked_for = self._limit(capacity)
        return claims.Claim(
            self.queue,
            self._asked_for,
            WORKER,
            name,
            lease,
            test=all_of(self.test, not_suspect),
            floor=self._floor.for_next_claim(),
            byte_budget=capacity.bytes,
            look_ahead=self._backend.poll_interval,
            waits_for_limits=False,
            capacity=replace(
                capacity, routes=tuple(routes), claim_seconds=min(self._claim_seconds)
            ),
            group_runs=any(route.group_runs for route in routes),
        )

    def jobs(self, claimed: claims.Claimed, safe_for: float = math.inf) -> list[Job]:
        """Nobody else can have their messages for `safe_for` seconds from the request."""
        now, settings, address = time.monotonic(), claimed.settings, self._address
        self._plan_next_claim(claimed, now)
        may_prefetch = claims.allows_prefetch(settings)
        expected = [self._quick_seconds(one) if may_prefetch else None for one in self.handlers]
        at_once = set(claimed.at_once or ())
        asked_at, soon = self._asked_at, claimed.start_within
        held_until, latest = asked_at + safe_for, now + _LONGEST_WAIT
        jobs: list[Job] = []
        open_batches: dict[int, Job] = {}
        for row, route in zip(claimed.rows, claimed.routes, strict=True):
            handler = self.handlers[route]
            # Its tenant may come to wait for its slot while it runs.
            dependents = row.has_dependents or (None if row.tenant else False)
            token = row.lease_token or 0
            one = [Attempt(address, row.id, token, dependents, row, handler, settings)]
            batches = handler.batch and not row.crashes
            job = open_batches.get(route) if batches else None
            if job is not None and len(job.attempts) != handler.batch:
                job.attempts += one
                continue
            seconds = None if row.crashes or row.id in at_once else expected[route]
            job = Job(
                self.queue, settings, handler, one, one, seconds, now, asked_at, held_until, latest
            )
            jobs.append(job)
            if soon is not None:  # A rate has counted it as started by then.
                job.start_by = min(latest, asked_at + (soon if row.id in at_once else LATEST_START))
            if batches:
                open_batches[route] = job
        return jobs

    def _plan_next_claim(self, claimed: claims.Claimed, now: float) -> None:
        is_short = claimed.has_more and len(claimed.rows) < self._asked_for
        self.is_short_of_slots = is_short and claimed.settings.max_running is not None
        is_unlimited = claimed.at_once is None and bool(claimed.rows)
        self.has_brief_backlog = claimed.has_more and is_unlimited and self.are_brief(claimed)
        is_full = len(claimed.rows) == self._asked_for
        self._likely = self._backend.largest_claim if is_full else 8 * len(claimed.rows)
        if claimed.rows:
            self._claim_seconds.append(min(now - self._asked_at, claims.LONGEST_CLAIM_SECONDS))
        whole_scan_in = self._floor.note(claimed)
        # With more but no rows, it only set rows aside, or had no room for the first in line.
        if claimed.rows or claimed.has_more:
            self._pauses.reset()
        if (claimed.rows and claimed.has_more) or not whole_scan_in:
            self.expect_work_in(0)
        self.pause = self._pauses.next()
        self.poll_at = now + min(self.pause, claimed.next_due_in or math.inf, whole_scan_in)

    def _limit(self, capacity: claims.Capacity) -> int:
        """No more than it is likely to take: each row that it looks at is locked meanwhile."""
        batch = max(handler.batch or 1 for handler in self.handlers)
        limit = capacity.slots * batch
        quick = [one for one in map(self._quick_seconds, self.handlers) if one is not None]
        if quick:
            affordable = int(capacity.prefetch_seconds / max(min(quick), 1e-6)) * batch
            limit = max(limit, min(self._likely, affordable, capacity.prefetch_count))
        return max(min(limit, self._backend.largest_claim) // batch, 1) * batch

    def _route(self, handler: Handler) -> claims.Route:
        seconds, is_once = self._quick_seconds(handler), handler.guarantee == "at_most_once"
        return claims.Route(
            handler.kind, handler.where, handler.batch, seconds, handler.group_runs, is_once
        )

    def _quick_seconds(self, handler: Handler) -> float | None:
        seconds = self._seconds.get(handler, math.inf)
        return seconds if seconds < _QUICK_SECONDS and handler.guarantee != "at_most_once" else None


def consumers_of(
    broker: Broker, backend: WorkerBackend, wanted: Iterable[str | Queue] | None
) -> dict[str, Consumer]:
    """A consumer for each wanted queue, or else for each that has a handler."""
    handled = application_of(broker).handlers
    wanted = [wanted] if isinstance(wanted, str | Queue) else wanted
    names = [check_name(name_of(one), "A queue's name") for one in wanted or list(handled)]
    for name in names:
        if name not in handled:
            known = ", ".join(map(repr, handled)) or "no queue"
            raise InvalidInput(f"Queue {brief(name)} has no handler. There are some for {known}.")
    return {
        name: Consumer(backend, address_of(broker.queue(name)), handled[name]) for name in names
    }


def _any_handler(handlers: Sequence[Handler]) -> Filter | None:
    """Messages that no handler takes stay as they are, for a newer worker or for people."""
    if any(handler.test is None for handler in handlers):
        return None
    kinds = tuple(handler.kind for handler in handlers if handler.where is None)
    tests = [handler.test for handler in handlers if handler.where and handler.test]
    return AnyOf((Column("kind", "in", kinds), *tests))


_ROW_SECONDS = 0.00002  # What a scan may cost for each row that it takes.
_REST_FACTOR, _LONGEST_REST = 100, 5.0
_BACKLOG_REST = 1.0
_SLOW_REST = 0.2


class Floor:
    """Where a consumer's next claim may start to read.

    The due part of the index may hold a backlog that the claim's filter rejects, or the entries of
    finished messages, which an old snapshot keeps alive. A claim that starts where the last one
    stopped pays for none of them. But it misses a message that commits late, or that returns to an
    old place. So a whole scan follows after a rest of a hundred times what such a scan wastes.
    """

    def __init__(self) -> None:
        self._position: claims.Position | None = None
        self._is_in_use = self._has_backlog = False
        self._read_whole_at = 0.0
        self._whole_seconds = deque([0.0], 3)  # Of the last few, since one may be slow by chance.
        self._least_seconds: float | None = None  # What even a scan from the floor takes.

    @property
    def are_scans_slow(self) -> bool:
        return self._least_seconds is not None and self._rest > _SLOW_REST

    @property
    def _rest(self) -> float:
        waste = min(self._whole_seconds) - (self._least_seconds or 0)
        return min(waste * _REST_FACTOR, _LONGEST_REST)

    def for_next_claim(self) -> claims.Position | None:
        rest = max(self._rest, _BACKLOG_REST if self._has_backlog else 0)
        if time.monotonic() >= self._read_whole_at + rest:
            self.forget()
        self._is_in_use = self._position is not None
        return self._position

    def forget(self) -> None:
        self._position = None

    def note(self, claimed: claims.Claimed) -> float:
        """Returns the seconds until a whole scan should look for what it may have missed."""
        now = time.monotonic()
        seconds = max(claimed.scan_seconds - len(claimed.rows) * _ROW_SECONDS, 0)
        self._position, self._has_backlog = claimed.floor, claimed.has_more
        if not self._is_in_use:
            self._read_whole_at = now
            self._whole_seconds.append(seconds)
        elif not claimed.rows:
            self._least_seconds = min(seconds, self._least_seconds or seconds)
        if not self._is_in_use or claimed.has_more:
            return math.inf
        return max(self._read_whole_at + self._rest - now, 0)


_WORTH_ASKING = 3  # For fewer queues than this, claiming from each is as cheap.


class Rota:
    """Queues take turns, so that a busy one cannot starve another.

    Most claims on a quiet queue find nothing, and with hundreds of queues those would be all that
    the worker did. So one statement first asks which of them have anything due.
    """

    def __init__(self, backend: WorkerBackend, consumers: Iterable[Consumer]) -> None:
        self._backend, self._consumers = backend, deque(consumers)

    def add(self, consumer: Consumer) -> None:
        self._consumers.append(consumer)

    @property
    def next_expects_work(self) -> bool:
        return self._consumers[0].expects_work

    def repeat_last(self) -> None:
        self._consumers.rotate(1)

    def next(self) -> Consumer | None:
        """The next one whose claim is due."""
        now, has_asked = time.monotonic(), False
        for _ in range(len(self._consumers)):
            consumer = self._consumers[0]
            if consumer.is_quiet and consumer.is_due_at(now) and not has_asked:
                # Those that would be polled before its next poll come along, and fall into step.
                self._ask_about_quiet_queues(due_by=now + consumer.pause)
                has_asked = True
            self._consumers.rotate(-1)
            if consumer.is_due_at(now):
                return consumer
        return None

    def _ask_about_quiet_queues(self, due_by: float) -> None:
        quiet = [one for one in self._consumers if one.is_quiet and one.is_due_at(due_by)]
        if len(quiet) < _WORTH_ASKING:
            return
        for consumer in quiet:
            consumer.is_due = False  # Before asking, so that no wake-up is lost.
        try:
            waits = self._backend.seconds_until_due([consumer.queue for consumer in quiet])
        except Exception:  # Their claims will meet the same trouble, and report it.
            waits = {}
        for consumer in quiet:
            consumer.expect_work_in(waits.get(consumer.queue, 0))


# Claims pause this long for running jobs to finish. If they do not, the worker claims past suspects
# for a while before it tries again.
_CLEARING_SECONDS = 10
_SKIPPING_SECONDS = 60


class Suspects:
    """Makes room for messages that are suspected of crashing workers (model/claims.py).

    When a claim stops at one that has to wait, the worker either claims past the suspects until one
    of its own ends, or pauses its claims so that the suspect can have the process to itself.
    """

    def __init__(self) -> None:
        self._runs_alone = False
        self._clearing_until = -math.inf
        self._full_at = math.inf  # A suspect has to wait while this many others are running.

    def pauses_claims(self, capacity: claims.Capacity) -> bool:
        if capacity.is_idle:
            self._runs_alone = False
            return False
        return self._runs_alone or time.monotonic() < self._clearing_until

    def are_skipped(self, capacity: claims.Capacity) -> bool:
        is_skipping = time.monotonic() < self._clearing_until + _SKIPPING_SECONDS
        return capacity.suspects >= self._full_at or (is_skipping and not capacity.is_idle)

    def note(self, claimed: claims.Claimed, capacity: claims.Capacity, *, skipped: bool) -> bool:
        """Returns whether the claim left a suspect waiting, so that its queue is still due."""
        if claimed.met_suspect or not skipped:
            self._clearing_until, self._full_at = -math.inf, math.inf
        if not claimed.met_suspect:
            return False
        suspects = [row for row in claimed.rows if row.crashes >= claims.SUSPECT_CRASHES]
        if suspects and suspects[0].holder != TRIAL:
            self._runs_alone = True
            return False
        if in_trial := capacity.suspects + len(suspects):
            self._full_at = in_trial
        else:
            self._clearing_until = time.monotonic() + _CLEARING_SECONDS
        return True
