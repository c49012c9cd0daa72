"""Tells waiters that a queue may have work. It is only a hint, so every waiter also polls.

A listener is a thread that hears of other processes' sends, for as long as anyone waits.
"""

import logging
import selectors
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress

from rowq.model.flow import Flow, GrowingPause, drive, step
from rowq.store import awaited_queues
from rowq.store.connections.drivers import Driver
from rowq.store.connections.engines import is_pooled
from rowq.store.connections.opening import discard
from rowq.store.connections.pool import Pool
from rowq.store.statement import Statement

logger = logging.getLogger("rowq")


RingQueues = Callable[[Iterable[str]], None]

_RENEW_SECONDS = awaited_queues.AWAITED_SECONDS / 2


class Listener(ABC):
    def __init__(self, pool: Pool, ring: RingQueues) -> None:
        self._pool, self._ring = pool, ring
        self._lock = threading.Lock()
        self._expected: dict[str, float] = {}
        self._thread: threading.Thread | None = None
        self._closed = threading.Event()

    def expect(self, queue: str) -> None:
        with self._lock:
            is_new = queue not in self._expected
            self._expected[queue] = time.monotonic()
            if self._thread is None and not self._closed.is_set():
                thread = threading.Thread(target=self._run, name="rowq-listen", daemon=True)
                try:
                    thread.start()
                    self._thread = thread
                except RuntimeError as error:  # The next call tries again.
                    logger.debug("Wake-ups cannot start, and polling goes on: %s", error)
        if is_new:
            self._interrupt()

    def close(self) -> None:
        self._closed.set()
        self._interrupt()
        if thread := self._thread:
            thread.join(timeout=1)

    def _awaited(self) -> list[str]:
        with self._lock:
            oldest = time.monotonic() - awaited_queues.AWAITED_SECONDS
            self._expected = {queue: at for queue, at in self._expected.items() if at > oldest}
            return [] if self._closed.is_set() else list(self._expected)

    def _run(self) -> None:
        pause = 0.1
        while True:
            with self._lock:
                if self._closed.is_set() or not self._expected:
                    self._thread = None
                    return
            try:
                connection = self._pool.detached()
                try:
                    pause = 0.1
                    self._listen(self._pool.watched(connection))
                finally:
                    discard(connection)
            except Exception as error:
                logger.debug("Wake-ups are interrupted, and polling goes on: %s", error)
                self._closed.wait(pause)
                pause = min(pause * 2, 5)
                self._awaited()

    def _interrupt(self) -> None:  # noqa: B027 - a listener that polls needs no interrupting
        pass

    @abstractmethod
    def _listen(self, driver: Driver) -> None:
        """Ring until no queue is awaited."""


class SQLiteListener(Listener):
    """`data_version` changes when another connection commits, and costs microseconds to read."""

    def _listen(self, driver: Driver) -> None:
        seen = None
        while queues := self._awaited():
            version = driver.raw.execute("PRAGMA data_version").fetchall()
            if version != seen:
                self._ring(queues)
            # It cannot tell which queue changed, so with many it rings them less often.
            self._closed.wait(0.01 + (0.0005 * len(queues) if version != seen else 0))
            seen = version


class PostgreSQLListener(Listener):
    _interrupter: socket.socket | None = None

    def _interrupt(self) -> None:
        if interrupter := self._interrupter:
            with suppress(OSError):
                interrupter.send(b"!")

    def _listen(self, driver: Driver) -> None:
        raw, driver.is_own = driver.raw, False
        driver.use_autocommit()
        if driver.call(is_pooled, raw):
            logger.info("A connection pooler is in the way of LISTEN; polling instead.")
            self._closed.set()
            return
        channels: dict[str, str] = {}
        raw.add_notify_handler(lambda note: self._ring([channels.get(note.channel, "")]))
        interrupted, self._interrupter = socket.socketpair()
        self._interrupter.setblocking(False)
        with interrupted, self._interrupter, selectors.DefaultSelector() as selector:
            selector.register(raw.fileno(), selectors.EVENT_READ)
            selector.register(interrupted, selectors.EVENT_READ)
            renew_at = 0.0
            while queues := self._awaited():
                renews = time.monotonic() >= renew_at
                if renews:
                    renew_at = time.monotonic() + _RENEW_SECONDS
                self._follow(driver, channels, queues, renews)
                for key, _ in selector.select(renew_at - time.monotonic()):
                    if key.fileobj is interrupted:
                        interrupted.recv(4096)
                raw.pgconn.consume_input()
                while note := raw.pgconn.notifies():
                    self._ring([channels.get(note.relname.decode(), "")])

    def _follow(
        self, driver: Driver, channels: dict[str, str], queues: list[str], renews: bool
    ) -> None:
        dialect, new = self._pool.dialect, set(queues) - set(channels.values())
        for channel in [name for name, queue in channels.items() if renews and queue not in queues]:
            driver.execute(Statement(f"UNLISTEN {channel}"))
            del channels[channel]
        if added := {awaited_queues.channel(dialect, queue): queue for queue in new}:
            channels |= added
            driver.execute(Statement("; ".join(f"LISTEN {channel}" for channel in added)))
        registering = awaited_queues.register(dialect, queues if renews else new)
        drive(dialect.qualified(registering), driver.execute)
        self._ring(new)  # For whatever was sent before it listened.


def listener_for(pool: Pool, ring: RingQueues) -> Listener | None:
    if pool.family == "sqlite":
        return SQLiteListener(pool, ring)
    return PostgreSQLListener(pool, ring) if pool.engine.driver == "psycopg" else None


# A queue is not notified again for this long. A woken waiter looks a second time after its first
# pause, and so finds what was sent in between.
_NOTIFY_GAP = GrowingPause.FIRST * 0.75
# A queue that nobody waited on is left alone for this long. A new waiter polls quickly at first.
_UNHEARD_GAP = 0.03

Ring = Callable[[], None]


class Wakeups:
    """Waiters that want the same messages stand in a line, and only the first is woken."""

    def __init__(self, pool: Pool, listens: bool) -> None:
        self._lock = threading.Lock()
        self._lines: dict[str, dict[Hashable, list[Ring]]] = {}
        self._quiet_until: dict[str, float] = {}
        self._listens = listens
        self._listener: Listener | None = listener_for(pool, self.ring) if listens else None

    @contextmanager
    def waiting(self, queue: str, line: Hashable, ring: Ring) -> Iterator[Callable[[], bool]]:
        """Stand in line. Yields a function that tells whether this waiter is first."""
        with self._lock:
            waiters = self._lines.setdefault(queue, {}).setdefault(line, [])
            waiters.append(ring)
        try:
            yield lambda: waiters[0] is ring
        finally:
            with self._lock:
                was_first = waiters[0] is ring
                waiters.remove(ring)
                successor = waiters[0] if waiters and was_first else None
                if not waiters:
                    del self._lines[queue][line]
                if not self._lines[queue]:
                    del self._lines[queue]
            if successor:
                successor()

    def expect(self, queue: str) -> None:
        """Call before each sleep: other processes signal only queues that were lately awaited."""
        if self._listener:
            self._listener.expect(queue)

    def ring(self, queues: Iterable[str]) -> None:
        with self._lock:
            firsts = [line[0] for queue in queues for line in self._lines.get(queue, {}).values()]
        for ring in firsts:
            ring()

    def worth_notifying(self, queues: Iterable[str]) -> list[str]:
        if not self._listens:
            return []
        now = time.monotonic()
        with self._lock:
            quiet = {queue: until for queue, until in self._quiet_until.items() if until > now}
            due = [queue for queue in queues if queue not in quiet]
            self._quiet_until = quiet | dict.fromkeys(due, now + _NOTIFY_GAP)
        return due

    def is_quiet(self, queue: str) -> bool:
        return not self._listens or self._quiet_until.get(queue, 0) > time.monotonic()

    def unheard(self, queues: Iterable[str]) -> None:
        with self._lock:
            self._quiet_until |= dict.fromkeys(queues, time.monotonic() + _UNHEARD_GAP)

    def close(self) -> None:
        if self._listener:
            self._listener.close()


class Alarm:
    """An event that a thread or a task can wait for, and that any thread can set."""

    def __init__(self) -> None:
        self._rang = threading.Event()
        self._wake_task: Callable[[], object] | None = None

    def ring(self) -> None:
        self._rang.set()
        if wake := self._wake_task:
            with suppress(RuntimeError):  # Its loop has closed.
                wake()

    def clear(self) -> None:
        self._rang.clear()

    def wait(self, seconds: float) -> Flow[bool]:
        return step(lambda: self._rang.wait(seconds), lambda: self._wait_async(seconds))

    async def _wait_async(self, seconds: float) -> bool:
        import asyncio

        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        self._wake_task = lambda: loop.call_soon_threadsafe(woken.set)
        timer = loop.call_later(seconds, woken.set)
        try:
            if not self._rang.is_set():
                await woken.wait()
        finally:
            timer.cancel()
            self._wake_task = None
        return self._rang.is_set()
