"""The life of a supervised process. Its main thread only talks to the supervisor."""

from __future__ import annotations

import atexit
import ctypes
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import wait
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from rowq.model.errors import RowqError
from rowq.worker.own_process import exit_at_once, handling_signals, sparing_old_objects
from rowq.worker.process import programs
from rowq.worker.supervision import JobCounter, Supervision, Tallies

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from rowq.worker.worker import Runtime, Worker

logger = logging.getLogger("rowq.worker")

# A child sends one of these with a detail. The supervisor sends a grace period, which means stop.
PULSE, EMPTIED, RETIRED, FAILED = "pulse", "emptied", "retired", "failed"
STUCK_EXIT = 75

_PULSE_SECONDS = 0.2
_EXIT_SECONDS = 5  # For the application's exit hooks and its own threads.
_PR_SET_PDEATHSIG = 1


class ProcessPlan(NamedTuple):
    """`build` makes a Worker in each process, so it must be picklable."""

    build: Callable[[], Worker]
    until_empty: bool
    max_jobs: int | None
    max_memory: int | None
    counts_jobs: bool


class Pulse(NamedTuple):
    is_healthy: bool
    stalled_for: float  # How long its loop has made no progress, beyond any wait that has a limit.
    slots: tuple[int, int]  # In use, and in all.
    tallies: Tallies  # Since the last pulse.


def main(pipe: Connection, plan: ProcessPlan) -> None:
    programs.lead_group()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # No traceback for Ctrl-C during an import.
    _die_with_parent()
    try:
        from rowq.worker.worker import runtime_of  # Here, so that the supervisor stays light.

        worker = runtime_of(plan.build())
        counter = JobCounter() if plan.counts_jobs else None
        supervision = Supervision(plan.max_jobs, plan.max_memory, programs.end_group, counter)
        worker.supervision = supervision
        worker.prepare()
        programs.note_programs_of_jobs()
        with sparing_old_objects():
            _Child(pipe, worker, supervision).work(plan.until_empty)
    except RowqError as error:
        pipe.send((FAILED, str(error)))
        _exit(1)


class _Child:
    def __init__(self, pipe: Connection, worker: Runtime, supervision: Supervision) -> None:
        self._pipe, self._worker, self._supervision = pipe, worker, supervision
        self._was_stopped = False

    def work(self, until_empty: bool) -> NoReturn:
        # systemd signals every process of a service, so a child can get a stop twice. Only the
        # supervisor may shorten the grace period.
        with handling_signals(lambda: self._stop(None)):
            try:
                ending = self._worker.serve_in_thread(until_empty, self._announce)
            except RowqError:
                raise
            except BaseException as error:
                logger.exception("The worker could not start.")
                raise RowqError(f"The worker could not start: {error!r}") from None
            has_ended = False
            while not has_ended:
                has_ended = bool(wait([ending], _PULSE_SECONDS).done)
                self._talk()
            if ending.exception() is not None or self._supervision.is_stuck:
                _exit(STUCK_EXIT if self._supervision.is_stuck else 1, waits_for_threads=False)
            if self._supervision.is_retiring:
                self._pipe.send((RETIRED, None))
            elif not self._was_stopped:
                self._pipe.send((EMPTIED, None))
        _exit(0)

    def _announce(self) -> None:
        # Sent before the first claim, or a job that kills the process would look like a bad start.
        self._pipe.send((PULSE, Pulse(True, 0, self._worker.slots(), {})))
        queues = ", ".join(self._worker.consumers) or "schedules"
        logger.info("Working on %s at %s.", queues, self._worker.broker.url)

    def _talk(self) -> None:
        try:
            while self._pipe.poll():
                self._stop(self._pipe.recv())
            worker, counter = self._worker, self._supervision.counter
            tallies = counter.take() if counter else {}
            pulse = Pulse(worker.healthy, worker.stalled_for(), worker.slots(), tallies)
            self._pipe.send((PULSE, pulse))
        except (EOFError, OSError):  # The supervisor is gone.
            exit_at_once(1)

    def _stop(self, grace: float | None) -> None:
        self._was_stopped = True
        self._worker.stop(grace, wait=False)


def _die_with_parent() -> None:
    """The kernel can end even a process whose handler never lets another thread run."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    parent = multiprocessing.parent_process()
    if parent is not None and not parent.is_alive():
        os._exit(1)


def _exit(status: int, *, waits_for_threads: bool = True) -> NoReturn:
    """Exit hooks always run: an error reporter sends its last events there."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A late stop must not cut the hooks short.
    timer = threading.Timer(_EXIT_SECONDS, exit_at_once, [status])
    timer.daemon = True
    timer.start()
    if waits_for_threads:
        sys.exit(status)
    atexit._run_exitfuncs()  # noqa: SLF001 - there is no public way
    exit_at_once(status)
