"""The steps of workflows, on a database that the worker reaches directly."""

from collections.abc import Sequence
from functools import partial

from rowq.client.settler import lease_lost
from rowq.model.draft import Prepared
from rowq.model.flow import Flow
from rowq.model.outcome import LeaseId, LeaseStatus
from rowq.model.row import Row
from rowq.model.workflows import STARTED, StoredStep, Wait
from rowq.store.connections.database import Database
from rowq.store.connections.pool import Mode
from rowq.store.dialects.base import Dialect
from rowq.store.workflows import checkpoints, waits


class SqlWorkflowStore:
    """client/backends/backend.py explains each method."""

    def __init__(self, database: Database, dialect: Dialect) -> None:
        self._database = database
        self._recording = Mode.ONE_WRITE if dialect.has_writable_ctes else Mode.WRITE

    def load(self, row: Row) -> Flow[list[StoredStep]]:
        if row.workflow_state == STARTED:
            return (yield from self._database.read(partial(checkpoints.load, workflow_id=row.id)))
        if row.workflow_state is None:
            return []
        reopening = partial(checkpoints.reopen, lease=_lease(row))
        if (steps := (yield from self._database.transaction(reopening, repeatable=True))) is None:
            raise lease_lost(row.id)
        return steps

    def record(self, row: Row, step: StoredStep) -> Flow[bool]:
        recording = partial(checkpoints.record, lease=_lease(row), step=step)
        status = yield from self._database.transaction(
            recording, mode=self._recording, repeatable=True
        )
        if status is LeaseStatus.LOST:
            raise lease_lost(row.id)
        return status is LeaseStatus.CANCEL_REQUESTED

    def advance(self, row: Row, wait: Wait, drafts: Sequence[Prepared]) -> Flow[StoredStep]:
        advancing = partial(waits.advance, lease=_lease(row), wait=wait, drafts=drafts)
        if (step := (yield from self._database.transaction(advancing, repeatable=True))) is None:
            raise lease_lost(row.id)
        return step


def _lease(row: Row) -> LeaseId:
    return (row.id, row.lease_token or 0)
