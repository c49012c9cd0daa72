"""A key has one live message; a second send is ignored, or replaces it. A key belongs to its queue,
tenant and kind.

A unique index on the messages could not do this: a key can stay taken after its message has ended,
and a replacement must wait beside the running message that it replaces. So keys have a table of
their own, whose primary key is the constraint. A row names the newest message with the key, and
the running one that this waits for. Whoever waits for locks takes a key's row before its messages,
so that two transactions cannot deadlock on them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from rowq.model.draft import Prepared
from rowq.model.errors import DatabaseError
from rowq.model.row import BEHIND_KEY, Row
from rowq.model.settings import Settings
from rowq.model.time import SECOND
from rowq.store.dialects.base import Dialect
from rowq.store.faults import Fault, fault_of
from rowq.store.layouts.own import LIVE
from rowq.store.statement import Op, Statement, Tx
from rowq.store.table import PrimaryKey, Records, Table

KEYS = Table("rowq_keys", queue="name", tenant="name", kind="name", dedupe_key="name")


@dataclass
class Owners:
    """Who has a key."""

    live: list[Row] = field(default_factory=list)  # A running message, then its replacement.
    kept_for: int | None = None  # A message for which it is reserved, though no live row has it.


def key_of(message: Row | Prepared, queue: str | None = None) -> PrimaryKey:
    return (queue or message.queue, message.tenant or "", message.kind or "", message.dedupe_key)


def lock(
    tx: Tx, keys: set[PrimaryKey], *, to_replace: bool = False
) -> Op[dict[PrimaryKey, Owners]]:
    """Lock keys and their messages until commit, so that a message which stands in for the
    caller's send cannot run before the caller's data is visible."""
    dialect = tx.dialect
    yield from KEYS.ensure(dialect, keys)
    columns = (
        f"{KEYS.key_list(dialect)}, m.previous_id, m.message_id, "
        f"CASE WHEN m.keep_until > {dialect.now} THEN m.kept_for END"
    )
    records = yield from KEYS.select(dialect, keys, columns, lock="update")
    found = {tuple(key): (older, newest, kept_for) for *key, older, newest, kept_for in records}
    ids = [(id_,) for *live, _ in found.values() for id_ in live if id_ is not None]
    # A running message is not locked: that would stop its heartbeat. The key's lock keeps it live.
    messages = {row.id: row for row in (yield from LIVE.load(dialect, ids)) if row.is_running}
    waiting = [key for key in ids if key[0] not in messages]
    messages |= {row.id: row for row in (yield from _lock_messages(tx, waiting, to_replace))}
    # An id with no row is that of a message that plain SQL deleted.
    return {
        key: Owners([messages[id_] for id_ in live if id_ in messages], kept_for)
        for key, (*live, kept_for) in found.items()
    }


def _lock_messages(tx: Tx, ids: list[PrimaryKey], to_replace: bool) -> Op[list[Row]]:
    load = LIVE.load(tx.dialect, ids, lock="update" if to_replace else "share")
    if to_replace or not (ids and tx.borrowed and tx.dialect.error_aborts_transaction):
        return (yield from load)
    # Above READ COMMITTED, locking a message that was claimed since the snapshot is an error.
    yield Statement("SAVEPOINT rowq_key")
    try:
        messages = yield from load
    except DatabaseError as error:
        if fault_of(error) is not Fault.CONFLICT:
            raise
        yield Statement("ROLLBACK TO SAVEPOINT rowq_key")
        messages = yield from LIVE.load(tx.dialect, ids)
    yield Statement("RELEASE SAVEPOINT rowq_key")
    return messages


def assign(dialect: Dialect, owners: Mapping[PrimaryKey, tuple[int, int | None]]) -> Op[None]:
    """Give locked keys to a message each, and name the one that it waits for."""
    changes = {"message_id": "g.newest", "previous_id": "g.previous"}
    changes |= {"kept_for": "NULL", "keep_until": "NULL"}
    records = [(*key, *ids) for key, ids in owners.items()]
    yield from KEYS.update(dialect, records, changes, newest="int", previous="int")


def reserve(dialect: Dialect, records: Records) -> Op[None]:
    """Keep locked keys taken for a while. A record is the key, a message's id and the span."""
    kept = {"message_id": "NULL", "previous_id": "NULL", "kept_for": "g.ended"}
    kept["keep_until"] = dialect.after("g.span")
    yield from KEYS.update(dialect, records, kept, ended="int", span="int")


def enter(tx: Tx, rows: Iterable[Row]) -> Op[list[Row]]:
    """Take the keys of messages that enter a queue, and return those whose key is in use."""
    keyed = [row for row in rows if row.dedupe_key is not None]
    owners = yield from lock(tx, set(map(key_of, keyed)))
    taken: dict[PrimaryKey, tuple[int, int | None]] = {}
    refused = []
    for row in keyed:
        if owners[key_of(row)].live or key_of(row) in taken:
            refused.append(row)
        else:
            taken[key_of(row)] = (row.id, None)
    yield from assign(tx.dialect, taken)
    return refused


def free(tx: Tx, rows: Sequence[Row], settings: Mapping[str, Settings]) -> Op[None]:
    """Give up the locked keys of messages that leave their queue."""
    dialect = tx.dialect
    leaving = {row.id: row for row in rows if row.dedupe_key is not None}
    keys = {key_of(row, row.departed) for row in leaving.values()}
    columns = f"{KEYS.key_list(dialect)}, m.previous_id, m.message_id"
    passed_on: dict[PrimaryKey, tuple[int, int | None]] = {}
    remembered, freed, unblocked = [], [], []
    for *key, previous, newest in (yield from KEYS.select(dialect, keys, columns, lock="update")):
        staying = [id_ for id_ in (previous, newest) if id_ is not None and id_ not in leaving]
        if previous not in leaving and newest not in leaving:
            continue  # A dead letter that found its key taken never had it.
        if staying:
            passed_on[tuple(key)] = (staying[0], None)
            if staying[0] == newest:
                unblocked.append((newest,))
                tx.woken.add(key[0])
        elif leaving[newest].is_final and (window := settings[key[0]].dedupe_window):
            remembered.append((*key, newest, round(window * SECOND)))
        else:
            freed.append(tuple(key))
    yield from assign(dialect, passed_on)
    yield from KEYS.delete(dialect, freed)
    yield from reserve(dialect, remembered)
    yield from unpark(dialect, unblocked, BEHIND_KEY)


def forget(dialect: Dialect, rows: Sequence[Row]) -> Op[list[Row]]:
    """Free the keys that a `dedupe_window` keeps for ended messages. Returns the messages whose
    key another transaction has locked."""
    wanted = {(*key_of(row), row.id): row for row in rows if row.dedupe_key is not None}
    columns = f"{KEYS.key_list(dialect)}, m.kept_for"
    records = yield from KEYS.select(dialect, {one[:-1] for one in wanted}, columns)
    kept = wanted.keys() & set(map(tuple, records))
    records = yield from KEYS.select(
        dialect, [one[:-1] for one in kept], columns, lock="update", skip=True
    )
    locked = kept.intersection(map(tuple, records))
    yield from KEYS.delete(dialect, [one[:-1] for one in locked])
    return [wanted[one] for one in kept - locked]


def unpark(dialect: Dialect, ids: Records, holder: str) -> Op[None]:
    """Return to their place those of the messages that wait for `holder`."""
    waits = f"m.holder = '{holder}'"
    changes = {
        "due_at": f"CASE WHEN {waits} THEN m.ready_at ELSE m.due_at END",
        "holder": f"CASE WHEN {waits} THEN NULL ELSE m.holder END",
    }
    yield from LIVE.table.update(dialect, ids, changes)
