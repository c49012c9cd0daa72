"""Upkeep for what plain SQL did to workflows and their children."""

from rowq.store.statement import Binder, Op, Tx
from rowq.store.workflows import endings, tables

_BATCH = 1_000
_SWEPT_ROWS = 10_000


def has_rows(tx: Tx) -> Op[bool]:
    """Whether there is anything to look through."""
    tests = [f"EXISTS (SELECT 1 FROM {table.name})" for table in tables.OWNED]
    return bool((yield from Binder().fetch(f"SELECT {' OR '.join(tests)}"))[0][0])


def find_unreported_children(tx: Tx) -> Op[bool]:
    """Returns whether there may be more."""
    records = yield from Binder().fetch(
        f"SELECT m.workflow_id, m.child_id {tables.open_children(tx.dialect)} "
        f"AND (SELECT o.id FROM rowq_messages o WHERE o.id = m.child_id) IS NULL LIMIT {_BATCH}"
    )
    yield from endings.reconcile(tx, [(workflow, id_) for workflow, id_ in records])
    return len(records) == _BATCH


def find_unreported_workflows(tx: Tx) -> Op[bool]:
    """Have the children cancelled whose workflow has ended."""
    records = yield from Binder().fetch(
        f"SELECT c.id FROM (SELECT DISTINCT m.workflow_id AS id {tables.open_children(tx.dialect)})"
        f" c WHERE (SELECT o.id FROM rowq_messages o WHERE o.id = c.id) IS NULL LIMIT {_BATCH}"
    )
    yield from tables.leave_wakeups(tx.dialect, [id_ for (id_,) in records], cancels=True)
    return False


class Sweep:
    """Looks for rows whose workflow is gone. They are rare and the tables are large, so each call
    reads one stretch of each table, and the next call goes on from there."""

    def __init__(self) -> None:
        self._after = dict.fromkeys(tables.OWNED, -1)

    def __call__(self, tx: Tx) -> Op[bool]:
        """Returns whether it found any, and has not come to the end."""
        goes_on = False
        for table, after in self._after.items():
            bind = Binder()
            records = yield from bind.fetch(
                f"SELECT m.workflow_id FROM {table.name} m WHERE m.workflow_id > {bind(after)} "
                f"ORDER BY m.workflow_id LIMIT {_SWEPT_ROWS}"
            )
            gone = yield from tables.vanished(tx.dialect, {id_ for (id_,) in records})
            yield from tables.leave_wakeups(tx.dialect, gone, cancels=True)
            has_more = len(records) == _SWEPT_ROWS
            self._after[table] = records[-1][0] if has_more else -1
            goes_on |= has_more and bool(gone)
        return goes_on
