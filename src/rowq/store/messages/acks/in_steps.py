"""Acks on MySQL and MariaDB, and those with results on SQLite: lock, copy to history, delete."""

from collections.abc import Sequence

from rowq.model.outcome import Outcome
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.dependents import HAS_NO_DEPENDENTS
from rowq.store.layouts.own import KEEPS_HISTORY, LIVE, copy_to_history, history_insert
from rowq.store.statement import Binder, Op, Statement

_WORTH_A_TRY = 50  # For this many acks, a pass over their rows costs more than three statements.


def ack(
    dialect: Dialect, acks: Sequence[Outcome], has_results: bool, skip: bool
) -> Op[Sequence[Outcome]]:
    # An INSERT that waited for a row would, on MariaDB, hold up all others into history.
    is_worth_a_try = skip and len(acks) >= _WORTH_A_TRY and not has_results
    if is_worth_a_try and (yield from _ack_all_or_none(dialect, acks)):
        return acks
    held, kept = yield from _lock_held(dialect, acks, skip)
    bind = Binder()
    if has_results:
        yield from copy_to_history(dialect, [(o.id, "done", o.result, o.run_micros) for o in kept])
    elif kept:
        source = LIVE.table.joined(dialect, bind, [(o.id, o.run_micros) for o in kept], ran="int")
        yield bind.statement(history_insert(dialect, source, "'done'", "NULL", "g.ran"))
    yield from LIVE.table.delete(dialect, [(one.id,) for one in held])
    return held


def _ack_all_or_none(dialect: Dialect, acks: Sequence[Outcome]) -> Op[bool]:
    """Nearly always all acks hold and are of one queue, so the copy itself locks the rows."""
    kept = yield from LIVE.table.select(dialect, [(acks[0].id,)], "m.queue", where=KEEPS_HISTORY)
    if not kept:
        return False
    bind, given = Binder(), [(one.id, one.token, one.run_micros) for one in acks]
    source = LIVE.table.joined(dialect, bind, given, token="int", ran="int")
    held = f"{source} WHERE m.queue = {bind(kept[0][0])} AND {_held_and_locked(dialect, skip=True)}"
    yield Statement("SAVEPOINT rowq_acks")
    yield bind.statement(history_insert(dialect, held, "'done'", "NULL", "g.ran"))
    keys = {(one.id,) for one in acks}
    if (yield Statement("SELECT ROW_COUNT()")).rows[0][0] == len(keys) == len(acks):
        yield from LIVE.table.delete(dialect, keys)
        return True
    yield Statement("ROLLBACK TO SAVEPOINT rowq_acks")
    return False


def _lock_held(
    dialect: Dialect, acks: Sequence[Outcome], skip: bool
) -> Op[tuple[list[Outcome], list[Outcome]]]:
    """The acks whose messages it has locked, and those of them that go to history.

    The setting is read here, since inside the INSERT MySQL would lock its row.
    """
    given, bind = {(one.id, one.token): one for one in acks}, Binder()
    found = yield from bind.fetch(
        f"SELECT m.id, m.lease_token, {KEEPS_HISTORY} "
        f"FROM {LIVE.table.joined(dialect, bind, list(given), token='int')} "
        f"WHERE {_held_and_locked(dialect, skip)}"
    )
    return (
        [given[id_, token] for id_, token, _ in found],
        [given[id_, token] for id_, token, keeps in found if keeps],
    )


def _held_and_locked(dialect: Dialect, skip: bool) -> str:
    return f"m.lease_token = g.token AND {HAS_NO_DEPENDENTS} {dialect.lock('update', skip=skip)}"
