"""The public face of a worker."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import ExitStack

from rowq.client.broker import Broker
from rowq.client.queue import Queue
from rowq.model.limits import check_integer
from rowq.model.time import Duration, to_seconds
from rowq.worker.main_thread import handling_signals, sparing_old_objects
from rowq.worker.runtime import Runtime


class Worker:
    """Runs the broker's handlers and schedules in this process.

    `grace` is how long running jobs get to finish after `stop`; then their messages are released.
    """

    def __init__(
        self,
        broker: Broker,
        queues: Iterable[str | Queue] | None = None,
        concurrency: int = 8,
        lease: Duration = 30,
        *,
        grace: Duration = 25,
    ) -> None:
        self._runtime = Runtime(
            broker,
            queues,
            check_integer(concurrency, "concurrency", 1, 10_000),
            to_seconds(lease, "lease", positive=True),
            to_seconds(grace, "grace"),
        )

    @property
    def name(self) -> str:
        return self._runtime.name

    @property
    def healthy(self) -> bool:
        """Whether it is running, turns its loop, reaches its database and keeps its leases."""
        return self._runtime.healthy

    def run(self, until_empty: bool = False) -> None:
        """Work until `stop`, or on the main thread until SIGTERM or SIGINT.

        With `until_empty`, also end once nothing that it could handle is ready, running or
        retrying.
        """
        self._runtime.prepare()
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                stack.enter_context(handling_signals(self._runtime.on_signal))
                stack.enter_context(sparing_old_objects())
            self._runtime.serve(until_empty)

    def start(self, until_empty: bool = False) -> Worker:
        """Run in a background thread."""
        self._runtime.prepare()
        self._runtime.serve_in_thread(until_empty, lambda: None)
        return self

    def stop(self, grace: Duration | None = None, *, wait: bool = True) -> None:
        """Claim no more, let running jobs finish within the grace period, and release the rest."""
        self._runtime.stop(None if grace is None else to_seconds(grace, "grace"), wait=wait)

    def __enter__(self) -> Worker:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    async def __aenter__(self) -> Worker:
        """Like `start`, but async handlers run on this event loop, and can share its clients."""
        import asyncio

        def start(event_loop: asyncio.AbstractEventLoop) -> None:
            self._runtime.prepare(event_loop)
            self._runtime.serve_in_thread(False, lambda: None)

        starting = asyncio.ensure_future(asyncio.to_thread(start, asyncio.get_running_loop()))
        try:
            await asyncio.shield(starting)
        except asyncio.CancelledError:  # The thread cannot be, and would leave a worker running.
            await asyncio.wait([starting])
            if starting.exception() is None:
                await asyncio.to_thread(self.stop, 0)
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        import asyncio

        await asyncio.to_thread(self.stop)


def runtime_of(worker: Worker) -> Runtime:
    return worker._runtime  # noqa: SLF001
