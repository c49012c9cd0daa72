"""Acks that have no results. There is one writer, so nothing needs to be read or locked first."""

from collections import defaultdict
from collections.abc import Sequence

from rowq.model.outcome import Outcome
from rowq.model.payload import write_json
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.dependents import HAS_NO_DEPENDENTS
from rowq.store.layouts.own import KEEPS_HISTORY, history_insert
from rowq.store.statement import Binder, Op, Statement


def ack(dialect: Dialect, acks: Sequence[Outcome]) -> Op[list[Outcome]]:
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
            f"WHERE m.id = CAST(g.key AS INTEGER) AND {is_held} AND {KEEPS_HISTORY}"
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
