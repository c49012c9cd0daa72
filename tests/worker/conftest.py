import threading

import pytest

import rowq
from tests.support.staging import rows


@pytest.fixture
def drain(broker):
    return lambda **options: rowq.Worker(broker, **options).run(until_empty=True)


@pytest.fixture
def gate():
    """Holds handlers until the test opens it, or ends."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def effects(engine):
    """The numbers in a table that handlers write to."""
    rows(engine, "CREATE TABLE effects (n int)")
    return lambda: sorted(n for (n,) in rows(engine, "SELECT n FROM effects"))
