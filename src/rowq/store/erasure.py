"""Finds and removes all that is stored of one tenant, in short transactions.

No index leads from a tenant to its rows, so each table is read in the order of its primary key, a
window at a time and with no lock. The tables come from the declared schema. One with a `tenant`
column loses that tenant's rows, and one with a `workflow_id` loses those of its messages. The few
that hold a tenant's data in some other way have a sweep of their own below.

An erasure that is under way has a row in `rowq_erasures`, so that upkeep can finish it. Each batch
locks that row first. So a process that is late cannot remove what was sent after the erasure ended.
It begins by pausing the tenant in every queue, and cannot end while one of those pauses is left.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import msgspec

from rowq.model.draft import ATTACHED_PREFIX, Prepared
from rowq.model.outcome import LeaseId, Receipt
from rowq.model.payload import read_json, write_json
from rowq.model.row import Row
from rowq.model.settings import UNTIL_RESUMED
from rowq.store import workers
from rowq.store.dialects.base import Dialect
from rowq.store.gates.limits import LIMITS, Owner
from rowq.store.layouts.own import HISTORY, LIVE
from rowq.store.messages import edit
from rowq.store.schema.tables import TABLES, table_named
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey, Table
from rowq.store.workflows.tables import STEPS, listed

ERASURES = Table("rowq_erasures", name="name")
WINDOW_ROWS = 10_000

_SILENT_SECONDS = 60  # After this long without a batch, upkeep takes an erasure over.
_read_drafts = msgspec.json.Decoder(list[Prepared]).decode


class Batch(NamedTuple):
    """Locked rows of one table, to be removed."""

    tenant: str
    table: Table
    keys: list[PrimaryKey]
    removed: Counter[str]  # Rows by table, to which the removal adds.
    spared: Collection[LeaseId]  # Those of the job that asked for the erasure.


class Sweep(NamedTuple):
    table: Table
    test: Callable[[Dialect, Binder, str], str]  # SQL for the rows to look at, given the tenant.
    remove: Callable[[Tx, Batch], Op[None]]
    # Otherwise the test passes leftovers that may be anyone's, so a busy database always has some.
    is_exact: bool = True
    batch_rows: int = 200


def begin(tx: Tx, tenant: str) -> Op[None]:
    due_at = tx.dialect.from_now(_SILENT_SECONDS)
    yield from ERASURES.put(tx.dialect, {"name": tenant}, due_at=due_at)
    yield from _pause(tx, tenant, (yield from workers.known_queues(tx)))


def _pause(tx: Tx, tenant: str, queues: Collection[str]) -> Op[None]:
    dialect, bind = tx.dialect, Binder()
    owners = [Owner(one, tenant) for one in sorted(queues) if not one.startswith(ATTACHED_PREFIX)]
    yield from LIMITS.ensure(dialect, owners)
    changes = {"paused_until": dialect.moment(bind(UNTIL_RESUMED))}
    yield from LIMITS.update(dialect, owners, changes, bind)


def end(tx: Tx, tenant: str) -> Op[bool]:
    """False if another process has just begun it again, or found more."""
    bind = Binder()
    if (yield from ERASURES.select(tx.dialect, [(tenant,)], "m.name", lock="update")):
        if (yield from bind.fetch(f"SELECT 1 FROM {LIMITS.name} WHERE tenant = {bind(tenant)}")):
            return False
        yield from ERASURES.delete(tx.dialect, [(tenant,)])
    return True


def leave_to_upkeep(tx: Tx, tenant: str, running: Sequence[int]) -> Op[None]:
    values = {"running": write_json(running)}
    return ERASURES.save(tx.dialect, (tenant,), values, due_at=tx.dialect.now)


def left_to_upkeep(tx: Tx) -> Op[list[str]]:
    """The tenants whose erasure nobody is working on, and that waits for no job."""
    records = yield from Binder().fetch(
        f"SELECT name, running FROM rowq_erasures WHERE due_at <= {tx.dialect.now}"
    )
    tenants = []
    for tenant, running in records:
        if not (yield from still_running(tx, read_json(running or "[]"))):
            tenants.append(tenant)
    return tenants


def removed_so_far(tx: Tx, tenant: str) -> Op[dict[str, int]]:
    records = yield from ERASURES.select(tx.dialect, [(tenant,)], "m.removed")
    return read_json(records[0][0] or "{}") if records else {}


def still_running(tx: Tx, ids: Collection[int]) -> Op[list[Row]]:
    rows = yield from LIVE.load(tx.dialect, [(id_,) for id_ in ids])
    return [row for row in rows if row.is_running]


def readers(tx: Tx) -> Op[list[list[str]]]:
    """The names of the exports, and of the streams. What they wrote lies outside the database."""
    found = []
    for table in ("rowq_exports", "rowq_streams"):
        records = yield from Binder().fetch(f"SELECT name FROM {table} ORDER BY name")
        found.append([name for (name,) in records])
    return found


def find(
    tx: Tx, tenant: str, sweep: Sweep, after: PrimaryKey | None
) -> Op[tuple[list[PrimaryKey], PrimaryKey | None]]:
    """The matches in the window after `after`, and that window's end unless it is the last."""
    dialect, bind, table = tx.dialect, Binder(), sweep.table
    key, columns = ", ".join(table.key_columns), [f"m.{name}" for name in table.key_columns]
    start = dialect.beyond(columns, table.bind_key(dialect, bind, after)) if after else "TRUE"
    test = sweep.test(dialect, bind, tenant)
    window = (
        f"SELECT {key}, CASE WHEN {test} THEN 1 ELSE 0 END AS is_match "
        f"FROM {table.name} m WHERE {start} ORDER BY {key} LIMIT {WINDOW_ROWS}"
    )
    numbered = f"SELECT w.*, ROW_NUMBER() OVER (ORDER BY {key}) AS nth FROM ({window}) w"
    records = yield from bind.fetch(
        f"SELECT * FROM ({numbered}) n WHERE is_match = 1 OR nth = {WINDOW_ROWS} ORDER BY nth"
    )
    is_full = records and records[-1][-1] == WINDOW_ROWS
    matches = [tuple(key) for *key, is_match, _ in records if is_match]
    return matches, tuple(records[-1][:-2]) if is_full else None


def remove(
    tx: Tx, tenant: str, sweep: Sweep, keys: Sequence[PrimaryKey], spared: Collection[LeaseId]
) -> Op[tuple[dict[str, int], list[PrimaryKey]] | None]:
    """Gives all that the erasure has removed so far, and those of the rows that are still there.
    None if the erasure has ended."""
    dialect, table, key = tx.dialect, sweep.table, sweep.table.key_list(tx.dialect)
    stored = yield from ERASURES.select(dialect, [(tenant,)], "m.removed", lock="update")
    if not stored:
        return None

    def matching(among: Sequence[PrimaryKey]) -> Op[list[PrimaryKey]]:
        bind = Binder()
        test = sweep.test(dialect, bind, tenant)
        records = yield from table.select(dialect, among, key, where=test, bind=bind)
        return list(map(tuple, records))

    locked = yield from table.select(dialect, keys, key, lock="update", skip=True)
    removed = Counter(read_json(stored[0][0] or "{}"))
    # The test is a statement of its own, so that it sees all that was committed before the locks.
    if found := (yield from matching(list(map(tuple, locked)))):
        yield from sweep.remove(tx, Batch(tenant, table, found, removed, spared))
    values = {"removed": write_json(dict(+removed))}
    yield from ERASURES.save(dialect, (tenant,), values, due_at=dialect.from_now(_SILENT_SECONDS))
    passed_over = set(keys) - set(map(tuple, locked))
    return dict(+removed), (yield from matching(keys if sweep.is_exact else list(passed_over)))


def _tables_with(column: str) -> list[Table]:
    return [table_named(name) for name, spec in TABLES.items() if column in spec.columns]


def _delete(tx: Tx, batch: Batch) -> Op[None]:
    batch.removed[batch.table.name] += len(batch.keys)
    return batch.table.delete(tx.dialect, batch.keys)


def _delete_where(tx: Tx, batch: Batch, table: Table, bind: Binder, test: str) -> Op[None]:
    records = yield from bind.fetch(
        f"SELECT {table.key_list(tx.dialect)} FROM {table.name} m WHERE {test}"
    )
    yield from _delete(tx, batch._replace(table=table, keys=list(map(tuple, records))))


def _is_theirs(dialect: Dialect, bind: Binder, tenant: str) -> str:
    return f"m.tenant = {bind(tenant)}"


def _remove_live(tx: Tx, batch: Batch) -> Op[None]:
    """A queue may be newer than the erasure, so the tenant is paused in each once more."""
    rows = yield from LIVE.load(tx.dialect, batch.keys, state=True)
    yield from _pause(tx, batch.tenant, {row.queue for row in rows})
    running = [r for r in rows if r.is_running and (r.id, r.lease_token) not in batch.spared]
    yield from edit.cancel(force=True)(tx, LIVE, running)
    # Read again, since that may have ended the children of a workflow.
    waiting = [row for row in (yield from LIVE.load(tx.dialect, batch.keys)) if not row.is_running]
    staying = {row.id for row in (yield from edit.delete(tx, LIVE, waiting)).busy}
    gone = [row for row in waiting if row.id not in staying]
    batch.removed[batch.table.name] += len(gone)
    yield from _remove_belongings(tx, batch, gone)


def _remove_history(tx: Tx, batch: Batch) -> Op[None]:
    """Unlike `delete`, this keeps nothing back for an export."""
    rows = yield from HISTORY.load(tx.dialect, batch.keys)
    yield from _delete(tx, batch)
    yield from _remove_belongings(tx, batch, rows)


def _remove_belongings(tx: Tx, batch: Batch, rows: Sequence[Row]) -> Op[None]:
    """What other tables keep under these messages' ids."""
    if not (ids := {row.id for row in rows}):
        return
    for table in _OF_WORKFLOWS:
        yield from _delete_where(tx, batch, table, Binder(), f"m.workflow_id IN {listed(ids)}")
    if any(row.trail for row in rows):  # Whatever a person has held has a trail.
        shown = yield from Binder().fetch(
            "SELECT person, lease_token, receipt FROM rowq_inboxes WHERE receipt IS NOT NULL"
        )
        receipts = ((tuple(key), Receipt.parse(receipt)) for *key, receipt in shown)
        keys = [
            key
            for key, one in receipts
            if type(one.id) is int and one.id in ids and not one.queue.startswith(ATTACHED_PREFIX)
        ]
        yield from _delete(tx, batch._replace(table=table_named("rowq_inboxes"), keys=keys))


def _empty_answers(tx: Tx, batch: Batch) -> Op[None]:
    """The workflow is someone else's, and must go on knowing that it had this child. One that
    succeeded with no result has nothing to lose. A failed step quotes its first failed child."""
    dialect, table = tx.dialect, batch.table
    batch.removed[table.name] += len(batch.keys)
    key = table.key_list(dialect)
    dead = yield from table.select(dialect, batch.keys, key, where="m.state = 'dead'")
    for workflow, child in dead:
        bind = Binder()
        quotes = dialect.contains("m.error", bind(f"Message {child} is dead"))
        steps = yield from bind.fetch(
            f"SELECT {STEPS.key_list(dialect)} FROM {STEPS.name} m "
            f"WHERE m.workflow_id = {workflow:d} AND {quotes}"
        )
        yield from STEPS.update(dialect, steps, {"error": f"'Message {child:d} was deleted'"})
    has_answer = "(m.state <> 'done' OR m.result IS NOT NULL)"
    lost = yield from table.select(dialect, batch.keys, key, where=has_answer)
    yield from table.update(
        dialect, lost, {"state": "'deleted'", "result": "NULL", "error": "NULL"}
    )
    yield from table.update(dialect, batch.keys, {"tenant": "NULL"})


def _remove_limits(tx: Tx, batch: Batch) -> Op[None]:
    """A row with only a pause is not counted, since the erasure has made such rows itself."""
    limited = yield from LIMITS.select(tx.dialect, batch.keys, "1", where="m.settings IS NOT NULL")
    batch.removed[LIMITS.name] += len(limited)
    yield from LIMITS.delete(tx.dialect, batch.keys)


def _searches_for_tenant(dialect: Dialect, bind: Binder, tenant: str) -> str:
    return dialect.contains("m.request", bind(f'"tenant":{write_json(tenant)}'))


def _remove_confirmations(tx: Tx, batch: Batch) -> Op[None]:
    bind = Binder()
    theirs = f"m.confirmation IN ({', '.join(bind(name) for (name,) in batch.keys)})"
    yield from _delete_where(tx, batch, table_named("rowq_confirmation_parts"), bind, theirs)
    yield from _delete(tx, batch)


def _may_have_their_drafts(dialect: Dialect, bind: Binder, tenant: str) -> str:
    return f"m.format = 'drafts' AND {dialect.contains('m.body', bind(write_json(tenant)))}"


def _remove_staged_drafts(tx: Tx, batch: Batch) -> Op[None]:
    """A chunk that Spark has yet to publish may hold several tenants' messages."""
    [(body,)] = yield from batch.table.select(tx.dialect, batch.keys, "m.body")
    drafts = _read_drafts(body)
    if len(others := [one for one in drafts if one.tenant != batch.tenant]) < len(drafts):
        batch.removed[batch.table.name] += len(drafts) - len(others)
        yield from batch.table.save(tx.dialect, batch.keys[0], {"body": write_json(others)})


def _has_no_member(dialect: Dialect, bind: Binder, tenant: str) -> str:
    members = dialect.using_index("rowq_messages", "rowq_messages_group", "o")
    same = "o.group_key = m.group_key AND o.queue = m.queue"
    return f"NOT EXISTS (SELECT 1 FROM {members} WHERE {same})"


def _has_no_workflow(table: Table) -> Callable[[Dialect, Binder, str], str]:
    """An open child's row has no data, and stays until upkeep has cancelled that child."""
    tests = [
        f"NOT EXISTS (SELECT 1 FROM {name} o WHERE o.id = m.workflow_id)"
        for name in ("rowq_messages", "rowq_history")
    ]
    tests += ["m.state <> 'open'"] * (table.name == "rowq_children")
    return lambda *_: " AND ".join(tests)


# A table with no text holds only ids, such as the notes that tell a workflow to look again.
_OF_WORKFLOWS = [
    table
    for table in _tables_with("workflow_id")
    if any(spec.startswith("text") for spec in TABLES[table.name].columns.values())
]
_OWN_WAYS = {"rowq_messages", "rowq_history", "rowq_children", "rowq_schedules", LIMITS.name}

# These turn into messages, so they go first. One that is locked may be doing so just now.
SOURCES = [
    Sweep(table_named("rowq_schedules"), _is_theirs, _delete),
    Sweep(table_named("rowq_staged"), _may_have_their_drafts, _remove_staged_drafts, False, 1),
]
LIVE_MESSAGES = Sweep(LIVE.table, _is_theirs, _remove_live)
ENDED_MESSAGES = Sweep(HISTORY.table, _is_theirs, _remove_history)
# Live messages need their keys and their tenant's pause, so these wait until none is left.
THE_REST = [
    Sweep(table_named("rowq_confirmations"), _searches_for_tenant, _remove_confirmations),
    # Of messages that were deleted earlier, so that nothing says whose they were.
    *(Sweep(table, _has_no_workflow(table), _delete, False) for table in _OF_WORKFLOWS),
    Sweep(table_named("rowq_groups"), _has_no_member, _delete, False),
    Sweep(table_named("rowq_children"), _is_theirs, _empty_answers),
    *(
        Sweep(one, _is_theirs, _delete)
        for one in _tables_with("tenant")
        if one.name not in _OWN_WAYS
    ),
    Sweep(LIMITS, _is_theirs, _remove_limits),
]
