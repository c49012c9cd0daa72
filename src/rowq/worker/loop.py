"""The worker's loop: settle what has ended and claim what fits, in one commit."""

import logging
import math
import queue
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from rowq.client.backend import WorkerBackend
from rowq.model.claims import Capacity, Claim, Claimed, allows_prefetch
from rowq.model.errors import (
    CommitInDoubt,
    DatabaseError,
    DatabaseUnavailable,
    RowqError,
    SchemaError,
)
from rowq.model.flow import GrowingPause
from rowq.model.outcome import LeaseStatus, Outcome
from rowq.model.time import SECOND
from rowq.worker.claiming.consumer import Consumer
from rowq.worker.claiming.rota import Rota
from rowq.worker.claiming.suspects import Suspects
from rowq.worker.heartbeat import Heartbeat
from rowq.worker.job import Job
from rowq.worker.slots import Ended, Slots

logger = logging.getLogger("rowq.worker")

_LINGER_SECONDS = 0.02  # How long outcomes wait for a claim to share their commit.
_MOST_GATHERED, _GATHER_SECONDS = 64, 0.01
_LONGEST_SLEEP = 1.0
# This many outcomes are settled on a second connection, while the next messages are claimed.
_SETTLED_ASIDE = 100
_SLOW_SETTLE_SECONDS = 0.1  # Jobs that were kept for the next claim wait no longer for it.
_MOST_REFUSALS = 10
_LONGEST_PAUSE = 5  # Between tries during an outage, or half a lease if that is less.


class Bell:
    """An event that a signal handler may set."""

    def __init__(self) -> None:
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, seconds: float) -> None:
        with suppress(queue.Empty):
            self._rings.get(timeout=max(seconds, 0))


@dataclass(eq=False)
class Loop:
    _backend: WorkerBackend
    _by_queue: Mapping[str, Consumer]
    _slots: Slots
    _bell: Bell
    _name: str
    _heartbeat: Heartbeat

    def __post_init__(self) -> None:
        self._consumers = Rota(self._backend, self._by_queue.values())
        self._unsettled: list[Ended] = []
        self._aside = ThreadPoolExecutor(1, "rowq-settle")
        self._settled_at = 0.0
        self._lease = round(self._heartbeat.lease * SECOND)
        self._after_errors = GrowingPause(min(_LONGEST_PAUSE, self._heartbeat.lease / 2))
        self._suspects = Suspects()
        self._backend.before_long_wait(self._slots.start_waiting)
        self.failing_since = math.inf  # When the outage began, if there is one.
        self.turned_at = time.monotonic()

    @property
    def is_idle(self) -> bool:
        return not self._unsettled and self._slots.is_idle

    def add(self, consumer: Consumer) -> None:
        self._consumers.add(consumer)

    def leased(self) -> list[Job]:
        """The jobs whose leases must be kept."""
        return self._slots.leased() + [job for job, _ in self._unsettled]

    def turn(self, *, claims: bool = True, longest_sleep: float = _LONGEST_SLEEP) -> bool:
        """Returns False if there was nothing to do, after a sleep."""
        self.turned_at = time.monotonic()
        self._slots.give_back(everything=not claims)
        self._collect()
        consumer, capacity = self._next_claim() if claims else (None, None)
        if consumer is None:
            self._slots.start_waiting()
        if consumer is None and not self._should_settle():
            self._sleep(longest_sleep, polls=capacity is not None)
            return False
        try:
            self._exchange(consumer, capacity)
            self._after_errors.reset()
            self.failing_since = math.inf
        except Exception as error:
            self._slots.start_waiting()
            self._recover(error, consumer)
        return True

    def close(self) -> None:
        self._aside.shutdown(wait=False)

    def has_work(self) -> bool:
        # Twice, since a job elsewhere may send to a queue that was just looked at, and then end.
        consumers = [*self._consumers] * min(len(self._consumers), 2)
        try:
            return any(self._backend.has_work(one.queue, one.test) for one in consumers)
        except DatabaseError:
            return True

    def _collect(self) -> None:
        ended = self._slots.collect()
        for name, jobs in groupby([job for job, _ in ended], attrgetter("queue")):
            self._by_queue[name].note_ended(list(jobs))
        self._unsettled = self._unsettled + [entry for entry in ended if entry[1]]

    def _should_settle(self) -> bool:
        if not self._unsettled:
            return False
        was_busy = self._unsettled[-1][0].was_busy
        lingers = self._slots.has_backlog or was_busy
        return not lingers or time.monotonic() - self._settled_at >= _LINGER_SECONDS

    def _can_settle_later(self) -> bool:
        """A few acks that free nothing may wait for more, and share a statement with them. A later
        job's crash would count against their messages, so those must be fit for prefetching."""
        return (
            len(self._unsettled) <= _MOST_GATHERED
            and time.monotonic() - self._settled_at < _GATHER_SECONDS
            and all(
                allows_prefetch(job.settings) and not job.attempts[0].row.crashes
                for job, _ in self._unsettled
            )
            and all(
                one.action == "ack" and one.has_dependents is False
                for _, outcomes in self._unsettled
                for one in outcomes
            )
        )

    def _next_claim(self) -> tuple[Consumer | None, Capacity | None]:
        capacity = self._slots.capacity()
        if capacity is None or self._suspects.pauses_claims(capacity):
            return None, None
        return self._consumers.next(), capacity

    def _exchange(self, consumer: Consumer | None, capacity: Capacity | None) -> None:
        if consumer is None or capacity is None:
            self._settle(self._unsettled, None)
            return
        tokens = frozenset([job.attempts[0].token for job in self.leased()])
        capacity = replace(capacity, tokens=tokens)
        skip_suspects = self._suspects.are_skipped(capacity)
        settles_later = consumer.has_brief_backlog and self._can_settle_later()
        must_settle_first = self._backend.has_one_writer or consumer.is_short_of_slots
        settles_aside = not must_settle_first and len(self._unsettled) >= _SETTLED_ASIDE
        if self._unsettled and (settles_later or settles_aside):
            capacity = replace(capacity, is_idle=False)  # Their messages would share a crash.
        request = consumer.request(capacity, self._name, self._lease, skip_suspects=skip_suspects)
        asked_at = time.monotonic()

        def dispatch(claimed: Claimed | None) -> None:
            assert claimed is not None
            jobs = consumer.jobs(claimed)
            self._heartbeat.adopt(jobs, asked_at)
            if self._suspects.note(claimed, capacity, skipped=skip_suspects):
                self._consumers.repeat_last()
                consumer.expect_work_in(0)
            is_unhindered = claimed.at_once is None or len(claimed.rows) == request.limit
            claims_again = is_unhindered and self._consumers.next_expects_work
            if not (claims_again and self._slots.keep_for_next_claim(jobs)):
                self._slots.dispatch(jobs, are_brief=consumer.are_brief(claimed))

        if settles_later:
            dispatch(self._backend.exchange({}, request)[1])
            return
        if not settles_aside:
            dispatch(self._settle(self._unsettled, request))
            return
        aside = self._unsettled
        settling = self._aside.submit(self._settle, aside, None)
        try:
            dispatch(self._backend.exchange({}, request)[1])
        finally:
            if wait([settling], _SLOW_SETTLE_SECONDS).not_done:
                self._slots.start_waiting()
            settling.result()
        if any(job.queue == consumer.queue for job, _ in aside):
            consumer.expect_work_in(0)  # That claim could not see what the settling freed.

    def _settle(self, ended: list[Ended], request: Claim | None) -> Claimed | None:
        outcomes: dict[str, list[Outcome]] = defaultdict(list)
        for job, theirs in ended:
            outcomes[job.queue] += theirs
        failed, claimed = self._backend.exchange(outcomes, request)
        self._settled_at = time.monotonic()
        busy: list[Ended] = []
        for job, theirs in ended if failed else ():
            statuses = [failed.get(job.queue, {}).get((one.id, one.token)) for one in theirs]
            pairs = zip(theirs, statuses, strict=True)
            if again := [outcome for outcome, status in pairs if status is LeaseStatus.BUSY]:
                job.was_busy = True
                busy.append((job, again))
            if LeaseStatus.LOST in statuses and not any(one.settles_itself for one in job.attempts):
                logger.warning("%s ended after its lease was lost.", job.handler.name)
        self._unsettled = busy
        return claimed

    def _recover(self, error: Exception, consumer: Consumer | None) -> None:
        is_expected = isinstance(error, RowqError)
        logger.warning("The worker will try again: %s", error, exc_info=not is_expected)
        if not isinstance(error, DatabaseUnavailable | CommitInDoubt | SchemaError):
            self._settle_one_by_one()
            if consumer is not None and not self._unsettled:  # One queue's trouble slows no other.
                consumer.rest_after_error()
                return
        if consumer is not None:  # Its claim may have committed, and the next gives that back.
            consumer.expect_work_in(0)
        self.failing_since = min(self.failing_since, time.monotonic())
        time.sleep(self._after_errors.next())

    def _settle_one_by_one(self) -> None:
        """Settle each job alone, so that an outcome which the database refuses blocks no other."""
        remaining, kept = deque(self._unsettled), []
        while remaining:
            job, _ = entry = remaining[0]
            try:
                self._settle([entry], None)
                kept += self._unsettled
            except (DatabaseUnavailable, CommitInDoubt, SchemaError):
                break
            except Exception as error:
                if not self._can_renew(job):
                    break
                job.refusals += 1
                if job.refusals < _MOST_REFUSALS:
                    kept.append(entry)
                else:
                    logger.error(
                        "%s could not be settled, and will run again: %s", job.handler.name, error
                    )
            remaining.popleft()
        self._unsettled = [*kept, *remaining]

    def _can_renew(self, job: Job) -> bool:
        """A database that takes no write at all is having an outage, whatever its error says.
        That is no reason to give up an outcome."""
        try:
            self._heartbeat.renew([job])
        except Exception:
            return False
        return True

    def _sleep(self, longest: float, *, polls: bool) -> None:
        now = time.monotonic()
        wake_at = now + (_LINGER_SECONDS if self._unsettled or self._slots.has_backlog else longest)
        if polls:
            for consumer in self._consumers:
                self._backend.expect(consumer.queue)
                wake_at = min(wake_at, consumer.poll_at)
        self._bell.wait(min(wake_at - now, longest))
