"""Inserts messages, and resolves their keys."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress
from operator import attrgetter, ne
from typing import NamedTuple

from msgspec.structs import replace

from rowq.model import transitions
from rowq.model.draft import Prepared
from rowq.model.row import BEHIND_GROUP, BEHIND_KEY, IN_LANE, PERSON, Row
from rowq.store import notes
from rowq.store.dialects.base import Dialect, ValueType
from rowq.store.gates import keys
from rowq.store.layouts.own import LIVE, SENT_COLUMNS
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import STATEMENT_CHARS, PrimaryKey

# No draft uses over sixteen values, so this stays under SQLite's limit on bound values.
CHUNK_ROWS = 2_000

_COPIED: dict[str, ValueType] = {**SENT_COLUMNS, "holder": "name", "workflow_state": "name"}
_REPLACED = {
    name: SENT_COLUMNS[name]
    for name in ("payload", "headers", "encoding", "max_attempts", "reply_to")
}
_FIELDS: dict[str, ValueType] = {**_COPIED, "delay": "int", "at": "int", "ttl": "int"}
_fields_of = attrgetter(*_FIELDS)
_DEFAULTS = _fields_of(Prepared("", ""))
_MOST_GROUPS_REMEMBERED = 50_000

Groups = set[object]  # The groups and the lanes that one send has met.


class Sent(NamedTuple):
    id: int
    is_new: bool


def in_chunks(drafts: Iterable[Prepared]) -> Iterator[list[Prepared]]:
    """Drafts in lists that fit one statement."""
    chunk: list[Prepared] = []
    size = 0
    for draft in drafts:
        if chunk and (len(chunk) == CHUNK_ROWS or size + draft.size > STATEMENT_CHARS):
            yield chunk
            chunk, size = [], 0
        chunk.append(draft)
        size += draft.size
    if chunk:
        yield chunk


def send_all(tx: Tx, drafts: Iterable[Prepared]) -> Op[list[Sent]]:
    sent: list[Sent] = []
    groups: Groups = set()
    for chunk in in_chunks(drafts):
        sent += yield from send(tx, chunk, groups)
    return sent


def send(tx: Tx, drafts: Sequence[Prepared], groups: Groups | None = None) -> Op[list[Sent]]:
    """Send a chunk of drafts, as if one after another. The chunks of one send share `groups`."""
    groups = set() if groups is None else groups
    tx.woken.update(draft.queue for draft in drafts)
    keyed = [draft for draft in drafts if draft.dedupe_key is not None]
    if not keyed:
        yield from _park_later_ones(tx.dialect, drafts, set(), groups)
        return [Sent(id_, True) for id_ in (yield from _insert(tx.dialect, drafts))]
    replacing = any(draft.replaces for draft in keyed)
    plan = _Plan((yield from keys.lock(tx, set(map(keys.key_of, keyed)), to_replace=replacing)))
    targets = [plan.add(draft) for draft in drafts]
    inserts = [replace(d, dedupe_key=None) if d.key_window else d for d in plan.inserts]
    behind_key = {plan.slots[key] for key in plan.behind}
    yield from _park_later_ones(tx.dialect, inserts, behind_key, groups)
    ids = yield from _insert(tx.dialect, inserts)
    owners, reserved = {}, []
    for key, slot in plan.slots.items():
        if window := inserts[slot].key_window:
            reserved.append((*key, ids[slot], window))
        else:
            owners[key] = (ids[slot], plan.behind.get(key))
    yield from keys.assign(tx.dialect, owners)
    yield from keys.reserve(tx.dialect, reserved)
    yield from LIVE.save(tx.dialect, list(plan.replaced.values()), **_REPLACED)
    return [Sent(target.id or ids[target.slot], target.is_new) for target in targets]


class _Target(NamedTuple):
    is_new: bool
    slot: int = 0  # The place among the inserts of a message that has no id yet.
    id: int | None = None


class _Plan:
    """Decides what each draft does, given who has its key."""

    def __init__(self, owners: dict[PrimaryKey, keys.Owners]) -> None:
        self._owners = owners
        self.inserts: list[Prepared] = []
        self.slots: dict[PrimaryKey, int] = {}
        self.behind: dict[PrimaryKey, int] = {}
        self.replaced: dict[int, Row] = {}

    def add(self, draft: Prepared) -> _Target:
        if draft.dedupe_key is None:
            return self._insert(draft)
        key = keys.key_of(draft)
        if key in self.slots:
            if draft.replaces:
                slot = self.slots[key]
                self.inserts[slot] = replace(draft, group_key=self.inserts[slot].group_key)
            return _Target(False, self.slots[key])
        owners = self._owners[key]
        owner = owners.live[-1] if owners.live else None
        if owner and draft.follows is not None and draft.follows == owner.lease_token:
            pass  # A job's successor waits behind that job.
        elif not draft.replaces and (taken_by := owner.id if owner else owners.kept_for):
            return _Target(False, id=taken_by)
        elif owner and not (owner.is_running or owner.holder == PERSON or owner.has_steps):
            transitions.replace(owner, draft)
            self.replaced[owner.id] = owner
            return _Target(False, id=owner.id)
        if owner is not None:
            self.behind[key] = owner.id
        self.slots[key] = len(self.inserts)
        return self._insert(draft)

    def _insert(self, draft: Prepared) -> _Target:
        self.inserts.append(draft)
        return _Target(True, len(self.inserts) - 1)


def _insert(dialect: Dialect, drafts: Sequence[Prepared]) -> Op[list[int]]:
    if not drafts:
        return []
    if len(drafts) == 1:
        return (yield from _insert_one(dialect, drafts[0]))
    columns = dict(zip(_FIELDS, zip(*map(_fields_of, drafts), strict=True), strict=True))
    used = {
        name: _FIELDS[name]
        for (name, column), default in zip(columns.items(), _DEFAULTS, strict=True)
        if column.count(default) < len(column)
    }
    bind = Binder()
    values = _values(dialect, used, lambda name: f"g.{name}")
    # Parking needs long expressions, which SQLite would otherwise parse again for each row.
    if dialect.inserts_faster_from_json or (dialect.single_writer and "holder" in used):
        records = list(zip(*(columns[name] for name in used), strict=True))
        source = f"SELECT {', '.join(values.values())} FROM {dialect.given(bind, used, records)}"
    else:
        places = {name: dialect.typed(f"{{{n}}}", used[name]) for n, name in enumerate(used)}
        row = f"({', '.join(_values(dialect, used, places.__getitem__).values())})".format
        written = [dialect.each_value(bind, columns[name], kind) for name, kind in used.items()]
        source = f"VALUES {', '.join(map(row, *written))}"
    insert = f"INSERT INTO rowq_messages ({', '.join(values)}) {source}"
    return (yield from dialect.insert_with_ids(bind, insert, len(drafts)))


def _insert_one(dialect: Dialect, draft: Prepared) -> Op[list[int]]:
    fields = _fields_of(draft)
    insert = _single_insert(dialect, tuple(map(ne, fields, _DEFAULTS)))
    return dialect.insert_with_ids(Binder(*fields), insert, 1)


@lru_cache(maxsize=256)
def _single_insert(dialect: Dialect, is_used: tuple[bool, ...]) -> str:
    """For a Binder that holds every field, in order."""
    bind = Binder()
    places = {name: dialect.typed(bind(None), kind) for name, kind in _FIELDS.items()}
    values = _values(dialect, dict(compress(_FIELDS.items(), is_used)), places.__getitem__)
    return f"INSERT INTO rowq_messages ({', '.join(values)}) VALUES ({', '.join(values.values())})"


def _park_later_ones(
    dialect: Dialect, drafts: Sequence[Prepared], behind_key: set[int], seen: Groups
) -> Op[None]:
    """Park all but the first message of each group and of each tenant now, rather than leave it to
    claims. A flood that is sent at once then never stands in front of the others."""
    if len(seen) > _MOST_GROUPS_REMEMBERED:
        seen.clear()
    lanes = []
    for slot, draft in enumerate(drafts):
        draft.holder = BEHIND_KEY if slot in behind_key else None
        if draft.group_key is not None:
            if (group := (draft.queue, draft.group_key)) in seen:
                draft.holder = draft.holder or BEHIND_GROUP
            seen.add(group)
        elif draft.tenant and not (draft.holder or draft.delay or draft.at is not None):
            if (lane := (draft.queue, draft.tenant, draft.priority)) not in seen:
                seen.add(lane)
                continue
            draft.holder = IN_LANE
            if (noted := (*lane, IN_LANE)) not in seen:
                seen.add(noted)
                lanes.append(notes.Note(draft.queue, tenant=draft.tenant, priority=draft.priority))
    return notes.leave(dialect, lanes)


def _values(
    dialect: Dialect, used: dict[str, ValueType], field: Callable[[str], str]
) -> dict[str, str]:
    """SQL for each column that cannot be left to its default."""
    values = {name: field(name) for name in used if name in _COPIED}
    due = dialect.after(field("delay")) if "delay" in used else dialect.now
    if "at" in used:
        due = f"COALESCE({dialect.moment(field('at'))}, {due})"
    if "holder" in used:
        values["due_at"] = f"CASE WHEN {field('holder')} IS NULL THEN {due} END"
        values["ready_at"] = due
        if "tenant" in used:
            now = dialect.micros(dialect.now)
            values["lane_at"] = f"CASE WHEN {field('holder')} = '{IN_LANE}' THEN {now} END"
    elif "delay" in used or "at" in used:
        values["due_at"] = due
    if "ttl" in used:
        values["expires_at"] = dialect.after(field("ttl"))
    return values
