"""Tells waiters that a queue may have work. It is only a hint, so every waiter also polls.

A listener is a thread that hears of other processes' sends, for as long as anyone waits. On
PostgreSQL, NOTIFY takes a lock on the whole cluster at commit. So a listener enters its queues in
`rowq_waiters`, and only those are notified.
"""

import asyncio
import hashlib
import logging
import selectors
import socket
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import TypeVar

from msgspec.structs import replace

from rowq.model.errors import DatabaseError
from rowq.model.flow import Flow, GrowingPause, drive, step
from rowq.model.time import SECOND
from rowq.store.connections.drivers import Driver
from rowq.store.connections.engines import is_pooled
from rowq.store.connections.pool import Mode, Pool, discard, kept_driver
from rowq.store.dialects.base import Dialect
from rowq.store.statement import Binder, Op, Statement, Tx

T = TypeVar("T")
Ring = Callable[[], None]

logger = logging.getLogger("rowq")

_AWAITED_SECONDS = 20
# A queue is not notified again for this long. A woken waiter looks a second time after its first
# pause, and so finds what was sent in between.
_NOTIFY_GAP = GrowingPause.FIRST * 0.75
# A queue that nobody waited on is left alone for this long. A new waiter polls quickly at first.
_UNHEARD_GAP = 0.03


class Wakeups:
    """Waiters that want the same messages stand in a line, and only the first is woken."""

    def __init__(self, pool: Pool, is_on: bool) -> None:
        self._pool, self._lock = pool, threading.Lock()
        self._lines: dict[str, dict[Hashable, list[Ring]]] = {}
        self._quiet_until: dict[str, float] = {}
        self._notifies = is_on and pool.dialect.has_notify
        can_listen = pool.family == "sqlite" or pool.engine.driver == "psycopg"
        self._listener = _Listener(pool, self.ring) if is_on and can_listen else None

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

    def notify_inside(self, tx: Tx) -> Op[None]:
        """For a transaction that rowq does not commit by itself."""
        for queue in sorted(tx.woken) if self._notifies else ():
            yield _notification(tx.dialect, queue)

    def notify_behind(self, tx: Tx, write: Op[T]) -> Op[T]:
        """A NOTIFY right behind a lone write wakes its waiter a round trip sooner."""
        statement = next(write)
        [queue] = tx.woken or [""]  # A workflow's checkpoint wakes nobody.
        if queue and self._notifies and self._quiet_until.get(queue, 0) <= time.monotonic():
            statement = replace(statement, follow_up=_notification(tx.dialect, queue))
        result = yield statement
        if result.follow_up is not None:
            self._keep_quiet([queue], _NOTIFY_GAP if result.follow_up.rows else _UNHEARD_GAP)
        try:
            write.send(result)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        raise AssertionError("An operation that is one write had a second statement.")

    def wake_after(self, tx: Tx) -> None:
        """After the commit, so that NOTIFY's lock is never held while the log is flushed."""

        def notifying(queues: list[str]) -> Op[None]:
            for queue in queues:
                if not (yield _notification(tx.dialect, queue)).rows:
                    self._keep_quiet([queue], _UNHEARD_GAP)

        self.ring(tx.woken)
        now = time.monotonic()
        if self._notifies and (due := [q for q in tx.woken if self._quiet_until.get(q, 0) <= now]):
            self._keep_quiet(due, _NOTIFY_GAP)
            with suppress(DatabaseError):  # The write stands, and polling will find it.
                self._pool.run(notifying(due), Mode.ONE_WRITE)

    def close(self) -> None:
        if self._listener:
            self._listener.close()

    def _keep_quiet(self, queues: list[str], seconds: float) -> None:
        now = time.monotonic()
        with self._lock:
            quiet = {queue: until for queue, until in self._quiet_until.items() if until > now}
            self._quiet_until = quiet | dict.fromkeys(queues, now + seconds)


class _Listener:
    def __init__(self, pool: Pool, ring: Callable[[Iterable[str]], None]) -> None:
        self._pool, self._ring = pool, ring
        self._lock = threading.Lock()
        self._expected: dict[str, float] = {}
        self._thread: threading.Thread | None = None
        self._interrupter: socket.socket | None = None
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
            oldest = time.monotonic() - _AWAITED_SECONDS
            self._expected = {queue: at for queue, at in self._expected.items() if at > oldest}
            return [] if self._closed.is_set() else list(self._expected)

    def _run(self) -> None:
        listen = self._watch_file if self._pool.family == "sqlite" else self._listen_to_server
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
                    listen(self._pool.set_deadline(kept_driver(connection)))
                finally:
                    discard(connection)
            except Exception as error:
                logger.debug("Wake-ups are interrupted, and polling goes on: %s", error)
                self._closed.wait(pause)
                pause = min(pause * 2, 5)
                self._awaited()

    def _interrupt(self) -> None:
        if interrupter := self._interrupter:
            with suppress(OSError):
                interrupter.send(b"!")

    def _watch_file(self, driver: Driver) -> None:
        """`data_version` changes when another connection commits, and is read in microseconds."""
        seen = None
        while queues := self._awaited():
            version = driver.raw.execute("PRAGMA data_version").fetchall()
            if version != seen:
                self._ring(queues)
            # It cannot tell which queue changed, so with many it rings them less often.
            self._closed.wait(0.01 + (0.0005 * len(queues) if version != seen else 0))
            seen = version

    def _listen_to_server(self, driver: Driver) -> None:
        raw = driver.raw
        raw.autocommit, driver.is_own = True, False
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
                    renew_at = time.monotonic() + _AWAITED_SECONDS / 2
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
        if added := {channel_of(dialect, queue): queue for queue in new}:
            channels |= added
            driver.execute(Statement("; ".join(f"LISTEN {channel}" for channel in added)))
        registering = _register(dialect, queues if renews else new)
        drive(dialect.qualified(registering), driver.execute)
        self._ring(new)  # For whatever was sent before it listened.


def channel_of(dialect: Dialect, queue: str) -> str:
    """Channels belong to the whole database, so each schema's get other names."""
    key = (dialect.schema_name or "").encode()
    return f"rowq_{hashlib.blake2b(queue.encode(), digest_size=12, key=key).hexdigest()}"


def _register(dialect: Dialect, queues: Iterable[str]) -> Op[None]:
    """Rows are written in order, so that two listeners cannot deadlock."""
    if names := [(queue,) for queue in sorted(queues)]:
        bind = Binder()
        until = dialect.after(bind(_AWAITED_SECONDS * SECOND))
        yield bind.statement(
            f"INSERT INTO rowq_waiters (queue, waiting_until) SELECT g.queue, {until} "
            f"FROM {dialect.given(bind, {'queue': 'name'}, names)} "
            + dialect.upsert("rowq_waiters", ["queue"], {"waiting_until": until})
        )


@lru_cache(maxsize=256)
def _notification(dialect: Dialect, queue: str) -> Statement:
    """It gives a row if anyone awaits the queue."""
    bind = Binder(has_one_plan=True)
    return bind.statement(
        f"SELECT pg_notify({bind(channel_of(dialect, queue))}, '') FROM rowq_waiters "
        f"WHERE queue = {bind(queue)} AND waiting_until > {dialect.now}"
    )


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
