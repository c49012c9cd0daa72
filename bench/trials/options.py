"""The drain with one option switched on. Messages are sent by `send_many`, as keys need."""

from functools import partial
from typing import Any

import rowq
from bench.child import Figures, expect
from bench.timing import QUEUE, Stopwatch, payload
from bench.trials.tables import Tables
from bench.trials.working import work_while


def drain(
    url: str,
    count: int,
    *,
    queues: int = 1,
    keyed: bool = False,
    groups: int = 0,
    rate: int | None = None,
    max_running: int | None = None,
    history: bool = True,
    **handler_options: Any,
) -> Figures:
    """Messages are dealt in turn among the queues, and among the groups."""
    tables, watch = Tables(url), Stopwatch(count)
    settings = {"rate": rate and rowq.Rate(rate), "max_running": max_running, "history": history}
    last_in_group: dict[str | None, int] = {}
    out_of_order = []

    def handle(delivery: rowq.Delivery[Any]) -> None:
        watch.tick()

    def handle_in_order(delivery: rowq.Delivery[Any]) -> None:
        if delivery.id < last_in_group.get(group := delivery.group, 0):
            out_of_order.append(delivery.id)
        last_in_group[group] = delivery.id
        watch.tick()

    def handle_runs(deliveries: list[rowq.Delivery[Any]]) -> None:
        for delivery in deliveries:
            handle_in_order(delivery)

    def draft(n: int) -> rowq.Draft:
        key, group = f"k{n}" if keyed else None, f"g{n % groups}" if groups else None
        return rowq.Draft(payload(n), key=key, group=group)

    handler = handle_runs if "batch" in handler_options else handle_in_order if groups else handle
    with rowq.connect(url) as broker:
        for index in range(queues):
            queue = broker.queue(f"{QUEUE}-{index}")
            queue.configure(**settings)  # type: ignore[arg-type]
            queue.send_many(map(draft, range(index, count, queues)))
            queue.handler(**handler_options)(handler)
        tables.settle_down()
        broker.close()  # PostgreSQL counts the statements of new sessions only.
        finish = partial(watch.finish, lambda: not tables.last_live_id())
        figures = tables.with_costs(count, lambda: work_while(broker, finish))
    expect("Handler calls", watch.calls, count)
    expect("Messages out of their group's order", out_of_order, [])
    if history:
        tables.expect_done(count)
    return figures
