"""A queue's settings, and the list of queues."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from rowq.model.payload import read_json, write_json
from rowq.model.settings import Description, Settings
from rowq.model.time import SECOND
from rowq.store.dialects.base import Dialect
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import Table

QUEUES = Table("rowq_queues", name="name")
_DEFAULTS = Settings()
_USES = {"rowq_messages": "", "rowq_history": " AND withdrawn = 0", "rowq_subscriptions": ""}
_in_fixed_order = msgspec.json.Encoder(enc_hook=str, order="deterministic").encode
_read_settings = msgspec.json.Decoder(Settings).decode


def parse_settings(text: str | None) -> Settings:
    return _read_settings(text) if text else _DEFAULTS


def settings_of(dialect: Dialect, queues: Iterable[str]) -> Op[dict[str, Settings]]:
    found = dict.fromkeys(queues, _DEFAULTS)
    records = yield from QUEUES.select(dialect, [(name,) for name in found], "m.name, m.settings")
    return found | {name: parse_settings(text) for name, text in records}


def all_settings(tx: Tx) -> Op[dict[str, Settings]]:
    """Of the queues that have been configured."""
    records = yield from Binder().fetch("SELECT name, settings FROM rowq_queues")
    return {name: parse_settings(text) for name, text in records}


def describe(tx: Tx, queue: str) -> Op[Description | None]:
    dialect = tx.dialect
    now = dialect.micros(dialect.now)
    columns = f"m.settings, {dialect.micros('m.created_at')}, {now}"
    for text, created_at, read_at in (yield from QUEUES.select(dialect, [(queue,)], columns)):
        if text is not None:
            return Description(parse_settings(text), int(created_at), int(read_at))
    bind = Binder()
    is_used = " OR ".join(
        f"EXISTS (SELECT 1 FROM {table} WHERE queue = {bind(queue)}{visible})"
        for table, visible in _USES.items()
    )
    [(used, read_at)] = yield from bind.fetch(f"SELECT {is_used}, {now}")
    return Description(_DEFAULTS, None, int(read_at)) if used else None


def configure(tx: Tx, queue: str, changes: Mapping[str, Any]) -> Op[Settings]:
    dialect = tx.dialect
    yield from QUEUES.ensure(dialect, [(queue,)])
    [(text,)] = yield from QUEUES.select(dialect, [(queue,)], "m.settings")
    settings = msgspec.structs.replace(parse_settings(text), **changes)
    values = {"settings": write_json(msgspec.to_builtins(settings))}
    yield from QUEUES.save(dialect, (queue,), values | {"keeps_history": int(settings.history)})
    yield from keep_alive(dialect, queue, settings)
    tx.woken.add(queue)
    return settings


def note_declared(tx: Tx, queue: str, values: Mapping[str, Any]) -> Op[set[str]]:
    """Remember what a program declares for a queue. Returns the names whose values are new."""
    dialect = tx.dialect
    yield from QUEUES.ensure(dialect, [(queue,)])
    [(stored,)] = yield from QUEUES.select(dialect, [(queue,)], "m.declared", lock="update")
    known = read_json(stored or "{}")
    texts = {name: _in_fixed_order(one).decode() for name, one in values.items()}
    if new := {name for name, text in texts.items() if known.get(name) != text}:
        yield from QUEUES.save(dialect, (queue,), {"declared": write_json(known | texts)})
    return new


def keep_alive(dialect: Dialect, queue: str, settings: Settings) -> Op[None]:
    """Note that a temporary queue is in use."""
    if settings.idle is None:
        return
    bind, idle = Binder(), round(settings.idle * SECOND)
    # With a margin, so that most claims write nothing: on SQLite a write wakes every waiter.
    fresh = f"m.idle_until >= {dialect.after(bind(idle))}"
    if not (yield from QUEUES.select(dialect, [(queue,)], "m.name", where=fresh, bind=bind)):
        until = dialect.after(bind(idle + idle // 10))
        yield from QUEUES.update(dialect, [(queue,)], {"idle_until": until}, bind)


def names(tx: Tx) -> Op[list[str]]:
    """A queue exists from its first use. Sends write no list, which they would all lock."""
    listing = "SELECT name FROM rowq_queues UNION SELECT queue FROM rowq_subscriptions"
    found = {name for (name,) in (yield from Binder().fetch(listing))}
    found.update((yield from names_in("rowq_messages")))
    # A deleted queue's history may linger, withdrawn, until an export has taken it.
    for name in set((yield from names_in("rowq_history"))) - found:
        if (yield from describe(tx, name)):
            found.add(name)
    return sorted(found)


def names_in(table: str, prefix: str = "") -> Op[list[str]]:
    """Steps through the index from queue to queue; DISTINCT would read every row."""
    found = [prefix]
    while True:
        bind = Binder()
        rows = yield from bind.fetch(
            f"SELECT queue FROM {table} WHERE queue > {bind(found[-1])} ORDER BY queue LIMIT 1"
        )
        if not rows or not rows[0][0].startswith(prefix):
            return found[1:]
        found.append(rows[0][0])


def forget(tx: Tx, queue: str) -> Op[None]:
    """Drop what is kept about a queue besides its messages."""
    yield from QUEUES.delete(tx.dialect, [(queue,)])
    bind = Binder()
    for table in ("subscriptions", "waiters", "limits"):
        yield bind.statement(f"DELETE FROM rowq_{table} WHERE queue = {bind(queue)}")
    # What was sent since the purge needs its lanes. Upkeep deletes those that are empty.
    yield bind.statement(f"UPDATE rowq_lanes SET opens_at = 0 WHERE queue = {bind(queue)}")
    yield bind.statement(
        f"DELETE FROM rowq_keys WHERE queue = {bind(queue)} AND message_id IS NULL"
    )
