"""Moves acked messages that nothing waits for straight to history.

The general way loads each row, applies a transition and writes it back. Most acks need none of
that, and skipping it multiplies a worker's speed. An ack that does not qualify is left untouched
here, and settle.py then takes the general way with it.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from rowq.model.outcome import Outcome
from rowq.model.payload import read_json, write_json
from rowq.store.dialects.base import Dialect
from rowq.store.dialects.postgresql import int_array
from rowq.store.faults import LEASE_LOST
from rowq.store.gates import limits
from rowq.store.layouts.dependents import HAS_NO_DEPENDENTS
from rowq.store.layouts.own import KEEPS_HISTORY, LIVE, copy_to_history, history_insert
from rowq.store.statement import Binder, Op, Statement, Tx
from rowq.store.table import split_by_size

_Archived = tuple[Sequence[Outcome], set[tuple[str, str | None]]]  # With their queues and tenants.


def archive(tx: Tx, acks: Sequence[Outcome], *, skip: bool) -> Op[Sequence[Outcome]]:
    """Returns the acks that it has stored."""
    if not acks:
        return ()
    archiving = _in_one_statement if tx.dialect.has_writable_ctes else _in_steps
    stored, tenants = yield from archiving(tx.dialect, acks, skip)
    yield from limits.note_freed(tx, tenants)
    return stored


def _in_steps(dialect: Dialect, acks: Sequence[Outcome], skip: bool) -> Op[_Archived]:
    """Lock, copy and delete. Inside the INSERT, MySQL would lock the row of the queue's setting."""
    given, bind = {one.id: one for one in acks}, Binder()
    held = LIVE.table.joined(dialect, bind, [(o.id, o.token) for o in given.values()], token="int")
    found = yield from bind.fetch(
        f"SELECT m.id, {KEEPS_HISTORY}, CASE WHEN m.tenant IS NOT NULL THEN m.queue END, m.tenant "
        f"FROM {held} WHERE m.lease_token = g.token AND {HAS_NO_DEPENDENTS} "
        + dialect.lock("update", skip=skip)
    )
    kept, bind = [given[record[0]] for record in found if record[1]], Binder()
    if any([one.result for one in kept]):  # noqa: C419 - quicker than a generator
        yield from copy_to_history(dialect, [(o.id, "done", o.result, o.run_micros) for o in kept])
    elif kept:
        source = LIVE.table.joined(dialect, bind, [(o.id, o.run_micros) for o in kept], ran="int")
        yield bind.statement(history_insert(dialect, source, "'done'", "NULL", "g.ran"))
    yield from LIVE.table.delete(dialect, [(record[0],) for record in found])
    tenants = {(queue, tenant) for _, _, queue, tenant in found if tenant}
    return [given[record[0]] for record in found], tenants


def _in_one_statement(dialect: Dialect, acks: Sequence[Outcome], skip: bool) -> Op[_Archived]:
    gone, tenants = list[int](), set[tuple[str, str | None]]()
    lock = dialect.lock("update", skip=skip) if skip or len(acks) > 1 else None
    for given, bind in given_acks(acks):
        listing = "SELECT queue, tenant, json_agg(id)::text FROM gone GROUP BY queue, tenant"
        for queue, tenant, ids in (
            yield from bind.fetch(f"{_moving_held(dialect, given, lock)} {listing}")
        ):
            gone += read_json(ids)
            tenants.add((queue, tenant))
    if len(gone) == len(acks):
        return acks, tenants
    by_id = {one.id: one for one in acks}
    return [by_id[id_] for id_ in gone], tenants


def ack_or_abort(dialect: Dialect, one: Outcome) -> Statement:
    """A statement that fails unless it acks, so that a COMMIT can be sent right behind it.

    It needs writable CTEs, a message with no tenant, and a queue that is known to keep history:
    looking that up would cost a fifth of the transaction.
    """
    values = (one.id, one.token, one.result, one.run_micros)
    return Statement(_acking_or_failing(dialect), values, True, True)


class GivenAcks(NamedTuple):
    """SQL about the message `m`, for one statement's acks on PostgreSQL."""

    is_held: str  # It is among them, and has the ack's token.
    result: str
    ran: str


def given_acks(acks: Sequence[Outcome]) -> Iterator[tuple[GivenAcks, Binder]]:
    """The acks as arrays in the order of their ids, for each statement that they need.

    One index scan then finds all the messages, and `width_bucket` finds each one's place in the
    arrays by bisection. That costs half of what a join does. Of two acks with one id only the last
    is given, so the other takes the general way.
    """
    if len(acks) == 1:  # Setting up the arrays would cost more than it saves.
        bind, [one] = Binder(has_one_plan=True), acks
        is_held = f"m.id = {bind(one.id)}::bigint AND m.lease_token = {bind(one.token)}::bigint"
        yield (
            GivenAcks(is_held, f"{bind(one.result)}::text", f"{bind(one.run_micros)}::bigint"),
            bind,
        )
        return
    ordered = sorted({one.id: one for one in acks}.values(), key=attrgetter("id"))
    parts: Iterable[Sequence[Outcome]] = [ordered]
    if has_results := any([one.result for one in acks]):  # noqa: C419 - quicker than a generator
        sized = split_by_size([(one, one.result) for one in ordered])
        parts = ([one for one, _ in part] for part in sized)
    for part in parts:
        bind = Binder(has_one_plan=True)
        ids = int_array(bind, [one.id for one in part])
        tokens = int_array(bind, [one.token for one in part])
        times = int_array(bind, [one.run_micros for one in part])
        place, result = f"width_bucket(m.id, {ids})", "NULL::text"
        if has_results:
            results = bind(write_json([one.result for one in part]))
            result = f"((SELECT {results}::text::jsonb) ->> ({place} - 1))"
        is_held = f"m.id = ANY ({ids}) AND m.lease_token = ({tokens})[{place}]"
        yield GivenAcks(is_held, result, f"({times})[{place}]"), bind


def keeping_gone(dialect: Dialect) -> str:
    """Copies to history the rows of `gone`, which has a `result` and a `ran` besides. They come in
    the order of their places on disk, and history must list a group's run in the order sent."""
    kept = f"gone m WHERE {KEEPS_HISTORY} ORDER BY m.id"
    return history_insert(dialect, kept, "'done'", "m.result", "m.ran")


def _moving_held(dialect: Dialect, given: GivenAcks, lock: str | None) -> str:
    """A WITH clause that moves the given messages to history, and lists them as `gone`."""
    is_held = f"{given.is_held} AND {HAS_NO_DEPENDENTS}"
    if lock:
        # A row that was renewed while this ran has a new ctid, and so takes the general way.
        is_held = f"m.ctid = ANY (ARRAY(SELECT m.ctid FROM rowq_messages m WHERE {is_held} {lock}))"
    return (
        f"WITH gone AS (DELETE FROM rowq_messages m WHERE {is_held} RETURNING m.*, "
        f"{given.result} AS result, {given.ran} AS ran), kept AS ({keeping_gone(dialect)})"
    )


@cache
def _acking_or_failing(dialect: Dialect) -> str:
    id_, token, result, ran = map(Binder(), range(4))
    # Plain SQL cannot raise an error, except by a cast that fails.
    gone_or_error = (
        "(SELECT) one LEFT JOIN gone m ON TRUE "
        f"WHERE COALESCE(m.id::text, '{LEASE_LOST}')::bigint IS NOT NULL"
    )
    return (
        f"WITH gone AS (DELETE FROM rowq_messages m WHERE m.id = {id_}::bigint "
        f"AND m.lease_token = {token}::bigint AND {HAS_NO_DEPENDENTS} "
        "RETURNING m.*) "
        + history_insert(dialect, gone_or_error, "'done'", f"{result}::text", f"{ran}::bigint")
    )
