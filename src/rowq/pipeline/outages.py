"""Lets Spark's long jobs sit out a database's restart."""

import time
from collections.abc import Callable
from typing import TypeVar

from rowq.client.broker import Broker, database_of
from rowq.model.errors import CommitInDoubt, DatabaseUnavailable
from rowq.model.flow import Flow, GrowingPause, run
from rowq.store.statement import Op, Tx

T = TypeVar("T")

OUTAGE = (DatabaseUnavailable, CommitInDoubt)
OUTAGE_SECONDS = 60.0


def patiently(flow: Callable[[], Flow[T]], seconds: float = OUTAGE_SECONDS) -> T:
    """Run something that is safe to repeat, waiting up to `seconds` for the database."""
    deadline, pauses = time.monotonic() + seconds, GrowingPause(2)
    while True:
        try:
            return run(flow())
        except OUTAGE:
            if time.monotonic() >= deadline:
                raise
        time.sleep(pauses.next())


def write(broker: Broker, build: Callable[[Tx], Op[T]], seconds: float = OUTAGE_SECONDS) -> T:
    return patiently(lambda: database_of(broker).transaction(build, repeatable=True), seconds)


def read(broker: Broker, build: Callable[[Tx], Op[T]], seconds: float = OUTAGE_SECONDS) -> T:
    return patiently(lambda: database_of(broker).read(build), seconds)
