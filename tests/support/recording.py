"""Listens to the statements that rowq sends."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

from rowq.store.connections.drivers import Driver
from rowq.store.statement import Result, Statement


class Recorded(NamedTuple):
    text: str  # As the driver gets it.
    values: tuple[Any, ...]
    rows: Sequence[Sequence[Any]]


@contextmanager
def recording() -> Iterator[list[Recorded]]:
    recorded: list[Recorded] = []
    execute = Driver.execute

    def listen(driver: Driver, statement: Statement) -> Result:
        result = execute(driver, statement)
        recorded.append(Recorded(*statement.render(driver.style), result.rows))
        return result

    with patch.object(Driver, "execute", listen):
        yield recorded
