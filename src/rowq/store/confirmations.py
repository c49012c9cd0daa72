"""Binds an edit to the messages that were counted for it.

A filter cannot do that: by the time someone confirms, other messages match it, and those that
were counted may have run. So the count stores a list of its messages, in parts. Each entry is a key
and a stamp, which changes when the message is claimed, settled or edited. Applying a part edits the
messages whose stamps still agree, and strikes them off in the same transaction. So any server can
apply a list, any number of times: each message is edited once, and the tally is always true.
"""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from rowq.model.figures import KEPT_SECONDS, Aftermath, Answer, Confirmation, EditRequest, Tally
from rowq.model.filters import Filter
from rowq.model.payload import read_json, write_json
from rowq.model.row import HOLD, Row
from rowq.model.time import SECOND
from rowq.model.transitions import expires_first
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.base import Layout, within_budget
from rowq.store.messages import edit
from rowq.store.reads import select
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey, Table

CONFIRMATIONS = Table("rowq_confirmations", name="name")
PARTS = Table("rowq_confirmation_parts", confirmation="name", part="int")

_BATCH_BYTES = 32 * 1024 * 1024
_SWEPT_AT_ONCE = 200
_TALLY = "m.changed, m.skipped, m.aftermath"
# A full trail may keep its length and its first entry as it is added to, but never its second.
# That one's time lies within so many characters of this text, which no JSON string can hold.
_NEXT_ENTRY, _TIME_CHARS = """'},{"at"'""", 48

Entry = tuple[PrimaryKey, int]  # A message's key, and its stamp.
_read_entries = msgspec.json.Decoder(list[Entry]).decode
_read_answer = msgspec.json.Decoder(Answer).decode


class CountedKeys(NamedTuple):
    entries: list[Entry]
    counts: Counter[str]  # By state.
    end: PrimaryKey | None  # Where the next listing starts.


class KeyPart(NamedTuple):
    number: int
    section: int  # Which section of the search its messages are in.
    tally: Tally
    is_applied: bool


def create(tx: Tx, name: str, request: EditRequest) -> Op[None]:
    return CONFIRMATIONS.put(
        tx.dialect, {"name": name, "request": write_json(request), "counts": "{}"}
    )


def listing(
    tx: Tx, layout: Layout, queue: str, test: Filter | None, after: PrimaryKey | None, limit: int
) -> Op[CountedKeys]:
    """The next matches, in the order of `select.page`."""
    beside = [layout.state(tx.dialect), *_stamped(tx.dialect, layout)]
    found, end = yield from select.keys(
        tx, layout, queue, test, limit=limit, after=after, beside=beside
    )
    entries = [(key, _stamp(values[1:])) for key, values in found]
    return CountedKeys(entries, Counter(values[0] for _, values in found), end)


def add_parts(
    tx: Tx, name: str, first: int, section: int, parts: Sequence[Sequence[Entry]]
) -> Op[None]:
    for number, entries in enumerate(parts, first):
        values = {"confirmation": name, "part": number, "section": section}
        yield from PARTS.put(tx.dialect, values | {"entries": write_json(entries)})


def note_count(
    tx: Tx, name: str, counts: dict[str, int], is_counted: bool = False, error: str | None = None
) -> Op[None]:
    values = {"counts": write_json(counts), "is_counted": int(is_counted), "error": error}
    return CONFIRMATIONS.save(tx.dialect, (name,), values, counted_at=tx.dialect.now)


def get(tx: Tx, name: str) -> Op[Confirmation | None]:
    dialect = tx.dialect
    age = f"{dialect.micros(dialect.now)} - {dialect.micros('m.counted_at')}"
    columns = f"m.request, m.counts, m.is_counted, m.error, m.answer, {age}"
    if not (records := (yield from CONFIRMATIONS.select(dialect, [(name,)], columns))):
        return None
    [(request, counts, is_counted, error, answer, micros)] = records
    tallies = [part.tally for part in (yield from parts_of(tx, name))]
    return Confirmation(
        name,
        msgspec.json.decode(request, type=EditRequest),
        read_json(counts),
        bool(is_counted),
        error,
        None if answer is None else _read_answer(answer),
        int(micros) / SECOND,
        Tally().become_sum_of(tallies),
    )


def parts_of(tx: Tx, name: str) -> Op[list[KeyPart]]:
    bind = Binder()
    records = yield from bind.fetch(
        f"SELECT m.part, m.section, {_TALLY}, CASE WHEN m.entries IS NULL THEN 1 END "
        f"FROM {PARTS.name} m WHERE m.confirmation = {bind(name)} ORDER BY m.part"
    )
    return [
        KeyPart(number, section, _tally(*figures), bool(is_applied))
        for number, section, *figures, is_applied in records
    ]


def keys_in(tx: Tx, name: str, part: int) -> Op[list[PrimaryKey]]:
    records = yield from PARTS.select(tx.dialect, [(name, part)], "m.entries")
    return [key for (entries,) in records for key, _ in _read_entries(entries or "[]")]


def confirm(tx: Tx, name: str, answer: Answer) -> Op[Answer]:
    """Returns the answer that holds, which is the first that was given."""
    bind = Binder()
    changes = {"answer": f"COALESCE(m.answer, {bind(write_json(answer))})"}
    yield from CONFIRMATIONS.update(tx.dialect, [(name,)], changes, bind)
    [(first,)] = yield from CONFIRMATIONS.select(tx.dialect, [(name,)], "m.answer")
    return _read_answer(first)


def apply_part(
    tx: Tx,
    layout: Layout,
    queue: str,
    test: Filter | None,
    name: str,
    part: int,
    change: edit.Edit,
    skips_locked: bool,
) -> Op[tuple[Tally, bool]]:
    """Returns the part's tally so far, and whether any of its messages are left to try again."""
    dialect, columns = tx.dialect, f"m.entries, {_TALLY}"
    [(entries, *figures)] = yield from PARTS.select(dialect, [(name, part)], columns, lock="update")
    tally = _tally(*figures)
    if entries is None:
        return tally, False
    stamps = dict(_read_entries(entries))

    def change_unchanged(tx: Tx, layout: Layout, rows: list[Row]) -> Op[edit.Edited]:
        columns = ", ".join([layout.table.key_list(dialect), *_stamped(dialect, layout)])
        records = yield from layout.table.select(dialect, map(layout.key, rows), columns)
        width = len(layout.table.key_columns)
        now = {tuple(one[:width]): _stamp(one[width:]) for one in records}
        rows = [row for row in rows if now[layout.key(row)] == stamps[layout.key(row)]]
        fitting = len(within_budget(rows, _BATCH_BYTES))
        trails = [row.trail for row in rows]
        changed, busy = yield from change(tx, layout, rows[:fitting])
        unwritten = set(map(layout.key, busy))
        edited = [row for row, trail in zip(rows, trails, strict=True) if row.trail != trail]
        tally.aftermath += _aftermath([row for row in edited if layout.key(row) not in unwritten])
        return edit.Edited(changed, [*busy, *rows[fitting:]])

    changed, left = yield from edit.apply(tx, layout, queue, test, set(stamps), change_unchanged)
    if skips_locked and not changed:
        left = set()
    tally.changed += changed
    tally.skipped += len(stamps) - changed - len(left)
    rest = write_json([(key, stamps[key]) for key in left]) if left else None
    values = {"changed": tally.changed, "skipped": tally.skipped, "entries": rest}
    yield from PARTS.save(
        dialect, (name, part), values | {"aftermath": write_json(tally.aftermath)}
    )
    return tally, bool(left)


def sweep(tx: Tx) -> Op[bool]:
    """Forget old confirmations, parts first. Returns whether any may be left."""
    dialect = tx.dialect
    is_old = f"m.counted_at < {dialect.from_now(-KEPT_SECONDS)}"
    old = f"SELECT m.name FROM {CONFIRMATIONS.name} m WHERE {is_old}"
    for table, where in ((PARTS, f"m.confirmation IN ({old})"), (CONFIRMATIONS, is_old)):
        keys = yield from table.lock_matching(dialect, Binder(), where, f"LIMIT {_SWEPT_AT_ONCE}")
        yield from table.delete(dialect, keys)
        if len(keys) == _SWEPT_AT_ONCE:
            return True
    return False


def _tally(changed: int, skipped: int, aftermath: str | None) -> Tally:
    return Tally(changed, skipped, msgspec.json.decode(aftermath or "{}", type=Aftermath))


def _aftermath(rows: list[Row]) -> Aftermath:
    live = [row for row in rows if not row.is_final]
    stuck = [r.id for r in live if r.state == "blocked" or r.holder == HOLD or expires_first(r)]
    return Aftermath(sum(bool(row.cancel_requested) for row in live), len(stuck), stuck)


def _stamped(dialect: Dialect, layout: Layout) -> list[str]:
    """The columns that a stamp is made of. Every edit and every failure adds to the trail."""
    ended, trail = layout.column("finished_at"), layout.column("trail")
    return [
        ended if ended == "NULL" else dialect.micros(ended),
        *map(layout.column, ("attempts", "lease_token")),
        dialect.byte_length(trail),
        f"substr({trail}, {dialect.position(trail, _NEXT_ENTRY)}, {_TIME_CHARS})",
    ]


def _stamp(values: Sequence[Any]) -> int:
    return zlib.crc32(msgspec.msgpack.encode(values))
