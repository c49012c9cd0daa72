"""A worker whose handlers do not ask whether they hold their lease, so fencing must save them.

The exception is the handler of a message that "lingers", which stops as soon as it is told to.
On a server's URL, the worker takes only queues whose handlers need no database.
"""

import asyncio
import logging
import os
import time

import sqlalchemy as sa

import rowq
from tests.chaos.actors.part import (
    AT_LEAST_ONCE,
    AT_MOST_ONCE,
    CHILD_QUEUES,
    CONCURRENCY,
    EXACTLY_ONCE,
    LEASE_SECONDS,
    REMOTE,
    TENANTS,
    WORKFLOWS,
    Part,
)
from tests.chaos.actors.unfenced import take_out_fencing

_DIRECT_QUEUES = (EXACTLY_ONCE, AT_LEAST_ONCE, AT_MOST_ONCE, TENANTS, WORKFLOWS)
_REMOTE_QUEUES = (REMOTE, AT_MOST_ONCE, TENANTS)
_EFFECT = sa.text("INSERT INTO chaos_effects (name, run) VALUES (:name, :run)")


class Handlers:
    def __init__(self, part: Part, broker: rowq.Broker) -> None:
        self._part = part
        self._onward = broker.queue(AT_LEAST_ONCE)
        backoff = rowq.fixed(0.05)
        self._onward.handler(backoff=backoff)(self.unprotected)
        broker.queue(REMOTE).handler(backoff=backoff)(self.unprotected)
        broker.queue(TENANTS).handler(backoff=backoff)(self.unprotected)
        broker.queue(WORKFLOWS).workflow(kind="workflow", backoff=backoff)(self.workflow)
        broker.queue(AT_MOST_ONCE).handler(guarantee="at_most_once")(self.unprotected)
        register = broker.queue(EXACTLY_ONCE).handler
        options = {"guarantee": "exactly_once", "backoff": backoff}
        register(kind="sync", **options)(self.exactly_once)
        register(kind="async", **options)(self.exactly_once_async)
        register(kind="batch", batch=5, **options)(self.exactly_once_batch)

    def unprotected(self, delivery: rowq.Delivery) -> str:
        """No transaction undoes what this does, so it matters who else runs at the same time."""
        run = self._begin(delivery, group=delivery.group and f"{delivery.queue} {delivery.group}")
        try:
            self._work(delivery, delivery.payload, run)
            return self._end(delivery, run)
        except BaseException:
            self._part.record("left", run=run)
            raise

    def exactly_once(self, delivery: rowq.Delivery) -> str:
        run = self._begin(delivery)
        delivery.conn.execute(_EFFECT, {"name": delivery.payload["name"], "run": run})
        if delivery.payload["fate"] == "forwards":
            self._onward.send(_follow_up(delivery), conn=delivery.conn)
        self._work(delivery, delivery.payload, run)
        return self._end(delivery, run)

    async def exactly_once_async(self, delivery: rowq.Delivery) -> str:
        run = self._begin(delivery)
        await delivery.conn.execute(_EFFECT, {"name": delivery.payload["name"], "run": run})
        if delivery.payload["fate"] == "forwards":
            await self._onward.aio.send(_follow_up(delivery), conn=delivery.conn)
        await asyncio.sleep(delivery.payload.get("seconds", 0))
        return self._end(delivery, run)

    def exactly_once_batch(self, deliveries: list[rowq.Delivery]) -> list[str]:
        return [self.exactly_once(delivery) for delivery in deliveries]

    def workflow(self, steps: rowq.Steps, name: str, fate: str, seconds: float = 0) -> str:
        """Its result lists the runs that its steps and children say they were."""
        plan = {"name": name, "fate": fate, "seconds": seconds}
        first = steps.transaction("first", self._step, plan)
        children = [
            rowq.Draft({"name": f"{name}>{queue}", "fate": "plain"}, queue=queue)
            for queue in CHILD_QUEUES
        ]
        answers = steps.gather("children", children)
        steps.sleep("rest", seconds)
        return " ".join([first, steps.transaction("last", self._step, plan), *answers])

    def _step(self, conn: sa.Connection, plan: dict) -> str:
        delivery = rowq.current_delivery()
        run = self._part.begin_run(plan, delivery.last_attempt_at.isoformat())
        conn.execute(_EFFECT, {"name": plan["name"], "run": run})
        self._work(delivery, plan, run)
        return run

    def _begin(self, delivery: rowq.Delivery, **facts: object) -> str:
        return self._part.begin_run(delivery.payload, delivery.last_attempt_at.isoformat(), **facts)

    def _work(self, delivery: rowq.Delivery, plan: dict, run: str) -> None:
        if seconds := plan.get("seconds"):
            time.sleep(seconds)
        if sleep := {"stalls": time.sleep, "lingers": delivery.sleep}.get(plan["fate"]):
            gates = [self._part.folder / "gates" / name for name in (run, plan["name"])]
            while not any(gate.exists() for gate in gates):
                sleep(0.01)

    def _end(self, delivery: rowq.Delivery, run: str) -> str:
        fate = delivery.payload["fate"]
        if fate == "dies":
            raise rowq.Fail("As planned")
        if fate == "fails_once" and delivery.attempts == 1:
            raise rowq.Retry(reason="As planned")
        self._part.record("ended", run=run)
        return run


def _follow_up(delivery: rowq.Delivery) -> dict:
    return {"name": f"{delivery.payload['name']}>", "fate": "plain"}


def main() -> None:
    part = Part()
    logging.basicConfig(format="%(asctime)s %(message)s")
    if os.environ.get("CHAOS_WITHOUT_FENCING"):
        take_out_fencing()
    with rowq.connect() as broker:
        Handlers(part, broker)
        queues = _REMOTE_QUEUES if part.is_remote else _DIRECT_QUEUES
        times = {"lease": LEASE_SECONDS, "grace": LEASE_SECONDS}
        with rowq.Worker(broker, queues=queues, concurrency=CONCURRENCY, **times):
            part.record("ready")
            while not part.is_over:
                time.sleep(0.05)


if __name__ == "__main__":
    main()
