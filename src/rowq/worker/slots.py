"""Runs up to `concurrency` jobs at once, and keeps those that wait and those that have ended.

Jobs run on threads that come and go with the load, or on one event loop.
"""

import logging
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from rowq.client.backend import HandlerTransactions
from rowq.client.settler import Recall, recall_listeners
from rowq.model.claims import LARGEST_CLAIM, SUSPECT_CRASHES, Capacity
from rowq.model.flow import Flow, run, run_async
from rowq.model.outcome import Outcome
from rowq.worker.calling import Submit
from rowq.worker.consumer import BRIEF_SECONDS
from rowq.worker.executor import Executor
from rowq.worker.job import Job

logger = logging.getLogger("rowq.worker")

Work = Callable[[], object]

IDLE_SECONDS = 10.0  # A thread ends after this long without a job.
_PREFETCH_SECONDS = 0.1  # Of work for each free slot.
_OVERDUE_SECONDS = 0.1  # A prefetched job that runs longer is counted as a slow one.
_MOST_BYTES = 8 * 1024 * 1024
_FEWEST_KEPT, _TINY_SECONDS, _LONGEST_KEPT = 100, 0.00005, 0.1
_COMPLAINT_SECONDS = 10  # Between log lines about threads that cannot start.


class Slots:
    def __init__(
        self,
        concurrency: int,
        executor: Executor,
        transactions: HandlerTransactions,
        submit: Submit,
        wake: Callable[[], None],
    ) -> None:
        """`wake` is called when it is time for the worker's loop to settle or to claim."""
        self.concurrency, self._executor = concurrency, executor
        self._threads, self._rest = Threads(transactions.close_for_thread), transactions.rest
        self._submit_async, self._wake = submit, wake
        self._lock = threading.Lock()
        self._waiting: deque[Job] = deque()
        self._running: set[Job] = set()
        self._ended: list[Job] = []
        self._all_ended = threading.Event()
        self._low_water = 0  # The next claim is made when no more than this many jobs wait.
        self._are_kept = False  # Those that wait are not to be started yet.
        self._recalls: list[Recall] | None = None  # Made during the claim that is under way.
        self._slotless: set[Job] = set()  # Still running, but their slots have gone to others.
        self._complained_at = -math.inf
        self._is_closed = False
        self.started = 0
        self.most_started = math.inf

    @property
    def has_backlog(self) -> bool:
        return bool(self._waiting)

    @property
    def is_idle(self) -> bool:
        with self._lock:
            return not (self._waiting or self._running or self._ended)

    def running(self) -> list[Job]:
        with self._lock:
            return list(self._running)

    def unfinished(self) -> list[Job]:
        with self._lock:
            return [*self._running, *self._waiting]

    def leased(self) -> list[Job]:
        with self._lock:
            unsettled = [job for job in self._ended if job.unsettled]
            return [*self._running, *self._waiting, *unsettled]

    def capacity(self) -> Capacity | None:
        """None until enough is free for a claim to be worth its commit."""
        with self._lock:
            if len(self._waiting) > self._low_water and not self._are_kept:
                return None
            running, waiting = list(self._running - self._slotless), list(self._waiting)
        overdue = time.monotonic() - _OVERDUE_SECONDS
        slow = sum(job.expected_seconds is None or job.started_at < overdue for job in running)
        expected = [job.expected_seconds for job in waiting]
        slots = self.concurrency - slow - expected.count(None)
        slots = int(min(slots, self.most_started - self.started - len(waiting)))
        sizes = [attempt.row.size for job in running + waiting for attempt in job.attempts]
        if slots <= 0:
            return None
        return Capacity(
            slots,
            prefetch_seconds=slots * _PREFETCH_SECONDS - sum(filter(None, expected)),
            prefetch_count=2 * LARGEST_CLAIM - len(sizes),
            bytes=max(_MOST_BYTES - sum(sizes), len(running) < self.concurrency),
            is_idle=not sizes,
            concurrency=self.concurrency,
            suspects=sum(job.attempts[0].row.crashes >= SUSPECT_CRASHES for job in running),
            has_empty_slots=slow == len(running) and not waiting,
        )

    @contextmanager
    def claiming(self) -> Iterator[None]:
        """Around a claim and its `dispatch`, since it may not have seen a pause made meanwhile."""
        recall_listeners.add(self._recall)
        self._recalls = []
        try:
            yield
        finally:
            self._recalls = None

    def dispatch(
        self, jobs: Sequence[Job], *, are_brief: bool, next_claim_waits: threading.Event | None
    ) -> None:
        """Many tiny jobs would have the GIL until all had ended, and the process would then idle
        while the database writes the next leases. So they start when the next claim waits.

        If a few brief jobs are all that the worker has, this waits a moment for them. Otherwise
        the first to end would start a commit, and the others would need a second.
        """
        keeps = next_claim_waits is not None and not self._waiting and self._are_tiny(jobs)
        with self._lock:
            self._waiting.extendleft([job for job in jobs[::-1] if job.expected_seconds is None])
            self._waiting.extend([job for job in jobs if job.expected_seconds is not None])
            for messages in self._recalls or ():
                self._give_back(partial(_is_recalled, messages))
            self._are_kept, self._low_water = keeps, len(self._waiting) // 3
            started = list(iter(partial(self._next, time.monotonic()), None))
            waits = are_brief and not self._waiting and 0 < len(started) == len(self._running)
            if waits:
                self._all_ended.clear()
        self._start(*started)
        if waits:
            self._all_ended.wait(2 * BRIEF_SECONDS)
        if keeps and next_claim_waits:
            next_claim_waits.clear()
            try:
                self._threads.submit(partial(self._start_waiting, after=next_claim_waits))
            except (RuntimeError, MemoryError, OSError):
                self._start_waiting()

    def _are_tiny(self, jobs: Sequence[Job]) -> bool:
        if len(jobs) < _FEWEST_KEPT:
            return False
        # A job's measured time includes its waits for the GIL, while the others in slots have it.
        longest = min(_TINY_SECONDS * self.concurrency, BRIEF_SECONDS)
        expected = {job.expected_seconds for job in jobs}
        if any(seconds is None or seconds > longest for seconds in expected):
            return False
        # There must be room for as many more.
        sizes = [attempt.row.size for job in jobs for attempt in job.attempts]
        return len(sizes) <= LARGEST_CLAIM and sum(sizes) <= _MOST_BYTES // 2

    def _start_waiting(self, after: threading.Event | None = None) -> None:
        if after is not None:
            after.wait(_LONGEST_KEPT)
        with self._lock:
            self._are_kept = False
            started = list(iter(partial(self._next, time.monotonic()), None))
        self._start(*started)

    def collect(self) -> list[Job]:
        with self._lock:
            ended, self._ended = self._ended, []
        return ended

    def give_back(self, *, everything: bool = False) -> None:
        """Release the jobs that have waited too long."""
        latest = math.inf if everything else time.monotonic()
        with self._lock:
            if not (self._waiting and self._waiting[0].start_by <= latest):
                return
            self._give_back(lambda job: job.start_by <= latest)
        self._start_waiting()

    def _recall(self, messages: Recall) -> None:
        with self._lock:
            if (recalls := self._recalls) is not None:
                recalls.append(messages)
            self._give_back(partial(_is_recalled, messages))
        self._wake()

    def _give_back(self, is_chosen: Callable[[Job], bool]) -> None:
        waiting, self._waiting = self._waiting, deque()
        for job in waiting:
            if is_chosen(job):
                job.unsettled = [one.outcome("release", is_unstarted=True) for one in job.attempts]
                self._ended.append(job)
            else:
                self._waiting.append(job)

    def abandon(self, job: Job, outcomes: list[Outcome]) -> None:
        """End a job whose handler is still running; what it returns is then ignored."""
        successor = self._end(job, outcomes)
        job.is_abandoned = True
        if successor is not None:
            self._start(successor)

    def free_slot(self, job: Job) -> None:
        """Give a stuck job's slot to another. It keeps its leases until its handler returns."""
        with self._lock:
            if job in self._running:
                self._slotless.add(job)
        self._wake()

    def close(self) -> None:
        self._is_closed = True
        recall_listeners.discard(self._recall)
        self._threads.close()

    def _next(self, now: float) -> Job | None:
        if not self._waiting or self._are_kept or self.started >= self.most_started:
            return None
        is_full = len(self._running) >= self.concurrency + len(self._slotless)
        if is_full or self._waiting[0].start_by < now:  # The loop gives a late one back.
            return None
        self.started += 1
        self._running.add(job := self._waiting.popleft())
        job.started_at = now
        return job

    def _start(self, *jobs: Job) -> None:
        for index, job in enumerate(jobs):
            try:
                if job.handler.is_async:
                    self._submit_async(run_async(self._work(job, is_async=True)))
                else:
                    self._threads.submit(partial(run, self._work(job, is_async=False)))
            except (RuntimeError, MemoryError, OSError) as error:
                self._put_back(jobs[index:], error)
                return

    def _put_back(self, jobs: Sequence[Job], error: Exception) -> None:
        """They wait for a thread to come free, and are given back if none soon does."""
        with self._lock:
            self._running.difference_update(jobs)
            self._waiting.extendleft(reversed(jobs))
            self.started -= len(jobs)
        if (now := time.monotonic()) > self._complained_at + _COMPLAINT_SECONDS:
            self._complained_at = now
            logger.error(
                "No thread could be started for a job (%r), so fewer than %d run at once. Lower "
                "the concurrency, or raise the process's limits on threads and memory.",
                *(error, self.concurrency),
            )

    def _work(self, job: Job | None, *, is_async: bool) -> Flow[None]:
        """A thread or task goes straight on to the next job, which is what makes dispatch cheap."""
        while job is not None and job.handler.is_async == is_async:
            handler = job.handler
            try:
                outcomes = yield from self._executor.execute(job)
            except BaseException:
                if is_async and self._is_closed:
                    raise
                logger.exception("%s could not be run; its leases will run out.", handler.name)
                outcomes, job.outcomes = [], None
            job = self._end(job, outcomes)
            is_last = job is None or job.handler is not handler
            if is_last and handler.guarantee == "exactly_once" and not is_async:
                self._rest()
        if job is not None:
            self._start(job)

    def _end(self, job: Job, outcomes: list[Outcome]) -> Job | None:
        now = time.monotonic()
        job.seconds = now - job.started_at
        # A thread that waited for the lock would get it while another has the GIL. That one would
        # then wait in its turn, and from then on every quick job would cost a switch of threads.
        while not self._lock.acquire(False):
            time.sleep(0)
        try:
            if job not in self._running:
                return None
            self._running.remove(job)
            if job.is_stuck:
                self._slotless.discard(job)
            job.unsettled = outcomes
            self._ended.append(job)
            successor = self._next(now)
            runs_low = len(self._waiting) in (self._low_water, 0)
            was_last = not self._running
        finally:
            self._lock.release()
        if runs_low:
            self._wake()
        if was_last:
            self._all_ended.set()
        return successor


def _is_recalled(messages: Recall, job: Job) -> bool:
    return any(messages.covers(attempt.row) for attempt in job.attempts)


class Threads:
    """Daemons, so that a handler that will not stop cannot keep its process alive."""

    def __init__(self, on_exit: Callable[[], object]) -> None:
        self._on_exit = on_exit
        self._idle: list[queue.SimpleQueue[Work | None]] = []  # Whoever removes one must fill it.
        self._is_closed = False

    def submit(self, work: Work) -> None:
        try:  # The last to fall idle goes first, so that the others can time out.
            self._idle.pop().put(work)
        except IndexError:
            threading.Thread(None, self._serve, "rowq-job", [work], daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().put(None)

    def _serve(self, work: Work | None) -> None:
        inbox: queue.SimpleQueue[Work | None] = queue.SimpleQueue()
        try:
            while work is not None:
                work()
                self._idle.append(inbox)
                try:
                    work = inbox.get(timeout=0 if self._is_closed else IDLE_SECONDS)
                except queue.Empty:
                    with suppress(ValueError):  # It was chosen just as it timed out.
                        self._idle.remove(inbox)
                        inbox.put(None)
                    work = inbox.get()
        finally:
            self._on_exit()
