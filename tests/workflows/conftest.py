import inspect

import pytest
import sqlalchemy as sa

import rowq
from tests.support.staging import rows


class _AwaitableSteps:
    """Lets a body that is written with `await` run as a sync workflow."""

    def __init__(self, steps):
        self._steps = steps

    def using(self, **options):
        return _AwaitableSteps(self._steps.using(**options))

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            return getattr(self._steps, name)(*args, **kwargs)

        return call


def as_sync(body):
    def sync(steps, *args, **kwargs):
        try:
            body(_AwaitableSteps(steps), *args, **kwargs).send(None)
        except StopIteration as finished:
            return finished.value

    sync.__name__, sync.__signature__ = body.__name__, inspect.signature(body)
    return sync


@pytest.fixture(params=["sync", "async"])
def workflow(request, queue):
    """Like `queue.workflow` for an async function, which runs once as it is and once as sync."""

    def declare(body=None, **options):
        if body is None:
            return lambda body: declare(body, **options)
        return queue.workflow(**options)(body if request.param == "async" else as_sync(body))

    return declare


@pytest.fixture
def drain(broker):
    return lambda **options: rowq.testing.drain(broker, **options)


@pytest.fixture
def effects(engine):
    """The numbers that `write` has committed."""
    rows(engine, "CREATE TABLE effects (n int)")
    return lambda: sorted(n for (n,) in rows(engine, "SELECT n FROM effects"))


@pytest.fixture
def others(broker):
    """A queue that no handler takes, so that the test ends its messages."""
    return broker.queue("others")


def write(conn, n: int) -> int:
    conn.execute(sa.text("INSERT INTO effects VALUES (:n)"), {"n": n})
    return n


def elsewhere(count, **options):
    return [rowq.Draft(n, queue="others", **options) for n in range(count)]


def states(ticket):
    return [(step.name, step.state) for step in ticket.steps()]


def stored_rows(engine):
    tables = ("rowq_steps", "rowq_children", "rowq_signals", "rowq_notes")
    return sum(rows(engine, f"SELECT COUNT(*) FROM {table}")[0][0] for table in tables)
