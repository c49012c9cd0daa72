"""Keeps a number of worker processes running, and stops them together.

For `rowq worker --reload`, it watches the application's source files.
"""

from __future__ import annotations

import logging
import math
import multiprocessing
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Set
from contextlib import suppress
from multiprocessing.connection import wait

from rowq.model.errors import InvalidInput, RowqError
from rowq.worker.own_process import handling_signals
from rowq.worker.process import child, programs
from rowq.worker.supervision import JobTally

logger = logging.getLogger("rowq.supervisor")

_TICK_SECONDS = 0.1
_LONGEST_BACKOFF = 30
_SHORTEST_SILENCE = 10  # A busy machine can keep a sound process quiet for seconds.
_RELOAD_GRACE = 2  # Someone is waiting to try their change.
_EXIT_SECONDS = 15  # After the grace period, to release messages and exit.
# Not fork: each process imports the application afresh, and inherits no thread or connection.
_CONTEXT = multiprocessing.get_context("spawn")


class _Supervised:
    """The supervisor's view of one process."""

    def __init__(self, plan: child.ProcessPlan) -> None:
        self.pipe, theirs = _CONTEXT.Pipe()
        self.process = _CONTEXT.Process(target=child.main, args=(theirs, plan))
        self.process.start()
        theirs.close()
        self.keeper = programs.start_keeper(self.process.pid or 0)
        self.has_started = self.is_healthy = self.was_stopped = False
        self.farewell: str | None = None  # Its last news, if that was no pulse.
        self.failure: str | None = None
        self.silent_for = self.stalled_for = 0.0
        self.kill_at = math.inf
        self.slots = (0, 0)

    def listen(self, tallies: dict[tuple[str, str], JobTally]) -> None:
        try:
            while not self.pipe.closed and self.pipe.poll():
                news, detail = self.pipe.recv()
                self.silent_for = 0
                if news == child.PULSE:
                    self.has_started = True
                    self.is_healthy, self.stalled_for, self.slots, latest = detail
                    for key, tally in latest.items():
                        tallies[key] = tallies.get(key, JobTally()) + tally
                else:
                    self.is_healthy, self.farewell, self.failure = False, news, detail
        except (EOFError, OSError):
            self.pipe.close()

    def stop(self, grace: float) -> None:
        self.was_stopped = True
        self.kill_at = min(self.kill_at, time.monotonic() + grace + _EXIT_SECONDS)
        if not self.has_started:
            self.process.terminate()  # It may be deep in an import, and reads no pipe there.
        with suppress(OSError):
            self.pipe.send(grace)

    def ending(self) -> str:
        code = self.process.exitcode or 0
        if code == child.STUCK_EXIT:
            return "left a handler that would not stop"
        if code >= 0:
            return f"exited with status {code}"
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"


class Supervisor:
    """When a file changes in a `watched` folder, it replaces every process. An application that
    cannot start is then waited for."""

    def __init__(
        self,
        plan: child.ProcessPlan,
        processes: int,
        lease: float,
        grace: float,
        watched: list[str],
    ) -> None:
        self._plan, self._processes, self._grace = plan, processes, grace
        self._changes = _watch_sources(watched) if watched else None
        # By then its leases have run out, so its jobs are already someone else's.
        self._longest_silence = max(2 * lease, _SHORTEST_SILENCE)
        self._children: list[_Supervised] = []
        self._wanted = processes
        self._has_started = False
        self._backoff = self._start_at = 0.0
        self._signals = self._signals_heeded = 0
        self._keepers: list[subprocess.Popen[bytes]] = []  # Those whose processes have ended.
        self._turned_at = time.monotonic()
        self.tallies: dict[tuple[str, str], JobTally] = {}  # Each is replaced, never changed.

    def health(self) -> dict[str, int]:
        answering = [one for one in list(self._children) if one.silent_for < _SHORTEST_SILENCE]
        return {"healthy": sum(one.is_healthy for one in answering), "processes": self._processes}

    def is_turning(self) -> bool:
        return time.monotonic() - self._turned_at < _SHORTEST_SILENCE

    def slots(self) -> tuple[int, int]:
        """How many are in use, and how many there are."""
        slots = [one.slots for one in list(self._children)]
        return sum(in_use for in_use, _ in slots), sum(total for _, total in slots)

    def run(self) -> None:
        """Until SIGTERM or SIGINT; a second ends the grace period. Call it on the main thread."""
        with handling_signals(self._on_signal):
            try:
                while self._children or self._wanted:
                    self._heed_signals()
                    self._heed_changes()
                    self._start_missing()
                    self._watch()
                    self._reap()
            finally:
                for one in list(self._children):
                    one.process.kill()
                    one.process.join()
                    self._forget(one)
                for keeper in self._keepers:
                    keeper.wait()

    def _on_signal(self) -> None:
        self._signals += 1

    def _heed_signals(self) -> None:
        if self._signals == self._signals_heeded:
            return
        self._signals_heeded = self._signals
        grace = self._grace if self._signals_heeded == 1 else 0
        logger.info("Stopping. Running jobs get %g s to finish.", grace)
        self._wanted = 0
        for one in self._children:
            one.stop(grace)

    def _heed_changes(self) -> None:
        try:
            found = next(self._changes, None) if self._changes else None
        except Exception:
            logger.exception("Files are no longer watched, so --reload has stopped working.")
            return
        if not found or self._signals:
            return
        changed = os.path.relpath(min(path for _, path in found))
        logger.info("%s has changed, so the application is loaded again.", changed)
        self._has_started, self._start_at = False, 0
        for one in self._children:
            one.stop(min(self._grace, _RELOAD_GRACE))

    def _start_missing(self) -> None:
        # The first goes alone, so that a broken application is reported once and leaves no work.
        wanted = self._wanted if self._has_started else min(self._wanted, 1)
        while len(self._children) < wanted and time.monotonic() >= self._start_at:
            self._children.append(_Supervised(self._plan))

    def _watch(self) -> None:
        pipes = [one.pipe for one in self._children if not one.pipe.closed]
        started = self._turned_at = time.monotonic()
        wait([*pipes, *(one.process.sentinel for one in self._children)], _TICK_SECONDS)
        # Capped, so that children do not seem silent because the supervisor itself was frozen.
        waited = min(time.monotonic() - started, 2 * _TICK_SECONDS)
        for one in list(self._children):
            has_ended, had_started = one.process.exitcode is not None, one.has_started
            one.silent_for += waited
            one.listen(self.tallies)
            if one.has_started and not had_started and not one.was_stopped:
                self._has_started, self._backoff = True, 0
            if has_ended:
                self._note_ending(one)
            elif started > one.kill_at or (had_started and one.silent_for > self._longest_silence):
                self._kill(one, "does not answer")
            elif one.stalled_for > self._longest_silence:
                self._kill(one, "makes no progress")

    def _kill(self, one: _Supervised, fault: str) -> None:
        logger.error("Process %s %s, so it is killed.", one.process.pid, fault)
        one.process.kill()
        one.process.join(1)

    def _reap(self) -> None:
        self._keepers = [keeper for keeper in self._keepers if keeper.poll() is None]
        if os.getpid() == 1:
            programs.reap_orphans({one.process.pid for one in self._children})

    def _forget(self, one: _Supervised) -> None:
        self._children.remove(one)
        one.pipe.close()
        if one.keeper is not None and one.keeper.stdin is not None:
            one.keeper.stdin.close()
            self._keepers.append(one.keeper)

    def _note_ending(self, one: _Supervised) -> None:
        self._forget(one)
        if self._signals or one.was_stopped or one.farewell == child.RETIRED:
            return
        if one.farewell == child.EMPTIED:
            self._wanted -= 1
        elif one.has_started:
            # Replaced at once, since a job that kills its process does so a few times at most.
            logger.warning("Process %s %s, and is replaced.", one.process.pid, one.ending())
        else:
            reason = one.failure or f"The worker {one.ending()} while it was starting."
            if not self._has_started and self._changes:
                self._start_at = math.inf
                logger.error("%s It is tried again when a file changes.", reason)
                return
            if not self._has_started:
                raise RowqError(reason)
            self._backoff = min(self._backoff * 2 or 0.5, _LONGEST_BACKOFF)
            self._start_at = time.monotonic() + self._backoff
            logger.error("A process could not start; next try in %g s. %s", self._backoff, reason)


def _watch_sources(folders: list[str]) -> Iterator[Set[tuple[object, str]]]:
    """Each item has the changes since the last one, with their paths. Most are empty."""
    try:
        import watchfiles
    except ImportError:
        raise InvalidInput("--reload needs watchfiles. Install rowq's extra `reload`.") from None
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    # Python takes cached bytecode for current if the file's size and second are the same.
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    changes = watchfiles.watch(
        *{os.path.abspath(folder) for folder in folders if os.path.isdir(folder)},
        watch_filter=watchfiles.PythonFilter(),
        rust_timeout=1,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    try:
        next(changes)  # From here on no change is missed, so the application may be imported.
    except OSError as error:
        raise InvalidInput(f"--reload cannot watch the application's files: {error}") from None
    return changes
