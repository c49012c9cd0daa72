"""The shortcut for acks of messages that nothing waits for: move them straight to history.

The general way loads each row, applies a transition and writes it back. Most acks need none of
that, and skipping it multiplies a worker's speed. An ack that does not qualify is left untouched
here, and settle.py then takes the general way with it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from rowq.model.outcome import Outcome
from rowq.model.payload import read_json, write_json
from rowq.store.dialects.base import Dialect
from rowq.store.dialects.postgresql import int_array
from rowq.store.faults import LEASE_LOST
from rowq.store.layouts.dependents import HAS_NO_DEPENDENTS, WAS_CLAIMED_WITHOUT_DEPENDENTS
from rowq.store.layouts.own import LIVE, copy_to_history, history_insert
from rowq.store.statement import Binder, Op, Statement
from rowq.store.table import split_by_size

_WORTH_A_TRY = 50  # For this many acks, a pass over their rows costs more than three statements.
_KEEPS_HISTORY = "m.queue NOT IN (SELECT q.name FROM rowq_queues q WHERE q.keeps_history = 0)"


def ack(dialect: Dialect, acks: Sequence[Outcome], *, skip: bool) -> Op[Sequence[Outcome]]:
    """Returns the acks that it has stored."""
    if not acks:
        return ()
    if dialect.has_writable_ctes:
        return (yield from _ack_at_once(dialect, acks, skip))
    has_results = any([one.result for one in acks])  # noqa: C419 - quicker than a generator
    if dialect.single_writer and not has_results:
        return (yield from _ack_without_locks(dialect, acks))
    is_worth_a_try = len(acks) >= _WORTH_A_TRY and not has_results
    if is_worth_a_try and (yield from _ack_all_or_none(dialect, acks, skip)):
        return acks
    return (yield from _ack_in_steps(dialect, acks, has_results, skip))


def ack_or_abort(dialect: Dialect, one: Outcome) -> Statement:
    """A statement that fails unless it acks, so that a COMMIT can be sent right behind it.

    It needs writable CTEs, and a queue that is known to keep history: looking that up would cost a
    fifth of the transaction.
    """
    values = (one.id, one.token, one.result, one.run_micros)
    return Statement(_acking_or_failing(dialect), values, True, True)


class Given(NamedTuple):
    """SQL about the message `m`, for one statement's acks on PostgreSQL."""

    is_held: str  # It is among them, and has the ack's token.
    result: str
    ran: str


def given_acks(acks: Sequence[Outcome]) -> Iterator[tuple[Given, Binder]]:
    """The acks as arrays in the order of their ids, for each statement that they need.

    One index scan then finds all the messages, and `width_bucket` finds each one's place in the
    arrays by bisection. That costs half of what a join does. Of two acks with one id only the last
    is given, so the other takes the general way.
    """
    if len(acks) == 1:  # Setting up the arrays would cost more than it saves.
        bind, [one] = Binder(has_one_plan=True), acks
        is_held = f"m.id = {bind(one.id)}::bigint AND m.lease_token = {bind(one.token)}::bigint"
        yield Given(is_held, f"{bind(one.result)}::text", f"{bind(one.run_micros)}::bigint"), bind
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
        yield Given(is_held, result, f"({times})[{place}]"), bind


def keeping_gone(dialect: Dialect) -> str:
    """Copies to history the rows of `gone`, which has a `result` and a `ran` besides. They come in
    the order of their places on disk, and history must list a group's run in the order sent."""
    kept = f"gone m WHERE {_KEEPS_HISTORY} ORDER BY m.id"
    return history_insert(dialect, kept, "'done'", "m.result", "m.ran")


def _ack_at_once(dialect: Dialect, acks: Sequence[Outcome], skip: bool) -> Op[Sequence[Outcome]]:
    gone: list[int] = []
    lock = dialect.lock("update", skip=skip) if skip or len(acks) > 1 else None
    for given, bind in given_acks(acks):
        moving = _moving_held(dialect, given, lock)
        [(ids,)] = yield from bind.fetch(f"{moving} SELECT json_agg(id)::text FROM gone")
        gone += read_json(ids or "[]")
    if len(gone) == len(acks):
        return acks
    by_id = {one.id: one for one in acks}
    return [by_id[id_] for id_ in gone]


def _ack_without_locks(dialect: Dialect, acks: Sequence[Outcome]) -> Op[list[Outcome]]:
    by_token: dict[int, dict[int, Outcome]] = defaultdict(dict)
    for one in acks:
        by_token[one.token][one.id] = one
    acked: list[Outcome] = []
    for token, by_id in by_token.items():
        bind, ids = Binder(), list(by_id)
        times = {id_: one.run_micros for id_, one in by_id.items()}
        is_held = f"m.lease_token = {bind(token)} AND {HAS_NO_DEPENDENTS}"
        kept = (
            f"json_each({bind(write_json(times))}) g CROSS JOIN rowq_messages m "
            f"WHERE m.id = CAST(g.key AS INTEGER) AND {is_held} AND {_KEEPS_HISTORY}"
        )
        yield bind.statement(history_insert(dialect, kept, "'done'", "NULL", "g.value"))
        listed = f"SELECT value FROM json_each({bind(write_json(ids))})"
        held = f"rowq_messages AS m WHERE m.id IN ({listed}) AND {is_held}"
        gone = ids
        if (yield Statement("SELECT changes()")).rows[0][0] < len(ids):
            gone = [id_ for (id_,) in (yield from bind.fetch(f"SELECT m.id FROM {held}"))]
        yield bind.statement(f"DELETE FROM {held}")
        acked += map(by_id.__getitem__, gone)
    return acked


def _ack_all_or_none(dialect: Dialect, acks: Sequence[Outcome], skip: bool) -> Op[bool]:
    """For MySQL and MariaDB. Nearly always all acks hold, so the copy itself locks the rows."""
    if (yield Statement("SELECT 1 FROM rowq_queues WHERE keeps_history = 0 LIMIT 1")).rows:
        return False
    bind, given = Binder(), [(one.id, one.token, one.run_micros) for one in acks]
    held = (
        f"{LIVE.table.joined(dialect, bind, given, token='int', ran='int')} WHERE "
        f"m.lease_token = g.token AND {HAS_NO_DEPENDENTS} {dialect.lock('update', skip=skip)}"
    )
    yield Statement("SAVEPOINT rowq_acks")
    yield bind.statement(history_insert(dialect, held, "'done'", "NULL", "g.ran"))
    keys = {(one.id,) for one in acks}
    if (yield Statement("SELECT ROW_COUNT()")).rows[0][0] == len(keys) == len(acks):
        yield from LIVE.table.delete(dialect, keys)
        return True
    yield Statement("ROLLBACK TO SAVEPOINT rowq_acks")
    return False


def _ack_in_steps(
    dialect: Dialect, acks: Sequence[Outcome], has_results: bool, skip: bool
) -> Op[list[Outcome]]:
    held, kept = yield from _lock_held(dialect, acks, skip)
    bind = Binder()
    if has_results:
        yield from copy_to_history(dialect, [(o.id, "done", o.result, o.run_micros) for o in kept])
    elif kept:
        source = LIVE.table.joined(dialect, bind, [(o.id, o.run_micros) for o in kept], ran="int")
        yield bind.statement(history_insert(dialect, source, "'done'", "NULL", "g.ran"))
    yield from LIVE.table.delete(dialect, [(one.id,) for one in held])
    return held


def _lock_held(
    dialect: Dialect, acks: Sequence[Outcome], skip: bool
) -> Op[tuple[list[Outcome], list[Outcome]]]:
    """The acks whose messages it has locked, and those of them that go to history.

    The setting is read here, since inside the INSERT MySQL would lock its row.
    """
    given, bind = {(one.id, one.token): one for one in acks}, Binder()
    found = yield from bind.fetch(
        f"SELECT m.id, m.lease_token, {_KEEPS_HISTORY} "
        f"FROM {LIVE.table.joined(dialect, bind, list(given), token='int')} "
        f"WHERE m.lease_token = g.token AND {HAS_NO_DEPENDENTS} {dialect.lock('update', skip=skip)}"
    )
    return (
        [given[id_, token] for id_, token, _ in found],
        [given[id_, token] for id_, token, keeps in found if keeps],
    )


def _moving_held(dialect: Dialect, given: Given, lock: str | None) -> str:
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
        f"AND m.lease_token = {token}::bigint AND {WAS_CLAIMED_WITHOUT_DEPENDENTS} "
        "RETURNING m.*) "
        + history_insert(dialect, gone_or_error, "'done'", f"{result}::text", f"{ran}::bigint")
    )
