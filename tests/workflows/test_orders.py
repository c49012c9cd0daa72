"""Orders under random kills, timeouts, cancels, requeues, dead letters and two versions of code.

The bank and the carrier are outside the database, and know a repeat by its key, as real ones do.
Workers run one job at a time, and each event may come between two jobs or in the middle of one.

For a longer search: ORDER_SEEDS=0:200 pytest tests/workflows/test_orders.py --timeout=0
"""

import contextlib
import os
import random
from collections import Counter

import pytest
import sqlalchemy as sa

import rowq
from tests.support.staging import rows
from tests.workflows.conftest import as_sync

SEEDS = {"sqlite": "0:4", "postgresql": "100:102", "mysql": "200:202", "mariadb": "300:302"}
ORDERS, TURNS = 8, 90
QUEUES = ("orders", "shipping", "letters")


class Killed(BaseException):
    """Whatever the worker writes after this is fenced out, since its lease has been counted."""


class World:
    def __init__(self, broker, engine, seed):
        self.broker, self.engine, self.chance = broker, engine, random.Random(seed)
        self.charged, self.refunded = set(), set()  # Each is an order and a provider.
        self.tickets, self.happened, self.is_calm = {}, Counter(), False

    # What steps and children do.

    def charge(self, order: int, provider: str) -> str:
        with self.trouble():
            self.refunded.discard((order, provider))  # A charge after its refund stands.
            self.charged.add((order, provider))
        return provider

    def refund(self, order: int, provider: str) -> None:
        with self.trouble():
            self.refunded.add((order, provider))

    def book(self, conn, order: int, entry: str) -> None:
        """On SQLite nothing else can be written while this transaction is open."""
        with self.trouble(is_alone=conn.dialect.name == "sqlite", can_undo=True):
            conn.execute(sa.text("INSERT INTO ledger VALUES (:o, :e)"), {"o": order, "e": entry})

    @contextlib.contextmanager
    def trouble(self, *, is_alone=False, can_undo=False):
        self._maybe_fail()
        yield
        if can_undo:
            self._maybe_fail()
        if self.is_calm or is_alone:
            return
        if self.chance.random() < 0.2:
            self.happened["unfinished event"] += 1  # Its error would pass for the step's.
            self.event()
            self.happened["unfinished event"] -= 1
        if self.chance.random() < 0.15:
            self.happened["kill"] += 1
            self._kill(rowq.current_delivery())

    def _maybe_fail(self):
        if not self.is_calm and self.chance.random() < 0.25:
            raise self.chance.choice([OSError, OSError, rowq.Fail])("down")

    def _kill(self, delivery):
        rows(self.engine, f"UPDATE rowq_messages SET due_at = sent_at WHERE id = {delivery.id}")
        self.broker.queue(delivery.queue).find(id=delivery.id).prioritize(0)
        raise Killed

    # What befalls them from outside.

    def event(self):
        broker, chance = self.broker, self.chance
        name = chance.choice(["approve"] * 4 + ["requeue"] * 3 + ["cancel", "time", "letters"])
        if name == "approve" and (case := broker.queue("approvals").take("ann")):
            case.finish(chance.random() < 0.8)
        elif name == "requeue":
            queue = broker.queue(chance.choice([*QUEUES, "approvals"]))
            self.happened[name] += queue.find(["live", "dead", "cancelled"]).requeue().changed
        elif name == "cancel":
            ticket = chance.choice(list(self.tickets.values()))
            self.happened[name] += ticket.cancel(force=chance.random() < 0.2).changed
        elif name == "time":
            rowq.testing.skip_ahead(broker, chance.choice([2, 2, 700, 2000]))
        elif name == "letters":
            for letter in broker.queue("letters").receive(2):
                self.happened["dead letter"] += 1
                letter.move(letter.died_in) if chance.random() < 0.3 else letter.ack("seen")


def declare(broker, world, is_new, is_async):
    options = {"max_attempts": 2, "backoff": rowq.fixed(0)}

    @broker.queue("shipping").task(guarantee="exactly_once", **options)
    def ship(order: int) -> None:
        world.book(rowq.current_delivery().conn, order, "shipped")

    async def fulfil(steps, order: int) -> None:
        provider, is_shipped = "old", False
        if is_new and await steps.changed("provider"):
            provider = "new"
        try:
            await steps.run(f"charge {provider}", world.charge, order, provider)
            await steps.transaction("book", world.book, order, "booked")
            if await steps.call("approve", rowq.Draft(order, queue="approvals"), timeout=3600):
                await steps.call("ship", ship.draft(order), timeout=600)
                is_shipped = True
        finally:
            if not is_shipped:
                await steps.run("refund", world.refund, order, provider)
                await steps.transaction("unbook", world.book, order, "unbooked")

    return broker.queue("orders").workflow(**options)(fulfil if is_async else as_sync(fulfil))


def run_one_job(broker, queue):
    with contextlib.suppress(rowq.RowqError):  # It says that it was not done.
        rowq.testing.drain(broker, [queue], max_jobs=0)


def walk(url, broker, engine, seed):
    world = World(broker, engine, seed)
    chance, orders = world.chance, broker.queue("orders")
    orders.configure(max_crashes=2, dead_letter=chance.choice(["letters", None]))
    broker.queue("shipping").configure(dead_letter="letters", history=chance.random() < 0.5)
    with rowq.connect(url) as old, rowq.connect(url) as new:
        fulfil = declare(old, world, False, is_async=False)
        declare(new, world, True, is_async=seed % 2 == 1)
        for order in range(100 * seed, 100 * seed + ORDERS):
            world.tickets[order] = fulfil.using(ttl=chance.choice([None, 2500])).send(order)
        for _ in range(TURNS):
            run_one_job(chance.choice([old, new]), chance.choice(["orders", "orders", "shipping"]))
            world.happened["diverged"] += orders.find(error="Diverged").count()
            if chance.random() < 0.6:
                world.event()
        # The deploy ends, and an operator requeues whatever died or was forced to end.
        world.is_calm = True
        for _ in range(3):
            for name in QUEUES:
                broker.queue(name).find(["live", "dead", "cancelled"]).requeue()
            rowq.testing.drain(new, skip_ahead=True)
    assert (orders.find().count(), world.happened["unfinished event"]) == (0, 0), seed
    return world


@pytest.mark.slow
def test_every_order_ends_charged_and_shipped_or_with_each_charge_refunded(
    url, broker, engine, database
):
    rows(engine, "CREATE TABLE ledger (n int, entry varchar(20))")
    happened = Counter()
    for seed in range(*map(int, os.environ.get("ORDER_SEEDS", SEEDS[database]).split(":"))):
        world = walk(url, broker, engine, seed)
        ledger = Counter(map(tuple, rows(engine, "SELECT n, entry FROM ledger")))
        assert set(ledger.values()) == {1}, seed
        for order, ticket in world.tickets.items():
            story = (seed, ticket.get().trail, ticket.steps())
            kept = [one for one in world.charged - world.refunded if one[0] == order]
            assert len(kept) == ledger[order, "shipped"], story
            assert ledger[order, "booked"] <= ledger[order, "shipped"] + ledger[order, "unbooked"]
            assert not (ledger[order, "shipped"] and ledger[order, "unbooked"]), story
            happened["shipped" if kept else "refunded"] += 1
        happened += world.happened
        for name in (*QUEUES, "approvals"):
            broker.queue(name).delete()
    assert set(happened) >= {"shipped", "refunded", "kill", "cancel", "requeue", "diverged"}, (
        happened
    )
