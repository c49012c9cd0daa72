"""The worker's loop, which claims what fits, and its completer, which settles what has ended.

Commits are the cost, so outcomes are settled in batches. A small batch shares the commit of the
next claim, which can then take what it has freed. A large one is settled on a second connection,
while the loop goes on claiming and jobs go on running.
"""

import logging
import math
import queue
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from rowq.client.backend import Statuses, WorkerBackend
from rowq.model import errors
from rowq.model.claims import Capacity, Claim, Claimed, allows_prefetch
from rowq.model.flow import GrowingPause
from rowq.model.outcome import LeaseStatus, Outcome
from rowq.model.time import SECOND
from rowq.worker.consumer import Consumer, Rota, Suspects
from rowq.worker.heartbeat import Heartbeat
from rowq.worker.job import Job
from rowq.worker.slots import Slots
from rowq.worker.supervision import JobCounter

logger = logging.getLogger("rowq.worker")

_GATHER_SECONDS = 0.02  # How long a small batch may wait to grow.
_LARGE_BATCH = 100
_LONGEST_SLEEP = 1.0
_MOST_REFUSALS = 10
_MOST_ABANDONED = 100  # The leases of older claims are left to run out.
_LONGEST_PAUSE = 5  # Between tries during an outage, or half a lease if that is less.
_OUTAGE = (errors.DatabaseUnavailable, errors.CommitInDoubt, errors.SchemaError)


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
    _consumers: dict[str, Consumer]
    _slots: Slots
    _bell: Bell
    _name: str
    _heartbeat: Heartbeat
    _counter: JobCounter | None

    def __post_init__(self) -> None:
        self._rota = Rota(self._backend, self._consumers.values())
        self._completer = Completer(self._backend, self._consumers, self._bell.ring)
        self._lease = round(self._heartbeat.lease * SECOND)
        self._after_errors = GrowingPause(min(_LONGEST_PAUSE, self._heartbeat.lease / 2))
        self._suspects = Suspects()
        self.failing_since = math.inf  # When the outage began, if there is one.
        self.turned_at = time.monotonic()

    @property
    def is_idle(self) -> bool:
        return self._completer.is_idle and self._slots.is_idle

    def add(self, consumer: Consumer) -> None:
        self._consumers[consumer.queue] = consumer
        self._rota.add(consumer)

    def wake(self, consumer: Consumer) -> None:
        """Its queue may have new work. Any thread may call this."""
        consumer.wake()
        self._bell.ring()

    def leased(self) -> list[Job]:
        """The jobs whose leases must be kept."""
        return self._slots.leased() + self._completer.jobs()

    def turn(self, *, claims: bool = True, longest_sleep: float = _LONGEST_SLEEP) -> bool:
        """Returns False if there was nothing to do, after a sleep."""
        completer, consumer, self.turned_at = self._completer, None, time.monotonic()
        self._slots.give_back(everything=not claims)
        try:
            ended = self._slots.collect()
            if self._counter:
                self._counter.note(ended)
            completer.add(ended)
            capacity = self._capacity() if claims else None
            consumer = self._rota.next() if capacity else None
            batch = completer.next_batch(consumer, self._slots.has_backlog)
            if consumer and capacity:
                self._claim(consumer, capacity, batch)
            else:
                self._backend.claim_waits.set()  # Jobs may have been kept for a claim.
                if not batch:
                    self._sleep(longest_sleep, polls=capacity is not None)
                    return False
                completer.commit(batch, None)
            self._after_errors.reset()
            self.failing_since = math.inf
        except Exception as error:
            self._backend.claim_waits.set()
            self._recover(error, consumer)
        return True

    def close(self) -> None:
        self._completer.close()

    def has_work(self) -> bool:
        # Twice, since a job elsewhere may send to a queue that was just looked at, and then end.
        consumers = [*self._consumers.values()] * min(len(self._consumers), 2)
        try:
            return any(self._backend.has_work(one.queue, one.test) for one in consumers)
        except errors.DatabaseError:
            return True

    def _capacity(self) -> Capacity | None:
        capacity = None if self._completer.is_behind else self._slots.capacity()
        if capacity and self._completer.is_at_work:  # Those messages would share a crash.
            capacity = replace(capacity, is_idle=False)
        return None if capacity is None or self._suspects.pauses_claims(capacity) else capacity

    def _claim(self, consumer: Consumer, capacity: Capacity, batch: list[Job]) -> None:
        skips = self._suspects.are_skipped(capacity)
        capacity = replace(
            capacity,
            tokens=frozenset([job.attempts[0].token for job in self.leased()]),
            is_idle=capacity.is_idle and len(self._completer.jobs()) == len(batch),
        )
        request = consumer.request(capacity, self._name, self._lease, skip_suspects=skips)
        with self._slots.claiming():
            claimed = self._completer.commit(batch, request)
            assert claimed is not None
            jobs = consumer.jobs(claimed, self._heartbeat.safe_for)
            if jobs and time.monotonic() - jobs[0].renewed_at > self._heartbeat.lease / 2:
                self._heartbeat.confirm(jobs)
            if self._suspects.note(claimed, capacity, skipped=skips):
                self._rota.repeat_last()
                consumer.expect_work_in(0)
            is_unhindered = claimed.at_once is None or len(claimed.rows) == request.limit
            claims_again = is_unhindered and self._rota.next_expects_work
            self._slots.dispatch(
                jobs,
                are_brief=consumer.are_brief(claimed),
                next_claim_waits=self._backend.claim_waits if claims_again else None,
            )

    def _recover(self, error: Exception, consumer: Consumer | None) -> None:
        is_expected = isinstance(error, errors.RowqError)
        logger.warning("The worker will try again: %s", error, exc_info=not is_expected)
        if not isinstance(error, _OUTAGE):
            has_settled_all = self._completer.settle_one_by_one(self._heartbeat)
            if consumer is not None and has_settled_all:  # One queue's trouble slows no other.
                consumer.rest_after_error()
                return
        if consumer is not None:  # Its claim may have committed, and the next gives that back.
            consumer.expect_work_in(0)
        self.failing_since = min(self.failing_since, time.monotonic())
        time.sleep(self._after_errors.next())

    def _sleep(self, longest: float, *, polls: bool) -> None:
        now, looks_soon = time.monotonic(), self._slots.has_backlog or not self._completer.is_idle
        wake_at = now + (_GATHER_SECONDS if looks_soon else longest)
        if polls:
            for consumer in self._consumers.values():
                self._backend.expect(consumer.queue)
                wake_at = min(wake_at, consumer.poll_at)
        self._bell.wait(min(wake_at - now, longest))


class Completer:
    """Keeps outcomes until they are stored. Only the loop's thread changes it."""

    def __init__(
        self, backend: WorkerBackend, consumers: Mapping[str, Consumer], wake: Callable[[], None]
    ) -> None:
        self._backend, self._consumers, self._wake = backend, consumers, wake
        self._waiting: list[Job] = []
        self._aside: list[Job] = []  # The batch that is being settled on the second connection.
        self._settling: Future[tuple[Statuses, Claimed | None]] | None = None
        self._thread = ThreadPoolExecutor(1, "rowq-settle")
        self._settled_at = 0.0
        # Claims that may have committed unseen. Left alone, at_most_once messages would die unrun.
        self._in_doubt: deque[Claim] = deque(maxlen=_MOST_ABANDONED)

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self._aside)

    @property
    def is_at_work(self) -> bool:
        return bool(self._aside)

    @property
    def is_behind(self) -> bool:
        """Then claims wait, so that a crash runs no more finished jobs again than it must. They
        also wait for a batch that is all of groups, before whose acks they would find little."""
        is_grouped = all(job.attempts[0].row.group_key for job in self._aside)
        return self.is_at_work and (is_grouped or len(self._waiting) >= _LARGE_BATCH)

    def jobs(self) -> list[Job]:
        return self._waiting + self._aside

    def add(self, ended: list[Job]) -> None:
        """It raises the error of a batch that has failed on the second connection meanwhile."""
        self._waiting = self._waiting + [job for job in ended if job.unsettled]
        for name, jobs in groupby(ended, attrgetter("queue")):
            self._consumers[name].note_ended(list(jobs))
        if (settling := self._settling) and settling.done():
            batch, self._settling = self._aside, None
            unsettled = batch
            try:
                unsettled = self._note_answer(batch, settling.result()[0], None)
            finally:
                self._waiting, self._aside = unsettled + self._waiting, []

    def next_batch(self, consumer: Consumer | None, has_backlog: bool) -> list[Job]:
        """What the loop should commit now, with `consumer`'s claim if there is one."""
        waiting = self._waiting
        if len(waiting) < _LARGE_BATCH or waiting[-1].was_busy:  # Or it would try without a pause.
            return [] if self._may_gather(consumer, has_backlog) else waiting
        if self._backend.has_one_writer or (consumer and consumer.is_short_of_slots):
            return waiting
        if not self.is_at_work:
            try:
                self._settling = self._thread.submit(
                    self._backend.exchange, _by_queue(waiting), None, {}
                )
            except RuntimeError:  # No thread could be started. It must not find that work later.
                self._thread.shutdown(wait=False, cancel_futures=True)
                self._thread = ThreadPoolExecutor(1, "rowq-settle")
                return waiting
            self._aside, self._waiting = waiting, []
            self._settling.add_done_callback(lambda _: self._wake())
        return []

    def commit(self, batch: list[Job], claim: Claim | None) -> Claimed | None:
        """`batch` is the first of those that wait."""
        abandoned = defaultdict(list)
        for earlier in self._in_doubt:
            abandoned[earlier.queue].append(earlier.token)
        try:
            failed, claimed = self._backend.exchange(_by_queue(batch), claim, abandoned)
        except errors.CommitInDoubt:
            self._in_doubt += [claim] if claim else []
            raise
        self._in_doubt.clear()
        if batch:
            self._waiting = self._waiting[len(batch) :] + self._note_answer(batch, failed, claim)
        return claimed

    def settle_one_by_one(self, heartbeat: Heartbeat) -> bool:
        """So that an outcome which the database refuses blocks no other. True if none is left."""
        for job in list(self._waiting):
            try:
                self.commit([job], None)
            except _OUTAGE:
                break
            except Exception as error:
                try:
                    heartbeat.renew([job])
                except Exception:  # It takes no write at all: an outage, whatever the error says.
                    break
                job.refusals += 1
                kept = [job] if job.refusals < _MOST_REFUSALS else []
                self._waiting = self._waiting[1:] + kept
                if not kept:
                    logger.error(
                        "%s could not be settled, and will run again: %s", job.handler.name, error
                    )
        return not self._waiting

    def close(self) -> None:
        self._thread.shutdown(wait=False)
        if self._in_doubt:
            with suppress(errors.RowqError):  # Then their leases run out.
                self.commit([], None)

    def _may_gather(self, consumer: Consumer | None, has_backlog: bool) -> bool:
        """Acks that free nothing may wait while more quick jobs are about to end. A later job's
        crash would count against their messages, so those must be fit for prefetching."""
        if time.monotonic() - self._settled_at >= _GATHER_SECONDS:
            return False
        if consumer is None:
            return has_backlog or any(job.was_busy for job in self._waiting[-1:])
        return consumer.has_brief_backlog and all(
            one.action == "ack"
            and one.has_dependents is False
            and allows_prefetch(job.settings)
            and not job.attempts[0].row.crashes
            for job in self._waiting
            for one in job.unsettled
        )

    def _note_answer(self, batch: list[Job], failed: Statuses, claim: Claim | None) -> list[Job]:
        """Returns those whose messages were locked, which must be tried again."""
        self._settled_at = time.monotonic()
        busy: dict[Job, list[Outcome]] = {}
        for job in batch if failed else ():
            statuses = [failed.get(job.queue, {}).get((one.id, one.token)) for one in job.unsettled]
            pairs = zip(job.unsettled, statuses, strict=True)
            if again := [outcome for outcome, status in pairs if status is LeaseStatus.BUSY]:
                busy[job] = again
            if LeaseStatus.LOST in statuses and not any(one.settles_itself for one in job.attempts):
                logger.warning("%s ended after its lease was lost.", job.handler.name)
        # A job that has freed nothing yet must cause no claim, which would try it again at once.
        stored = [job for job in batch if job not in busy or len(busy[job]) < len(job.unsettled)]
        for name, jobs in groupby(stored, attrgetter("queue")):
            if claim is None or claim.queue != name:
                self._consumers[name].note_settled(list(jobs))
        for job, again in busy.items():
            job.unsettled, job.was_busy = again, True
        return list(busy)


def _by_queue(batch: list[Job]) -> dict[str, list[Outcome]]:
    outcomes: dict[str, list[Outcome]] = defaultdict(list)
    for job in batch:
        outcomes[job.queue] += job.unsettled
    return outcomes
